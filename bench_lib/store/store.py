"""The folder that holds every run."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from bench_lib.errors import InputError
from bench_lib.results import Environment, RunHeader, RunKind
from bench_lib.store.run import FORMAT, Run


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def create_run(
        self,
        kind: RunKind,
        environment: Environment,
        commit: str | None = None,
        started: datetime | None = None,
    ) -> Run:
        started = started or datetime.now(UTC)
        # The random part keeps writers apart, on this machine and in stores that are merged later.
        name = f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        header = RunHeader(
            format=FORMAT, id=name, kind=kind, started=started, commit=commit, environment=environment
        )
        run = Run(self.folder / "runs" / name, header)
        try:
            run.save_header()
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(
                f"cannot keep runs in {self.folder}: {error.strerror}.", "Give --store a writable folder."
            ) from error
        return run

    def runs(self, on_unreadable: Callable[[str], None]) -> list[Run]:
        """Oldest first. A run that cannot be read is reported and left out, so that it costs only itself."""
        runs = []
        for header in self.folder.glob("runs/*/run.json"):
            try:
                runs.append(Run.open(header.parent))
            except InputError as error:
                on_unreadable(f"left out a run: {error}")
        return sorted(runs, key=lambda run: run.header.started)
