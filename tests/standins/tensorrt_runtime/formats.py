"""Arrays in device memory. Written apart from the product's own code, so that each checks the other."""

import ctypes
import math

import numpy as np

from tests.standins.tensorrt_runtime.basics import TensorFormat

VECTOR_SIZES = {TensorFormat.LINEAR: 1, TensorFormat.CHW4: 4, TensorFormat.HWC8: 8}
# From N, vectors of C, C within a vector, H and W, to the order in memory.
AXIS_ORDERS = {TensorFormat.CHW4: (0, 1, 3, 4, 2), TensorFormat.HWC8: (0, 3, 4, 1, 2)}
PADDING = 7  # What an engine leaves in an output's padding is unspecified.


def memory(address, size_bytes):
    return np.frombuffer((ctypes.c_uint8 * size_bytes).from_address(address), np.uint8)


def size_bytes(port, form, shape):
    return math.ceil(math.prod(_split(form, shape)) * (port.data_type.itemsize or 1))


def strides(form, shape):
    if form == TensorFormat.LINEAR:
        return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    _, vectors, _, height, width = _split(form, shape)
    inner = (height * width, width, 1) if form == TensorFormat.CHW4 else (1, width * vectors, vectors)
    return (vectors * height * width, *inner)


def load(port, form, shape, address):
    split = _split(form, shape)
    data = memory(address, size_bytes(port, form, shape)).copy()
    if port.data_type.itemsize == 0.5:
        data = np.column_stack([data % 16, data // 16]).ravel()[: math.prod(split)]
    if form == TensorFormat.LINEAR:
        return data.view(port.dtype).reshape(shape)
    order = AXIS_ORDERS[form]
    vectors = data.view(port.dtype).reshape([split[axis] for axis in order]).transpose(np.argsort(order))
    return vectors.reshape(shape[0], split[1] * split[2], *shape[2:])[:, : shape[1]]


def to_bytes(port, form, array):
    if form != TensorFormat.LINEAR:
        split = _split(form, array.shape)
        widths = [(0, 0), (0, split[1] * split[2] - array.shape[1]), (0, 0), (0, 0)]
        array = np.pad(array, widths, constant_values=PADDING).reshape(split).transpose(AXIS_ORDERS[form])
    data = np.frombuffer(array.tobytes(), np.uint8)
    if port.data_type.itemsize == 0.5:
        pairs = np.pad(data % 16, (0, data.size % 2)).reshape(-1, 2)
        return pairs[:, 0] + 16 * pairs[:, 1]
    return data.copy()


def _split(form, shape):
    if form == TensorFormat.LINEAR:
        return tuple(shape)
    batch, channels, height, width = shape
    return batch, math.ceil(channels / VECTOR_SIZES[form]), VECTOR_SIZES[form], height, width
