from typing import Annotated

from typer import Argument, Exit

from bench_lib.cli import flags
from bench_lib.cli.output import print_json, print_warning, stdout
from bench_lib.errors import ExitStatus

RUN_HELP = "`latest`, `previous`, a run's id or a commit."


def compare(
    a: Annotated[str, Argument(metavar="A", help=f"The baseline: {RUN_HELP}")],
    b: Annotated[str, Argument(metavar="B", help=f"The run to judge: {RUN_HELP}")],
    store: flags.Store = flags.DEFAULT_STORE,
    json: flags.Json = False,
) -> None:
    """Say for each cell whether run B is slower than run A, faster, or the same.

    Also names what differs in machine, method and models. Exits 1 if a cell is slower.

    Example: `streambench compare previous latest`
    """
    from bench_lib.history.compare import compare_runs, find_run
    from bench_lib.history.series import require_runs
    from bench_lib.report.history_text import comparison_text
    from bench_lib.store.store import Store

    runs = require_runs(Store(store), print_warning)
    comparison = compare_runs(find_run(runs, a), find_run(runs, b), runs, print_warning)
    if json:
        sides = {"a": comparison.a.header, "b": comparison.b.header}
        print_json(
            {side: {"run": header.id, "machine": header.environment.label} for side, header in sides.items()}
            | {"differences": [str(change) for change in comparison.differences]}
            | {
                "cells": comparison.cells,
                "layers": comparison.layers,
                "noise_assumed": comparison.noise_assumed,
            }
        )
    else:
        stdout.print(*comparison_text(comparison), sep="\n")
    slower = any(cell.answer == "slower" for cell in comparison.cells)
    raise Exit(ExitStatus.FOUND_FAULT if slower else ExitStatus.OK)
