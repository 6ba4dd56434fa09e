"""Measure one cell of two models, which take turns so short that whatever disturbs the machine falls on both."""

import os
import random
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import compress, count

import psutil

from bench_lib.errors import StreambenchError
from bench_lib.findings import Finding
from bench_lib.history.pairs import MIN_PAIRS, paired_margin
from bench_lib.jobs.job import Job
from bench_lib.jobs.measure import given_up, save_round, saved_rounds, try_graph, with_round
from bench_lib.measure.diagnosis import caveats
from bench_lib.measure.round import Window
from bench_lib.measure.stopping import MIN_ROUNDS, round_length_s
from bench_lib.results import Cell, CellResult, StopReason, TelemetrySample
from bench_lib.telemetry.sampler import Sampler
from bench_lib.worker.client import WatchedRound, Worker
from bench_lib.worker.session import EngineSession

# A shared CPU's speed changes within a tenth of a second.
SHORT_TURN_S = 0.02
# A GPU is steadier, and its queues take a while to fill. A pool of threads takes a while to fall asleep.
LONG_TURN_S = 0.1
# Long enough for a queue to form.
SCHEDULED_TURN_S = 0.25


@dataclass
class Side:
    job: Job
    worker: Worker
    cell: Cell
    has_failed: bool = False
    _doubts: Sequence[Finding] = ()
    _readings: list[TelemetrySample] = field(default_factory=list)
    _problems: list[str] = field(default_factory=list)

    def begin_round(self, window: Window, cores: Sequence[int], watching: ExitStack) -> None:
        job, worker, batch, timeout_s = self.job, self.worker, self.cell.batch, self.job.spec.timeout_s
        with self._failing_the_cell():
            self._doubts = worker.call(timeout_s, EngineSession.record_goldens, batch)
            graph = job.spec.graphs and try_graph(job, worker, batch)
            pid = worker.call(timeout_s, EngineSession.pid)
            if cores:
                watching.callback(_keep_to, pid, os.sched_getaffinity(0))
                _keep_to(pid, cores)
            sampler = watching.enter_context(Sampler(job.lease.environment.gpu_uuid, job.origin_s))
            self._readings = watching.enter_context(sampler.window(pid))
            self._problems = sampler.problems
            worker.call(timeout_s, EngineSession.begin_turns, batch, window, graph)

    def take_turn(self, length_s: float) -> float | None:
        """Returns the round's measured time so far, or None if it can take no other."""
        with self._failing_the_cell():
            return self.worker.call(self.job.spec.timeout_s + length_s, EngineSession.take_turn, length_s)
        return None

    def end_round(self, others: int) -> None:
        """The other side is no stranger on the GPU, and the energy that the two took cannot be told apart."""
        readings = [
            each._replace(
                other_processes=each.other_processes and each.other_processes - others, energy_j=None
            )
            for each in self._readings
        ]
        with self._failing_the_cell():
            measured = self.worker.call(self.job.spec.timeout_s, EngineSession.end_turns)
            watched = WatchedRound(measured, readings, self._problems)
            result = with_round(self.job, saved_rounds(self.job, self.cell), watched)
            save_round(self.job, result, watched, self._doubts)

    @contextmanager
    def _failing_the_cell(self) -> Iterator[None]:
        try:
            yield
        except StreambenchError as error:
            self.has_failed = True
            self.job.run.save_cell(given_up(saved_rounds(self.job, self.cell), error))


def measure_in_turns(sides: Sequence[Side]) -> None:
    """Until the ratio is known to the suite's `margin` or the time is up. A lone side has one round."""
    for number in count(1):
        _measure_round(sides, number)
        if reason := _stop_reason(sides, number):
            break
    _settle(sides, reason)


def measure_again_in_turns(sides: Sequence[Side], first: CellResult) -> None:
    """As many rounds as `first` has."""
    for number in range(first.rounds + 1, 2 * first.rounds + 1):
        _measure_round(sides, number)
        if len(_unsettled(sides)) < len(sides):
            break
    _settle(sides, first.stopped)


def _unsettled(sides: Sequence[Side]) -> list[tuple[Job, CellResult]]:
    results = [(side.job, side.job.run.result(side.cell)) for side in sides]
    return [(job, result) for job, result in results if result and not result.is_settled]


def _settle(sides: Sequence[Side], reason: StopReason | None) -> None:
    for job, result in _unsettled(sides):
        job.run.save_cell(settled := result.replace(stopped=reason))
        job.report(caveats(settled), "run", result.batch, result.streams)


def _measure_round(sides: Sequence[Side], number: int) -> None:
    """Fresh lanes and a warm-up for each, and then A, B, B, A and so on. Every other round, B begins."""
    sides = sides if number % 2 else sides[::-1]
    sides[0].job.progress.doing(f"{sides[0].cell}: round {number}")
    length_s, origin_s = max(round_length_s(side.job.spec) for side in sides), sides[0].job.origin_s
    turn_s, cores = min(length_s, max(_turn_s(side.job) for side in sides)), _choose_cores(sides)
    with ExitStack() as watching:
        for side in sides:
            side.begin_round(Window(side.cell.streams, length_s, number, origin_s), cores, watching)
        going, pairs, spent_s = [side for side in sides if not side.has_failed], 0, 0.0
        while going and (pairs < MIN_PAIRS or pairs % 2 or spent_s < length_s):
            times_s = [side.take_turn(turn_s) for side in going]
            going = list(compress(going, times_s))[::-1]
            spent_s = max(filter(None, times_s), default=0)
            pairs += 1
    for side in sides:
        if not side.has_failed:
            side.end_round(others=len(sides) - 1)


def _turn_s(job: Job) -> float:
    if job.spec.rate:
        return SCHEDULED_TURN_S
    return LONG_TURN_S if job.lease.environment.on_gpu or job.spec.cpu_threads > 1 else SHORT_TURN_S


def _choose_cores(sides: Sequence[Side]) -> list[int]:
    """The same for both, since each would otherwise stay on its own, and cores differ. Empty on a GPU."""
    if sides[0].job.lease.environment.on_gpu or sys.platform != "linux":
        return []
    allowed = sorted(os.sched_getaffinity(0))
    needed = max(side.cell.streams * side.job.spec.cpu_threads for side in sides)
    return random.sample(allowed, min(needed, len(allowed)))


def _keep_to(pid: int, cores: Collection[int]) -> None:
    with suppress(psutil.Error):  # It has crashed, as its next call will say.
        for thread in psutil.Process(pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)


def _stop_reason(sides: Sequence[Side], rounds: int) -> StopReason | None:
    spec, cell = sides[-1].job.spec, sides[-1].cell
    results = [result for _, result in _unsettled(sides)]
    if len(results) < 2:
        return "duration"
    may_end = rounds >= MIN_ROUNDS and not spec.duration_s
    if may_end and paired_margin(sides[0].job.run, sides[1].job.run, cell) <= spec.margin:
        return "margin"
    spent_s = max(result.measured_s or 0 for result in results)
    if spent_s + spent_s / rounds / 2 > (spec.duration_s or spec.max_duration_s):
        return "duration" if spec.duration_s else "time limit"
    return None
