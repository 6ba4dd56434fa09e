"""The sentence at the top of a report."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from bench_lib.history.alerts import Alert
from bench_lib.history.standing import Standing
from bench_lib.history.verdict import Verdict
from bench_lib.report.wording import count
from bench_lib.store.run import Run


class Headline(NamedTuple):
    tone: Literal["good", "warn", "bad", "quiet"]
    title: str
    detail: str


def run_headline(run: Run, accepted: Collection[int] = ()) -> Headline:
    """What the run shows by itself, apart from the accepted findings, which are given by number."""
    failing = {
        place: each for place, each in enumerate(run.findings) if each.fails and place + 1 not in accepted
    }
    errors = sum(each.symptom_of not in failing for each in failing.values())
    statuses = [cell.status for cell in run.cells]
    detail = _run_detail(run) + f" · {count(len(accepted), 'finding')} accepted" * bool(accepted)
    if errors:
        return Headline("bad", f"{count(errors, 'error')} found", detail)
    if "failed" in statuses:
        return Headline("bad", f"{count(statuses.count('failed'), 'cell')} failed", detail)
    if run.cut_short:
        return Headline("bad", f"{count(len(run.cut_short), 'check')} did not finish", detail)
    if run.header.finished is None:
        return Headline("warn", "This run did not finish", detail)
    if set(statuses) <= {"skipped"} and run.header.kind != "check":
        return Headline("bad", "Nothing was measured", detail)
    if unchecked := _unchecked(run):
        return Headline("warn", f"The answers of {count(len(unchecked), 'model')} were not checked", detail)
    title = "No new fault found" if _waived(run) or accepted else "No fault found"
    return Headline("warn" if len(run.findings) > len(accepted) else "good", title, detail)


def leading(standing: Standing) -> Verdict:
    """The machine that fares worst. Imported nights check no answers, so their amber alone does not count."""

    def rank(verdict: Verdict) -> tuple[bool, bool]:
        tone = night_headline(verdict).tone
        is_only_unchecked = verdict.run.header.environment.tool and not any(
            alert.status == "unproven" for alert in verdict.alerts
        )
        return tone != "bad", tone != "warn" or bool(is_only_unchecked)

    return min(standing.verdicts, key=rank)


def store_headline(standing: Standing) -> Headline:
    """Of every machine. The detail is of the leading one."""
    lead = night_headline(leading(standing))
    faults = _faults([alert for verdict in standing.active for alert in verdict.failing])
    if standing.damage:
        faults.append(count(len(standing.damage), "damaged record"))
    return Headline("bad", ", ".join(faults), lead.detail) if faults else lead


def night_headline(verdict: Verdict) -> Headline:
    alone = run_headline(verdict.run, verdict.coverage.of_findings(verdict.run))
    if verdict.retirement:
        return Headline("quiet", "Retired", alone.detail)
    if verdict.failing:
        return Headline("bad", ", ".join(_faults(verdict.failing)), alone.detail)
    if alone.tone == "bad" or verdict.run.header.finished is None:
        return alone
    if any(alert.status == "unproven" for alert in verdict.alerts):
        return Headline("warn", "No regression proven", alone.detail)
    if not verdict.judged:
        return alone
    new = "new " * any(alert.status == "accepted" for alert in verdict.alerts)
    return alone._replace(title=f"{alone.title}, and no {new}regression")


def _faults(failing: Sequence[Alert]) -> list[str]:
    faults = {
        "error": sum(len(alert.wrong) for alert in failing),
        "regression": sum(bool(alert.shifts) for alert in failing),
        "newly failing cell": sum(len(alert.failures) for alert in failing),
    }
    return [count(number, noun) for noun, number in faults.items() if number]


def _run_detail(run: Run) -> str:
    statuses = [cell.status for cell in run.cells]
    measured = statuses.count("ok") + statuses.count("drift")
    checked, wrong = sum(cell.checked for cell in run.cells), sum(cell.wrong for cell in run.cells)
    warnings = sum(
        each.severity == "warning" and not each.waived for each in run.findings if each.symptom_of is None
    )
    requests = sum(cell.requests for cell in run.cells)
    answers = f"{checked:,} of {count(requests, 'answer')} checked under load, {wrong or 'none'} wrong"
    parts = (
        (measured, f"{count(measured, 'cell')} measured"),
        (measured, answers if checked else "answers were not checked"),
        (statuses.count("failed"), f"{statuses.count('failed')} failed"),
        (statuses.count("skipped"), f"{statuses.count('skipped')} skipped"),
        (warnings, count(warnings, "warning")),
        (_waived(run), f"{count(_waived(run), 'finding')} waived"),
    )
    return " · ".join(text for present, text in parts if present)


def _unchecked(run: Run) -> set[str]:
    measured = {cell.model for cell in run.cells if cell.requests}
    return measured - {cell.model for cell in run.cells if cell.checked}


def _waived(run: Run) -> int:
    return sum(finding.waived is not None for finding in run.findings)
