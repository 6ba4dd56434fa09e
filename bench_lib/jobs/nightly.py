"""`bench`: the suite, the verdict, asv, and then the pages."""

from collections.abc import Sequence
from pathlib import Path

from bench_lib.history.verdict import Verdict, judge_store
from bench_lib.jobs import asv
from bench_lib.jobs.progress import Progress
from bench_lib.jobs.scheduler import Scheduler
from bench_lib.measure.summary import summarise
from bench_lib.report.pages import write_site
from bench_lib.results import Cell, CellResult
from bench_lib.store.rechecks import Recheck, save_rechecks
from bench_lib.store.run import Run
from bench_lib.store.store import Store
from bench_lib.suite.spec import Suite


def run_nightly(suite: Suite, store: Store, progress: Progress) -> tuple[Verdict, Path]:
    """Returns the verdict on the new run, and the front page."""
    scheduler = Scheduler(suite, "bench", progress)
    run = scheduler.start(store)
    progress.doing("judging the run against its history")
    # Last, even if another writer has started a run since.
    runs = [*(other for other in store.runs(progress.warn) if other.folder != run.folder), run]
    verdicts = judge_store(store, runs, progress.warn)
    if borderline := verdicts[0].borderline:
        progress.warn(f"{len(borderline)} of {len(run.cells)} cells look slow, so they are measured again.")
        _recheck(scheduler, borderline)
        verdicts = judge_store(store, runs, progress.warn)
    progress.doing("handing the run to asv")
    asv.publish(store, progress.warn, project=suite.path and suite.path.parent, fresh=run)
    progress.doing("drawing the pages")
    return verdicts[0], write_site(store, runs, verdicts)


def _recheck(scheduler: Scheduler, cells: Sequence[Cell]) -> None:
    run = scheduler.run
    firsts = {result.cell: result for result in run.cells if result.cell in cells}
    scheduler.measure_again(cells)
    rechecks = [
        Recheck(first=first, again=_later_rounds(run, first, pooled))
        for pooled in run.cells
        if (first := firsts.get(pooled.cell)) and pooled.rounds > first.rounds
    ]
    save_rechecks(run, rechecks)


def _later_rounds(run: Run, first: CellResult, pooled: CellResult) -> CellResult:
    """The second measurement by itself. Pooled with it, a passing slowdown would still show at half its size."""
    tables = run.requests(first.cell), run.telemetry(first.cell)
    requests, telemetry = (table[table["round"] > first.rounds] for table in tables)
    measured_s = (pooled.measured_s or 0) - (first.measured_s or 0)
    return summarise(pooled, requests, telemetry, measured_s=measured_s, saturated=pooled.limit is not None)
