"""Parse an ONNX file into a strongly typed network, and name the nodes that the parser refuses."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench_lib.errors import EngineError
from bench_lib.runtimes.tensorrt.library import flavour, load_tensorrt
from bench_lib.runtimes.tensorrt.log import logger, refusal, start, take_errors, tidy
from bench_lib.runtimes.tensorrt.plugins import load_plugins

# An unsupported operator tends to be used in every block of a model.
MAX_NODES_NAMED = 5


@contextmanager
def parsed(path: Path, plugins: Iterable[Path] = ()) -> Iterator[tuple[Any, Any]]:
    """A builder and its network. The parser owns the weights, so they are valid only inside the block."""
    trt = load_tensorrt()
    builder = start(trt.Builder)
    load_plugins(plugins)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    if network is None:
        raise refusal("create a network")
    parser = trt.OnnxParser(network, logger())
    if not parser.parse_from_file(str(path)):  # From a file, so that external data is found beside it.
        raise _parse_error(path, [parser.get_error(index) for index in range(parser.num_errors)])
    yield builder, network


def _parse_error(path: Path, errors: list[Any]) -> EngineError:
    if not errors:
        return refusal(f"parse {path.name}")
    take_errors()  # The log repeats them.
    lines = [_describe(error) for error in errors[:MAX_NODES_NAMED]]
    if len(errors) > MAX_NODES_NAMED:
        lines.append(f"and {len(errors) - MAX_NODES_NAMED} more.")
    cure = "Export the model again without what is named above."
    if any("plugin" in line.lower() for line in lines):
        cure = "Give the library that implements it with --plugin LIB, or export the model without it."
    return EngineError("\n  ".join([f"{flavour()} cannot parse {path.name}:", *lines]), cure)


def _describe(error: Any) -> str:
    # A description is often a C++ assertion, of which only the quoted part is meant for people.
    reason = tidy(error.desc())
    if quoted := re.search(r'&& "(.+)"', reason):
        reason = quoted[1]
    if reason in ("", "false"):
        reason = "this operator is not supported."
    if error.func() == "importInput":
        return f'input "{error.file()}": {reason}'  # The parser puts the input's name in place of a file.
    if error.node() < 0:
        return reason
    name = f' "{error.node_name()}"' if error.node_name() else ""
    return f"node {error.node()}{name} ({error.node_operator()}): {reason}"
