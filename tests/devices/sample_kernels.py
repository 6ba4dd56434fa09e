import numpy as np

from bench_lib.devices.protocol import Kernel

SOURCE = """
// __global__ void only_a_comment(int *nothing)
__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void grow(float *values, float floor, int count) {
  int i = thread_index();
  if (i < count) values[i] = fmaxf(expf(values[i]), floor);
}

extern "C" __global__ void tally(int count, int *whole, float *halves) {
  if (thread_index() < count) {
    atomicAdd(whole, 1);
    atomicAdd(halves, 0.5f);
  }
}
"""


def grow(values, floor, count):
    values = values.view(np.float32)[:count]
    values[:] = np.maximum(np.exp(values), floor)


def tally(count, whole, halves):
    whole.view(np.int32)[0] += count
    halves.view(np.float32)[0] += count / 2


GROW, TALLY = Kernel("grow", SOURCE, grow), Kernel("tally", SOURCE, tally)
