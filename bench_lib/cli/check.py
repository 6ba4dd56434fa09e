"""`streambench check`."""

from typer import Exit

from bench_lib.cli import flags


def check(
    model: flags.Model,
    batch: flags.Batch = None,
    streams: flags.Streams = None,
    shape: flags.Shape = None,
    inputs: flags.Inputs = None,
    plugin: flags.Plugin = None,
    suite: flags.FromSuite = None,
    runtime: flags.Runtime = None,
    cpu_threads: flags.CpuThreads = None,
    store: flags.Store = flags.DEFAULT_STORE,
    json: flags.Json = False,
) -> None:
    """Provoke each ordering and memory fault on purpose, and name the ones that show.

    Example: `streambench check specimen:yolo-memset`
    """
    from bench_lib.cli.live import LiveProgress
    from bench_lib.cli.outcome import print_run
    from bench_lib.jobs.single import run_one
    from bench_lib.results import exit_status

    with LiveProgress() as progress:
        done = run_one(
            "check",
            model,
            progress,
            store=store,
            suite=suite,
            runtime=runtime,
            batch=batch,
            streams=streams,
            shape=shape,
            inputs=inputs,
            plugin=plugin,
            cpu_threads=cpu_threads,
        )
    print_run(done, done.folder / "index.html", json=json)
    raise Exit(exit_status(done.cells, done.findings))
