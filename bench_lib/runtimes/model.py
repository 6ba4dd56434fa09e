"""A model file as a workload: the device's runtime, and a feed of valid inputs."""

from collections.abc import Sequence
from dataclasses import replace

from bench_lib.devices.protocol import Device
from bench_lib.errors import InputError
from bench_lib.models.feed import Feed
from bench_lib.models.files import ModelFile
from bench_lib.models.graph import read_signature
from bench_lib.models.precision import in_precision
from bench_lib.runtimes import tensorrt
from bench_lib.runtimes.protocol import Bindings, Context, Engine, Layout, Workload
from bench_lib.suite.spec import ModelSpec
from bench_lib.tensors import Arrays


class ModelWorkload(Workload):
    engine: Engine
    feed: Feed

    def __init__(self, device: Device, file: ModelFile, spec: ModelSpec) -> None:
        self.source = file
        self.file = file = in_precision(file, spec)
        """What the engine is made from."""
        self._detections = spec.detections
        if device.info.kind == "host":
            from bench_lib.runtimes.onnxruntime import OnnxRuntimeEngine

            refuse_on_cpu(file, spec)
            self.feed = Feed(read_signature(file.path), spec)
            self.engine = OnnxRuntimeEngine(file.path, spec.cpu_threads)
        elif file.format == "onnx":
            self.feed = Feed(read_signature(file.path), spec)
            self.engine = tensorrt.open_engine(device, file, spec, self.feed)
        else:
            self.engine = plan = tensorrt.open_engine(device, file, spec, None)
            self.feed = Feed(plan.signature, spec)

    @property
    def notes(self) -> tuple[str, ...]:
        """The choices made for the user, and TensorRT's own warnings."""
        warnings = self.engine.warnings if isinstance(self.engine, tensorrt.TensorRTEngine) else ()
        return (*self.source.notes, *self.feed.notes, *(f"TensorRT warns: {warning}" for warning in warnings))

    def make_inputs(self, batch: int, count: int) -> Sequence[Arrays]:
        return self.feed.make_inputs(batch, count)

    def layout(self, pool: Sequence[Arrays]) -> Layout:
        return replace(self.engine.layout(pool), detections=self._detections)

    def open_context(self, layout: Layout, bindings: Bindings) -> Context:
        return self.engine.open_context(layout, bindings)

    def close(self) -> None:
        self.engine.close()


def refuse_on_cpu(file: ModelFile, spec: ModelSpec) -> None:
    if file.format == "engine":
        raise InputError(
            f"{file.path.name} is a TensorRT engine, which ONNX Runtime on the CPU cannot run.",
            "Run it on a machine with an NVIDIA GPU, or give the ONNX file that it was built from.",
        )
    if spec.plugins:
        raise InputError(
            f"{spec.plugins[0].name} is a TensorRT plugin library, which ONNX Runtime on the CPU cannot load.",
            "Run it on a machine with an NVIDIA GPU, or leave the plugin out.",
        )
