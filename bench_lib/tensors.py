"""Element types and their bytes. Every buffer size in the project comes from here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Bytes = NDArray[np.uint8]
DType = np.dtype[Any]
Shape = tuple[int, ...]

# NumPy gives each of these a whole byte. ONNX and TensorRT pack two to a byte, the first in the low bits.
_NIBBLE_TYPES = frozenset(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)))


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name  # np.issubdtype does not know the ml_dtypes types.


def size_bytes(dtype: DType, shape: Shape) -> int:
    count = math.prod(shape)
    return (count + 1) // 2 if dtype in _NIBBLE_TYPES else count * dtype.itemsize


def pack(array: Array) -> Bytes:
    """The array's bytes, as a device holds them."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if array.dtype not in _NIBBLE_TYPES:
        return data
    nibbles = np.pad(data & 0x0F, (0, data.size % 2))
    return np.asarray(nibbles[0::2] | nibbles[1::2] << 4, np.uint8)


def unpack(data: Bytes, dtype: DType, shape: Shape) -> Array:
    """The array at the start of `data`. It shares that memory, unless the type is packed."""
    data = data[: size_bytes(dtype, shape)]
    if dtype in _NIBBLE_TYPES:
        data = np.stack([data & 0x0F, data >> 4], axis=1).reshape(-1)[: math.prod(shape)]
    return data.view(dtype).reshape(shape)


@dataclass(frozen=True)
class Tensor:
    """One input or output as it lies in device memory: dense and row-major, unless a subclass differs."""

    name: str
    dtype: DType
    shape: Shape
    """Has -1 where the size depends on the data."""
    capacity_bytes: int | None = None
    """The most that it can need, where the size depends on the data."""

    @property
    def size_bytes(self) -> int:
        return size_bytes(self.dtype, self.shape) if self.capacity_bytes is None else self.capacity_bytes

    def encode(self, array: Array) -> Bytes:
        return pack(array)

    def decode(self, data: Bytes, shape: Shape) -> Array:
        """The logical elements, without padding. `shape` is this answer's own."""
        return unpack(data, self.dtype, shape)
