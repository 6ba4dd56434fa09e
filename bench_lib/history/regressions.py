"""The steps of every series, each series judged alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bench_lib.history.detector.step import Step, StepKind, to_change, to_cost
from bench_lib.history.detector.steps import find_trend, to_costs
from bench_lib.history.detector.track_record import TrackRecord
from bench_lib.history.metrics import LEAST_CHANGE
from bench_lib.history.proof import CPU_NIGHTS, Doubt
from bench_lib.history.series import Series
from bench_lib.history.shifts import Shift
from bench_lib.history.verdict import Verdict
from bench_lib.importers.csv import Column
from bench_lib.importers.timeline import ENDED_RUNS
from bench_lib.record import Record

# An unproven step is listed only if a CSV of thousands of series would seldom show one by chance.
P_LISTED = 1e-5


class Entry(Record):
    series: str
    run: str
    """The first one off the old level."""
    change: float
    """0.05 is 5% worse."""
    interval: tuple[float, float]
    shape: Literal["step", "creep"]
    runs: int
    """How many have been made since, this one included."""
    machine: str | None = None
    changed: tuple[str, ...] = ()
    note: str | None = None
    total: float | None = None
    """Where the series has several regressions, the change from all of them together."""


@dataclass
class RegressionList:
    regressions: list[Entry] = field(default_factory=list)
    accepted: list[Entry] = field(default_factory=list)
    unproven: list[Entry] = field(default_factory=list)
    recoveries: list[Entry] = field(default_factory=list)
    improvements: list[Entry] = field(default_factory=list)
    ended: list[Entry] = field(default_factory=list)
    """Regressions in series that are no longer measured."""
    judged: int = 0
    too_short: list[str] = field(default_factory=list)

    def add(self, kind: StepKind, entry: Entry) -> None:
        lists = {
            "regression": self.regressions,
            "recovery": self.recoveries,
            "improvement": self.improvements,
        }
        if kind != "recovered":  # Its recovery tells that story.
            lists[kind].append(entry)

    def rank(self) -> None:
        for entries in (
            self.regressions,
            self.accepted,
            self.unproven,
            self.recoveries,
            self.improvements,
            self.ended,
        ):
            entries.sort(key=lambda entry: -abs(entry.change))


def survey_table(columns: Mapping[str, Column], higher_is_better: bool) -> RegressionList:
    survey = RegressionList()
    least_cost = to_cost(LEAST_CHANGE, higher_is_better)
    trends = [
        find_trend(to_costs(np.array(c.values), higher_is_better), least_cost) for c in columns.values()
    ]
    record = TrackRecord(trend.spike_ages for trend in trends if trend)
    for (name, column), trend in zip(columns.items(), trends, strict=True):
        if trend is None:
            survey.too_short.append(name)
            continue
        survey.judged += not column.ended
        proven = [step for step in trend.steps if step.sure and not record.explains(step)]
        standing = [step for step in proven if step.kind == "regression"]
        for step in trend.steps:
            entry = _entry(name, column.runs[step.at.first], step, higher_is_better)
            entry = _with_total(entry, step, standing, higher_is_better)
            if column.ended:
                survey.ended += [entry.replace(note=_ended_note(column.runs[-1]))] * (step in standing)
            elif step in proven:
                note = f"This series may have ended with run {column.runs[-1]}."
                survey.add(step.kind, entry.replace(note=note) if column.may_have_ended else entry)
            elif step.kind == "regression" and (step.sure or step.p_value < P_LISTED):
                survey.unproven.append(entry.replace(note=_doubt(step)))
    survey.rank()
    return survey


def survey_store(verdicts: Iterable[Verdict]) -> RegressionList:
    survey = RegressionList()
    for verdict in verdicts:
        survey.judged += sum(series.trend is not None for series in verdict.machine.series)
        survey.too_short += [series.name for series in verdict.machine.series if series.trend is None]
        _add_shifts(survey, verdict)
    survey.rank()
    return survey


def _add_shifts(survey: RegressionList, verdict: Verdict) -> None:
    alerts = {shift: alert for alert in verdict.alerts for shift in alert.shifts}
    proven = {shift for shift, alert in alerts.items() if alert.status != "unproven"}
    alone = {s for s in verdict.shifts if stands_alone(s) and not verdict.proof.could_be_a_bad_night(s)}
    recent = {result.cell for run in verdict.machine.runs[-ENDED_RUNS:] for result in run.cells}
    standing: dict[Series, list[Step]] = defaultdict(list)
    for shift in verdict.shifts:
        if shift.step.kind == "regression" and (shift in alone or shift in proven):
            standing[shift.series].append(shift.step)
    for shift in verdict.shifts:
        series, step = shift.series, shift.step
        entry = _with_total(shift_entry(shift), step, standing[series], series.metric.higher_is_better)
        if ended := series.cell not in recent:
            entry = entry.replace(note=_ended_note(series.points[-1].header.id))
        if step.kind == "regression" and (acceptance := verdict.coverage.of_shift(shift)):
            survey.accepted.append(entry.replace(note=f"{acceptance.by}: {acceptance.reason}"))
        elif ended and shift not in proven:  # What failed a night stands until it is accepted.
            survey.ended += [entry] * (step in standing[series])
        elif shift in alone or shift in proven:
            survey.add(step.kind, entry)
        elif step.kind == "regression" and stands_alone(shift):
            survey.unproven.append(entry.replace(note=Doubt.BAD_NIGHT.value))
        elif shift in alerts:
            survey.unproven.append(entry.replace(note=alerts[shift].doubt))


def _with_total(entry: Entry, step: Step, standing: list[Step], higher_is_better: bool) -> Entry:
    if len(standing) < 2 or step not in standing:
        return entry
    return entry.replace(total=to_change(sum(each.cost for each in standing), higher_is_better))


def _doubt(step: Step) -> str:
    if step.sure:
        return Doubt.BAD_NIGHT.value
    if step.rebound:
        return Doubt.REBOUND.value
    return Doubt.SPELL.value if step.spells else "One slow run, which may be a spike."


def _ended_note(last_run: str) -> str:
    return f"This series ended with run {last_run}."


def stands_alone(shift: Shift) -> bool:
    """A handful of runs on a CPU do not show how noisy it can get."""
    untried_cpu = not shift.run.environment.on_gpu and len(shift.points) < CPU_NIGHTS
    return shift.step.sure and not shift.marked and (bool(shift.causes) or not untried_cpu)


def shift_entry(shift: Shift) -> Entry:
    entry = _entry(shift.series.name, shift.run.id, shift.step, shift.series.metric.higher_is_better)
    return entry.replace(
        machine=shift.series.machine,
        changed=tuple(map(str, shift.changes)),
        runs=len(shift.points) - shift.first,
    )


def _entry(series: str, run: str, step: Step, higher_is_better: bool) -> Entry:
    return Entry(
        series=series,
        run=run,
        change=to_change(step.cost, higher_is_better),
        interval=step.interval(higher_is_better),
        shape="creep" if step.creep else "step",
        runs=step.nights,
    )
