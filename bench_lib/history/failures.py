"""Cells that used to run, and no longer do."""

from dataclasses import dataclass

from bench_lib.history.changes import Change, changes_between
from bench_lib.history.series import Machine
from bench_lib.results import CellResult, RunHeader


@dataclass(frozen=True)
class Failure:
    result: CellResult
    run: RunHeader
    """The first in which it did not run."""
    changes: list[Change]


def find_failures(machine: Machine) -> list[Failure]:
    """Among the cells of the machine's latest run, whether they failed or were skipped."""
    waiting = {each.cell: each for each in machine.runs[-1].concluded if each.status in ("failed", "skipped")}
    first_bad: dict[CellResult, RunHeader] = {}
    failures = []
    for run in reversed(machine.runs):
        if not waiting:
            break
        for earlier in run.concluded:
            if not (result := waiting.get(earlier.cell)):
                continue
            if earlier.status in ("failed", "skipped"):
                first_bad[result] = run.header
            else:
                changes = changes_between(run.header, first_bad[result], result.model)
                failures.append(Failure(waiting.pop(earlier.cell), first_bad[result], changes))
    return failures
