"""How often `compare` fails a model against itself, and how often it finds one that takes 10% longer."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import timeit

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from bench_lib.models.feed import Feed
from bench_lib.models.files import find_model
from bench_lib.models.graph import read_signature
from bench_lib.suite.flags import spec_from_flags

WIDTH, ROWS = 256, 32
SLOWDOWN = 0.1


def chain(path: Path, layers: int) -> Path:
    """Each layer multiplies by the identity, so that more of them take longer and change no answer."""
    nodes = [helper.make_node("MatMul", [f"x{n}", "w"], [f"x{n + 1}"]) for n in range(layers)]
    nodes[-1].output[0] = "y"
    ends = [
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["batch", ROWS, WIDTH]) for n in ("x0", "y")
    ]
    weight = numpy_helper.from_array(np.eye(WIDTH, dtype=np.float32), "w")
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def burden(old: Path, new: Path, rows: int) -> None:
    """Adds a product of so many rows, times zero, to the first output."""
    model = onnx.load(old)
    graph, output = model.graph, model.graph.output[0].name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["+plain" if name == output else name for name in names]
    constants = {"+shape": np.array([rows, WIDTH]), "+w": np.eye(WIDTH, dtype="f4"), "+0": np.zeros((), "f4")}
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    graph.node.extend(
        [
            helper.make_node("ReduceMax", ["+plain"], ["+seed"], keepdims=0),
            helper.make_node("Expand", ["+seed", "+shape"], ["+rows"]),
            helper.make_node("MatMul", ["+rows", "+w"], ["+product"]),
            helper.make_node("ReduceMax", ["+product"], ["+most"], keepdims=0),
            helper.make_node("Mul", ["+most", "+0"], ["+nothing"]),
            helper.make_node("Add", ["+plain", "+nothing"], [output]),
        ]
    )
    onnx.save(model, new)


def time_ratio(old: Path, new: Path) -> float:
    """Without streambench's loop: in one process, request by request."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    request = Feed(read_signature(old), spec_from_flags(str(old))).make_inputs(1, 1)[0]
    sessions = [ort.InferenceSession(path, options) for path in (old, new)]
    times_s = [
        [timeit(lambda each=each: each.run(None, request), number=3) for each in sessions] for _ in range(100)
    ]
    return median(new_s / old_s for old_s, new_s in times_s)


def slowed(old: Path, new: Path) -> Path:
    rows = 256
    for _ in range(8):
        burden(old, new, rows)
        if abs((added := time_ratio(old, new) - 1) - SLOWDOWN) < 0.005:
            break
        rows = max(1, round(rows * SLOWDOWN / max(added, 0.02)))
    return new


def try_once(old: Path, new: Path, folder: str, flags: list[str]) -> tuple[int, str]:
    start_s = perf_counter()
    command = [sys.executable, "-m", "bench_lib", "compare", old, new, *flags, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    cell = json.loads(done.stdout)["cells"][0]
    ratios = ", ".join(
        "{} {:.3f} ({:.3f} to {:.3f})".format(name, cell[name]["ratio"], *cell[name]["interval"])
        for name in ("throughput", "latency_p50")
        if cell[name]
    )
    print(f"exit {done.returncode}, {cell['answer']}: {ratios}, {perf_counter() - start_s:.0f} s", flush=True)
    return done.returncode, cell["answer"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `compare`.")
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--model", help="by default, 20 matrix products, which are held to 22")
    given, flags = parser.parse_known_args()
    with TemporaryDirectory() as folder:
        new = Path(folder, "new.onnx")
        old = find_model(given.model).path.resolve() if given.model else chain(Path(folder, "old.onnx"), 20)
        new = slowed(old, new) if given.model else chain(new, 22)
        print(f"Timed directly, the slower model takes {time_ratio(old, new):.3f} times as long.", flush=True)
        for title, other in (("itself", old), ("the slower model", new)):
            results = [try_once(old, other, folder, flags) for _ in range(given.tries)]
            statuses, answers = (dict(Counter(column)) for column in zip(*results, strict=True))
            print(f"Against {title}: exit statuses {statuses}, answers {answers}", flush=True)


if __name__ == "__main__":
    main()
