"""Two runs, cell by cell."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from scipy.special import ndtri

from bench_lib.errors import ExitStatus, InputError
from bench_lib.findings import Finding
from bench_lib.history.changes import Change, changes_between, model_changes
from bench_lib.history.metrics import LATENCY, THROUGHPUT, Metric
from bench_lib.history.pairs import LogRatio, log_ratios
from bench_lib.history.series import THROTTLED_SHARE, machines
from bench_lib.record import Record
from bench_lib.results import Cell, CellResult, LayerProfile
from bench_lib.store.run import Run

# A layer is named only if it changed by this share of itself, and by this share of the whole inference.
LEAST_CHANGE = 0.1
LEAST_SHARE = 0.02


class SlowerLayer(Record):
    model: str
    batch: int
    layer: str
    a_ms: float | None
    """None for a layer that is new, as those that a new TensorRT fuses differently are."""
    b_ms: float

    @property
    def added_ms(self) -> float:
        return self.b_ms - (self.a_ms or 0)


def slower_layers(a: LayerProfile, b: LayerProfile, noise: float) -> list[SlowerLayer]:
    """Those that add the most come first. `noise` is the 95% margin between two runs of the same thing."""
    return sorted(_slower(a, b, noise), key=lambda layer: -layer.added_ms)


def _slower(a: LayerProfile, b: LayerProfile, noise: float) -> Iterator[SlowerLayer]:
    olds = {layer.name: layer for layer in a.layers}
    least_ms = LEAST_SHARE * sum(layer.median_ms for layer in a.layers)
    for new in b.layers:
        old = olds.get(new.name)
        found = SlowerLayer(
            model=b.model,
            batch=b.batch,
            layer=new.name,
            a_ms=old.median_ms if old else None,
            b_ms=new.median_ms,
        )
        doubt = (
            max(LEAST_CHANGE, math.hypot(noise, old.margin or 0, new.margin or 0)) * old.median_ms
            if old
            else 0
        )
        if found.added_ms > max(least_ms, doubt):
            yield found


Answer = Literal["slower", "faster", "same", "cannot tell"]

_RUNS_BACK = {"latest": 1, "previous": 2}

SAME_WITHIN = 0.05
# A run's own interval misses what varies between runs. This stands in until the cell has a history.
ASSUMED_NOISE = {"cuda": 0.01, "host": 0.04}
MARGIN_FIELDS = {THROUGHPUT: "throughput_margin", LATENCY: "latency_margin"}
Z_95 = 1.96

ONLY_IN = "only in "
AGAINST_A = "answers-of-a"
# What stays with a process from round to round, such as where its memory lies. Taking turns cannot cancel it.
PROCESS_NOISE = {"cuda": 0.005, "host": 0.01}
# The same where the host's calls set the pace. A model of 5 µs read up to 3% slower than itself.
CALLER_NOISE = 0.02

Estimate = Callable[[CellResult, CellResult, Metric], LogRatio]
"""Of B over A."""


class Ratio(Record):
    a: float
    b: float
    ratio: float
    """B over A."""
    interval: tuple[float, float]
    answer: Answer


class CellComparison(Record):
    model: str
    batch: int
    streams: int
    answer: Answer
    throughput: Ratio | None = None
    latency_p50: Ratio | None = None
    note: str | None = None


@dataclass
class Comparison:
    a: Run
    b: Run
    cells: list[CellComparison]
    differences: list[Change]
    noise_assumed: bool
    layers: list[SlowerLayer]
    """Where both runs were profiled."""
    paired: bool = False
    """Whether the two were measured together, taking turns."""
    left_out: Sequence[str] = ()
    """What neither run has of the suite, in sentences."""

    @property
    def not_compared(self) -> list[str]:
        """In sentences. Of a model that was compared in part, the cells say the rest."""
        gone, come, shared = self._models_without_figures()
        lines = [f"{name} is only in A, and was not compared." for name in gone]
        lines += [f"{name} is only in B, and was not compared." for name in come]
        if self.paired and gone and come:
            lines.append("One may be another renamed. If so, rename it in a change of its own.")
        lines += [
            f"{name} has no cell that both sides measured, so its speed was not compared." for name in shared
        ]
        return [*lines, *self.left_out]

    def _models_without_figures(self) -> tuple[list[str], list[str], list[str]]:
        """Those of A alone, of B alone, and of both."""
        notes: dict[str, set[str | None]] = {}
        for cell in self.cells:
            notes.setdefault(cell.model, set()).add(None if cell.throughput else cell.note)
        gone, come = ([name for name in notes if notes[name] == {ONLY_IN + side}] for side in "AB")
        return gone, come, [name for name in notes if None not in notes[name] and name not in gone + come]

    @property
    def findings(self) -> list[Finding]:
        """B's errors first. Of a stored run, which has its own page, only those."""
        shown = (finding for finding in self.b.findings if self.paired or finding.fails)
        return sorted(shown, key=lambda finding: not finding.fails)

    @property
    def answers_compared(self) -> bool:
        """Whether B's answers met A's, for every model that both have."""
        shared = {result.model for result in self.a.cells} & {result.model for result in self.b.cells}
        own = [check for check in self.b.checks if check.check == AGAINST_A]
        ended = {check.model for check in own if check.outcome != "skipped"}
        return self.paired and shared <= ended and not any(check.cut_short for check in own)

    @property
    def exit_status(self) -> ExitStatus:
        ran = {result.cell for result in self.a.cells if result.status == "ok"}
        broken = any(each.cell in ran and each.status in ("failed", "skipped") for each in self.b.cells)
        is_slower = any(cell.answer == "slower" for cell in self.cells)
        if is_slower or any(finding.fails for finding in self.b.findings) or (self.paired and broken):
            return ExitStatus.FOUND_FAULT
        failed = any(result.status == "failed" for result in (*self.a.cells, *self.b.cells))
        gone, come, shared = self._models_without_figures()
        has_gaps = failed or shared or (gone and come) or not self.answers_compared
        began_to_fail = any(each.cell in ran and each.status == "failed" for each in self.b.cells)
        if (self.paired and has_gaps) or began_to_fail or not any(cell.throughput for cell in self.cells):
            return ExitStatus.COULD_NOT_MEASURE
        return ExitStatus.OK


def names_a_run(runs: Sequence[Run], name: str) -> bool:
    return name.lower() in _RUNS_BACK or any(_matches(runs, name))


def _matches(runs: Sequence[Run], name: str) -> tuple[list[Run], list[Run]]:
    """By id, and by commit."""
    key = Path(name).name.lower()
    by_id = [
        run for run in runs if key and (run.header.id.startswith(key) or run.header.id.endswith(f"-{key}"))
    ]
    return by_id, [
        run for run in runs if run.cells and len(key) >= 4 and (run.header.commit or "").startswith(key)
    ]


def find_run(runs: Sequence[Run], name: str) -> Run:
    """By `latest`, `previous`, an id or its start or end, a run's folder, or a commit (its latest run)."""
    measured = [run for run in runs if run.cells]
    if back := _RUNS_BACK.get(name.lower()):
        if len(measured) < back:
            raise InputError(f"the store has no {name} run.", "Make another with: streambench bench")
        return measured[-back]
    by_id, by_commit = _matches(runs, name)
    if len(by_id) == 1:
        return by_id[0]
    if not by_id and len({run.header.commit for run in by_commit}) == 1:
        return by_commit[-1]
    matches = by_id or by_commit
    recent = ", ".join(run.header.id for run in (matches or runs)[-3:])
    raise InputError(
        f"{name!r} fits {len(matches)} runs." if matches else f"no run has the id or commit {name!r}.",
        f"Give latest, previous, a commit's hash, or an id such as: {recent}",
    )


def compare_runs(a: Run, b: Run, runs: Sequence[Run], warn: Callable[[str], None]) -> Comparison:
    if _took_turns(a, b):  # Or giving two commits' hashes a second time would lose the verdict.
        return compare_pairs(a, b)
    differences = changes_between(a.header, b.header) + _loop_changes(a, b)
    names_a, names_b = ({result.model for result in run.cells} for run in (a, b))
    # Two runs of one model each are compared whatever the models are called.
    renamed = dict(zip(names_a, names_b, strict=True)) if len(names_a) == len(names_b) == 1 else {}
    if renamed and names_a != names_b:
        differences += [Change("model", old, new) for old, new in renamed.items()]
        differences += [
            c for old in a.header.models for new in b.header.models for c in model_changes(old, new)
        ]
    olds = {old.cell._replace(model=renamed.get(old.model, old.model)): old for old in a.cells}
    news = {new.cell: new for new in b.cells}
    if not olds.keys() & news.keys():
        raise InputError(
            f"runs {a.header.id} and {b.header.id} have no cell in common.",
            "Compare runs of the same models, batch sizes and stream counts.",
        )
    noise = _Noise(runs, warn)

    def estimate(old: CellResult, new: CellResult, metric: Metric) -> LogRatio:
        margin = math.hypot(noise.margin(a, old, metric), noise.margin(b, new, metric)) * (old is not new)
        return LogRatio(math.log(getattr(new, metric.field) / getattr(old, metric.field)), margin, margin)

    cells = _compare_cells(olds, news, estimate)
    return Comparison(a, b, cells, differences, noise.assumed, _compare_layers(a, b, renamed))


def _took_turns(a: Run, b: Run) -> bool:
    """And all that they measured is still there."""
    return b.header.took_turns_with == a.header.id and all(
        run.header.finished and all(run.has_records(each.cell) for each in run.cells) for run in (a, b)
    )


def compare_pairs(a: Run, b: Run, renames: dict[str, str] | None = None) -> Comparison:
    """Of two runs that took turns. Both have a renamed model under its new name."""
    noise = PROCESS_NOISE[b.header.environment.device_kind]
    ratios = cache(partial(log_ratios, a, b))

    def estimate(old: CellResult, new: CellResult, metric: Metric) -> LogRatio:
        floor = Z_95 * (CALLER_NOISE if {old.limit, new.limit} <= {"harness", "enqueue"} else noise)
        centre, margin, doubt = ratios(new.cell)[metric]
        return LogRatio(centre, math.hypot(margin, floor), math.hypot(doubt, floor))

    olds, news = ({each.cell: _as_paired(each) for each in run.cells} for run in (a, b))
    overloaded = {cell for cell in olds.keys() & news.keys() if news[cell].stopped == "overloaded"}
    swamped = {cell for cell in overloaded if olds[cell].stopped not in (None, "overloaded")}
    # Two queues that grow without end tell nothing of either side.
    news |= {cell: news[cell].replace(status="skipped", samples_per_s=None) for cell in overloaded - swamped}
    cells = [
        each.replace(answer="slower") if Cell(each.model, each.batch, each.streams) in swamped else each
        for each in _compare_cells(olds, news, estimate)
    ]
    differences = [Change("model", old, new) for old, new in (renames or {}).items()]
    return Comparison(a, b, cells, differences + changes_between(a.header, b.header), False, [], paired=True)


def _as_paired(result: CellResult) -> CellResult:
    """A stranger on the GPU slows both sides. The rounds before a failure must not read as a verdict."""
    result = result.replace(shared_gpu=None)
    return result.replace(samples_per_s=None) if result.status == "failed" else result


def _loop_changes(a: Run, b: Run) -> list[Change]:
    """Where only one of the runs is from before `waiting` was recorded, and that moved some figure."""
    loops = ["newer" if any(result.waiting for result in run.cells) else "older" for run in (a, b)]
    moved = not all(result.is_like_older_runs for result in (*a.cells, *b.cells))
    same_tool = a.header.environment.tool == b.header.environment.tool
    return (
        [Change("request loop", loops[0], loops[1])] if moved and same_tool and loops[0] != loops[1] else []
    )


def _compare_cells(
    olds: dict[Cell, CellResult], news: dict[Cell, CellResult], estimate: Estimate
) -> list[CellComparison]:
    # Among many ratios, some 95% intervals miss 1 by chance. An answer needs an interval this much wider.
    caution = float(ndtri(1 - 0.025 / len(MARGIN_FIELDS) / max(len(olds.keys() & news.keys()), 1))) / Z_95
    return [_compare_cell(cell, olds.get(cell), news.get(cell), estimate, caution) for cell in olds | news]


def _compare_layers(a: Run, b: Run, renamed: dict[str, str]) -> list[SlowerLayer]:
    olds = {(renamed.get(old.model, old.model), old.batch): old for old in a.profiles()}
    noise = Z_95 * math.sqrt(2) * ASSUMED_NOISE[b.header.environment.device_kind]
    pairs = [(olds[new.model, new.batch], new) for new in b.profiles() if (new.model, new.batch) in olds]
    return [layer for old, new in pairs for layer in slower_layers(old, new, noise)]


class _Noise:
    def __init__(self, runs: Sequence[Run], warn: Callable[[str], None]) -> None:
        self._series = {
            (s.machine, s.cell, s.metric): s for each in machines(runs, warn) for s in each.series
        }
        self.assumed = False

    def margin(self, run: Run, result: CellResult, metric: Metric) -> float:
        """Half the 95% interval of one run's figure, as a share of it."""
        environment = run.header.environment
        within: float = getattr(result, MARGIN_FIELDS[metric]) or 0
        series = self._series.get((environment.label, result.cell, metric))
        if series and series.trend:
            return max(within, series.trend.band)
        self.assumed = True
        return math.hypot(within, Z_95 * ASSUMED_NOISE[environment.device_kind])


def _compare_cell(
    cell: Cell,
    old: CellResult | None,
    new: CellResult | None,
    estimate: Estimate,
    caution: float,
) -> CellComparison:
    unknown = CellComparison(**cell._asdict(), answer="cannot tell")
    if not old or not new:
        return unknown.replace(note=ONLY_IN + ("A" if old else "B"))
    ratios = []
    for metric in MARGIN_FIELDS:
        before, after = metric.read(old), metric.read(new)
        if not before or not after:
            side, result = ("B", new) if before else ("A", old)
            return unknown.replace(note=f"{result.status} in {side}: {result.reason or 'no figures'}")
        ratios.append(_ratio(before, after, estimate(old, new, metric), caution, metric))
    measured = unknown.replace(throughput=ratios[0], latency_p50=ratios[1])
    answers = {ratio.answer for ratio in ratios}
    if {"slower", "faster"} <= answers:
        return measured.replace(note="throughput and latency moved opposite ways")
    answer = next(each for each in ("slower", "faster", "cannot tell", "same") if each in answers)
    if (answer == "slower" and _disturbed(new, old)) or (answer == "faster" and _disturbed(old, new)):
        return measured.replace(note=f"{'B' if answer == 'slower' else 'A'} was throttled or shared its GPU")
    return measured.replace(answer=answer)


def _ratio(before: float, after: float, estimate: LogRatio, caution: float, metric: Metric) -> Ratio:
    ratio, low, high = (math.exp(estimate.centre + side * estimate.margin) for side in (0, -1, 1))
    answer: Answer = "cannot tell"
    if abs(estimate.centre) > caution * estimate.doubt and abs(ratio - 1) >= metric.least_change:
        answer = "faster" if (ratio > 1) == metric.higher_is_better else "slower"
    elif low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
        answer = "same"
    return Ratio(a=before, b=after, ratio=ratio, interval=(low, high), answer=answer)


def _disturbed(result: CellResult, other: CellResult) -> bool:
    throttled = (result.throttled_share or 0) > (other.throttled_share or 0) + THROTTLED_SHARE
    return throttled or bool(result.shared_gpu and not other.shared_gpu)
