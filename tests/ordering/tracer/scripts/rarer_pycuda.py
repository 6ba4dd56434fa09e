"""Independent scenes. In each, the two lines marked with its name race once its cure is left out."""

import rarer_calls  # noqa: F401

# isort: split
import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
from pycuda import gpuarray

from bench_lib.devices.cuda.nvrtc import compile_cubin

one, other = cuda.Stream(flags=1), cuda.Stream(flags=1)

frame = cuda.pagelocked_zeros(64, np.float32)
tensor = gpuarray.to_gpu_async(frame, stream=one)  # race: staging, array
one.synchronize()  # cure: all
frame += 1  # race: staging
answer = tensor[32:].get_async(other, cuda.pagelocked_empty(32, np.float32))  # race: array, answer
other.synchronize()  # cure: all
answer.max()  # race: answer
cuda.Context.synchronize()

shared = cuda.managed_zeros(64, np.float32, mem_flags=cuda.mem_attach_flags.GLOBAL)
cuda.memcpy_dtod_async(shared.ctypes.data, tensor.gpudata, 256, one)  # race: managed
one.synchronize()  # cure: all
shared.sum()  # race: managed
cuda.Context.synchronize()

module = cuda.module_from_buffer(compile_cubin('extern "C" __global__ void peek(int n, float* x) {}', (8, 9)))
peek = module.get_function("peek")
tensor.set_async(np.zeros(64, np.float32), one)  # race: call, prepared
one.synchronize()  # cure: all
peek(np.int32(64), tensor, block=(32, 1, 1), stream=other)  # race: call
peek.prepare("iP").prepared_async_call((1, 1), (32, 1, 1), other, 64, tensor.gpudata)  # race: prepared
cuda.Context.synchronize()
