from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench_lib.cli import flags
from bench_lib.cli.output import print_json, print_warning, stdout
from bench_lib.errors import ExitStatus, InputError


def regressions(
    csv: Annotated[
        Path | None,
        Argument(metavar="[CSV]", help="A history with the columns `series,run,value`, oldest first."),
    ] = None,
    higher_is_better: Annotated[
        bool, Option("--higher-is-better", help="The CSV's values are rates, not times.")
    ] = False,
    store: flags.Store = flags.DEFAULT_STORE,
    json: flags.Json = False,
) -> None:
    """Find the slowdowns that still stand, in the store or in a CSV.

    Each series is judged alone. Exits 1 if there is a regression that nobody has accepted.

    Example: `streambench regressions history.csv --higher-is-better`
    """
    from bench_lib.history.regressions import survey_store, survey_table
    from bench_lib.history.series import require_runs
    from bench_lib.history.standing import what_stands
    from bench_lib.importers.csv import read_table
    from bench_lib.report.history_text import survey_text
    from bench_lib.store.store import Store

    clean = ExitStatus.OK
    if csv:
        survey = survey_table(read_table(csv, print_warning), higher_is_better)
    elif higher_is_better:
        raise InputError("--higher-is-better is for a CSV.", "The store knows the direction of each metric.")
    else:
        runs = require_runs(Store(store), print_warning)
        standing = what_stands(Store(store), runs, print_warning)
        survey = survey_store(standing.active)
        if any(each.path.is_dir() for each in standing.damage):  # Of a baseline, it is a file.
            print_warning("a night that cannot be read may hide a regression.")
            clean = ExitStatus.COULD_NOT_MEASURE
    if json:
        print_json(vars(survey))
    else:
        stdout.print(*survey_text(survey), sep="\n")
    raise Exit(ExitStatus.FOUND_FAULT if survey.regressions else clean)
