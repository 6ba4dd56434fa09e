"""The store and its verdict for other programs: CSV for a spreadsheet, and JUnit XML for CI."""

import csv
import io
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bench_lib.findings import Finding
from bench_lib.report.notices import Notice
from bench_lib.report.wording import figure, printable
from bench_lib.results import CellResult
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
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def junit_xml(run: Run, notices: Sequence[Notice]) -> str:
    """One test case for each cell, and one for each finding."""
    root = Element("testsuites", name="streambench")
    suite = SubElement(root, "testsuite", name=run.header.environment.label, id=run.header.id)
    suite.set("timestamp", f"{run.header.started:%Y-%m-%dT%H:%M:%S}")
    suite.extend([_cell_case(result, notices) for result in run.cells])
    suite.extend([_finding_case(finding, number) for number, finding in enumerate(run.findings, 1)])
    for total, path in (
        ("tests", ""),
        ("failures", "/failure"),
        ("errors", "/error"),
        ("skipped", "/skipped"),
    ):
        suite.set(total, str(len(suite.findall(f"testcase{path}"))))
    indent(root)
    return printable(tostring(root, encoding="unicode", xml_declaration=True)) + "\n"


def _cell_case(result: CellResult, notices: Sequence[Notice]) -> Element:
    name = str(result.cell).removeprefix(f"{result.model}, ")
    case = Element("testcase", classname=result.model, name=name, time=f"{result.measured_s or 0:.3f}")
    regressions = [
        f"{line.what}: {line.detail}, since run {notice.run}. Changed: {notice.cause}."
        for notice in notices
        if notice.status == "failing"
        for line in notice.lines
        if line.cell == result.cell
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


def _finding_case(finding: Finding, number: int) -> Element:
    case = Element(
        "testcase", classname=finding.model or "findings", name=f"finding {number}: {finding.kind}"
    )
    story = (finding.message, finding.provocation, finding.cause, finding.cure, finding.reproduce)
    if finding.fails:
        SubElement(case, "failure", type=finding.kind, message=finding.message)
    elif finding.waived is not None:
        SubElement(case, "skipped", message=f"waived: {finding.waived}")
    SubElement(case, "system-out").text = "\n".join(filter(None, story))
    return case
