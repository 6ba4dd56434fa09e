"""Raw samples are most of a store, and no verdict needs them."""

import shutil
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench_lib.store.run import Run

RAW_TABLES = ("requests", "telemetry")


def prunable(runs: Sequence[Run], age: timedelta) -> dict[Run, int]:
    """The runs that can lose their samples, each with the bytes that those take. `runs` is oldest first."""
    # The dashboard draws its distributions from these.
    last_nights = {run.header.environment.label: run for run in runs if run.header.kind == "bench"}
    started_before = datetime.now(UTC) - age
    return {
        run: sum(file.stat().st_size for table in tables for file in table.iterdir())
        for run in runs
        if run.header.finished and run.header.started < started_before and run not in last_nights.values()
        if (tables := _raw_tables(run))
    }


def drop_samples(run: Run) -> None:
    """Only deletes, so that it works on a full disk."""
    for table in _raw_tables(run):
        shutil.rmtree(table)


def _raw_tables(run: Run) -> list[Path]:
    return [table for name in RAW_TABLES if (table := run.folder / name).is_dir() and not table.is_symlink()]
