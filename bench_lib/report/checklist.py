"""A run's checks as the terminal and the page list them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from bench_lib.findings import CheckOutcome, CheckResult


class CheckRow(NamedTuple):
    """One check, at all the batch sizes where it came out the same."""

    check: str
    outcome: CheckOutcome
    reason: str
    batches: str


def rows_by_model(checks: Iterable[CheckResult]) -> dict[str, list[CheckRow]]:
    grouped: dict[str, dict[str, dict[tuple[CheckOutcome, str], set[int]]]] = {}
    for result in checks:
        outcomes = grouped.setdefault(result.model, {}).setdefault(result.check, {})
        batches = outcomes.setdefault((result.outcome, result.reason), set())
        batches.update([result.batch] if result.batch else [])
    return {
        model: [
            CheckRow(check, outcome, reason, ",".join(map(str, sorted(batches))))
            for check, outcomes in by_check.items()
            for (outcome, reason), batches in outcomes.items()
        ]
        for model, by_check in grouped.items()
    }


def tally(rows: Iterable[CheckRow]) -> str:
    counts = Counter(outcome for _, outcome in {(row.check, row.outcome) for row in rows})
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in get_args(CheckOutcome) if counts[outcome])


def skipped_names(rows: Sequence[CheckRow]) -> str:
    """With the batch sizes, where a check did run at others."""
    ran = {row.check for row in rows if row.outcome != "skipped"}
    names = (
        row.check + f" (batch {row.batches})" * (row.check in ran) for row in rows if row.outcome == "skipped"
    )
    return ", ".join(dict.fromkeys(names))
