"""Stream capture and graphs."""

import threading
from ctypes import POINTER, c_int, c_void_p
from typing import NamedTuple

from bench_lib.devices.host.capture import Capture
from bench_lib.devices.host.stream import HostGraph
from bench_lib.errors import CaptureError
from tests.standins.exports import StatusError
from tests.standins.libcuda.state import Status, gpu, in_context, require
from tests.standins.libcuda.streams import host_stream

GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class OpenCapture(NamedTuple):
    capture: Capture
    mode: int


def refuse_during_capture(call):
    """For calls that a graph cannot hold, though they name no stream."""
    for capture, mode in list(gpu.captures.values()):
        if mode == GLOBAL or (mode == THREAD_LOCAL and capture.thread == threading.get_ident()):
            capture.refuse(call)


@in_context("cuStreamBeginCapture")
def begin_capture(handle, mode: c_int):
    stream = host_stream(handle)
    require(mode in (GLOBAL, THREAD_LOCAL, RELAXED))
    require(not stream.capturing, Status.ILLEGAL_STATE)
    gpu.captures[stream] = OpenCapture(Capture(stream), mode)


@in_context("cuStreamEndCapture")
def end_capture(handle, graph: POINTER(c_void_p)):
    stream = host_stream(handle)
    require(stream in gpu.captures, Status.ILLEGAL_STATE)
    capture, mode = gpu.captures[stream]
    require(mode == RELAXED or capture.thread == threading.get_ident(), Status.STREAM_CAPTURE_WRONG_THREAD)
    del gpu.captures[stream]
    capture.end()
    graph[0] = None
    try:
        graph[0] = gpu.graphs.add(capture.finished_work())
    except CaptureError as error:
        unjoined = "not joined" in error.cause
        status = Status.STREAM_CAPTURE_UNJOINED if unjoined else Status.STREAM_CAPTURE_INVALIDATED
        raise StatusError(status) from error


@in_context("cuStreamIsCapturing")
def is_capturing(handle, status: POINTER(c_int)):
    status[0] = host_stream(handle).capturing is not None


@in_context("cuGraphInstantiate", "cuGraphInstantiateWithFlags")
def instantiate(executable: POINTER(c_void_p), graph):
    executable[0] = gpu.executable_graphs.add(HostGraph(gpu.graphs[graph]))


@in_context("cuGraphLaunch")
def launch(executable, stream):
    gpu.executable_graphs[executable].launch(host_stream(stream))


@in_context("cuGraphDestroy")
def destroy(graph):
    gpu.graphs.remove(graph)


@in_context("cuGraphExecDestroy")
def destroy_executable(executable):
    gpu.executable_graphs.remove(executable)
