"""The entry point, and the one place where errors become messages and exit statuses.

Verbs import their heavy modules when they are called, so that `--help` stays quick.
"""

import importlib
import importlib.util
import sys

import typer

from bench_lib.cli.output import print_error
from bench_lib.errors import ExitStatus, StreambenchError

VERBS = {
    "Measure and check": ("bench", "run", "check", "selftest"),
    "Models and machines": ("build", "inspect", "doctor"),
    "Ordering bugs in your own code": ("trace", "hazards", "lint"),
    "History": ("regressions", "compare", "accept", "report"),
}

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")


@app.callback()
def streambench() -> None:
    """How fast is each TensorRT engine, is it still right at that speed, and what changed since yesterday?"""


for panel, verbs in VERBS.items():
    for verb in verbs:
        if importlib.util.find_spec(f"bench_lib.cli.{verb}"):
            module = importlib.import_module(f"bench_lib.cli.{verb}")
            app.command(verb, rich_help_panel=panel)(getattr(module, verb))


def main() -> None:
    try:
        app(prog_name="streambench")
    except StreambenchError as error:
        print_error(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        print_error(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        sys.exit(ExitStatus.COULD_NOT_MEASURE)
