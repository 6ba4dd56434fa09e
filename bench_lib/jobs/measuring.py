"""Measure one model's cells in interleaved rounds, so that a GPU that warms up slows them all alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from bench_lib.errors import InputError, StreambenchError, UnsupportedBatchError
from bench_lib.findings import Finding
from bench_lib.jobs.progress import Progress
from bench_lib.jobs.station import Station
from bench_lib.jobs.target import Target
from bench_lib.jobs.worker import Worker
from bench_lib.measure.caveats import caveats
from bench_lib.measure.round import Window
from bench_lib.measure.stopping import round_length_s, stop_reason
from bench_lib.measure.summary import summarise
from bench_lib.results import Cell, CellResult
from bench_lib.store.run import Run, round_frames
from bench_lib.telemetry import Sampler


@dataclass
class Measurement:
    run: Run
    target: Target
    worker: Worker
    sampler: Sampler
    origin_s: float
    progress: Progress

    def measure(self, cells: Sequence[Cell]) -> Iterator[Finding]:
        """Each round is saved as it ends. A cell that the run has already gains further rounds."""
        before = {cell: self.run.result(cell) or unmeasured(cell) for cell in cells}
        self.worker.timeout_s = self.target.spec.timeout_s + round_length_s(self.target.spec)
        pending = list(cells)
        while pending:
            for cell in list(pending):
                yield from self._try_round(cell, before[cell])
                if (result := self.run.result(cell)) and result.is_settled:
                    pending.remove(cell)
                    self.progress.finished(result)
            pending.reverse()  # So that no cell is always the last, and warmest, of a round.

    def _try_round(self, cell: Cell, before: CellResult) -> list[Finding]:
        earlier = self.run.result(cell) or before
        self.progress.doing(f"{cell}: round {earlier.rounds + 1}")
        try:
            return self._round(earlier, before)
        except StreambenchError as error:
            if is_usage_error(error) and self.run.header.kind != "bench":
                raise
            self.run.save_cell(given_up(earlier, error))
            return []

    def _round(self, earlier: CellResult, before: CellResult) -> list[Finding]:
        spec, cell = self.target.spec, earlier.cell
        doubts = self.worker.call(Station.doubts, cell.batch)
        window = Window(cell.streams, round_length_s(spec), earlier.rounds + 1, self.origin_s)
        with self.sampler.window(self.worker.pid) as readings:
            measured = self.worker.call(Station.measure, cell.batch, window)
        requests, telemetry = round_frames(window.number, measured.requests, readings)
        result = summarise(
            earlier.replace(steady=measured.steady and earlier.steady is not False, graph=measured.graph),
            _joined(self.run.requests(cell), requests),
            _joined(self.run.telemetry(cell), telemetry),
            measured_s=(earlier.measured_s or 0) + measured.elapsed_s,
            saturated=spec.rate is None,
        )
        if measured.overloaded:
            reason = result.reason or f"overloaded at {spec.rate:g} requests a second"
            result = result.replace(stopped="overloaded", reason=reason)
        else:
            result = result.replace(stopped=stop_reason(spec, result, before))
        self.run.save_round(result, measured.requests, readings)
        return [self.target.label(doubt, "check", cell.batch) for doubt in doubts if spec.verify] + [
            self.target.label(finding, "run", cell.batch, cell.streams)
            for finding in (*measured.findings, *caveats(result))
        ]


def unmeasured(cell: Cell) -> CellResult:
    return CellResult(model=cell.model, batch=cell.batch, streams=cell.streams, status="skipped")


def given_up(result: CellResult, error: StreambenchError) -> CellResult:
    status = "skipped" if isinstance(error, UnsupportedBatchError) else "failed"
    return result.replace(status=status, reason=" ".join(str(error).splitlines()))


def is_usage_error(error: StreambenchError) -> bool:
    return isinstance(error, InputError) and not isinstance(error, UnsupportedBatchError)


def _joined(earlier: pd.DataFrame, latest: pd.DataFrame) -> pd.DataFrame:
    return latest if earlier.empty else pd.concat([earlier, latest], ignore_index=True)
