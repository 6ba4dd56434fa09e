"""The built-in networks. Their weights are random: they have the form of real models, and know nothing."""

import numpy as np
from onnx import ModelProto, TensorProto

from bench_lib.models.builtin.builder import GraphBuilder


def detector() -> ModelProto:
    """Like YOLO: a backbone, a neck that upsamples with Resize, and heads at strides 8 and 16."""
    side, box_size = 128, 4 + 1 + 11  # Coordinates, objectness, classes.
    graph = GraphBuilder("detector", seed=1)

    def block(x: str, channels_in: int, channels_out: int, size: int = 3, stride: int = 1) -> str:
        x = graph.conv(x, channels_in, channels_out, size, stride)
        return graph.op("Mul", x, graph.op("Sigmoid", x))

    def head(x: str, channels: int) -> str:
        boxes = graph.op("Reshape", graph.conv(x, channels, box_size, size=1), graph.ints(0, box_size, -1))
        return graph.op("Sigmoid", graph.op("Transpose", boxes, perm=[0, 2, 1]))

    images = graph.input("images", TensorProto.FLOAT, ["batch", 3, side, side])
    fine = block(block(block(images, 3, 16, stride=2), 16, 32, stride=2), 32, 64, stride=2)
    coarse = block(fine, 64, 128, stride=2)
    coarse = block(graph.op("MaxPool", coarse, kernel_shape=[3, 3], pads=[1] * 4), 128, 64, size=1)
    upsampled = graph.op(
        "Resize",
        *(coarse, "", graph.floats(1, 1, 2, 2)),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    fine = block(graph.op("Concat", upsampled, fine, axis=1), 128, 64)
    boxes = graph.op("Concat", head(fine, 64), head(coarse, 64), axis=1)
    return graph.model({"boxes": (boxes, ["batch", (side // 8) ** 2 + (side // 16) ** 2, box_size])})


def resnet() -> ModelProto:
    """A stem, three residual blocks and a classifier."""
    classes = 100
    graph = GraphBuilder("resnet", seed=2)

    def block(x: str, channels_in: int, channels_out: int, stride: int) -> str:
        branch = graph.op("Relu", graph.conv(x, channels_in, channels_out, stride=stride))
        branch = graph.conv(branch, channels_out, channels_out)
        shortcut = x if stride == 1 else graph.conv(x, channels_in, channels_out, size=1, stride=stride)
        return graph.op("Relu", graph.op("Add", branch, shortcut))

    images = graph.input("images", TensorProto.FLOAT, ["batch", 3, 96, 96])
    x = graph.op("Relu", graph.conv(images, 3, 32, size=7, stride=2))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = block(block(block(x, 32, 32, stride=1), 32, 64, stride=2), 64, 128, stride=2)
    features = graph.op("Flatten", graph.op("GlobalAveragePool", x))
    return graph.model({"logits": (graph.linear(features, 128, classes), ["batch", classes])})


def encoder() -> ModelProto:
    """Like BERT: token and position embeddings, then two layers of masked self-attention."""
    vocabulary, positions, width, heads = 1000, 512, 64, 4
    graph = GraphBuilder("encoder", seed=3)

    def add_and_norm(x: str, branch: str) -> str:
        scale = graph.constant(np.ones(width, np.float32))
        return graph.op(
            "LayerNormalization", graph.op("Add", x, branch), scale, graph.weights(width, spread=0.05)
        )

    def by_head(x: str, order: list[int]) -> str:
        split = graph.op("Reshape", graph.linear(x, width, width), graph.ints(0, 0, heads, width // heads))
        return graph.op("Transpose", split, perm=order)

    def attention(x: str, bias: str) -> str:
        scores = graph.op("MatMul", by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1]))
        scores = graph.op("Add", graph.op("Mul", scores, graph.floats((width // heads) ** -0.5)), bias)
        mixed = graph.op("MatMul", graph.op("Softmax", scores, axis=-1), by_head(x, [0, 2, 1, 3]))
        joined = graph.op("Reshape", graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), graph.ints(0, 0, width))
        return graph.linear(joined, width, width)

    ids = graph.input("input_ids", TensorProto.INT64, ["batch", "sequence"])
    mask = graph.input("attention_mask", TensorProto.INT64, ["batch", "sequence"])
    length = graph.op("Shape", ids, start=1)
    places = graph.op(
        "Slice", graph.weights(positions, width, spread=1), graph.ints(0), length, graph.ints(0)
    )
    x = graph.op("Add", graph.op("Gather", graph.weights(vocabulary, width, spread=1), ids), places)
    padding = graph.op("Sub", graph.floats(1), graph.op("Cast", mask, to=TensorProto.FLOAT))
    bias = graph.op("Unsqueeze", graph.op("Mul", padding, graph.floats(-1e4)), graph.ints(1, 2))
    for _ in range(2):
        x = add_and_norm(x, attention(x, bias))
        x = add_and_norm(
            x, graph.linear(graph.op("Relu", graph.linear(x, width, 4 * width)), 4 * width, width)
        )
    return graph.model({"hidden_states": (x, ["batch", "sequence", width])})
