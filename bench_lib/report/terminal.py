"""One run's cells and findings, for the terminal."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bench_lib.advice import advise
from bench_lib.advice.scenarios import scenarios_of
from bench_lib.findings import Finding
from bench_lib.report.accuracy import accuracy_row
from bench_lib.report.capacity import capacity_text
from bench_lib.report.checklist import rows_by_model, skipped_names, tally
from bench_lib.report.engine_costs import cost_text
from bench_lib.report.precisions import precision_tables
from bench_lib.report.scenarios import scenario_text
from bench_lib.report.variants import families, variants_text
from bench_lib.report.views import model_views
from bench_lib.results import Cell, CellResult
from bench_lib.store.run import Run

_STATUS_STYLES = {"ok": "green", "drift": "bold red", "failed": "bold red", "skipped": "yellow"}
_OUTCOME_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim", "inconclusive": "yellow"}
_SHOWN_LAYERS = 5
_COLUMNS = ("batch", "streams", "samples/s", "±", "queries/s", "p50 ms", "p99 ms", "checked")


def run_summary(run: Run) -> RenderableType:
    parts: list[RenderableType] = [Text(run.header.environment.label, "bold")]
    if not run.header.environment.on_gpu:
        parts.append(Text("These are CPU results. They say nothing about TensorRT or a GPU.", "yellow"))
    if _own_cells(run):
        parts += ["", _table(run)]
    if remarks := list(_remarks(run)):
        parts += ["", *remarks]
    parts += _notes(run)
    parts += [
        Text(f"engine: {model.name}: {cost_text(model.cost)}", "dim")
        for model in run.header.models
        if model.cost and model.engine
    ]
    parts += variants_text(model_views(run))
    if advice := advise(run):
        parts += ["", *(Text.assemble((f"{piece.model}: ", "bold"), piece.message) for piece in advice)]
    parts += [part for each in scenarios_of(run) for part in scenario_text(each, _STATUS_STYLES)]
    parts += capacity_text(run)
    parts += _slowest_layers(run)
    parts += _checks(run)
    parts += _accuracy(run)
    parts += _precisions(run)
    for place, finding in sorted(enumerate(run.findings), key=lambda placed: not placed[1].fails):
        if finding.symptom_of is None:
            parts += ["", *_finding(finding, run), *map(_symptom, run.symptoms(place))]
    return Group(*parts)


def _own_cells(run: Run) -> list[CellResult]:
    """A scenario's have a table of their own."""
    return [result for result in run.cells if result.model not in run.header.members]


def _table(run: Run) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="underline")
    table.add_column("model", overflow="fold", no_wrap=False)
    for title in _COLUMNS:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("status", no_wrap=True)
    family_of = {variant.name: each for each in families(model_views(run)) for variant in each.variants}
    above = None
    for model, results in groupby(_own_cells(run), lambda result: result.model):
        if (family := family_of.get(model)) and family is not above:
            table.add_row(Text(family.name))
        above, title = family, f" {model.removeprefix(family.name)}" if family else model
        for place, result in enumerate(sorted(results, key=lambda result: result.cell)):
            status = Text(result.status, _STATUS_STYLES[result.status])
            table.add_row(
                Text("" if place else title),
                str(result.batch),
                str(result.streams),
                *_figures(result),
                status,
            )
    return table


def _figures(result: CellResult) -> list[str]:
    margin = "-" if result.throughput_margin is None else f"{result.throughput_margin:.1%}"
    # Rounded down, so that 100% means every one.
    checked = f"{100 * result.checked // result.requests}%" if result.requests else "-"
    rates = _number(result.samples_per_s), margin, _number(result.queries_per_s)
    return [*rates, _number(result.latency_p50_ms), _number(result.latency_p99_ms), checked]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _remarks(run: Run) -> Iterator[Text]:
    """One line for each thing to say about some cells of a model, however many it is true of."""
    cells_by_remark: dict[tuple[str, str], list[CellResult]] = {}
    for result in run.cells:
        for remark in _remarks_on(result, with_reason=result.model not in run.header.members):
            cells_by_remark.setdefault((result.model, remark), []).append(result)
    for (model, remark), results in cells_by_remark.items():
        is_whole = len(results) == sum(result.model == model for result in run.cells)
        which = (
            "" if is_whole else f" at {', '.join(f'{r.batch}×{r.streams}' for r in results)} (batch×streams)"
        )
        yield Text(f"{model}{which}: {remark}")
    if measured := [result for result in run.cells if result.stopped in ("margin", "time limit")]:
        tight = sum(result.stopped == "margin" for result in measured)
        yield Text(
            f"± is the 95% interval. {tight} of {len(measured)} cells stopped because it was tight"
            + ("." if tight == len(measured) else ", the rest at the time limit."),
            "dim",
        )


def _remarks_on(result: CellResult, with_reason: bool) -> Iterator[str]:
    if result.reason and with_reason:
        yield result.reason
    if result.throttled_share:
        yield "the GPU was throttled."
    if result.shared_gpu:
        yield "another process used the GPU."
    if result.steady is False:
        yield "it was still getting faster when the warm-up reached its limit."


def _notes(run: Run) -> Iterator[Text]:
    """What is true of all a model's variants is said once."""
    lines = []
    for model in run.header.models:
        variants = [other for other in run.header.models if model.family and other.family == model.family]
        for note in model.notes:
            is_shared = variants[1:] and all(note in other.notes for other in variants)
            lines.append(f"note: {model.family if is_shared else model.name}: {note}")
    return (Text(line, "dim") for line in dict.fromkeys(lines))


def _slowest_layers(run: Run) -> Iterator[Text]:
    for profile in run.profiles():
        total_ms = sum(layer.median_ms for layer in profile.layers)
        yield Text(f"\n{profile.model}, batch {profile.batch}: the slowest of {len(profile.layers)} layers")
        for layer in sorted(profile.layers, key=lambda layer: -layer.median_ms)[:_SHOWN_LAYERS]:
            yield Text(f"  {layer.median_ms:8.3f} ms {layer.median_ms / (total_ms or 1):4.0%}  {layer.name}")


def _checks(run: Run) -> Iterator[RenderableType]:
    """A night has too many to list, so there the passes are only counted, and the skipped ones only named."""
    is_night = run.header.kind == "bench"
    for model, rows in rows_by_model(run.checks).items():
        if model in run.header.members and [(row.check, row.outcome) for row in rows] == [
            ("under-load", "passed")
        ]:
            continue  # The scenario's table says as much.
        yield Text.assemble("\n", (f"Checks of {model}: ", "bold"), tally(rows))
        table = Table(box=None, padding=(0, 0, 0, 2), show_header=False)
        for is_reason in (False, False, False, True):
            table.add_column(no_wrap=not is_reason, overflow="fold")
        for row in rows:
            if not is_night or row.outcome in ("failed", "inconclusive"):
                outcome = Text(row.outcome, _OUTCOME_STYLES[row.outcome])
                table.add_row(Text(row.check), f"batch {row.batches}", outcome, Text(row.reason))
        if table.row_count:
            yield table
        if is_night and (names := skipped_names(rows)):
            yield Text(f"  skipped: {names}. The run's page says why.", "dim")


def _symptom(finding: Finding) -> Text:
    where = f" at batch {finding.batch}" if finding.batch else ""
    return Text.assemble(("  also   ", "dim"), f"{finding.kind}{where}: {finding.message}")


def _accuracy(run: Run) -> Iterator[Text]:
    if run.accuracy:
        yield Text("\nAccuracy", "bold")
    for passed, texts in map(accuracy_row, run.accuracy):
        model, output, precision, against, samples, error, tolerance, agreement = texts
        yield Text(
            f'  {model}, {precision}, "{output}": error {error}, tolerance {tolerance}, against the {against} on '
            f"{samples} sample{'s' * (samples != '1')}" + f"; {agreement}" * (agreement != "-"),
            "" if passed else "red",
        )


def _precisions(run: Run) -> Iterator[RenderableType]:
    for each in precision_tables(run):
        table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="underline")
        for place, title in enumerate(each.titles):
            table.add_column(title, justify="right" if place else "left", overflow="fold")
        for row in each.rows:
            table.add_row(*row.texts(), style="green" if row.precision == each.fastest else "")
        yield from (Text(f"\nPrecisions of {each.model}", "bold"), table, Text(each.verdict))
        yield from (Text(remark, "dim") for remark in each.remarks)


def _finding(finding: Finding, run: Run) -> Iterator[RenderableType]:
    level = "waived" if finding.waived else finding.severity
    place = f"{finding.model}, batch {finding.batch}" if finding.batch else str(finding.model)
    if finding.model and finding.batch and finding.streams:
        place = str(Cell(finding.model, finding.batch, finding.streams))
    yield Text.assemble(
        (f"{level}: {finding.kind}", "bold red" if finding.fails else "bold yellow"), f" in {place}"
    )
    details = {
        "did": finding.provocation,
        "saw": finding.message,
        "node": finding.node,
        "cause": finding.cause,
        "cure": finding.cure,
        "waived": finding.waived,
        "saved": finding.saved and str(run.folder / finding.saved),
        "again": finding.reproduce,
    }
    for label, text in details.items():
        if text:
            yield Text.assemble((f"  {label:<7}", "dim"), text.replace("\n", "\n" + " " * 9))
