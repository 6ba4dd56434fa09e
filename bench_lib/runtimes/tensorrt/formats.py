"""TensorRT's element types and memory formats, as the `Tensor` that encodes and decodes them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from bench_lib.errors import EngineError
from bench_lib.tensors import Array, Bytes, DType, Shape, Tensor, pack, size_bytes, unpack

# `tensorrt.nptype` raises for the last five.
_DTYPE_BY_NAME: dict[str, Any] = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "INT8": np.int8,
    "INT32": np.int32,
    "INT64": np.int64,
    "UINT8": np.uint8,
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "FP8": ml_dtypes.float8_e4m3fn,
    "INT4": ml_dtypes.int4,
    "FP4": ml_dtypes.float4_e2m1fn,
    "E8M0": ml_dtypes.float8_e8m0fnu,
}


def numpy_dtype(data_type: Any) -> DType:
    if data_type.name not in _DTYPE_BY_NAME:
        raise EngineError(
            f"the element type {data_type.name} is newer than this streambench.",
            "Upgrade streambench, or cast the tensor to another type inside the model.",
        )
    dtype: DType = np.dtype(_DTYPE_BY_NAME[data_type.name])
    return dtype


@dataclass(frozen=True, kw_only=True)
class ConvertedTensor(Tensor):
    """An input that TensorRT holds in another type than the model does, such as float for double."""

    stored: Tensor

    @property
    def size_bytes(self) -> int:
        return self.stored.size_bytes

    def encode(self, array: Array) -> Bytes:
        return self.stored.encode(array.astype(self.stored.dtype))

    def decode(self, data: Bytes, shape: Shape) -> Array:
        return self.stored.decode(data, shape).astype(self.dtype)


@dataclass(frozen=True, kw_only=True)
class StridedTensor(Tensor):
    """A tensor in any format but the linear one: transposed, padded, or with one axis split into vectors."""

    strides: Shape
    """In vectors, as TensorRT gives them."""
    vector_axis: int | None = None
    vector_size: int = 1

    @property
    def size_bytes(self) -> int:
        return size_bytes(self.dtype, (self._stored_elements,))

    def encode(self, array: Array) -> Bytes:
        stored = np.zeros(self._stored_elements, self.dtype)  # TensorRT wants the padding zeroed.
        stored[self._offsets] = array
        return pack(stored)

    def decode(self, data: Bytes, shape: Shape) -> Array:
        return unpack(data, self.dtype, (self._stored_elements,))[self._offsets]

    @cached_property
    def _stored_elements(self) -> int:
        if 0 in self.shape:
            return 0
        steps = [
            -(-size // self.vector_size) if axis == self.vector_axis else size
            for axis, size in enumerate(self.shape)
        ]
        return self.vector_size * max(n * stride for n, stride in zip(steps, self.strides, strict=True))

    @cached_property
    def _offsets(self) -> Array:
        """Where each logical element is stored."""
        offsets: Array = np.zeros(self.shape, np.intp)
        for axis, index in enumerate(np.indices(self.shape, sparse=True)):
            step, component = np.divmod(index, self.vector_size if axis == self.vector_axis else 1)
            offsets += step * self.strides[axis] * self.vector_size + component
        return offsets
