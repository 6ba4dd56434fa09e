"""Who accepted what, and why. Each decision has its own file, so writers and merged stores never collide."""

import secrets
from collections.abc import Callable
from pathlib import Path

from pydantic import AwareDatetime

from bench_lib.files import write_json
from bench_lib.record import Record
from bench_lib.store.store import Store


class Accepted(Record):
    kind: str
    """`regression`, `failure`, `baseline`, `finding` or `retirement`. Readers pass over kinds that they do not know."""
    machine: str
    """The `Environment.label`."""
    model: str
    subject: str
    """The series, the cell or the kind of finding."""
    since: str
    """The run at which it began."""
    through: AwareDatetime
    """The start of the last run that showed it. Whatever begins later is not covered."""
    change: float | None = None
    """The most that the regression could be, at the time."""
    alert: str | None = None
    """The alert that was named. It then covers no step that began at another time."""
    settled: str | None = None
    """For creep, the run at which it ended."""
    others: tuple[str, ...] = ()
    """The runs at which the model's other slowdowns began, which that alert was not about."""


class Acceptance(Record):
    by: str
    reason: str
    time: AwareDatetime
    items: tuple[Accepted, ...]


def save_acceptance(store: Store, acceptance: Acceptance) -> Path:
    path = store.folder / "acceptances" / f"{acceptance.time:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}.json"
    write_json(path, acceptance)
    return path


def read_acceptances(store: Store, warn: Callable[[str], None]) -> list[Acceptance]:
    acceptances = []
    for path in sorted(store.folder.glob("acceptances/*.json")):
        try:
            acceptances.append(Acceptance.model_validate_json(path.read_bytes()))
        except (OSError, ValueError):
            warn(f"{path} is damaged, so what it accepted counts again.\nRestore the file, or delete it.")
    return acceptances
