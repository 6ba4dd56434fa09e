"""Write an ONNX graph as a series of calls that each return a tensor's name."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench_lib.tensors import Array

# Old enough for every TensorRT 10, and new enough to have LayerNormalization.
OPSET = 17
IR_VERSION = 8


class GraphBuilder:
    def __init__(self, name: str, seed: int) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._rng = np.random.default_rng(seed)
        self._counts: Counter[str] = Counter()

    def input(self, name: str, element: int, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, values: Array) -> str:
        name = self._next_name("constant")
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def floats(self, *values: float) -> str:
        return self.constant(np.array(values, np.float32))

    def weights(self, *shape: int, spread: float) -> str:
        return self.constant(self._rng.normal(0, spread, shape).astype(np.float32))

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._next_name(operator)
        self._graph.node.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(self, x: str, channels_in: int, channels_out: int, size: int = 3, stride: int = 1) -> str:
        spread = math.sqrt(2 / (channels_in * size * size))  # Keeps values near 1 from layer to layer.
        kernel = self.weights(channels_out, channels_in, size, size, spread=spread)
        bias = self.weights(channels_out, spread=0.05)
        return self.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def linear(self, x: str, width_in: int, width_out: int) -> str:
        product = self.op("MatMul", x, self.weights(width_in, width_out, spread=width_in**-0.5))
        return self.op("Add", product, self.weights(width_out, spread=0.05))

    def model(self, outputs: Mapping[str, tuple[str, Sequence[int | str]]]) -> onnx.ModelProto:
        """`outputs` gives each output's name the float tensor behind it, and its shape."""
        for name, (tensor, shape) in outputs.items():
            self._graph.node.append(
                helper.make_node("Identity", [tensor], [name], self._next_name("Identity"))
            )
            self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            self._graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="streambench"
        )

    def _next_name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}_{self._counts[kind]}"
