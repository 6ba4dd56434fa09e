"""`streambench bench`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from bench_lib.cli import flags
from bench_lib.cli.output import stdout


def bench(
    suite: Annotated[Path, Argument(metavar="[SUITE]", help="The suite file.")] = Path("bench.toml"),
    batch: flags.Batch = None,
    streams: flags.Streams = None,
    runtime: flags.Runtime = None,
    duration: flags.Duration = None,
    latency_budget: flags.LatencyBudget = None,
    profile: flags.Profile = False,
    cpu_threads: flags.CpuThreads = None,
    no_transfers: flags.NoTransfers = False,
    no_verify: flags.NoVerify = False,
    no_graphs: flags.NoGraphs = False,
    store: flags.Store = flags.DEFAULT_STORE,
    json: flags.Json = False,
) -> None:
    """Check and measure every model of a suite, judge the run against history, and draw the pages.

    Flags override the suite, for every model. Exits 1 for an error finding, a cell that used to run and now
    fails, or a regression that nobody has accepted.

    Example: `streambench bench bench.toml --store reports`
    """
    from bench_lib.cli.live import LiveProgress
    from bench_lib.cli.outcome import print_run
    from bench_lib.jobs.nightly import run_nightly
    from bench_lib.report.history_text import verdict_text
    from bench_lib.report.notices import verdict_json
    from bench_lib.store.store import Store
    from bench_lib.suite.file import load_suite
    from bench_lib.suite.flags import amend_suite

    amended = amend_suite(
        load_suite(suite),
        runtime=runtime,
        batch=batch,
        streams=streams,
        duration=duration,
        latency_budget=latency_budget,
        profile=profile or None,
        cpu_threads=cpu_threads,
        **flags.switches(no_transfers=no_transfers, no_verify=no_verify, no_graphs=no_graphs),
    )
    with LiveProgress() as progress:
        verdict, page = run_nightly(amended, Store(store), progress)
    print_run(verdict.run, page, json=json, verdict=verdict_json(verdict))
    if not json:
        stdout.print("", *verdict_text(verdict), sep="\n")
    raise Exit(verdict.exit_status)
