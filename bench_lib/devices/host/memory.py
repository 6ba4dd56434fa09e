"""Host memory with real addresses, so that native libraries can be bound to it."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial

import numpy as np

from bench_lib.devices.protocol import Span
from bench_lib.errors import DeviceError
from bench_lib.tensors import Bytes

# A copy this small ends sooner than the GIL can be given up and taken back.
SMALL_COPY_BYTES = 256 << 10


def copier(target: Span, source: Span) -> Callable[[], object]:
    if source.size_bytes > SMALL_COPY_BYTES:
        return partial(ctypes.memmove, target.address, source.address, source.size_bytes)
    return partial(view(target).data.__setitem__, slice(None), view(source).data)


def view(span: Span) -> Bytes:
    """The bytes of a span of the host device, shared and writable."""
    memory = (ctypes.c_uint8 * span.size_bytes).from_address(span.address)
    return np.frombuffer(memoryview(memory), np.uint8)


class HostBuffer:
    """Serves as both device and pinned memory."""

    def __init__(self, size_bytes: int) -> None:
        try:
            pages = mmap.mmap(-1, max(size_bytes, 1))  # Page-aligned, and apart from the heap.
        except (OSError, OverflowError) as error:
            raise DeviceError(
                f"out of memory: the host cannot give {size_bytes:,} bytes.",
                "Use a smaller batch or fewer streams.",
            ) from error
        self.array: Bytes = np.frombuffer(pages, np.uint8, size_bytes)
        self.span = Span(self.array.ctypes.data, size_bytes)

    def close(self) -> None:
        self.array = np.empty(0, np.uint8)  # The pages go with their last view.
