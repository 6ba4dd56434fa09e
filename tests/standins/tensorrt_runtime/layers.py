"""A parsed network's Resize layers. The other kinds are tested on the real parser."""

from types import SimpleNamespace

from tests.standins.tensorrt_runtime.basics import Dims, Native, NativeEnum
from tests.standins.tensorrt_runtime.kernels import OPSET_10_RESIZE, resize_attributes

LayerType = NativeEnum("LayerType", {"RESIZE": 25})
InterpolationMode = NativeEnum("InterpolationMode", "NEAREST LINEAR CUBIC", start=0)
ResizeCoordinateTransformation = NativeEnum(
    "ResizeCoordinateTransformation", "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL", start=0
)
ResizeRoundMode = NativeEnum("ResizeRoundMode", "HALF_UP HALF_DOWN FLOOR CEIL", start=0)
ResizeSelector = NativeEnum("ResizeSelector", "FORMULA UPPER", start=0)
ROUNDING = dict(
    zip(["round_prefer_ceil", "round_prefer_floor", "floor", "ceil"], ResizeRoundMode, strict=True)
)


class ILayer(Native):
    """As the real one, it shows a layer's own settings only after its `__class__` is changed."""

    type = property(lambda self: LayerType.RESIZE)
    metadata = property(lambda self: f"[ONNX Layer: {self._name}]")

    def get_input(self, index):
        return SimpleNamespace(shape=Dims())

    def get_output(self, index):
        return SimpleNamespace(shape=Dims())


class IResizeLayer(ILayer):
    resize_mode = property(lambda self: InterpolationMode[self._given.get("mode", "nearest").upper()])
    nearest_rounding = property(lambda self: ROUNDING[self._given.get("nearest_mode", "round_prefer_floor")])
    cubic_coeff = property(lambda self: self._given.get("cubic_coeff_a", -0.75))
    exclude_outside = property(lambda self: bool(self._given.get("exclude_outside")))
    selector_for_single_pixel = property(lambda self: ResizeSelector(int("pytorch" in self._coordinates)))
    _coordinates = property(lambda self: self._given.get("coordinate_transformation_mode", "half_pixel"))

    @property
    def coordinate_transformation(self):
        return ResizeCoordinateTransformation[self._coordinates.removeprefix("pytorch_").upper()]


def resize_layers(program):
    layers = []
    is_old = program.model.opset_import[0].version < 11
    for node in program.model.graph.node:
        if node.op_type in ("Resize", "Upsample"):
            layer = ILayer()
            layer._name = node.name or f"node_of_{node.output[0]}"
            layer._given = resize_attributes(node, program.knobs) | (OPSET_10_RESIZE if is_old else {})
            layers.append(layer)
    return layers
