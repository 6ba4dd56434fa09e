"""`compare` of two models or two git revisions: measure both now, taking turns, and compare their answers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from bench_lib.cache import cache_folder
from bench_lib.checks.check import Attempt, Check
from bench_lib.errors import InputError, StreambenchError, UnsupportedBatchError, loss_as_error
from bench_lib.findings import Finding
from bench_lib.history.compare import AGAINST_A, Comparison, compare_pairs
from bench_lib.history.pairs import seems_to_differ
from bench_lib.jobs.job import Job
from bench_lib.jobs.measure import cells_to_measure, failing_the_cells, given_up
from bench_lib.jobs.renames import find_renames
from bench_lib.jobs.resolve import ResolvedModel, needs_runtime, resolve_models
from bench_lib.jobs.turns import Side, measure_again_in_turns, measure_in_turns
from bench_lib.machines import open_pool
from bench_lib.machines.local import DeviceChoice
from bench_lib.progress import Progress
from bench_lib.report.pages import write_run_page
from bench_lib.results import Cell, CellResult
from bench_lib.runtime_table import RuntimeChoice
from bench_lib.store.journal import Journal
from bench_lib.store.store import Store
from bench_lib.suite.flags import amend_suite, spec_from_flags, specs_from_flags
from bench_lib.suite.revisions import commit_of, suite_at
from bench_lib.suite.spec import Suite
from bench_lib.worker.client import Worker
from bench_lib.worker.session import EngineSession

ANSWERS = Check(AGAINST_A, "comparing with A's answers", "the answers are those of A.")


def measure_models(
    sources: Sequence[str],
    store: Store,
    progress: Progress,
    device: DeviceChoice,
    command: str | None = None,
    runtime: RuntimeChoice | None = None,
    **flags: Any,
) -> Comparison:
    name = spec_from_flags(sources[-1]).name
    suites = [
        Suite(runtime=runtime or "auto", models=specs_from_flags(each, name=name, **flags))
        for each in sources
    ]
    return _measure(suites, [None, None], store, progress, device, command)


def measure_revisions(
    revisions: Sequence[str],
    path: Path,
    store: Store,
    progress: Progress,
    device: DeviceChoice,
    command: str | None = None,
    **flags: Any,
) -> Comparison:
    left_out: dict[str, None] = {}

    def leave_out(message: str) -> None:
        left_out[message] = None
        progress.warn(message)

    with ExitStack() as held:
        folders = [
            Path(held.enter_context(TemporaryDirectory(dir=cache_folder("scratch")))) for _ in revisions
        ]
        suites = [
            amend_suite(suite_at(revision, path, folder, leave_out), **flags)
            for revision, folder in zip(revisions, folders, strict=True)
        ]
        if names := dict.fromkeys(each.name for suite in suites for each in suite.scenarios):
            leave_out(f"scenarios are left out: {', '.join(names)}. For those, compare two nightly runs.")
        commits = [commit_of(each, path.parent) for each in revisions]
        return replace(_measure(suites, commits, store, progress, device, command), left_out=list(left_out))


def _measure(
    suites: Sequence[Suite],
    commits: Sequence[str | None],
    store: Store,
    progress: Progress,
    device: DeviceChoice,
    command: str | None,
) -> Comparison:
    with open_pool(suites[-1].runtime, device) as machine, loss_as_error():
        olds, news = (
            {model.spec.name: model for model in resolve_models(each, machine.runtime)} for each in suites
        )
        renames = find_renames(olds, news)
        olds = _renamed(olds, renames)
        if not olds.keys() & news.keys():
            raise InputError(
                f"nothing was compared: A has {', '.join(olds)}, and B has {', '.join(news)}.",
                "Models are matched by their names in the suite. Rename them in a change of its own.",
            )
        (lease,) = machine.lease_devices(
            progress, with_runtime=needs_runtime([*olds.values(), *news.values()])
        )
        runs, origin_s = (
            [store.create_run("run", lease.environment, commit) for commit in commits],
            perf_counter(),
        )
        progress.begin(
            lease.environment,
            len({cell for suite in (olds, news) for each in suite.values() for cell in each.spec.cells}),
        )
        for name in news | olds:
            jobs = [
                Job(
                    side[name],
                    lease,
                    Journal(run),
                    store,
                    _EachRound(progress, label),
                    origin_s,
                    command=command,
                )
                for label, side, run in zip("AB", (olds, news), runs, strict=True)
                if name in side
            ]
            _compare_model(jobs, progress)
            if len(jobs) == 2:
                _confirm_differences(*jobs)
    runs[1].save_header(took_turns_with=runs[0].header.id)
    for run in runs:
        run.finish()
        write_run_page(run)
    return compare_pairs(runs[0], runs[1], renames)


def _renamed(models: dict[str, ResolvedModel], renames: dict[str, str]) -> dict[str, ResolvedModel]:
    return {
        renames.get(name, name): replace(model, spec=model.spec.replace(name=renames.get(name, name)))
        for name, model in models.items()
    }


def _compare_model(jobs: Sequence[Job], progress: Progress) -> None:
    """Each side has a process of its own, and both stay loaded. What only one side has is measured all the same."""
    with ExitStack() as held:
        sides: list[tuple[Job, Worker, dict[Cell, Any]]] = []
        for job in jobs:
            worker = held.enter_context(job.worker())
            with failing_the_cells(job):
                sides.append((job, worker, cells_to_measure(job, job.load(worker))))
        if len(sides) == 2:
            (old, old_worker, old_cells), (new, new_worker, new_cells) = sides
            batches = sorted({cell.batch for cell in new_cells} & {cell.batch for cell in old_cells})
            for batch in batches:
                steps = _compare_groups(old, old_worker, new, new_worker, batch, batch == batches[-1])
                new.conclude(ANSWERS, batch, _last_of(steps))
        for cell in sorted({cell for *_, cells in sides for cell in cells}):
            having = [Side(job, worker, cell) for job, worker, cells in sides if cell in cells]
            measure_in_turns(having)
            if result := having[-1].job.run.result(cell):
                progress.finished(result)


def _confirm_differences(old: Job, new: Job) -> None:
    """A process keeps its luck, such as where its memory lies, for life. So two new ones measure those cells again."""
    firsts = [
        result
        for result in new.run.cells
        if result.model == new.spec.name
        and _ran_to_its_end(result)
        and _ran_to_its_end(old.run.result(result.cell))
        and seems_to_differ(old.run, new.run, result.cell)
    ]
    if not firsts:
        return
    with old.worker() as old_worker, new.worker() as new_worker:
        try:
            new.load(new_worker)
        except StreambenchError as error:
            for first in firsts:
                new.run.save_cell(given_up(first, error))
            return
        try:
            old.load(old_worker)
        except StreambenchError as error:  # No fault of B's, and no reason to pass it: the first look stands.
            old.progress.warn(f"could not measure {old.spec.name} again: {error}")
            return
        for first in firsts:
            sides = [Side(old, old_worker, first.cell), Side(new, new_worker, first.cell)]
            measure_again_in_turns(sides, first)


def _ran_to_its_end(result: CellResult | None) -> bool:
    return result is not None and result.stopped not in (None, "overloaded")


def _compare_groups(
    old: Job, old_worker: Worker, new: Job, new_worker: Worker, batch: int, every_sample: bool
) -> Iterator[Attempt]:
    """All that is known after each group of samples. A's own engine answers, which serves plans and plugins too."""
    activity = f"{new.spec.name}, batch {batch}: {ANSWERS.activity}"
    new.progress.doing(activity)
    groups, precision = old_worker.call(old.spec.timeout_s, EngineSession.sample_groups, batch, every_sample)
    new_worker.call(new.spec.timeout_s, EngineSession.begin_comparing, batch, precision)
    for group in groups:
        asked = old_worker.call(old.spec.timeout_s, EngineSession.answer_group, batch, group)
        if not (so_far := new_worker.call(new.spec.timeout_s, EngineSession.compare_group, *asked)):
            raise InputError("B does not take A's inputs.", "They differ in their names, types or shapes.")
        new.progress.counting(activity, group.stop * batch, groups[-1].stop * batch)
        yield Attempt(
            [_between_sides(finding) for finding in so_far.findings],
            accuracy=[figures.replace(against="model A") for figures in so_far.accuracy],
        )


def _last_of(steps: Iterator[Attempt]) -> Attempt:
    """A crash costs only the groups after it."""
    attempt = Attempt()
    try:
        for step in steps:
            attempt = step
    except UnsupportedBatchError as error:
        return Attempt(skipped=error.cause)
    except StreambenchError as error:
        ended = Attempt.ended_by(error, ANSWERS)
        return replace(ended, findings=[*attempt.findings, *ended.findings])
    return attempt


def _between_sides(finding: Finding) -> Finding:
    if finding.kind != "baseline-drift":
        return finding
    return finding.replace(
        kind="answers-changed",
        message=finding.message.replace("the baseline", "A"),
        provocation="Gave B the inputs that A had answered.",
        cure="If that is not meant, `streambench check NEW --reference OLD.onnx` finds the node. "
        "If it is, allow for it with --tolerance, or in the suite with `tolerances` or `waive`.",
    )


@dataclass
class _EachRound(Progress):
    """Names the side, and keeps quiet about a cell that has only ended a round."""

    shown: Progress
    side: str

    def doing(self, activity: str) -> None:
        self.shown.doing(f"{self.side}: {activity}")

    def counting(self, activity: str, done: int, total: int) -> None:
        self.shown.counting(f"{self.side}: {activity}", done, total)

    def warn(self, message: str) -> None:
        self.shown.warn(message)
