"""Judge a machine by all its nights. `standing.py` states the rule."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from bench_lib.errors import ExitStatus
from bench_lib.findings import Finding
from bench_lib.history.accepting import Coverage
from bench_lib.history.alerts import Alert, AlertStatus, gather
from bench_lib.history.faults import find_failures, find_wrong_answers
from bench_lib.history.metrics import MEMORY, THROUGHPUT
from bench_lib.history.proof import LASTING_NIGHTS, P_NOTABLE, Doubt, Proof
from bench_lib.history.series import Machine, Series, machines
from bench_lib.history.shifts import Shift, find_shifts
from bench_lib.results import Cell, exit_status
from bench_lib.store.acceptances import Acceptance, read_acceptances
from bench_lib.store.run import Run
from bench_lib.store.store import Store

NEWS_NIGHTS = 14
NOW_SKIPPED = "A skipped cell does not fail the night."


@dataclass
class Verdict:
    machine: Machine
    run: Run
    """The night that is shown with it: the latest, unless an earlier one has just been resumed."""
    alerts: list[Alert]
    """Failing ones first, each status by size."""
    shifts: list[Shift]
    """Every series' own, including those of cells that have left the suite."""
    coverage: Coverage
    proof: Proof
    borderline: list[Cell]
    """Newly slow, and measured only once tonight."""
    judged: list[Cell]
    unjudged: list[Cell]
    """Their history is too short."""

    @property
    def failing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.status == "failing"]

    @property
    def retirement(self) -> Acceptance | None:
        return self.coverage.of_machine()

    @property
    def open_findings(self) -> list[Finding]:
        """Those of `run` that nobody has accepted."""
        return [each for each in self.run.findings if not self.coverage.of_finding(each, self.run.header)]

    @property
    def exit_status(self) -> ExitStatus:
        if self.failing:
            return ExitStatus.FOUND_FAULT
        is_whole = self.run.header.finished and not self.run.cut_short
        unfinished = ExitStatus.OK if is_whole else ExitStatus.COULD_NOT_MEASURE
        return exit_status(self.run.cells, self.open_findings) or unfinished


def judge_store(store: Store, runs: Sequence[Run], warn: Callable[[str], None]) -> list[Verdict]:
    """One verdict for each machine in `runs`, the one that ran last first."""
    acceptances = read_acceptances(store, warn)
    return [
        judge(machine, Coverage(acceptances, [run.header for run in machine.runs]))
        for machine in machines(runs, warn)
    ]


def judge(machine: Machine, coverage: Coverage) -> Verdict:
    every_shift = {series: find_shifts(series) for series in machine.series}
    cells = _current_cells(machine)
    suite = [series for series in machine.series if series.cell in cells]
    shifts = [shift for series in suite for shift in every_shift[series]]
    proof = Proof(suite, shifts)
    standing = [shift for shift in shifts if shift.step.kind == "regression"]
    unaccepted = [shift for shift in standing if not coverage.of_shift(shift)]
    left_behind = _left_behind(machine, cells, every_shift)
    proofs = dict.fromkeys(standing, proof) | left_behind
    alerts = [
        *_wrong_answers(machine, coverage),
        *_failures(machine, coverage, cells),
        *_regressions([shift for shift in proofs if not coverage.of_shift(shift)], proofs),
        *_accepted(proofs, coverage),
        *_good_news(shifts, proof),
    ]
    for alert in alerts:
        alert.unseen = _is_unseen(alert, machine.runs[-1])
    alerts = [alert for alert in alerts if not _is_old_news(alert, machine)]
    alerts.sort(key=lambda alert: (get_args(AlertStatus).index(alert.status), -alert.size))
    rates = [series for series in suite if series.metric is THROUGHPUT]
    return Verdict(
        machine,
        machine.runs[-1],
        alerts,
        list(dict.fromkeys([*(shift for own in every_shift.values() for shift in own), *left_behind])),
        coverage,
        proof,
        borderline=sorted({shift.series.cell for shift in unaccepted if _borderline(shift, proof, machine)}),
        judged=[series.cell for series in rates if series.trend],
        unjudged=[series.cell for series in rates if not series.trend],
    )


def _current_cells(machine: Machine) -> set[Cell]:
    """Those of the suite as it is now. A run that was cut short does not show all of it."""
    cells: set[Cell] = set()
    for run in reversed(machine.runs):
        cells.update(result.cell for result in run.cells)
        if run.header.finished:
            break
    return cells


def _left_behind(machine: Machine, cells: set[Cell], known: dict[Series, list[Shift]]) -> dict[Shift, Proof]:
    """The slowdowns that failed the last night of a cell or a method, each with that night's proof."""
    telemetry = {series.cell: series.points[-1].result.gpu_telemetry for series in machine.series}
    ended = [series for series in machine.series if series.cell not in cells]
    # Not memory as older telemetry read it: no night can measure that again.
    ended += (s for s in machine.retired if s.points[-1].result.gpu_telemetry == telemetry.get(s.cell))
    shifts = known | {series: find_shifts(series) for series in ended if series not in known}
    found: dict[Shift, Proof] = {}
    for last, own in _by_last_run([series for series in ended if shifts[series]]).items():
        suite = [series for series in shifts if any(point.header.id == last for point in series.points)]
        proof = Proof(suite, [shift for series in suite for shift in shifts[series]])
        regressions = (shift for series in own for shift in shifts[series] if shift.step.kind == "regression")
        found |= {shift: proof for shift in regressions if not proof.doubt(shift)}
    return found


def _by_last_run(series: Sequence[Series]) -> dict[str, list[Series]]:
    groups: dict[str, list[Series]] = {}
    for each in series:
        groups.setdefault(each.points[-1].header.id, []).append(each)
    return groups


def _wrong_answers(machine: Machine, coverage: Coverage) -> Iterator[Alert]:
    """One for each kind in each model, dated by its newest member: an id must not cover what came later."""
    places = {run.header.id: place for place, run in enumerate(machine.runs)}
    alerts: dict[object, Alert] = {}
    for wrong in sorted(find_wrong_answers(machine.runs), key=lambda each: -places[each.since.id]):
        acceptance = coverage.of_finding(wrong.finding, wrong.last.header)
        alert = Alert("accepted" if acceptance else "failing", wrong.since, acceptance=acceptance)
        alerts.setdefault((acceptance, wrong.model, wrong.finding.kind), alert).wrong.append(wrong)
    yield from alerts.values()


def _failures(machine: Machine, coverage: Coverage, cells: set[Cell]) -> Iterator[Alert]:
    alerts: dict[object, Alert] = {}
    for failure in find_failures(machine.runs):
        acceptance, skipped = coverage.of_failure(failure), failure.result.status == "skipped"
        if skipped and failure.result.cell not in cells:
            continue
        status: AlertStatus = "accepted" if acceptance else "unproven" if skipped else "failing"
        cause = (
            status,
            acceptance,
            failure.run.id,
            *(change for change in failure.changes if change.explains),
        )
        alert = Alert(status, failure.run, doubt=NOW_SKIPPED if skipped else None, acceptance=acceptance)
        alerts.setdefault(cause, alert).failures.append(failure)
    yield from alerts.values()


def _is_unseen(alert: Alert, latest: Run) -> bool:
    tonight = {(result.cell, result.status) for result in latest.concluded}
    return not (
        any(shift.series.points[-1].header is latest.header for shift in alert.shifts)
        or any((failure.result.cell, failure.result.status) in tonight for failure in alert.failures)
        or any(wrong.last is latest for wrong in alert.wrong)
    )


def _is_old_news(alert: Alert, machine: Machine) -> bool:
    """Accepted, and in none of the recent nights."""
    if alert.status != "accepted":
        return False
    return all(_is_unseen(alert, run) for run in reversed(machine.runs[-NEWS_NIGHTS:]))


def _regressions(shifts: list[Shift], proofs: dict[Shift, Proof]) -> list[Alert]:
    """Shifts that prove nothing alone still join a proven alert, which then lists all its cells."""
    doubts = {shift: proofs[shift].doubt(shift) for shift in shifts}

    def unproven(shift: Shift) -> Alert | None:
        doubt = doubts[shift]
        return (
            Alert("unproven", shift.run, doubt=doubt.value)
            if doubt and proofs[shift].notable(shift)
            else None
        )

    proven = gather((shift for shift in shifts if not doubts[shift]), lambda s: Alert("failing", s.run), [])
    alerts = gather((shift for shift in shifts if doubts[shift]), unproven, proven)
    # A busy CPU is one cause, however many nights it has spoilt.
    busy = sorted(
        (a for a in alerts if a.doubt == Doubt.BUSY_CPU.value), key=lambda alert: -len(alert.shifts)
    )
    for lesser in busy[1:]:
        busy[0].shifts += lesser.shifts
        alerts.remove(lesser)
    return alerts


def _accepted(proofs: dict[Shift, Proof], coverage: Coverage) -> list[Alert]:
    def accepted(shift: Shift) -> Alert | None:
        shown = proofs[shift].notable(shift) or not proofs[shift].doubt(shift)
        return Alert("accepted", shift.run, acceptance=coverage.of_shift(shift)) if shown else None

    signed: dict[Acceptance, list[Shift]] = {}
    for shift in proofs:
        if acceptance := coverage.of_shift(shift):
            signed.setdefault(acceptance, []).append(shift)
    return [alert for shifts in signed.values() for alert in gather(shifts, accepted, [])]


def _good_news(shifts: list[Shift], proof: Proof) -> list[Alert]:
    def good(shift: Shift) -> Alert | None:
        status: AlertStatus = "recovered" if shift.step.kind == "recovery" else "improved"
        return None if proof.doubt(shift) else Alert(status, shift.run)

    recent = (s for s in shifts if s.step.cost < 0 and len(s.points) - s.step.at.settled <= NEWS_NIGHTS)
    return gather(recent, good, [])


def _borderline(shift: Shift, proof: Proof, machine: Machine) -> bool:
    """Even a large drop may be a passing one, so every new slowdown that could fail the night is included."""
    tonight = shift.series.points[-1]
    return (
        tonight.header is machine.runs[-1].header
        and not tonight.rechecked
        and shift.series.metric is not MEMORY
        and shift.step.nights <= LASTING_NIGHTS
        and shift.step.p_value < P_NOTABLE
        and proof.doubt(shift) is not Doubt.BUSY_CPU
    )
