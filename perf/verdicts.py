"""Put the worked examples of docs/nightly.md through the verdict, and count on which night each first fails.

python perf/verdicts.py
"""

from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from bench_lib.history.verdict import judge_store
from bench_lib.results import Cell, CellResult, Environment, Recheck, RunHeader
from bench_lib.store.run import FORMAT, Run
from bench_lib.store.store import Store

CELLS = [Cell(model, batch, streams) for model in "ab" for batch in (1, 8) for streams in (1, 2)]
SLOW_NIGHTS, HISTORIES = 12, 20


class Example(NamedTuple):
    title: str
    slower: float
    cells: int = 1
    new_driver: bool = False
    passing: bool = False
    throttled: bool = False
    runtime: str = "tensorrt"
    noise: float = 0.01
    earlier_nights: int = 30
    bad_night: int | None = None


EXAMPLES = [
    Example("new driver, a whole model 5% slower", 0.05, cells=4, new_driver=True),
    Example("one cell 12% slower", 0.12),
    Example("one cell 5% slower", 0.05),
    Example("one cell 1% slower", 0.01),
    Example("one cell 20% slower, and normal when measured again", 0.20, passing=True),
    Example("one cell 20% slower, and throttled", 0.20, throttled=True),
    Example("one cell 20% slower, after only 2 nights", 0.20, earlier_nights=2),
    Example("CPU with 4% of noise, one cell 30% slower", 0.30, runtime="onnxruntime", noise=0.04),
    Example("one cell 20% slower, after a bad night for all", 0.20, bad_night=-20),
]


def first_failing_night(example: Example, store: Store, rng: np.random.Generator) -> int | None:
    def measure(cell: Cell, slow: bool) -> CellResult:
        slow = (slow and cell in CELLS[: example.cells]) or night == example.bad_night
        rate = 1000 * (1 - example.slower * slow) * np.exp(example.noise * rng.standard_normal())
        throttled = float(slow and example.throttled)
        return CellResult(**cell._asdict(), status="ok", samples_per_s=rate, throttled_share=throttled)

    runs = []
    for night in range(1 - example.earlier_nights, SLOW_NIGHTS + 1):
        slow = night > 0
        versions = {"driver": "new" if slow and example.new_driver else "old"}
        environment = Environment.model_validate(
            {"runtime": example.runtime, "device": "none", "machine": "none", "versions": versions}
        )
        time = datetime(2025, 6, 1, tzinfo=timezone.utc) + timedelta(days=night)
        header = RunHeader(
            format=FORMAT, id=str(night), kind="bench", started=time, finished=time, environment=environment
        )
        runs.append(run := Run(store.folder / header.id, header, [measure(cell, slow) for cell in CELLS]))
        if not slow:
            continue
        (verdict,) = judge_store(store, runs, print)
        if firsts := [result for result in run.cells if result.cell in verdict.borderline]:
            run.save_rechecks([Recheck(first=f, again=measure(f.cell, not example.passing)) for f in firsts])
            (verdict,) = judge_store(store, runs, print)
        if verdict.failing:
            return night
    return None


def main() -> None:
    rng = np.random.default_rng(0)
    for example in EXAMPLES:
        nights: Counter[int | None] = Counter()
        for _ in range(HISTORIES):
            with TemporaryDirectory() as scratch:
                nights[first_failing_night(example, Store(Path(scratch)), rng)] += 1
        counts = [f"night {night}: {nights[night]}" for night in sorted(filter(None, nights))]
        print(f"{example.title:54}{', '.join([*counts, f'none: {nights[None]}'])}", flush=True)


if __name__ == "__main__":
    main()
