"""The store and its verdict for other programs: CSV for a spreadsheet, and JUnit XML for CI."""

import csv
import io
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bench_lib.findings import Finding
from bench_lib.history.standing import Standing
from bench_lib.report.notices import UNSEEN, Notice, notices, signature
from bench_lib.report.wording import figure, without_controls
from bench_lib.results import CellResult
from bench_lib.store.acceptances import Acceptance
from bench_lib.store.run import Run

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cells_csv(runs: Sequence[Run]) -> str:
    """One row for each cell of each run."""
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel does not take the file for UTF-8.
    writer = csv.writer(text)
    writer.writerow(
        ["run", "kind", "started", "commit", "runtime", "device", "machine", *CellResult.model_fields]
    )
    for run in runs:
        header, where = run.header, run.header.environment
        common = [header.id, header.kind, header.started.isoformat(timespec="seconds"), header.commit]
        common += [where.runtime, where.device, where.machine]
        writer.writerows(map(_inert, [*common, *vars(result).values()]) for result in run.cells)
    return text.getvalue()


def _inert(value: object) -> object:
    if isinstance(value, dict):  # The shapes, as the flag takes them.
        value = ",".join(f"{name}:{shape}" for name, shape in value.items())
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def junit_xml(standing: Standing, latest: Run) -> str:
    """A test suite for each machine that is not retired or, in a store without nights, for the latest run."""
    root = Element("testsuites", name="streambench")
    for verdict in standing.active:
        root.append(_run_suite(verdict.run, notices(verdict), verdict.coverage.of_findings(verdict.run)))
    if not standing.verdicts:
        root.append(_run_suite(latest, [], {}))
    if standing.damage:
        suite = SubElement(root, "testsuite", name="the store")
        suite.extend([_case("store", each.path.name, "error", each.cause) for each in standing.damage])
    paths = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for suite in root:
        suite.attrib |= {total: str(len(suite.findall(f"testcase{path}"))) for total, path in paths.items()}
    indent(root)
    return without_controls(tostring(root, encoding="unicode", xml_declaration=True)) + "\n"


def _run_suite(run: Run, alerts: Sequence[Notice], accepted: Mapping[int, Acceptance]) -> Element:
    """A case for each cell and each finding, and for each failing alert that those do not show."""
    suite = Element("testsuite", name=run.header.environment.label, id=run.header.id)
    suite.set("timestamp", f"{run.header.started:%Y-%m-%dT%H:%M:%S}")
    suite.extend([_cell_case(result, alerts) for result in run.cells])
    for number, finding in enumerate(run.findings, 1):
        suite.append(_finding_case(finding, number, accepted.get(number)))
    for notice in alerts:
        if notice.status == "failing" and notice.note == UNSEEN:
            suite.append(_case("alerts", notice.title, "failure", f"Since run {notice.run}. {UNSEEN}"))
    for check in run.cut_short:
        suite.append(_case(check.model, f"{check.check}, batch {check.batch}", "error", check.reason))
    if not run.header.finished:
        suite.append(_case("run", "finished", "error", "This run did not finish."))
    elif {result.status for result in run.cells} == {"skipped"}:
        suite.append(_case("run", "measured", "error", "Every cell was skipped."))
    return suite


def _case(group: str, name: str, outcome: str, message: str) -> Element:
    case = Element("testcase", classname=group, name=name)
    SubElement(case, outcome, message=message)
    return case


def _cell_case(result: CellResult, alerts: Sequence[Notice]) -> Element:
    name = str(result.cell).removeprefix(f"{result.model}, ")
    case = Element("testcase", classname=result.model, name=name, time=f"{result.measured_s or 0:.3f}")
    regressions = [
        f"{line.what}: {line.detail}, since run {notice.run}. Changed: {notice.cause}."
        for notice in alerts
        if (notice.status, notice.kind) == ("failing", "speed")
        for line in notice.lines
        if line.cell == str(result.cell)
    ]
    if result.status in ("failed", "skipped"):
        SubElement(case, "error" if result.status == "failed" else "skipped", message=result.reason or "")
    elif regressions:
        SubElement(case, "failure", type="regression", message=regressions[0]).text = "\n".join(regressions)
    if result.samples_per_s:
        figures = (
            f"{figure(result.samples_per_s)} samples/s, median latency {figure(result.latency_p50_ms)} ms"
        )
        SubElement(case, "system-out").text = "; ".join(filter(None, [figures, result.reason]))
    return case


def _finding_case(finding: Finding, number: int, acceptance: Acceptance | None) -> Element:
    case = Element(
        "testcase", classname=finding.model or "findings", name=f"finding {number}: {finding.kind}"
    )
    story = (finding.message, finding.provocation, finding.cause, finding.cure, finding.reproduce)
    if acceptance:
        SubElement(case, "skipped", message=signature(acceptance))
    elif finding.fails:
        SubElement(case, "failure", type=finding.kind, message=finding.message)
    elif finding.waived is not None:
        SubElement(case, "skipped", message=f"waived: {finding.waived}")
    SubElement(case, "system-out").text = "\n".join(filter(None, story))
    return case
