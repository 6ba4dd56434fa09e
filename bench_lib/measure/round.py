"""One round of one cell, or of several together: fresh lanes, a warm-up, and a measured window."""

import os
import time
import timeit
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bench_lib.findings import Finding
from bench_lib.lanes import BatchSetup, Lane
from bench_lib.measure.driving import Traffic, drive, drive_together
from bench_lib.measure.load import ClosedLoop, Load, OpenLoop
from bench_lib.measure.pipeline import SLOTS_PER_LANE, Pipeline
from bench_lib.measure.verifier import GoldenBytes, Verifier
from bench_lib.results import Waiting
from bench_lib.suite.spec import Options
from bench_lib.tensors import Array

# Two steps make trtexec's 200 ms, which is the least that a warm-up takes.
WARM_UP_STEP_S = 0.1
MAX_WARM_UP_STEPS = 20
# A step that beats the best one before it by more than this is still warming.
STEADY_GAIN = 0.02
# A schedule that is behind by both of these will not catch up, so the window ends there.
MAX_BACKLOG_S = 1.0
MAX_BACKLOG_REQUESTS = 20
# Beside others, a schedule that ends with this share of its requests unanswered was not kept either.
MAX_UNANSWERED_SHARE = 0.1
# A schedule waits for a cycle of mixed shapes only if that ends well before a round is taken for hung.
MAX_CYCLE_S = 60.0
CALL_TIMINGS = 25


@dataclass(frozen=True)
class Window:
    """What the scheduler asks for."""

    streams: int
    length_s: float
    number: int
    """Of the round, from 1."""
    origin_s: float
    """When the run started, on `perf_counter`, which all processes of a machine share."""
    place: int = 0
    """In a scenario, of the member. In a round of turns, of the turn."""
    is_full: bool = False
    """Keep the lanes full, whatever rate the options give."""
    due_s: Sequence[float] = ()
    """When each request arrives, whatever rate the options give."""

    @property
    def seed(self) -> int:
        """Each member has random arrivals of its own."""
        return self.number + (self.place << 32)


class Entry(NamedTuple):
    """What one cell brings to a round."""

    setup: BatchSetup
    expected: GoldenBytes | None
    options: Options
    window: Window
    graph: bool
    figures: Mapping[str, float | None] = {}
    """For its `Round`."""


@dataclass(frozen=True)
class Round:
    requests: Array
    elapsed_s: float
    steady: bool
    graph: bool
    overloaded: bool
    findings: Sequence[Finding]
    waiting: Waiting
    inexact: int
    driver_call_ms: float | None
    figures: Mapping[str, float | None] = field(default_factory=dict)
    """Further fields of the cell's result, which the requests do not tell."""
    cpu_s: float = 0.0
    """What the whole process took of the host's cores meanwhile."""
    host_cores: int = field(default_factory=lambda: os.cpu_count() or 1)


@dataclass(frozen=True)
class WarmUp:
    steady: bool
    queries_per_s: float
    slack_s: float
    """What is left of one slot's inference once the other slot has downloaded and uploaded."""


def measure_round(
    setup: BatchSetup, expected: GoldenBytes | None, options: Options, window: Window, graph: bool
) -> Round:
    return measure_together([Entry(setup, expected, options, window, graph)])[0]


def measure_together(entries: Sequence[Entry]) -> list[Round]:
    """Each warms up by itself, and then all their windows open at once."""
    with ExitStack() as cleanup:
        all_lanes = sum(entry.window.streams for entry in entries)
        cells = [OpenCell(entry, all_lanes, cleanup) for entry in entries]
        for cell in cells:
            cell.warm_up()
        traffic = [cell.traffic(entry.window) for cell, entry in zip(cells, entries, strict=True)]
        start_s = time.process_time()
        served = drive_together(traffic)
        cpu_s = time.process_time() - start_s
        for cell, requests in zip(cells, served, strict=True):
            cell.add(requests)
        return [cell.conclude(cpu_s) for cell in cells]


class OpenCell:
    """A cell's lanes, for the length of a round."""

    _warmed: WarmUp
    _load: Load

    def __init__(self, entry: Entry, all_lanes: int, cleanup: ExitStack) -> None:
        setup, expected, options, window, graph, _ = self._entry = entry
        self.overloaded = False
        self.elapsed_s = 0.0
        self._served: list[Array] = []
        self._has_company = all_lanes > window.streams
        self._pipelines = [
            Pipeline(lane, transfers=options.transfers, graph=graph, lanes=all_lanes)
            for lane in cleanup.enter_context(setup.open_lanes(window.streams))
        ]
        self._waiting = self._pipelines[0].waiting
        # Before the warm-up, or the GPU would idle and slow its clocks while their memory is pinned.
        self._verifiers = [_verifier_of(p, expected, window) for p in self._pipelines] if expected else []

    def warm_up(self) -> None:
        setup, expected, _, window, *_ = self._entry
        self._warmed = warm_up(self._pipelines)
        sharing = 1 if self._waiting == "computing" else window.streams  # A GPU's lanes take turns.
        slack_s = self._warmed.slack_s / sharing
        inline = bool(expected and expected.suits_lane_thread(setup.device.info.kind, slack_s))
        for verifier in self._verifiers:
            verifier.inline = inline

    def traffic(self, window: Window) -> Traffic:
        setup, _, options, *_ = self._entry
        self._load = choose_load(options, window, self._warmed, setup.inputs_per_lane)
        return Traffic(self._pipelines, self._load, self._verifiers)

    def add(self, requests: Array) -> None:
        """Those that served the latest traffic."""
        load, elapsed_s = self._load, span_s(requests)
        if isinstance(load, OpenLoop):
            requests["latency_ms"] = requests["end_to_end_ms"]  # Under a schedule, waiting counts too.
            elapsed_s = max(elapsed_s, load.length_s)
            self.overloaded |= (
                load.fell_behind or (self._entry.options.rate or 0) > self._warmed.queries_per_s
            )
            self.overloaded |= self._has_company and _ends_behind(requests)
        self._served.append(requests)
        self.elapsed_s += elapsed_s

    def conclude(self, cpu_s: float = 0.0) -> Round:
        setup, expected, _, window, graph, figures = self._entry
        requests, waiting = np.concatenate(self._served), self._waiting
        call_ms = _time_driver_call_ms(self._pipelines[0].lane) if waiting == "polling" else None
        requests["submitted_s"] -= window.origin_s
        requests["compute_start_s"] -= window.origin_s
        findings = _drift(setup, expected, self._verifiers, window) if expected else []
        inexact = sum(verifier.inexact for verifier in self._verifiers)
        return Round(
            requests,
            self.elapsed_s,
            self._warmed.steady,
            graph,
            self.overloaded,
            findings,
            waiting,
            inexact,
            call_ms,
            figures,
            cpu_s,
        )


def _ends_behind(requests: Array) -> bool:
    """The warm-up, which had no neighbours, cannot tell whether a rate is too high beside them."""
    answered_s = requests["submitted_s"] + requests["end_to_end_ms"] / 1e3
    unanswered = np.count_nonzero(answered_s > requests["submitted_s"].max())
    return bool(unanswered > max(MAX_BACKLOG_REQUESTS, MAX_UNANSWERED_SHARE * len(requests)))


def _verifier_of(pipeline: Pipeline, expected: GoldenBytes, window: Window) -> Verifier:
    verifier = Verifier(pipeline.lane, expected, lanes=window.streams)
    pipeline.prepare(verifier.spares)
    if expected.golden.comparator.detections and pipeline.transfers and pipeline.waiting != "computing":
        verifier.reserve(window.length_s)  # On a GPU, their order seldom repeats.
    return verifier


def warm_up(pipelines: Sequence[Pipeline]) -> WarmUp:
    """Run until the lanes stop getting faster."""
    best_per_s = 0.0
    for _ in range(MAX_WARM_UP_STEPS):
        requests = drive(pipelines, ClosedLoop(WARM_UP_STEP_S, len(pipelines)))
        per_s = len(requests) / span_s(requests)
        steady = per_s <= best_per_s * (1 + STEADY_GAIN)
        best_per_s = max(best_per_s, per_s)
        if steady:
            break
    slack_ms = requests["compute_ms"] - requests["upload_ms"] - requests["download_ms"]
    return WarmUp(steady, best_per_s, float(np.median(slack_ms)) / 1e3)


def _time_driver_call_ms(lane: Lane) -> float:
    """The least that queueing anything would cost a caller in C: a record, less a query for Python's share."""
    with closing(lane.setup.device.create_event(for_graphs=True)) as event:
        calls = (lambda: event.is_done(), lambda: lane.stream.record(event))
        times_s = [[timeit.timeit(call, number=4) / 4 for call in calls] for _ in range(CALL_TIMINGS)]
        query_s, record_s = np.min(times_s, axis=0)
        event.synchronize()
    return max(0.0, float(record_s - query_s) * 1e3)


def span_s(requests: Array) -> float:
    """From the first submission to the last answer."""
    return float(
        (requests["submitted_s"] + requests["end_to_end_ms"].astype(float) / 1e3).max()
        - requests["submitted_s"].min()
    )


def choose_load(options: Options, window: Window, warmed: WarmUp, mixed_per_lane: int | None = None) -> Load:
    if window.is_full or not (window.due_s or options.rate):
        return ClosedLoop(window.length_s, SLOTS_PER_LANE * window.streams)
    cycle = mixed_per_lane * window.streams if mixed_per_lane else 1
    return OpenLoop(
        window.length_s,
        options.rate or 0,
        poisson=options.arrivals == "poisson",
        seed=window.seed,
        max_backlog_s=max(MAX_BACKLOG_S, MAX_BACKLOG_REQUESTS / warmed.queries_per_s),
        due_s=window.due_s,
        cycle=cycle if cycle <= MAX_CYCLE_S * (options.rate or 0) else 1,
    )


def _drift(
    setup: BatchSetup, expected: GoldenBytes, verifiers: Sequence[Verifier], window: Window
) -> list[Finding]:
    wrong = min(
        filter(None, (v.first_wrong for v in verifiers)), key=lambda wrong: wrong.request, default=None
    )
    if wrong is None:
        return []
    golden = expected.golden
    others = (
        n for n, answer in enumerate(golden.answers) if not golden.comparator.difference(answer, wrong.answer)
    )
    owner = next(others, None)
    finding = Finding(
        kind="drift",
        severity="error",
        message=f"request {wrong.request} of lane {wrong.lane}, in round {window.number}: {wrong.difference}."
        + ("" if owner is None else f" It is the answer to input {owner} of the pool, not {wrong.input}."),
        provocation="Each answer under load was compared with the engine's own answer to that input when alone.",
        cause="Work outside the lane's stream, or state that outlasts a request or is shared between contexts.",
        cure="Run `streambench check` on the model: it provokes each such fault, and names the one it finds.",
        evidence={"round": window.number, "lane": wrong.lane, "request": wrong.request, "input": wrong.input}
        | wrong.difference.evidence(),
    )
    return [
        finding.with_arrays(
            inputs=setup.pool[wrong.input], expected=golden.answers[wrong.input], actual=wrong.answer
        )
    ]
