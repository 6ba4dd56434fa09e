"""An ONNX graph as TensorRT would see it, and ONNX Runtime to compute it."""

import copy
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

from tests.standins.tensorrt_runtime import kernels
from tests.standins.tensorrt_runtime.basics import DTYPES, DataType, RefusalError
from tests.standins.tensorrt_runtime.knobs import read_knobs

SIZED_BY_DATA = {"NonZero", "NonMaxSuppression"}
SHAPE_OPERANDS = {
    "Reshape": [1],
    "Expand": [1],
    "Tile": [1],
    "ConstantOfShape": [0],
    "Range": [0, 1, 2],
    "Slice": [1, 2, 4],
    "Resize": [3],
}
DATA_TYPES = {dtype: data_type for data_type, dtype in DTYPES.items()} | {np.dtype("float64"): DataType.FLOAT}


@dataclass(frozen=True)
class Port:
    name: str
    data_type: DataType | None
    shape: tuple[int, ...]
    is_shape_tensor: bool = False
    open_axes: tuple[int, ...] = ()
    """Those whose size depends on the data."""

    @property
    def dtype(self):
        return DTYPES[self.data_type]


class Program:
    def __init__(self, model):
        self.model = model
        self.knobs = read_knobs({entry.key: entry.value for entry in model.metadata_props}.get("knobs", "{}"))
        graph = model.graph
        weights = {tensor.name for tensor in graph.initializer}
        values = [value for value in graph.input if value.name not in weights]
        deciding, open_ended = _deciding_shapes(graph), _sized_by_data(graph)
        symbols = {dim.dim_param for value in values for dim in _dims(value)} - {""}
        self.inputs = {v.name: Port(v.name, _data_type(v), _shape(v), v.name in deciding) for v in values}
        self.outputs = {
            v.name: Port(
                v.name, _data_type(v), _shape(v), False, _open_axes(v, symbols) * (v.name in open_ended)
            )
            for v in graph.output
        }
        self._session = None

    def run(self, inputs):
        feed = {name: array.astype(_carrier(array.dtype), copy=False) for name, array in inputs.items()}
        try:
            self._session = self._session or self._open_session()
            answers = self._session.run(None, feed)
        except Exception as error:
            raise RefusalError(f"Shape Error: {error}") from error
        return {
            port.name: answer.astype(port.dtype, copy=False)
            for port, answer in zip(self.outputs.values(), answers, strict=True)
        }

    def probe(self, shapes, shape_values):
        """The answer to zeros, for its shapes."""
        zeros = {name: np.zeros(shapes[name], port.dtype) for name, port in self.inputs.items()}
        for name, values in shape_values.items():
            zeros[name] = np.array(values, zeros[name].dtype).reshape(shapes[name])
        return self.run(zeros)

    def _open_session(self):
        model = copy.deepcopy(self.model)
        kernels.as_tensorrt_computes(model, self.knobs)
        _carry_as_float(model.graph, self.inputs, self.outputs)
        if self.knobs.true_fp16:
            from onnx.reference import ReferenceEvaluator

            return ReferenceEvaluator(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _dims(value):
    return value.type.tensor_type.shape.dim


def _shape(value):
    return tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in _dims(value))


def _open_axes(value, input_symbols):
    return tuple(
        axis
        for axis, dim in enumerate(_dims(value))
        if not dim.HasField("dim_value") and dim.dim_param not in input_symbols
    )


def _dtype(value):
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _data_type(value):
    return DATA_TYPES.get(_dtype(value))


def _deciding_shapes(graph):
    names = set()
    for node in reversed(graph.node):
        names.update(node.input[i] for i in SHAPE_OPERANDS.get(node.op_type, []) if i < len(node.input))
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            names.update(node.input)
    return names


def _sized_by_data(graph):
    names = set()
    for node in graph.node:
        if node.op_type in SIZED_BY_DATA or names.intersection(node.input):
            names.update(node.output)
    return names


def _carrier(dtype):
    """ONNX Runtime takes only NumPy's own types. Floats hold all the others exactly."""
    return dtype if dtype.type.__module__ == "numpy" and dtype != np.float64 else np.dtype(np.float32)


def _carry_as_float(graph, inputs, outputs):
    for value in (*graph.input, *graph.output):
        if value.name not in inputs | outputs or _carrier(_dtype(value)) == _dtype(value):
            continue
        inner, tensor_type = f"{value.name}/inner", value.type.tensor_type
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [inner if name == value.name else name for name in names]
        if value.name in inputs:
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [value.name], [inner], to=tensor_type.elem_type)
            )
        else:
            graph.node.append(onnx.helper.make_node("Cast", [inner], [value.name], to=onnx.TensorProto.FLOAT))
        tensor_type.elem_type = onnx.TensorProto.FLOAT
