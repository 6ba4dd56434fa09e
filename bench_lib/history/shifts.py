"""A series' steps, tied to the runs at which they happened and to what changed there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bench_lib.history.changes import Change, changes_between, is_always_rebuilt
from bench_lib.history.detector.step import Step, to_change
from bench_lib.history.detector.steps import find_trend
from bench_lib.history.series import Point, Series
from bench_lib.results import RunHeader


@dataclass(frozen=True, eq=False)
class Shift:
    series: Series
    step: Step
    points: list[Point]
    """Those that `step` counts its nights in."""
    first: int
    changes: list[Change]
    marked: bool
    """It shows only in runs that were throttled or shared their GPU."""

    @property
    def run(self) -> RunHeader:
        return self.points[self.first].header

    @property
    def causes(self) -> tuple[Change, ...]:
        """Creep has none: over weeks, something always changes."""
        return () if self.step.creep else tuple(change for change in self.changes if change.explains)

    @property
    def change(self) -> float:
        return to_change(self.step.cost, self.series.metric.higher_is_better)

    @property
    def interval(self) -> tuple[float, float]:
        return self.step.interval(self.series.metric.higher_is_better)

    @property
    def levels(self) -> tuple[float, float]:
        """Before and after, in the metric's unit."""
        sign = -1 if self.series.metric.higher_is_better else 1
        return float(np.exp(sign * self.step.before)), float(
            np.exp(sign * (self.step.before + self.step.cost))
        )

    @property
    def rechecked(self) -> bool:
        return any(point.rechecked for point in self.points[self.first :])

    def header_at(self, night: int) -> RunHeader:
        return self.points[min(max(night, 0), len(self.points) - 1)].header


def find_shifts(series: Series) -> list[Shift]:
    steps = series.trend.steps if series.trend else []
    shifts = [_shift(series, step, series.unmarked, marked=False) for step in steps]
    if series.marked[-1] and (trend := find_trend(series.costs, series.metric.least_cost)):
        shifts += [
            _shift(series, step, series.points, marked=True)
            for step in trend.steps
            if step.kind == "regression" and series.marked[step.at.first :].all()
        ]
    return shifts


def unexplained_spikes(series: Series) -> list[int]:
    """Their ages. A slow model file that was taken back the next day says nothing of the machine."""
    if not (series.trend and series.trend.spike_ages):
        return []
    changes = _changes_in(series.unmarked, series.cell.model)
    return [age for age in series.trend.spike_ages if not any(each.explains for each in changes(-age, -age))]


def _changes_in(points: list[Point], model: str) -> Callable[[int, int], list[Change]]:
    """Tells what changed on the nights from one to another."""
    rebuilds_explain = not is_always_rebuilt((point.header for point in points), model)

    def changes(first: int, last: int) -> list[Change]:
        return changes_between(points[first - 1].header, points[last].header, model, rebuilds_explain)

    return changes


def _shift(series: Series, step: Step, points: list[Point], marked: bool) -> Shift:
    changes = _changes_in(points, series.cell.model)
    if step.creep:
        return Shift(series, step, points, step.at.first, changes(step.at.first, step.at.settled), marked)
    # Where the noise leaves a choice of nights, a night on which something changed is the likeliest.
    nights = sorted(range(step.at.earliest, step.at.latest + 1), key=lambda night: abs(night - step.at.first))
    explained = (night for night in nights if any(change.explains for change in changes(night, night)))
    first = next(explained, step.at.first)
    return Shift(series, step, points, first, changes(first, first), marked)
