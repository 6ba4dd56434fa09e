"""Cells that looked slow and were measured a second time in the same run."""

from collections.abc import Callable, Sequence

from pydantic import TypeAdapter

from bench_lib.files import write_json
from bench_lib.record import Record
from bench_lib.results import Cell, CellResult
from bench_lib.store.run import Run


class Recheck(Record):
    """The two measurements apart. The run's own figures for the cell pool them."""

    first: CellResult
    again: CellResult


_RECHECKS = TypeAdapter(list[Recheck])


def save_rechecks(run: Run, rechecks: Sequence[Recheck]) -> None:
    write_json(run.folder / "rechecks.json", rechecks)


def read_rechecks(run: Run, warn: Callable[[str], None]) -> dict[Cell, Recheck]:
    path = run.folder / "rechecks.json"
    try:
        return {recheck.first.cell: recheck for recheck in _RECHECKS.validate_json(path.read_bytes())}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        warn(f"{path} is damaged, so each of the run's cells counts as measured once.")
        return {}
