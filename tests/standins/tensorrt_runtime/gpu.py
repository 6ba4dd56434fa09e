"""What TensorRT needs of CUDA, taken from the driver's stand-in."""

from contextlib import contextmanager

from bench_lib.errors import DeviceError
from tests.standins import libcuda
from tests.standins.exports import StatusError
from tests.standins.tensorrt_runtime.basics import RefusalError, require

host = libcuda.gpu.host
is_device_memory = libcuda.is_device_memory


@contextmanager
def calls():
    """TensorRT logs a failure of CUDA, and returns False."""
    # The real one would fall back on GPU 0, which hides the fault on a machine that has only one.
    require(libcuda.has_current_context(), "Cuda Runtime: this thread has no current context")
    require(not libcuda.gpu.sticky_status, f"Cuda Runtime: error {libcuda.gpu.sticky_status}")
    try:
        yield
    except (DeviceError, StatusError) as error:
        raise RefusalError(f"Cuda Runtime: {error!r}") from error


def stream(handle):
    return libcuda.host_stream(int(handle))


@contextmanager
def forked(main, aux_handles):
    """Gives the stream to compute on, ordered after `main`'s earlier work and before its later work."""
    others = list(map(stream, aux_handles))
    for other in others:
        _order(main, other)
    yield others[-1] if others else main
    for other in others:
        _order(other, main)


def _order(first, second):
    event = host.create_event()
    first.record(event)
    second.wait(event)
