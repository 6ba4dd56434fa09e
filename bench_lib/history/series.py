"""The store's `bench` runs, arranged as series.

Another device, runtime or method starts another series. Nothing else does: a new driver, model file, input
shape or host name may be the very cause that someone is looking for, so it annotates the series instead.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, groupby, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_lib.errors import InputError
from bench_lib.history.detector.noise import Costs
from bench_lib.history.detector.steps import Trend, find_trend, to_costs
from bench_lib.history.metrics import MEMORY, METRICS, Metric
from bench_lib.results import Cell, CellResult, Recheck, RunHeader
from bench_lib.store.run import Run
from bench_lib.store.store import Store

# How much more of its time than usual a cell may spend throttled.
THROTTLED_SHARE = 0.05
# A share that is usually high also varies more, so the usual one is allowed to grow by half.
USUAL_SHARE_GROWTH = 1.5
# What is usual is what the calmest nights show, as a disturbance may last for most of a series.
USUAL_QUANTILE = 0.1


class Point(NamedTuple):
    header: RunHeader
    result: CellResult
    rechecked: bool


@dataclass(eq=False)
class Series:
    cell: Cell
    metric: Metric
    points: list[Point]

    @property
    def machine(self) -> str:
        return self.points[0].header.environment.label

    @property
    def name(self) -> str:
        return f"{self.cell}: {self.metric.name}"

    @cached_property
    def values(self) -> Costs:
        return np.array([self.metric.read(point.result) for point in self.points])

    @property
    def costs(self) -> Costs:
        return to_costs(self.values, self.metric.higher_is_better)

    @cached_property
    def marked(self) -> NDArray[np.bool_]:
        """Throttled or shared beyond the usual. Some GPUs always sit at their power cap or drive a screen."""
        shares = np.array([(p.result.throttled_share or 0, bool(p.result.shared_gpu)) for p in self.points])
        usual = np.tile(np.quantile(shares, USUAL_QUANTILE, axis=0, method="lower"), (len(shares), 1))
        versions = np.array([point.result.gpu_telemetry for point in self.points])
        for alike in (versions == version for version in set(versions)):  # Each sees other neighbours.
            usual[alike, 1] = np.quantile(shares[alike, 1], USUAL_QUANTILE, method="lower")
        return np.asarray((shares > USUAL_SHARE_GROWTH * usual + THROTTLED_SHARE).any(axis=1))

    @cached_property
    def unmarked(self) -> list[Point]:
        return list(compress(self.points, ~self.marked))

    @cached_property
    def trend(self) -> Trend | None:
        """Of the points that are not marked."""
        return find_trend(self.costs[~self.marked], self.metric.least_cost)


@dataclass
class Machine:
    """One runtime on one model of device, and its nights."""

    runs: list[Run]
    series: list[Series]
    """For each cell, those of the method that measured it last."""
    retired: list[Series]
    """Those of earlier methods."""

    @property
    def label(self) -> str:
        return self.runs[-1].header.environment.label


def require_runs(store: Store, warn: Callable[[str], None]) -> list[Run]:
    if runs := store.runs(warn):
        return runs
    raise InputError(
        f"{store.folder} holds no runs.",
        "Make one with `streambench bench`, or name another folder with --store.",
    )


def machines(runs: Sequence[Run], warn: Callable[[str], None]) -> list[Machine]:
    """The one that made the last of `runs` comes first."""
    nights: dict[str, list[Run]] = defaultdict(list)
    for run in reversed(runs):
        if run.header.kind == "bench":
            nights[run.header.environment.label].append(run)
    return [_machine(its_runs[::-1], warn) for its_runs in nights.values()]


def _machine(runs: list[Run], warn: Callable[[str], None]) -> Machine:
    tracks: dict[tuple[Cell, str], list[Point]] = defaultdict(list)
    last_method: dict[Cell, str] = {}
    for run in runs:
        options = {model.name: sorted(model.method.items()) for model in run.header.models}
        rechecks = run.rechecks(warn)
        for result in run.concluded:
            if result.status in ("ok", "drift"):
                cell = result.cell
                last_method[cell] = f"{run.header.method} {options.get(cell.model, [])}"
                recheck = rechecks.get(cell)
                best = _quicker(recheck) if recheck else result
                tracks[cell, last_method[cell]].append(Point(run.header, best, recheck is not None))
    machine = Machine(runs, [], [])
    for (cell, method), track in tracks.items():
        for points, metric in product(_by_request_loop(track), METRICS):
            for known in _comparable([point for point in points if metric.read(point.result)], metric):
                is_latest = method == last_method[cell] and points[-1] is track[-1]
                current = is_latest and known[-1].result.gpu_telemetry == points[-1].result.gpu_telemetry
                (machine.series if current else machine.retired).append(Series(cell, metric, known))
    return machine


def _by_request_loop(points: list[Point]) -> list[list[Point]]:
    """Only the first night that records `waiting` decides. A later change, such as a lost graph, must be judged."""
    older = [point for point in points if point.result.waiting is None]
    newer = [point for point in points if point.result.waiting is not None]
    return [older, newer] if older and newer and not newer[0].result.is_like_older_runs else [points]


def _comparable(points: list[Point], metric: Metric) -> list[list[Point]]:
    """What a GPU's memory means depends on the version of the telemetry."""

    def version(point: Point) -> int:
        return point.result.gpu_telemetry if metric is MEMORY else 0

    return [list(alike) for _, alike in groupby(sorted(points, key=version), version)]


def _quicker(recheck: Recheck) -> CellResult:
    """Interference only ever slows a cell down, so the quicker of two measurements is the truer."""
    first, again = recheck.first, recheck.again
    best = max(again, first, key=lambda result: (result.samples_per_s or 0) / (result.latency_p50_ms or 1))
    return best.replace(memory_bytes=first.memory_bytes)
