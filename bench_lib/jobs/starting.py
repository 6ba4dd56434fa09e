"""Begin new runs. Every model and the machine are vetted first, so that bad input is refused before one exists."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from bench_lib.errors import InputError
from bench_lib.jobs.bundles import find_bundles
from bench_lib.jobs.machine import DeviceChoice, ThisMachine, current_commit
from bench_lib.jobs.progress import Progress
from bench_lib.jobs.scheduler import Scheduler
from bench_lib.jobs.seats import Seat, Venue
from bench_lib.jobs.sharing import differences, leading
from bench_lib.jobs.target import Target, find_target
from bench_lib.models.files import ModelFile
from bench_lib.results import RuntimeName
from bench_lib.store.journal import Journal, Plan, claim
from bench_lib.store.run import Run
from bench_lib.store.store import Store
from bench_lib.suite.spec import RuntimeChoice, Suite


def open_venue(runtime: RuntimeChoice, device: DeviceChoice, ray: str | None, held: ExitStack) -> Venue:
    if ray is None:
        return held.enter_context(closing(ThisMachine(runtime, device)))
    if device is not None:
        raise InputError("--device picks one GPU of this machine, and --ray takes all.", "Leave one out.")
    from bench_lib.jobs.fleet import open_cluster

    return held.enter_context(open_cluster(ray, runtime))


def start_night(
    suite: Suite, venue: Venue, store: Store, earlier: Sequence[Run], progress: Progress, held: ExitStack
) -> list[Scheduler]:
    """One run for each kind of device, which no other process can take over until `held` closes."""
    targets = find_targets(suite, venue.runtime)
    seats = take_seats(venue, targets, progress)
    digests = file_digests(targets)
    runs = [store.create_run("bench", leader, suite_commit(suite)) for leader in leading(seats, earlier)]
    plan = Plan(
        night=runs[0].header.id,
        suite=suite.path and suite.path.resolve(),
        on_cluster=not isinstance(venue, ThisMachine),
        models=tuple(spec.model_dump(mode="json", exclude_unset=True) for spec in suite.models),
        digests=digests,
    )
    schedulers = []
    for run in runs:
        claim(run, held)  # Before the plan is saved: without one, nobody else would want it.
        journal = Journal(run, plan)
        journal.save()
        schedulers.append(Scheduler(journal, targets, fitting(run, seats, progress), store, progress))
    return schedulers


def find_targets(suite: Suite, runtime: RuntimeName) -> list[Target]:
    return [find_target(spec, runtime, suite.path) for spec in suite.models]


def take_seats(venue: Venue, targets: Sequence[Target], progress: Progress) -> Sequence[Seat]:
    has_models = any(isinstance(target.origin, ModelFile) for target in targets)
    return venue.take_seats(progress, with_runtime=has_models)


def fitting(run: Run, seats: Sequence[Seat], progress: Progress) -> list[Seat]:
    wanted, found = run.header.environment, []
    for seat in (seat for seat in seats if seat.environment.label == wanted.label):
        if unlike := differences(wanted, seat.environment):
            progress.warn(f"{seat.environment.unit} stays out of run {run.header.id}: {'; '.join(unlike)}.")
        else:
            found.append(seat)
    return found


def file_digests(targets: Sequence[Target]) -> dict[str, dict[str, str]]:
    return {
        target.spec.name: {
            role: each.sha256 for role, each in find_bundles(target.spec, target.origin).items()
        }
        for target in targets
    }


def suite_commit(suite: Suite) -> str | None:
    return current_commit(suite.path.parent if suite.path else Path())
