"""Times `streambench hazards --json` on traces of several shapes, each at two lengths.

Run: python perf/hazards.py [OPERATIONS [SHAPE ...]]
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

STREAMS = [f"s{index}" for index in range(8)]
Trace = Iterator[dict[str, Any]]


def pipeline() -> Trace:
    """Correct: four lanes, each with a copy stream and a compute stream."""
    for lane in itertools.cycle(range(4)):
        copy, compute = STREAMS[2 * lane : 2 * lane + 2]
        staged, tensor, answer = ([[f"{name}{lane}", 0, 4096]] for name in ("staged", "tensor", "answer"))
        yield {"op": "sync_event", "event": compute}
        yield {"op": "host", "reads": answer, "writes": staged}
        yield {"op": "work", "stream": copy, "reads": staged, "writes": tensor}
        yield {"op": "record", "stream": copy, "event": copy}
        yield {"op": "wait", "stream": compute, "event": copy}
        yield {"op": "work", "stream": compute, "reads": tensor, "writes": answer}
        yield {"op": "record", "stream": compute, "event": compute}


def racing() -> Trace:
    """Random overlapping ranges and few waits, so that most work is a hazard."""
    rng = random.Random(0)
    while True:
        stream, event = rng.choice([*STREAMS, "legacy"]), f"e{rng.randrange(64)}"
        reads, writes = (
            [[f"b{rng.randrange(16)}", rng.randrange(1 << 20), rng.randrange(1 << 18)]] for _ in "rw"
        )
        if rng.random() < 0.8:
            yield {"op": "work", "stream": stream, "reads": reads, "writes": writes}
        else:
            yield {"op": rng.choice(["record", "wait"]), "stream": stream, "event": event}


def arena() -> Trace:
    """Correct: one buffer is cut into ever more pieces, in no order, and the host never waits."""
    for index in itertools.count():
        offset = index * 2_654_435_761 % (1 << 32) * 256
        yield {"op": "work", "stream": STREAMS[index % 8], "writes": [["arena", offset, 256]]}


def churn() -> Trace:
    """Correct: a new stream, event and buffer for every request."""
    for name in map(str, itertools.count()):
        yield {"op": "stream", "id": name, "blocking": True}
        yield {"op": "work", "stream": name, "reads": [["weights", 0, 1 << 30]], "writes": [[name, 0, 64]]}
        yield {"op": "record", "stream": name, "event": name}
        yield {"op": "work", "stream": "legacy", "reads": [[name, 0, 64]]}


SHAPES = {shape.__name__: shape for shape in (pipeline, racing, arena, churn)}


def measure(shape: Callable[[], Trace], operations: int) -> tuple[float, float]:
    """The whole command's CPU seconds and peak megabytes."""
    declarations = ({"op": "stream", "id": name, "blocking": name < "s2"} for name in STREAMS)
    lines = itertools.islice(itertools.chain(declarations, shape()), operations)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        with path.open("w") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in lines)
        command = [sys.executable, "-m", "bench_lib", "hazards", str(path), "--json"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if os.waitstatus_to_exitcode(status) != (shape is racing):
        sys.exit(f"{shape.__name__}: the wrong verdict")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    operations = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for name in sys.argv[2:] or SHAPES:
        (short_s, _), (long_s, peak_mb) = (measure(SHAPES[name], n) for n in (operations // 10, operations))
        print(
            f"{name:9} {operations // 10:,} in {short_s:.1f} s, {operations:,} in {long_s:.1f} s "
            f"({long_s / short_s:.1f}×), {peak_mb:.0f} MB",
            flush=True,
        )
