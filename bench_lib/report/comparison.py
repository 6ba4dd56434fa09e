"""A comparison, for the terminal and as a comment on a pull request."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from bench_lib.errors import ExitStatus
from bench_lib.findings import Finding
from bench_lib.history.compare import AGAINST_A, ASSUMED_NOISE, CellComparison, Comparison, Ratio
from bench_lib.report.history_text import STYLES
from bench_lib.report.wording import count, markdown, percent, without_controls

SHOWN_LAYERS = 5
# GitHub refuses a comment of more than 65,536 characters.
COMMENTED_CELLS, COMMENTED_LINES = 200, 30
TITLES = ("model", "batch", "streams", "throughput, B/A", "latency, B/A", "B is")


def comparison_text(comparison: Comparison) -> Iterator[RenderableType]:
    yield from (Text(without_controls(line)) for line in _sides(comparison))
    yield from (
        Text.assemble(("differs: ", "bold"), without_controls(str(each))) for each in comparison.differences
    )
    table = Table(
        Column(TITLES[0], overflow="fold"),
        *(Column(title, justify="right") for title in TITLES[1:3]),
        *(Column(title, no_wrap=True) for title in TITLES[3:]),
        box=None,
        pad_edge=False,
    )
    for cell in comparison.cells:
        table.add_row(
            Text(without_controls(cell.model)),
            *_figures(cell),
            Text(_answer(cell), STYLES.get(cell.answer, "")),
        )
    yield from ("", table, "")
    for (model, batch), layers in groupby(comparison.layers, lambda layer: (layer.model, layer.batch)):
        yield Text(without_controls(f"Layers of {model} that got slower at batch {batch}:"))
        for layer in islice(layers, SHOWN_LAYERS):
            before = "new" if layer.a_ms is None else f"was {layer.a_ms:.3f} ms"
            yield Text(without_controls(f"  +{layer.added_ms:.3f} ms ({before})  {layer.layer}"))
    for finding in comparison.findings:
        yield Text(without_controls(_finding(finding)), STYLES["bad" if finding.fails else "warn"])
        if finding.fails and finding.cure:
            yield Text(without_controls(f"  {finding.cure}"))
    yield from (Text(without_controls(note)) for note in _notes(comparison))
    yield Text(_headline(comparison), "bold")


def comparison_markdown(comparison: Comparison) -> str:
    cells = sorted(comparison.cells, key=lambda cell: (cell.answer != "slower", cell.answer == "same"))
    rows = [(markdown(cell.model), *_figures(cell), _answer(cell)) for cell in cells[:COMMENTED_CELLS]]
    # Errors first, and warnings last, so that many warnings crowd out nothing.
    errors, warnings = (
        [_finding(f) for f in comparison.findings if f.fails == fails] for fails in (True, False)
    )
    remarks = [
        *errors[: COMMENTED_LINES // 2],
        *_notes(comparison),
        *errors[COMMENTED_LINES // 2 :],
        *warnings,
    ]
    remarks += [f"{len(cells) - len(rows):,} more cells are not shown."] * (len(cells) > len(rows))
    facts = [*_sides(comparison), *(f"differs: {change}" for change in comparison.differences)]
    blocks = [
        [f"### streambench: {_mark(comparison)}", "", _headline(comparison)],
        [f"- {markdown(line[:500])}" for line in remarks[:COMMENTED_LINES]],
        [f"| {' | '.join(row)} |" for row in (TITLES, ("---", "--:", "--:", "---", "---", "---"), *rows)],
        [f"- {markdown(line[:500])}" for line in facts[:COMMENTED_LINES]],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _mark(comparison: Comparison) -> str:
    if status := comparison.exit_status:
        return "Failed" if status == ExitStatus.FOUND_FAULT else "Could not compare"
    unsure = [cell for cell in comparison.cells if cell.answer == "cannot tell"]
    if any(cell.throughput for cell in unsure) or _answers_are_in_doubt(comparison):
        return "Inconclusive"
    return "Passed in part" if unsure or comparison.not_compared else "Passed"


def _sides(comparison: Comparison) -> Iterator[str]:
    for side, run in (("A", comparison.a), ("B", comparison.b)):
        yield f"{side}: run {run.header.id}, {run.header.environment.label}"


def _headline(comparison: Comparison) -> str:
    answers = Counter(_answer(cell) for cell in comparison.cells).most_common()
    speed = ", ".join(f"{cells} {answer}" for answer, cells in answers) + "."
    if errors := sum(finding.fails for finding in comparison.findings):
        return f"{speed} B has {count(errors, 'error')}."
    if comparison.answers_compared and _answers_are_in_doubt(comparison):
        return f"{speed} Some answers may differ from A's."
    if comparison.answers_compared:
        samples = {each.model: each.samples for each in comparison.b.accuracy}
        return f"{speed} B's answers agree with A's, on {count(sum(samples.values()), 'sample')}."
    return f"{speed} {'Not all' if comparison.paired else 'No'} answers were compared."


def _answers_are_in_doubt(comparison: Comparison) -> bool:
    return any(check.outcome != "passed" for check in comparison.b.checks if check.check == AGAINST_A)


def _notes(comparison: Comparison) -> Iterator[str]:
    yield from comparison.not_compared
    notes = Counter((_answer(cell), cell.note) for cell in comparison.cells if cell.note)
    for (answer, note), cells in notes.items():
        yield f"{answer.capitalize()}, {count(cells, 'cell')}: {note}"
    if comparison.noise_assumed:
        noise = percent(ASSUMED_NOISE[comparison.b.header.environment.device_kind])
        yield f"Where a cell has no history, its 95% interval assumes {noise} of noise between runs."


def _finding(finding: Finding) -> str:
    severity = "waived" if finding.waived else finding.severity
    return f"{severity} in B ({finding.model}, batch {finding.batch}): {finding.message}"


def _answer(cell: CellComparison) -> str:
    return "not compared" if cell.answer == "cannot tell" and not cell.throughput else cell.answer


def _figures(cell: CellComparison) -> list[str]:
    return [str(cell.batch), str(cell.streams), _ratio(cell.throughput), _ratio(cell.latency_p50)]


def _ratio(ratio: Ratio | None) -> str:
    return f"{ratio.ratio:.2f} ({ratio.interval[0]:.2f}–{ratio.interval[1]:.2f})" if ratio else "–"
