"""A helper module in the manner of samples: ctypes over cudaMallocHost, and a subclass that owns it."""

import ctypes

import numpy as np
from cuda.bindings import runtime as cudart


def checked(result):
    assert not result[0], result
    return result[-1]


class Owned(np.ndarray):
    def __array_finalize__(self, parent):
        self.pair = getattr(parent, "pair", None)


class Pair:
    def __init__(self, count):
        self.nbytes = 4 * count
        self.pointer = checked(cudart.cudaMallocHost(self.nbytes))
        self.device = checked(cudart.cudaMalloc(self.nbytes))

    @property
    def host(self):
        raw = np.ctypeslib.as_array(ctypes.cast(self.pointer, ctypes.POINTER(ctypes.c_ubyte)), (self.nbytes,))
        array = np.asarray(raw.view(np.float32)).view(Owned)
        array.pair = self
        return array

    def upload(self, stream):
        kind = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        checked(cudart.cudaMemcpyAsync(self.device, self.host, self.nbytes, kind, stream))

    def download(self, stream):
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        checked(cudart.cudaMemcpyAsync(self.host.ctypes.data, self.device, self.nbytes, kind, stream=stream))
