"""Refuse a model whose weights were saved short, which a runtime may read past or take for zeros."""

import math
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from onnx.external_data_helper import uses_external_data

from bench_lib.errors import InputError
from bench_lib.models.graph import load_graph
from bench_lib.tensors import size_bytes


def refuse_short_weights(path: Path) -> None:
    graph = load_graph(path).graph
    constants = {n.output[0]: a.t for n in graph.node for a in n.attribute if n.output and a.HasField("t")}
    for name, tensor in ({tensor.name: tensor for tensor in graph.initializer} | constants).items():
        if tensor.data_type == TensorProto.STRING or tensor.data_type not in helper.get_all_tensor_dtypes():
            continue
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        held, needed = _held_bytes(tensor), size_bytes(dtype, tuple(tensor.dims))
        if held is not None and held < needed:
            raise InputError(
                f'in {path.name}, the tensor "{name}" is {math.prod(tensor.dims):,} elements of {dtype.name}, '
                f"which take {needed:,} bytes, and was saved with {held:,}.",
                "Export the model again. A tool that sizes an element as bits / 8 gives a packed type no bytes.",
            )


def _held_bytes(tensor: TensorProto) -> int | None:
    """None where the values are listed one by one, or run to the end of another file."""
    if uses_external_data(tensor):
        length = next((entry.value for entry in tensor.external_data if entry.key == "length"), "")
        return int(length) if length.isdecimal() else None
    return None if getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)) else len(tensor.raw_data)
