"""Device and pinned memory. Both drivers take it from cuda-bindings: pycuda would block with the GIL held."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from bench_lib.devices.cuda.status import call, failure, release
from bench_lib.devices.host.memory import view
from bench_lib.devices.protocol import Span
from bench_lib.errors import DeviceError

MAX_SIZE_BYTES = 2**63 - 1  # The bindings overflow on more, where the driver would refuse it.


class DeviceBuffer:
    def __init__(self, size_bytes: int) -> None:
        self.span = Span(_allocate("the GPU", cu.cuMemAlloc, size_bytes), size_bytes)
        self._open = True

    def close(self) -> None:
        if self._open:
            self._open = False
            release(cu.cuMemFree, self.span.address)


class PinnedMemory:
    def __init__(self, size_bytes: int) -> None:
        self.address = _allocate("pinned memory", cu.cuMemHostAlloc, size_bytes, cu.CU_MEMHOSTALLOC_DEVICEMAP)
        self.size_bytes = size_bytes
        self.array = view(Span(self.address, size_bytes))

    def device_address(self) -> int:
        return int(call(cu.cuMemHostGetDevicePointer, self.address, 0))

    def close(self) -> None:
        address, self.address, self.size_bytes = self.address, 0, 0
        self.array = np.empty(0, np.uint8)
        if address:
            release(cu.cuMemFreeHost, address)


def unequal_sizes(target_bytes: int, source_bytes: int) -> DeviceError:
    return DeviceError(f"cannot copy {source_bytes} bytes into {target_bytes}.")


def _allocate(place: str, function: Callable[..., Any], size_bytes: int, *flags: int) -> int:
    # CUDA refuses an empty allocation, and TensorRT wants an address even for an empty tensor.
    status, address = function(min(max(size_bytes, 1), MAX_SIZE_BYTES), *flags)
    if not status:
        return int(address)
    error = failure(function.__name__, status)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceError(f"out of memory: {place} cannot give {size_bytes:,} bytes.", error.cure)
    raise error
