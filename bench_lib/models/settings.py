"""What a resizing, pooling or convolution node asks for, with the defaults and the old opsets spelt out."""

from typing import Any

from onnx import NodeProto, helper

RESIZES = frozenset({"Resize", "Upsample"})
POOLS = frozenset({"MaxPool", "AveragePool", "LpPool", "MaxUnpool"})

Settings = dict[str, Any]
"""By the attributes' names in today's opset. Those that have no effect on the node are left out."""


def written(node: NodeProto) -> Settings:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def settings(node: NodeProto, opset: int) -> Settings:
    """Empty for other operators."""
    if node.op_type in RESIZES:
        return _resize(written(node), is_old=node.op_type == "Upsample" or opset < 11)
    if node.op_type == "MaxPool" and any(node.output[1:]):
        return _window(written(node), "MaxPool") | {"storage_order": written(node).get("storage_order", 0)}
    if node.op_type in POOLS | {"Conv"}:
        return _window(written(node), node.op_type)
    return {}


def spell(changes: Settings) -> str:
    return ", ".join(
        f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"
        for name, value in changes.items()
    )


def _resize(given: Settings, is_old: bool) -> Settings:
    mode = given.get("mode", "nearest").replace("bilinear", "linear")
    defaults: Settings = {"coordinate_transformation_mode": "asymmetric" if is_old else "half_pixel"}
    if mode == "nearest":
        defaults["nearest_mode"] = "floor" if is_old else "round_prefer_floor"
    else:
        defaults["antialias"] = 0
    if mode == "cubic":
        defaults |= {"cubic_coeff_a": -0.75, "exclude_outside": 0}
    defaults["keep_aspect_ratio_policy"] = "stretch"
    return {"mode": mode} | {name: given.get(name, value) for name, value in defaults.items()}


def _window(given: Settings, operator: str) -> Settings:
    lengths = (len(given.get(name, ())) for name in ("kernel_shape", "strides", "dilations"))
    rank = max(*lengths, len(given.get("pads", ())) // 2)
    defaults: Settings = {"kernel_shape": []} if "kernel_shape" in given else {}
    if rank:
        defaults |= {"strides": [1] * rank, "dilations": [1] * rank, "pads": [0] * 2 * rank}
    is_explicit = not given.get("auto_pad", "").startswith("SAME")
    if operator in POOLS and is_explicit:
        defaults["ceil_mode"] = 0
    defaults |= {"AveragePool": {"count_include_pad": 0}, "LpPool": {"p": 2}, "Conv": {"group": 1}}.get(
        operator, {}
    )
    found = {name: given.get(name, value) for name, value in defaults.items()}
    return found | {"auto_pad": "NOTSET" if is_explicit else given["auto_pad"]}
