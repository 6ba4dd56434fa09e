"""Variants of an ONNX graph that exist to be examined."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from bench_lib.cache import cache_folder
from bench_lib.models.flow import PRODUCTS, QUANTISERS, Flow
from bench_lib.models.graph import external_data
from bench_lib.tensors import Arrays

_AMPLIFIERS = QUANTISERS | {"Add", "Sub", "Mul", "Div", "Exp", "Softmax", "LayerNormalization"}


@contextmanager
def saved(model: ModelProto, source: Path) -> Iterator[Path]:
    """The model as a temporary file, beside copies of the external data of `source`: loaders refuse links."""
    with TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        for location in external_data(model):
            copy = Path(folder, location)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / location, copy)
        path = Path(folder, source.name)
        path.write_bytes(model.SerializeToString())
        yield path


def exposing(flow: Flow, tensors: Iterable[str]) -> ModelProto:
    """The model with these tensors as outputs, after its own."""
    model = deepcopy(flow.model)
    model.graph.output.extend(
        flow.declared.get(name, onnx.ValueInfoProto(name=name))
        for name in dict.fromkeys(tensors)
        if name not in flow.outputs
    )
    return model


def jittered(flow: Flow, amount: float) -> ModelProto:
    """The model with each operand that an engine rounds scaled at random, by up to that share of itself."""
    model = deepcopy(flow.model)
    nodes = model.graph.node
    del nodes[:]
    for node in map(deepcopy, flow.nodes):
        for place, name in enumerate(node.input):
            is_rounded = node.op_type in PRODUCTS or (node.op_type in _AMPLIFIERS and name in flow.rounded)
            is_rounded |= node.op_type in QUANTISERS and name in flow.data
            if is_rounded and (kind := flow.types.get(name)) in (TensorProto.FLOAT, TensorProto.FLOAT16):
                noise, factor, product = (f"{name}/jitter{len(nodes) + step}" for step in range(3))
                spread = {"low": 1 - amount, "high": 1 + amount, "seed": float(len(nodes))}
                nodes.append(helper.make_node("RandomUniformLike", [name], [noise], dtype=1, **spread))  # type: ignore[arg-type]
                nodes.append(helper.make_node("Cast", [noise], [factor], to=kind))
                nodes.append(helper.make_node("Mul", [name, factor], [product]))
                node.input[place] = product
        nodes.append(node)
    return model


def alone(flow: Flow, node: onnx.NodeProto, values: Arrays, output: str) -> ModelProto:
    """A model of one node, with these values for its inputs."""
    weights = [numpy_helper.from_array(values[name], name) for name in dict.fromkeys(node.input) if name]
    graph = helper.make_graph([node], "alone", [], [onnx.ValueInfoProto(name=output)], weights)
    return helper.make_model(
        graph, opset_imports=flow.model.opset_import, ir_version=max(flow.model.ir_version, 4)
    )
