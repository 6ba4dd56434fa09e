"""Neither ONNX Runtime nor TensorRT takes the operators of an opset before 7."""

from copy import deepcopy
from pathlib import Path

import onnx
from onnx import helper, shape_inference, version_converter

from bench_lib.cache import cache_folder
from bench_lib.errors import InputError
from bench_lib.files import replacing

OLDEST_RUNNABLE = 7
CONVERTED_TO = 13


def standard_opset(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def converted(path: Path, sha256: str, opset: int) -> Path:
    """A copy of the model in a newer opset, under the same name in the cache."""
    copy = cache_folder("converted") / f"{sha256[:32]}-{CONVERTED_TO}" / path.name
    if copy.exists():
        return copy
    try:
        model = _convert(onnx.load(path, format="protobuf"))
    except Exception as error:  # Its exceptions share no base class.
        reason = str(error).rpartition("failed: ")[2].strip()
        raise InputError(
            f"{path} has opset {opset}, and runtimes start at {OLDEST_RUNNABLE}. Converting it failed: {reason}",
            f"Export it again with opset {CONVERTED_TO} or newer.",
        ) from error
    with replacing(copy) as file:
        file.write(model.SerializeToString())
    return copy


def _convert(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converter wants every size fixed, though only ranks decide what it does."""
    declared = {value.name: deepcopy(value.type) for value in (*model.graph.input, *model.graph.output)}
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value <= 0:
                dimension.dim_value = 1
    _align_broadcasts(model)
    model = version_converter.convert_version(model, CONVERTED_TO)
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        if value.name in declared:
            value.type.CopyFrom(declared[value.name])
    # From this version on a weight need not be listed as an input, and the converter does not list its own.
    model.ir_version = max(model.ir_version, onnx.IR_VERSION_2019_1_22)
    return model


def _align_broadcasts(model: onnx.ModelProto) -> None:
    """An old broadcast may name the axis at which its operand starts. The converter gets all but 0 wrong."""
    graph = shape_inference.infer_shapes(model).graph
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer} | {
        value.name: len(value.type.tensor_type.shape.dim)
        for value in (*graph.input, *graph.value_info, *graph.output)
        if value.type.tensor_type.HasField("shape")
    }
    del model.graph.node[:]
    for node in graph.node:
        if (start := _take_axis(node)) is not None:
            whole, part = node.input
            if whole not in ranks or part not in ranks:
                raise ValueError(f'the ranks of "{whole}" and "{part}" are not known.')
            if axes := list(range(ranks[part], ranks[whole] - start % max(ranks[whole], 1))):
                node.input[1] = f"{node.output[0]}/aligned"
                model.graph.node.append(helper.make_node("Unsqueeze", [part], node.input[1:], axes=axes))
        model.graph.node.append(node)


def _take_axis(node: onnx.NodeProto) -> int | None:
    if node.op_type == "PRelu":
        return 1  # Its slopes were always by channel.
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if "broadcast" not in attributes or "axis" not in attributes:
        return None
    axis: int = attributes["axis"].i
    node.attribute.remove(attributes["axis"])
    return axis
