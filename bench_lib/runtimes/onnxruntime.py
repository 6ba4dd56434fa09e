"""ONNX Runtime on the host device, bound to the device's buffers as TensorRT is to a GPU's."""

import ctypes
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime as ort

from bench_lib.devices.host import HostStream
from bench_lib.devices.protocol import Device, Stream
from bench_lib.errors import EngineError, UnsupportedBatchError
from bench_lib.models.feed import Feed
from bench_lib.models.files import ModelFile
from bench_lib.models.flow import Flow
from bench_lib.models.graph import load_graph, read_signature, refuse_fixed_flattening
from bench_lib.results import EngineCost
from bench_lib.runtimes.protocol import Bindings, Context, Engine, Layout
from bench_lib.suite.spec import ModelSpec, format_shape
from bench_lib.tensors import Array, Arrays, DType, Shape, Tensor, pack, size_bytes, unpack

NAMED_INPUTS = 6
_LAYER_EVENT = "_kernel_time"
# A file, a line and a C++ function's signature, up to the failed condition or the words that follow.
_PLACE_IN_SOURCE = re.compile(r"\S+\.(?:cc|h):\d+ (?:[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])? |\w+ )")
_ONLY_FATAL_LOGS = 4  # Every error also comes as an exception.


def versions() -> dict[str, str]:
    return {"onnxruntime": ort.__version__}


def open_model(device: Device, file: ModelFile, spec: ModelSpec) -> tuple[Engine, Feed]:
    feed = Feed(read_signature(file.path), spec)
    start_s = time.perf_counter()
    engine = OnnxRuntimeEngine(file.path, spec.cpu_threads)
    load_s = time.perf_counter() - start_s
    engine.cost = EngineCost(size_bytes=sum(path.stat().st_size for path in file.paths), load_s=load_s)
    return engine, feed


class OnnxRuntimeEngine(Engine):
    def __init__(self, path: Path, threads: int) -> None:
        self._path = path
        self._threads = threads
        self._randomly_sized = Flow(load_graph(path)).randomly_sized
        self._sessions = {0: self._open_session()}

    def layout(self, pool: Sequence[Arrays]) -> Layout:
        """ONNX Runtime knows an output's size only by running, so the pool's answers decide it."""
        try:
            answers = [self._describe_outputs(request) for request in pool]
        except EngineError as error:
            if "mismatch" in error.cause:  # Of a product, which may follow a Reshape.
                refuse_fixed_flattening(self._path, pool[0])
            raise
        outputs = zip(self._sessions[0].get_outputs(), *answers, strict=True)
        return Layout(
            inputs=tuple(Tensor(name, array.dtype, array.shape) for name, array in pool[0].items()),
            outputs=tuple(
                _covering(seen, inferred.shape, inferred.name in self._randomly_sized)
                for inferred, *seen in outputs
            ),
        )

    def open_context(self, layout: Layout, bindings: Bindings) -> Context:
        # A session has one thread pool. Lanes that need none share a session, and so its weights.
        owner = bindings.lane if self._threads > 1 else 0
        if owner not in self._sessions:
            self._sessions[owner] = self._open_session()
        return _Context(self._sessions[owner], layout, bindings, self._open_session)

    def close(self) -> None:
        self._sessions.clear()

    def _open_session(self, profile_folder: Path | None = None) -> Any:
        options = ort.SessionOptions()
        if profile_folder:
            options.enable_profiling, options.profile_file_prefix = True, str(profile_folder / "profile")
        options.intra_op_num_threads = self._threads
        return _load(self._path, options)

    def _describe_outputs(self, request: Arrays) -> list[Tensor]:
        return [
            Tensor(name, _dtype(value.element_type()), tuple(value.shape()))
            for name, value in _run(self._sessions[0], request)
        ]


class Reference:
    """Computes a model node by node, as it is written: no graph optimisation, and no device."""

    def __init__(self, model: Path | onnx.ModelProto) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # An arena would keep the peak for as long as the session.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = _load(model, options)

    def answer(self, request: Arrays) -> dict[str, Array]:
        return {name: _copy_out(value) for name, value in _run(self._session, request) if value.is_tensor()}


class _Context(Context):
    def __init__(
        self, session: Any, layout: Layout, bindings: Bindings, open_session: Callable[[Path], Any]
    ) -> None:
        self._session = session
        self._open_session = open_session
        self.rebind(layout, bindings)

    def rebind(self, layout: Layout, bindings: Bindings) -> None:
        self._twin_on = partial(_Context, layout=layout, bindings=bindings, open_session=self._open_session)
        self._binding = self._session.io_binding()
        self._spans = bindings.tensors
        self._outputs = layout.outputs
        self._random = layout.random_outputs
        self._shapes: dict[str, Shape] = {}
        self._run = partial(self._session.run_with_iobinding, self._binding)
        sized_by_data = [tensor for tensor in layout.outputs if tensor.capacity_bytes is not None]
        self._work = partial(self._run_and_fetch, sized_by_data) if sized_by_data else self._run
        for tensor in layout.inputs:
            self._binding.bind_input(tensor.name, "cpu", 0, *self._memory(tensor))
        for tensor in layout.outputs:
            self._binding.bind_output(
                tensor.name, "cpu", 0, *(() if tensor in sized_by_data else self._memory(tensor))
            )

    def enqueue(self, stream: Stream) -> None:
        cast(HostStream, stream).submit(self._work)

    def output_shapes(self) -> Mapping[str, Shape]:
        return self._shapes

    def time_layers(self, stream: Stream, requests: int) -> Mapping[str, list[float]]:
        with TemporaryDirectory() as folder:
            session = self._open_session(Path(folder))  # Only a new session can profile.
            twin = self._twin_on(session)
            for _ in range(requests):
                twin.enqueue(stream)
            stream.synchronize()
            events = json.loads(Path(session.end_profiling()).read_bytes())
        times_ms: dict[str, list[float]] = {}
        for event in events:
            if event["name"].endswith(_LAYER_EVENT):
                times_ms.setdefault(event["name"].removesuffix(_LAYER_EVENT), []).append(event["dur"] / 1e3)
        return times_ms

    def _memory(self, tensor: Tensor) -> tuple[int, Shape, int]:
        return _code(tensor.dtype), tensor.shape, self._spans[tensor.name].address

    def _run_and_fetch(self, sized_by_data: list[Tensor]) -> None:
        for tensor in sized_by_data:
            self._binding.bind_output(tensor.name)  # Drops the last answer, whose shape would be enforced.
        self._run()
        values = dict(zip(self._outputs, self._binding.get_outputs(), strict=True))
        self._shapes = {tensor.name: tuple(values[tensor].shape()) for tensor in sized_by_data}
        for tensor in sized_by_data:
            size = size_bytes(tensor.dtype, self._shapes[tensor.name])
            if (
                size > tensor.size_bytes and tensor.name in self._random
            ):  # It is not compared, so a part will do.
                self._shapes[tensor.name] = (tensor.size_bytes // tensor.dtype.itemsize,)
                size = tensor.size_bytes
            elif size > tensor.size_bytes:
                raise EngineError(f'output "{tensor.name}" outgrew its size for the same input a moment ago.')
            if size:
                ctypes.memmove(self._spans[tensor.name].address, values[tensor].data_ptr(), size)


def _load(model: Path | onnx.ModelProto, options: Any) -> Any:
    options.log_severity_level = _ONLY_FATAL_LOGS
    name, source = (model.name, model) if isinstance(model, Path) else ("a node", model.SerializeToString())
    try:
        return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions share no base class.
        raise EngineError(
            f"ONNX Runtime cannot load {name}: {_reason(error)}",
            "A model with TensorRT plugin operators needs a GPU and --plugin. Otherwise export it again.",
        ) from error


def _run(session: Any, request: Arrays) -> Iterator[tuple[str, Any]]:
    """Through bound memory, since `session.run` takes and gives only NumPy's own types."""
    binding = session.io_binding()
    packed = {name: pack(array) for name, array in request.items()}
    names = [output.name for output in session.get_outputs()]
    try:
        for name, array in request.items():
            binding.bind_input(name, "cpu", 0, _code(array.dtype), array.shape, packed[name].ctypes.data)
        for name in names:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
    except Exception as error:
        raise _explain_failed_run(error, request) from error
    yield from zip(names, binding.get_outputs(), strict=True)  # An output may lie in `packed`.


def _copy_out(value: Any) -> Array:
    dtype, shape = _dtype(value.element_type()), tuple(value.shape())
    data = np.empty(size_bytes(dtype, shape), np.uint8)
    if data.size:
        ctypes.memmove(data.ctypes.data, value.data_ptr(), data.size)
    return unpack(data, dtype, shape)


def _covering(seen: Sequence[Tensor], inferred: Sequence[int | str | None], is_random: bool) -> Tensor:
    """One tensor with room for each of an output's forms."""
    # Memory can be bound only in the inferred shape, which may be wrong, as under `ceil_mode` before opset 22.
    is_bindable = all(a == b for a, b in zip(inferred, seen[0].shape, strict=False) if isinstance(a, int))
    if len(set(seen)) == 1 and is_bindable and not is_random:
        return seen[0]
    shape = tuple(
        sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*(t.shape for t in seen), strict=False)
    )
    largest_bytes = max(tensor.size_bytes for tensor in seen)
    return Tensor(
        seen[0].name, seen[0].dtype, shape, max(2 * largest_bytes, 1) if is_random else largest_bytes
    )


def _explain_failed_run(error: Exception, request: Arrays) -> Exception:
    shapes = [f"{name}:{format_shape(array.shape)}" for name, array in request.items()]
    fed = f"The inputs were {', '.join(shapes[:NAMED_INPUTS])}{' and others' * bool(shapes[NAMED_INPUTS:])}."
    if reshape := re.search(
        r"Reshape node\. Name:'(.*?)'.*?(Input shape:\{.*?\}, requested shape:\{.*?\})", str(error)
    ):
        return UnsupportedBatchError(
            f'the Reshape node "{reshape[1]}" fixes a size that the inputs declare as open ({reshape[2]}). {fed}',
            "Give --batch and --shape the sizes that the model was exported with.",
        )
    return EngineError(
        f"ONNX Runtime cannot run the model on these inputs: {_reason(error).rstrip('.')}. {fed}",
        "Check --shape, or give real inputs with --inputs.",
    )


def _reason(error: Exception) -> str:
    text = re.sub(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : |^Error in execution: ", "", str(error))
    return " ".join(_PLACE_IN_SOURCE.sub("", text).split())


def _code(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def _dtype(code: int) -> DType:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
