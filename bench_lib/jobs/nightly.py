"""`bench`: the suite, then asv, then the pages."""

from pathlib import Path

from bench_lib.jobs import asv
from bench_lib.jobs.progress import Progress
from bench_lib.jobs.scheduler import Scheduler
from bench_lib.report.pages import write_pages
from bench_lib.store.run import Run
from bench_lib.store.store import Store
from bench_lib.suite.spec import Suite


def run_nightly(suite: Suite, store: Store, progress: Progress) -> tuple[Run, Path]:
    """Returns the run, and the front page."""
    scheduler = Scheduler(suite, "bench", progress)
    run = scheduler.start(store)
    progress.doing("handing the run to asv")
    asv.publish(store, progress.warn, project=suite.path and suite.path.parent, fresh=run)
    progress.doing("drawing the pages")
    return run, write_pages(store, progress.warn)
