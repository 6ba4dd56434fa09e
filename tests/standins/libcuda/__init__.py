"""A strict libcuda.so.1, backed by the host device: device addresses are host addresses.

Other stand-ins, in a process under `gpu_environment`, reach it through these:

    host_stream(handle)                     the HostStream behind a cudaStream_t; `submit` queues a function
    is_device_memory(address, size_bytes)   whether the range lies in one live device allocation
    is_pinned_memory(address, size_bytes)   the same for page-locked host memory
    host_event(handle)                      the HostEvent behind a cudaEvent_t
    has_current_context()                   on this thread
    poison(status=700)                      make every later call fail, as an illegal address does
    gpu.host, gpu.calls, gpu.knobs          the HostDevice, the count of calls by name, and the Knobs

A bad handle raises StatusError. An exception in a queued function poisons the context too.
"""

from tests.standins.libcuda import contexts, graphs, memory, modules, streams  # noqa: F401 (They register.)
from tests.standins.libcuda.contexts import has_current_context
from tests.standins.libcuda.memory import is_device_memory, is_pinned_memory
from tests.standins.libcuda.state import dispatch, gpu, poison
from tests.standins.libcuda.streams import host_event, host_stream

__all__ = [
    "dispatch",
    "gpu",
    "has_current_context",
    "host_event",
    "host_stream",
    "is_device_memory",
    "is_pinned_memory",
    "poison",
]
