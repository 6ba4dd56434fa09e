"""From a model file to a deserialised engine."""

import re

from bench_lib.devices.protocol import Device
from bench_lib.errors import InputError, StreambenchError
from bench_lib.models.feed import Feed
from bench_lib.models.files import ModelFile
from bench_lib.runtimes.tensorrt.builder import Recipe, build_plan
from bench_lib.runtimes.tensorrt.caches import cached_plan
from bench_lib.runtimes.tensorrt.engine import TensorRTEngine
from bench_lib.runtimes.tensorrt.library import flavour, load_tensorrt
from bench_lib.runtimes.tensorrt.log import refusal, start, take_errors
from bench_lib.runtimes.tensorrt.plan import read_head, read_plan
from bench_lib.runtimes.tensorrt.plugins import load_plugins
from bench_lib.suite.spec import ModelSpec

_REBUILD = "Build it again on this machine, with: streambench build MODEL.onnx -o FILE"


def open_engine(device: Device, file: ModelFile, spec: ModelSpec, feed: Feed | None) -> TensorRTEngine:
    """`feed` gives the shapes to build an ONNX file for. A plan file has its own, and takes None."""
    runtime = start(load_tensorrt().Runtime)
    runtime.engine_host_code_allowed = True  # A version-compatible plan brings its own runtime.
    load_plugins(spec.plugins)
    if feed is None:
        plan = read_plan(file)
    else:
        recipe = Recipe.of(file, spec, feed, device.info)
        plan = cached_plan(recipe.key(), lambda: build_plan(recipe))
    take_errors()
    native = runtime.deserialize_cuda_engine(plan)  # The engine keeps the runtime alive.
    if native is None:
        raise _why_not_loaded(file)
    return TensorRTEngine(device, native, spec, file.path)


def _why_not_loaded(file: ModelFile) -> StreambenchError:
    error = refusal(f"load {file.path.name}", "Check that the GPU works and has memory to spare.")
    if file.format == "onnx" or re.search(r"out ?of ?memory", error.cause, re.IGNORECASE):
        return error
    head, version = read_head(file), load_tensorrt().__version__
    is_same_release = head.version is None or head.version.split(".")[:3] == version.split(".")[:3]
    if head.flavour != flavour() or not is_same_release:
        built_by = f"{head.flavour} {head.version or ''}".strip()
        return InputError(
            f"{file.path.name} was built by {built_by}, and this is {flavour()} {version}.", _REBUILD
        )
    if "plugin" in error.cause.lower():
        return InputError(error.cause, "Give the library that implements it with --plugin LIB.")
    return InputError(error.cause, f"It may be damaged, or built for another GPU. {_REBUILD}")
