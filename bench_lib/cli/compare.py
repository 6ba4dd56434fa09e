from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from bench_lib.cli import flags
from bench_lib.cli.output import print_json, print_warning, stdout
from bench_lib.errors import InputError

if TYPE_CHECKING:
    from bench_lib.history.compare import Comparison
    from bench_lib.store.store import Store

SIDE_HELP = "a model, a git revision, or a stored run: `latest`, `previous`, its id or its commit."


def compare(
    a: Annotated[str, Argument(metavar="A", help=f"The baseline: {SIDE_HELP}")],
    b: Annotated[str, Argument(metavar="B", help=f"What to judge: {SIDE_HELP}")],
    suite: Annotated[
        Path | None,
        Option(metavar="FILE", help=f"The suite, for revisions: by default, {flags.DEFAULT_SUITE}."),
    ] = None,
    batch: flags.Batch = None,
    streams: flags.Streams = None,
    shape: flags.Shape = None,
    mix_shapes: flags.MixShapes = False,
    inputs: flags.Inputs = None,
    plugin: flags.Plugin = None,
    precision: flags.Precision = None,
    tolerance: flags.Tolerance = None,
    runtime: flags.Runtime = None,
    device: flags.Device = None,
    duration: flags.Duration = None,
    cpu_threads: flags.CpuThreads = None,
    store: flags.Store = flags.DEFAULT_STORE,
    markdown: Annotated[bool, Option("--markdown", help="Print a comment for a pull request.")] = False,
    json: flags.Json = False,
) -> None:
    """Say for each cell whether B is slower than A, faster, or the same.

    Two models, or two git revisions of a suite, are measured now in interleaved rounds, and their answers are
    compared too. Also names what differs in machine, method and models. Exits 1 if B is slower or wrong.

    Examples: `streambench compare old.onnx new.onnx`, `streambench compare main HEAD --markdown`,
    `streambench compare previous latest`
    """
    options = flags.given(locals(), "a", "b", "store", "markdown", "json")
    from bench_lib.report.comparison import comparison_markdown, comparison_text

    if markdown and json:
        raise InputError("--markdown and --json both take all of stdout.", "Leave one out.")
    comparison = _compare([a, b], store, options)
    if json:
        print_json(_as_json(comparison))
    elif markdown:
        stdout.print(comparison_markdown(comparison), end="")
    else:
        stdout.print(*comparison_text(comparison), sep="\n")
    raise Exit(comparison.exit_status)


def _compare(names: list[str], folder: Path, options: dict[str, Any]) -> "Comparison":
    from bench_lib.history.compare import compare_runs, find_run, names_a_run
    from bench_lib.history.series import require_runs
    from bench_lib.store.store import Store

    store = Store(folder)
    runs = store.runs(print_warning)
    stored = [name for name in names if names_a_run(runs, name)]
    if not stored:
        return _measure(names, store, options)
    if options:
        flag = next(iter(options)).replace("_", "-")
        raise InputError(f"{stored[0]} is a stored run, so --{flag} has no effect.", "Leave it out.")
    runs = runs or require_runs(store, print_warning)
    try:
        old, new = (find_run(runs, name) for name in names)
    except InputError as error:
        revision = f"\n{stored[0]} is a stored run. To mean a git revision of that name, write {stored[0]}^0."
        raise InputError(error.cause, error.cure + revision * (len(stored) == 1)) from error
    return compare_runs(old, new, runs, print_warning)


def _measure(names: list[str], store: "Store", options: dict[str, Any]) -> "Comparison":
    from bench_lib.cli.live import LiveProgress
    from bench_lib.jobs.two_sides import measure_models, measure_revisions
    from bench_lib.suite.flags import command_line
    from bench_lib.suite.revisions import commit_of
    from bench_lib.suite.spec import is_file_source

    command = command_line("compare", names[0], [names[1], *_as_words(options)], store.folder)
    suite, device = options.pop("suite", None), options.pop("device", None)
    path = suite or flags.DEFAULT_SUITE
    models = [name for name in names if not is_file_source(name) or Path(name).expanduser().is_file()]
    for name in names:
        if name not in models and not commit_of(name, path.parent):
            raise InputError(
                f"no run has the id or commit {name!r}, and it is no model file and no git revision.",
                "Check the path, or fetch the revision: a shallow clone has few.",
            )
    if len(models) == 1:
        raise InputError(
            f"{models[0]} is a model, and the other side a git revision.", "Give two of one kind."
        )
    if models and suite:
        raise InputError("--suite is for git revisions, and A and B are models.", "Leave it out.")
    with LiveProgress() as progress:
        if models:
            return measure_models(names, store, progress, device, command, **options)
        return measure_revisions(names, path, store, progress, device, command, **options)


def _as_words(options: dict[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={each}"
        for name, value in options.items()
        for each in (value if isinstance(value, list) else [value])
    ]


def _as_json(comparison: "Comparison") -> dict[str, Any]:
    sides = {"a": comparison.a.header, "b": comparison.b.header}
    return {
        side: {"run": header.id, "machine": header.environment.label} for side, header in sides.items()
    } | {
        "differences": [str(change) for change in comparison.differences],
        "cells": comparison.cells,
        "layers": comparison.layers,
        "noise_assumed": comparison.noise_assumed,
        "findings": comparison.findings,
        "answers_compared": comparison.answers_compared,
        "not_compared": comparison.not_compared,
    }
