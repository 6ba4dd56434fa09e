"""What an acceptance records, and what it then covers."""

from collections import defaultdict
from collections.abc import Sequence

from bench_lib.findings import Finding
from bench_lib.history.alerts import SHARP_SIGMAS, SLACK_NIGHTS
from bench_lib.history.detector.step import to_cost
from bench_lib.history.faults import Failure
from bench_lib.history.metrics import THROUGHPUT
from bench_lib.history.shifts import Shift
from bench_lib.results import RunHeader
from bench_lib.store.acceptances import Acceptance, Accepted
from bench_lib.store.baselines import DRIFT
from bench_lib.store.run import Run
from bench_lib.store.store import is_in_the_future

# Later nights refine the size of a step. Growth beyond this, as a cost, is a new regression.
GROWTH_ALLOWED = 0.03


def accepted_shift(shift: Shift) -> Accepted:
    return Accepted(
        kind="regression",
        machine=shift.series.machine,
        model=shift.series.cell.model,
        subject=shift.series.name,
        since=shift.run.id,
        through=shift.points[-1].header.started,
        change=shift.interval[1],
        settled=shift.header_at(shift.step.at.settled).id if shift.step.creep else None,
    )


def accepted_failure(failure: Failure, latest: RunHeader) -> Accepted:
    return Accepted(
        kind="failure",
        machine=latest.environment.label,
        model=failure.result.model,
        subject=str(failure.result.cell),
        since=failure.run.id,
        through=latest.started,
    )


def accepted_finding(finding: Finding, run: RunHeader) -> Accepted:
    return Accepted(
        kind="baseline" if finding.kind == DRIFT else "finding",
        machine=run.environment.label,
        model=finding.model or "",
        subject=_subject(finding),
        since=run.id,
        through=run.started,
    )


def retirement(latest: RunHeader) -> Accepted:
    label = latest.environment.label
    return Accepted(
        kind="retirement", machine=label, model="", subject=label, since=latest.id, through=latest.started
    )


class Coverage:
    """What the acceptances cover on one machine, whose nights are `runs`."""

    def __init__(self, acceptances: Sequence[Acceptance], runs: Sequence[RunHeader]) -> None:
        self._runs = runs
        self._places = {run.id: place for place, run in enumerate(runs)}
        self._starts = {run.started: place for place, run in enumerate(runs)}
        self._items: dict[tuple[str, str], list[tuple[Acceptance, Accepted]]] = defaultdict(list)
        for acceptance in acceptances:
            for item in acceptance.items:
                if item.machine == runs[-1].environment.label:
                    self._items[item.kind, item.model].append((acceptance, item))

    def of_shift(self, shift: Shift) -> Acceptance | None:
        """The model's noisier series take longer to show the same step, and are covered once they do."""
        began = shift.run if shift.causes else shift.header_at(shift.step.at.earliest)
        in_time = [
            (acceptance, item)
            for acceptance, item in self._reaching(began, "regression", shift.series.cell.model)
            if not item.alert or self._is_the_step(item, shift)
        ]
        own = [(acceptance, item) for acceptance, item in in_time if item.subject == shift.series.name]
        large_enough = (
            acceptance
            for acceptance, item in own or in_time
            if shift.step.cost - shift.step.margin <= _accepted_cost(item) + GROWTH_ALLOWED
        )
        return next(large_enough, None)

    def of_failure(self, failure: Failure) -> Acceptance | None:
        items = self._reaching(failure.run, "failure", failure.result.model)
        return next((each for each, item in items if item.subject == str(failure.result.cell)), None)

    def of_finding(self, finding: Finding, run: RunHeader) -> Acceptance | None:
        wanted = accepted_finding(finding, run)
        items = self._reaching(run, wanted.kind, wanted.model)
        return next((each for each, item in items if item.subject == wanted.subject), None)

    def of_findings(self, run: Run) -> dict[int, Acceptance]:
        """By their numbers in the run, from 1."""
        found = (self.of_finding(finding, run.header) for finding in run.findings)
        return {number: acceptance for number, acceptance in enumerate(found, 1) if acceptance}

    def baselines(self) -> list[tuple[Acceptance, Accepted]]:
        return [each for (kind, _), items in self._items.items() if kind == "baseline" for each in items]

    def of_machine(self) -> Acceptance | None:
        """Its retirement, which ends if it runs again."""
        return next((each for each, _ in self._reaching(self._runs[-1], "retirement", "")), None)

    def _reaching(self, run: RunHeader, kind: str, model: str) -> list[tuple[Acceptance, Accepted]]:
        """Those made with this run in view. Its place counts, not its date, which a wrong clock may have given."""
        return [
            (acceptance, item)
            for acceptance, item in self._items[kind, model]
            if self._places[run.id] <= self._last_place(item)
        ]

    def _last_place(self, item: Accepted) -> int:
        if item.through in self._starts:
            return self._starts[item.through]
        # The last run that it saw has gone, or its date was put right.
        before = (place for start, place in self._starts.items() if start < item.through)
        last = -1 if is_in_the_future(item.through) else max(before, default=-1)
        return self._places.get(item.since, last)

    def _is_the_step(self, item: Accepted, shift: Shift) -> bool:
        """Later nights may date a step otherwise, unless it has a cause."""
        if (item.subject, item.since) == (shift.series.name, shift.run.id):
            return True
        if item.since not in self._places or self._is_as_near_another(item, shift.run):
            return False
        if shift.causes:
            return item.since == shift.run.id
        at, slack = shift.step.at, SLACK_NIGHTS * (abs(shift.step.sigmas) < SHARP_SIGMAS)
        nights = at.earliest - slack, max(at.latest, at.settled) + slack
        first, last = (self._places[shift.header_at(night).id] for night in nights)
        began = self._places[item.since]
        return began <= last and first <= self._places.get(item.settled or "", began)

    def _is_as_near_another(self, item: Accepted, run: RunHeader) -> bool:
        def nights_from(other: str) -> int:
            return abs(self._places[other] - self._places[run.id])

        return any(
            nights_from(each) <= nights_from(item.since) for each in item.others if each in self._places
        )


def _accepted_cost(item: Accepted) -> float:
    """Changes of unlike metrics do not compare: half the throughput is 50% worse, and twice the latency 100%."""
    return to_cost(item.change or 0, higher_is_better=item.subject.endswith(f": {THROUGHPUT.name}"))


def _subject(finding: Finding) -> str:
    return (
        f"the new answers of {finding.model}"
        if finding.kind == DRIFT
        else f"{finding.kind} in {finding.model}"
    )
