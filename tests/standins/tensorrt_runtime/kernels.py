"""Where TensorRT's arithmetic parts from ONNX Runtime's: by design, and where a test asks for a fault."""

from onnx import helper

OPSET_10_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def resize_attributes(node, knobs):
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    given = {name: value.decode() if isinstance(value, bytes) else value for name, value in given.items()}
    return given | {name: OPSET_10_RESIZE[name] for name in knobs.ignored_attributes}


def as_tensorrt_computes(model, knobs):
    graph = model.graph
    visible = {value.name for value in (*graph.input, *graph.output)}
    for node in graph.node:
        if node.op_type == "Resize" and knobs.ignored_attributes:
            attributes = resize_attributes(node, knobs)
            del node.attribute[:]
            node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
        if node.op_type == "Relu" and knobs.wrong_when_fused and node.input[0] not in visible:
            node.op_type = "Neg"
    if knobs.tf32:
        _round_products_to_tf32(graph)


def _round_products_to_tf32(graph):
    """Veltkamp's splitting keeps the top 11 bits of each operand, as a tensor core does."""
    nodes = [
        helper.make_node("Constant", [], ["tf32/split"], value=helper.make_tensor("", 1, [], [2**13 + 1]))
    ]
    for node in graph.node:
        for place, name in enumerate(node.input[:2] if node.op_type in ("Conv", "MatMul", "Gemm") else ()):
            big, low, top = (f"tf32/{len(nodes)}/{part}" for part in ("big", "low", "top"))
            nodes += [
                helper.make_node("Mul", [name, "tf32/split"], [big]),
                helper.make_node("Sub", [big, name], [low]),
                helper.make_node("Sub", [big, low], [top]),
            ]
            node.input[place] = top
        nodes.append(node)
    rounded = helper.make_graph(nodes, "", [], [])
    del graph.node[:]
    graph.node.extend(rounded.node)
