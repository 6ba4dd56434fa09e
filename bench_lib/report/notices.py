"""Alerts in words. The terminal, JSON, the dashboard, Markdown and JUnit all say these same things."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import quote, urlencode

from bench_lib.findings import Finding
from bench_lib.history.alerts import Alert, AlertStatus
from bench_lib.history.detector.steps import MIN_RUNS
from bench_lib.history.faults import Failure, WrongAnswer
from bench_lib.history.shifts import Shift
from bench_lib.history.standing import Standing
from bench_lib.history.verdict import NEWS_NIGHTS, Verdict
from bench_lib.record import Record
from bench_lib.report.headline import night_headline, store_headline
from bench_lib.report.wording import count, figure, percent, worse_or_better
from bench_lib.results import Cell
from bench_lib.store.acceptances import Acceptance
from bench_lib.store.baselines import DRIFT

MAX_NAMED_MODELS = 3
NEW_BASELINE = "its new answers are the baseline"
UNSEEN = "The latest night did not look at this. It stands until one finds it mended, or it is accepted."


class Line(Record):
    model: str
    batch: int | None
    streams: int | None
    what: str
    """The metric, the kind of finding, or the status of a cell that did not run."""
    detail: str
    link: str
    """From the dashboard, to the series, the run or the finding."""

    @property
    def cell(self) -> str:
        if self.batch and self.streams:
            return str(Cell(self.model, self.batch, self.streams))
        return f"{self.model}, batch {self.batch}" if self.batch else self.model


class Notice(Record):
    id: str | None = None
    """For `accept --alert`. None where there is nothing that it could accept."""
    machine: str
    kind: Literal["speed", "failure", "finding"]
    status: AlertStatus
    title: str
    run: str
    """The first that showed it."""
    since: datetime
    change: float | None
    changed: tuple[str, ...]
    note: str | None
    lines: tuple[Line, ...]
    link: str

    @property
    def cause(self) -> str:
        return "; ".join(self.changed) or "nothing on record"

    def accept_command(self, store: Path) -> str:
        return f'streambench accept --alert {self.id} --store {shlex.quote(str(store))} --reason "…"'


def notices(verdict: Verdict) -> list[Notice]:
    return [_notice(alert) for alert in verdict.alerts] + list(_new_baselines(verdict))


def standing_notices(standing: Standing) -> list[Notice]:
    """Those of every machine that is not retired, the failing ones first."""
    every = (notice for verdict in standing.active for notice in notices(verdict))
    return sorted(every, key=lambda notice: get_args(AlertStatus).index(notice.status))


def standing_json(standing: Standing) -> dict[str, object]:
    return {
        "headline": store_headline(standing).title,
        "machines": [
            {"machine": each.machine.label, "run": each.run.folder} | verdict_json(each)
            for each in standing.verdicts
        ],
        "damage": [vars(each) for each in standing.damage],
    }


def verdict_json(verdict: Verdict) -> dict[str, object]:
    return {
        "headline": night_headline(verdict).title,
        "alerts": notices(verdict),
        "too_little_history": [cell._asdict() for cell in verdict.unjudged],
    }


def history_note(verdict: Verdict) -> str | None:
    if not verdict.unjudged:
        return None
    cells = f" for {count(len(verdict.unjudged), 'cell')}" if verdict.judged else ""
    return f"Too little history to judge speed{cells}: it takes {MIN_RUNS} undisturbed runs of a cell."


def _notice(alert: Alert) -> Notice:
    shifts, accepted = alert.ranked_shifts, alert.acceptance
    lines = [_line(shift) for shift in shifts]
    lines += map(_failure_line, sorted(alert.failures, key=lambda each: each.result.cell))
    lines += map(_wrong_line, alert.wrong)
    return Notice(
        id=alert.id if alert.can_be_accepted else None,
        machine=alert.run.environment.label,
        kind="speed" if shifts else "failure" if alert.failures else "finding",
        status=alert.status,
        title=_title(alert),
        run=alert.run.id,
        since=alert.run.started,
        change=shifts[0].change if shifts else None,
        changed=(_changed(alert.wrong[0].finding) if alert.wrong else ()) or tuple(map(str, alert.changes)),
        note=signature(accepted)
        if accepted
        else UNSEEN
        if alert.unseen and alert.status == "failing"
        else alert.doubt,
        lines=tuple(lines),
        link=_link(shifts[0], model=shifts[0].series.cell.model) if shifts else "#models",
    )


def _new_baselines(verdict: Verdict) -> Iterator[Notice]:
    """Those that no alert tells of, as where the change only warned."""
    recent = {run.header.id: run for run in verdict.machine.runs[-NEWS_NIGHTS:]}
    told = {(alert.acceptance, wrong.model) for alert in verdict.alerts for wrong in alert.wrong}
    for acceptance, item in verdict.coverage.baselines():
        if (run := recent.get(item.since)) and (acceptance, item.model) not in told:
            drifts = (each for each in run.findings if (each.kind, each.model) == (DRIFT, item.model))
            yield Notice(
                machine=item.machine,
                kind="finding",
                status="accepted",
                title=f"{item.model}: {NEW_BASELINE}",
                run=item.since,
                since=run.header.started,
                change=None,
                changed=next(map(_changed, drifts), ()),
                note=signature(acceptance),
                lines=(),
                link="#models",
            )


def _changed(finding: Finding) -> tuple[str, ...]:
    changed = finding.evidence.get("changed")
    return tuple(map(str, changed)) if isinstance(changed, list) else ()


def signature(acceptance: Acceptance) -> str:
    return f"Accepted by {acceptance.by} on {acceptance.time:%Y-%m-%d}: {acceptance.reason}"


def _title(alert: Alert) -> str:
    models = alert.models
    subject = ", ".join(models) if len(models) <= MAX_NAMED_MODELS else count(len(models), "model")
    if alert.wrong:
        kind = alert.wrong[0].finding.kind
        return f"{subject}: {NEW_BASELINE if alert.acceptance and kind == DRIFT else kind}"
    if alert.failures:
        return f"{subject}: {count(len(alert.cells), 'cell')} stopped running"
    lead = alert.ranked_shifts[0]
    sizes = [abs(shift.change) for shift in alert.shifts if shift.series.metric is lead.series.metric]
    size = percent(max(sizes))
    if percent(min(sizes)) != size:
        size = f"{percent(min(sizes))} to {size}"
    direction = "worse" if lead.change > 0 else "better"
    return f"{subject}: {lead.series.metric.name} {'crept ' * lead.step.creep}{size} {direction}"


def _line(shift: Shift) -> Line:
    metric, cell, (before, after) = shift.series.metric, shift.series.cell, shift.levels
    size = worse_or_better(shift.change, shift.interval)
    return Line(
        **cell._asdict(),
        what=metric.name,
        detail=f"{figure(before)} → {figure(after)} {metric.unit}, {size}",
        link=_link(shift, **cell._asdict()),
    )


def _failure_line(failure: Failure) -> Line:
    result, link = failure.result, f"runs/{quote(failure.run.id)}/index.html#models"
    return Line(**result.cell._asdict(), what=result.status, detail=result.reason or "", link=link)


def _wrong_line(wrong: WrongAnswer) -> Line:
    finding, run = wrong.finding, wrong.last
    return Line(
        model=wrong.model,
        batch=finding.batch,
        streams=finding.streams,
        what=finding.kind,
        detail=finding.message,
        link=f"runs/{quote(run.folder.name)}/index.html#finding-{run.findings.index(finding) + 1}",
    )


def _link(shift: Shift, **selection: object) -> str:
    return "#history?" + urlencode(
        {"machine": shift.series.machine, "metric": shift.series.metric.name} | selection
    )
