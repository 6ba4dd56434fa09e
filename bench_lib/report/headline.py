"""The sentence at the top of a report."""

from typing import Literal, NamedTuple

from bench_lib.history.verdict import Verdict
from bench_lib.report.wording import count
from bench_lib.store.run import Run


class Headline(NamedTuple):
    tone: Literal["good", "warn", "bad"]
    title: str
    detail: str


def run_headline(run: Run) -> Headline:
    """What the run shows by itself, without its history."""
    errors = sum(finding.fails for finding in run.findings)
    statuses = [cell.status for cell in run.cells]
    detail = _run_detail(run)
    if errors:
        return Headline("bad", f"{count(errors, 'error')} found", detail)
    if "failed" in statuses:
        return Headline("bad", f"{count(statuses.count('failed'), 'cell')} failed", detail)
    if run.header.finished is None:
        return Headline("warn", "This run did not finish", detail)
    if set(statuses) <= {"skipped"} and run.header.kind != "check":
        return Headline("bad", "Nothing was measured", detail)
    if run.findings:
        return Headline("warn", "No new fault found" if _waived(run) else "No fault found", detail)
    return Headline("good", "No fault found", detail)


def night_headline(verdict: Verdict) -> Headline:
    alone = run_headline(verdict.run)
    errors = sum(finding.fails for finding in verdict.run.findings)
    regressions = sum(bool(alert.shifts) for alert in verdict.failing)
    stopped = sum(len(alert.failures) for alert in verdict.failing)
    if verdict.failing:
        faults = ((errors, "error"), (regressions, "regression"), (stopped, "newly failing cell"))
        return Headline("bad", ", ".join(count(*fault) for fault in faults if fault[0]), alone.detail)
    if alone.tone == "bad" or verdict.run.header.finished is None:
        return alone
    if any(alert.status == "unproven" for alert in verdict.alerts):
        return Headline("warn", "No regression proven", alone.detail)
    if not verdict.judged:
        return alone
    new = "new " * any(alert.status == "accepted" for alert in verdict.alerts)
    return alone._replace(title=f"{alone.title}, and no {new}regression")


def _run_detail(run: Run) -> str:
    statuses = [cell.status for cell in run.cells]
    measured = statuses.count("ok") + statuses.count("drift")
    checked, wrong = sum(cell.checked for cell in run.cells), sum(cell.wrong for cell in run.cells)
    warnings = sum(finding.severity == "warning" and not finding.waived for finding in run.findings)
    requests = sum(cell.requests for cell in run.cells)
    answers = f"{checked:,} of {count(requests, 'answer')} checked, {wrong or 'none'} wrong"
    parts = (
        (measured, f"{count(measured, 'cell')} measured"),
        (measured, answers if checked else "answers were not checked"),
        (statuses.count("failed"), f"{statuses.count('failed')} failed"),
        (statuses.count("skipped"), f"{statuses.count('skipped')} skipped"),
        (warnings, count(warnings, "warning")),
        (_waived(run), f"{count(_waived(run), 'finding')} waived"),
    )
    return " · ".join(text for present, text in parts if present)


def _waived(run: Run) -> int:
    return sum(finding.waived is not None for finding in run.findings)
