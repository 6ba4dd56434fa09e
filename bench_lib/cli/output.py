"""Results go to stdout, and everything else to stderr."""

from typing import Any

from rich.console import Console
from rich.text import Text

# No markup: a tensor called "[red]" must stay text.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
if not stdout.is_terminal:
    stdout.width = 200  # A log has no edge to fold a table at.
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(result: dict[str, Any]) -> None:
    """One strict JSON object. Its values may be records, paths and dates."""
    from pydantic_core import to_json

    print(to_json(result, indent=2, inf_nan_mode="null").decode())


def print_error(message: str) -> None:
    stderr.print(Text.assemble(("error: ", "bold red"), message))


def print_warning(message: str) -> None:
    stderr.print(Text.assemble(("warning: ", "bold yellow"), message))
