"""Independent scenes. In each, the two lines marked with its name race once its cure is left out."""

import ctypes
import threading

import rarer_calls  # noqa: F401

# isort: split
import engines
import numpy as np
from buffers import Pair, checked
from cuda.bindings import driver as cuda
from cuda.bindings import runtime as cudart

from bench_lib.devices.cuda.nvrtc import compile_cubin

UPLOAD, DOWNLOAD = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
INFERRED = cudart.cudaMemcpyKind.cudaMemcpyDefault
x, y, z = Pair(64), Pair(64), Pair(64)
one, other = (checked(cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)) for _ in range(2))
engine = engines.build("double.onnx")


def registered():
    frame = np.zeros(64, np.float32)
    checked(cudart.cudaHostRegister(frame.ctypes.data, frame.nbytes, 0))
    cudart.cudaMemcpyAsync(x.device, frame, 256, UPLOAD, one)  # race: registered
    cudart.cudaStreamSynchronize(one)  # cure: all
    cudart.cudaHostUnregister(frame.ctypes.data)  # race: registered


def registered_and_refilled():
    frame = np.zeros(64, np.float32)
    checked(cudart.cudaHostRegister(frame.ctypes.data, frame.nbytes, 0))
    cudart.cudaMemcpyAsync(x.device, frame, 256, UPLOAD, one)  # race: refilled
    cudart.cudaStreamSynchronize(one)  # cure: all
    np.frombuffer(frame.data, np.float32)[:] = 1  # race: refilled
    cudart.cudaStreamSynchronize(one)
    cudart.cudaHostUnregister(frame.ctypes.data)


def managed():
    pointer = checked(cudart.cudaMallocManaged(256, cudart.cudaMemAttachGlobal))
    answer = np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float)), (64,))
    cudart.cudaMemcpyAsync(pointer, x.device, 256, INFERRED, one)  # race: managed
    cudart.cudaStreamSynchronize(one)  # cure: all
    answer.sum()  # race: managed


def used_before_its_allocation():
    pointer = checked(cudart.cudaMallocAsync(256, one))  # race: allocation
    cudart.cudaStreamSynchronize(one)  # cure: all
    cudart.cudaMemsetAsync(pointer, 0, 256, other)  # race: allocation


def freed_on_another_stream():
    pointer = checked(cudart.cudaMallocAsync(256, one))
    cudart.cudaMemsetAsync(pointer, 0, 256, one)  # race: free
    cudart.cudaStreamSynchronize(one)  # cure: all
    checked(cudart.cudaFreeAsync(pointer, other))  # race: free


def per_thread_streams():
    def produce():
        cudart.cudaMemsetAsync(x.device, 0, 256, cudart.cudaStreamPerThread)  # race: threads
        cudart.cudaStreamSynchronize(cudart.cudaStreamPerThread)  # cure: all

    thread = threading.Thread(target=produce)
    thread.start()
    thread.join()
    cudart.cudaMemsetAsync(x.device, 1, 256, cudart.cudaStreamPerThread)  # race: threads


def input_consumed():
    context, consumed = engine.create_execution_context(), checked(cudart.cudaEventCreate())
    context.set_tensor_address("x", x.device)
    context.set_tensor_address("y", y.device)
    context.set_input_consumed_event(int(consumed))
    context.execute_async_v3(one)  # race: input, output, workspace
    cudart.cudaStreamWaitEvent(other, consumed, 0)  # cure: all
    cudart.cudaMemsetAsync(x.device, 0, 256, other)  # race: input
    cudart.cudaEventSynchronize(consumed)
    cudart.cudaStreamSynchronize(one)  # cure: all
    cudart.cudaMemcpyAsync(y.host, y.device, 256, DOWNLOAD, other)  # race: output
    context.set_tensor_address("y", z.device)
    context.execute_async_v3(other)  # race: workspace
    cudart.cudaDeviceSynchronize()


def bindings_of_tensorrt_8():
    context = engine.create_execution_context()
    cudart.cudaMemcpyAsync(x.device, x.host, 256, UPLOAD, one)  # race: bindings
    cudart.cudaStreamSynchronize(one)  # cure: all
    context.execute_async_v2(bindings=[x.device, y.device], stream_handle=other)  # race: bindings
    cudart.cudaDeviceSynchronize()


def kernel_arguments():
    source = 'extern "C" __global__ void peek(float* x, int count) {}'
    peek = checked(cuda.cuModuleLoadData(compile_cubin(source, (8, 9))))
    peek = checked(cuda.cuModuleGetFunction(peek, b"peek"))
    shape = (peek, 1, 1, 1, 32, 1, 1, 0, other)
    as_numbers = (x.device, 64), (ctypes.c_void_p, ctypes.c_int)
    as_objects = (cuda.CUdeviceptr(y.device), 64), (None, ctypes.c_int)
    as_ctypes = (ctypes.c_void_p(z.device), 64), (ctypes.c_void_p, ctypes.c_int)
    cudart.cudaMemsetAsync(x.device, 0, 256, one)  # race: numbers
    cudart.cudaMemsetAsync(y.device, 0, 256, one)  # race: objects
    cudart.cudaMemsetAsync(z.device, 0, 256, one)  # race: ctypes
    cudart.cudaStreamSynchronize(one)  # cure: all
    checked(cuda.cuLaunchKernel(*shape, as_numbers, 0))  # race: numbers
    checked(cuda.cuLaunchKernel(*shape, as_objects, 0))  # race: objects
    checked(cuda.cuLaunchKernel(*shape, as_ctypes, 0))  # race: ctypes


for scene in (
    registered,
    registered_and_refilled,
    managed,
    used_before_its_allocation,
    freed_on_another_stream,
    per_thread_streams,
    input_consumed,
    bindings_of_tensorrt_8,
    kernel_arguments,
):
    scene()
    checked(cudart.cudaDeviceSynchronize())
