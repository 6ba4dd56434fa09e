"""Small ONNX files for tests, written in ONNX's own text form."""

import onnx
import onnx.parser


def write_model(path, graph, opset=17):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\n{graph}')
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{number}"
    onnx.save(model, path)
    return path


SQUARE = "square (float[batch, 8] x) => (float[batch, 8] y) { y = Mul(x, x) }"
