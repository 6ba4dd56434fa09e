"""What stands in a store. The pages, the files for CI and the exit status of `bench` are views of it.

On each machine, a fault stands until a later night measures the same thing and finds it well, or someone accepts
it. Nothing else ends it: not a night that leaves it out, nor another machine, nor a record that cannot be read.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from bench_lib.errors import ExitStatus, InputError
from bench_lib.history.verdict import NEWS_NIGHTS, Verdict, judge_store
from bench_lib.results import CellResult, RunHeader
from bench_lib.store.baselines import Baseline, Baselines
from bench_lib.store.run import Run
from bench_lib.store.store import UNMERGED, Store, is_in_the_future, ordering_times, time_in_name

WORST_FIRST = (ExitStatus.FOUND_FAULT, ExitStatus.COULD_NOT_MEASURE, ExitStatus.OK)


@dataclass(frozen=True)
class Damage:
    """A night or a baseline that cannot be read, and may hide a fault."""

    path: Path
    machine: str | None
    """None if that cannot be read either."""
    cause: str
    cure: str


@dataclass(frozen=True)
class Standing:
    verdicts: list[Verdict]
    """The worst first, then the one that ran last. Retired machines come last."""
    damage: list[Damage]

    @property
    def active(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if not verdict.retirement]

    def exit_status(self, verdicts: Sequence[Verdict]) -> ExitStatus:
        """For the machines of these verdicts."""
        labels = {None, *(verdict.machine.label for verdict in verdicts)}
        unread = [ExitStatus.COULD_NOT_MEASURE for each in self.damage if each.machine in labels]
        return worst([*(verdict.exit_status for verdict in verdicts), *unread])


def what_stands(store: Store, runs: Sequence[Run], warn: Callable[[str], None]) -> Standing:
    """`runs` are all that the store can read, in its order."""
    for run in (run for run in runs if is_in_the_future(run.header.started)):
        warn(f"run {run.header.id} is dated in the future. Check the clocks of this machine and of that one.")
    verdicts = judge_store(store, runs, warn)
    verdicts.sort(key=_worst_first)
    retired = {verdict.machine.label for verdict in verdicts if verdict.retirement}
    damage = [*_damaged_nights(store, runs, verdicts), *_damaged_baselines(store, verdicts, warn)]
    return Standing(verdicts, [each for each in damage if each.machine not in retired])


def worst(statuses: Iterable[ExitStatus]) -> ExitStatus:
    return min(statuses, key=WORST_FIRST.index, default=ExitStatus.OK)


def _worst_first(verdict: Verdict) -> tuple[bool, int, bool]:
    is_wrong = any(alert.wrong for alert in verdict.failing)
    return bool(verdict.retirement), WORST_FIRST.index(verdict.exit_status), not is_wrong


def _damaged_nights(store: Store, runs: Sequence[Run], verdicts: Sequence[Verdict]) -> Iterator[Damage]:
    read = {run.folder for run in runs}
    for folder in (
        folder for folder in (*store.run_folders(), *store.unmerged_folders()) if folder not in read
    ):
        try:
            Run.open(folder)  # It may only have begun since.
        except InputError as error:
            header = _salvaged_header(folder)
            label = header.environment.label if header else None
            suspects = [
                each
                for each in verdicts
                if each.machine.label == label
                or not (header or each.retirement or each.run.header.environment.tool)
            ]
            is_made_up_for = suspects and all(
                _makes_up_for(store, each.machine.runs, folder, header) for each in suspects
            )
            if not is_made_up_for and (not header or header.kind == "bench"):
                cure = "Restore it in its own store and merge again, or delete it in both."
                yield Damage(
                    folder, label, error.cause, cure if folder.parent.name == UNMERGED else error.cure
                )


def _salvaged_header(folder: Path) -> RunHeader | None:
    try:
        return RunHeader.model_validate_json((folder / "run.json").read_bytes())
    except (OSError, ValueError):
        return None


def _salvaged_cells(folder: Path) -> list[CellResult]:
    try:
        return TypeAdapter(list[CellResult]).validate_json((folder / "cells.json").read_bytes())
    except (OSError, ValueError):
        return []


def _makes_up_for(store: Store, nights: Sequence[Run], folder: Path, header: RunHeader | None) -> bool:
    """Whether later nights have measured and checked all that the lost one may have, as did those before it."""
    times = ordering_times([*(run.header for run in nights), *([header] if header else [])])
    lost_at = times[header.id] if header else time_in_name(folder.name)
    places = (
        place
        for place, run in enumerate(nights)
        if run.header.follows == folder.name or (lost_at and times[run.header.id] > lost_at)
    )
    place = next(places, len(nights))
    before = [result for run in nights[:place][-NEWS_NIGHTS:] for result in run.cells]
    before += _salvaged_cells(folder)
    models = {info.name for info in header.models} if header else {result.model for result in before}
    due = {(result.cell, bool(result.checked)) for result in before if result.model in models}
    baselines = Baselines(store, nights[-1].header.environment, lambda _: None).all()
    done = {
        (result.cell, is_checked)
        for run in nights[place:]
        if run.header.finished
        for result in run.cells
        for is_checked in (False, bool(result.checked) and _had_its_baseline(run, result.model, baselines))
    }
    return bool(done) and due <= done and models <= {cell.model for cell, _ in done}


def _had_its_baseline(run: Run, model: str, baselines: Sequence[Baseline]) -> bool:
    """One that still counts. A run that lists no checks does not name its baselines either."""
    sources = {baseline.run for baseline in baselines if baseline.model.name == model}
    return not (sources and run.checks) or run.header.baselines.get(model) in sources


def _damaged_baselines(
    store: Store, verdicts: Sequence[Verdict], warn: Callable[[str], None]
) -> Iterator[Damage]:
    for verdict in verdicts:
        for path in Baselines(store, verdict.run.header.environment, warn).damaged():
            cure = "Restore it, or delete its folder, so that the next night saves a new baseline."
            yield Damage(
                path, verdict.machine.label, f"{path} is damaged, so changed answers may go unseen.", cure
            )
