"""Measure one model's cells: the five steps of docs/measuring.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import pandas as pd

from bench_lib.checks.check import UNDER_LOAD, Attempt
from bench_lib.checks.provocations.replay import capture_failed
from bench_lib.errors import DeviceLostError, KilledError, StreambenchError, UnsupportedBatchError
from bench_lib.findings import CheckResult, Finding
from bench_lib.jobs.job import Fatal, Job, raise_if_fatal
from bench_lib.measure.diagnosis import caveats
from bench_lib.measure.round import Window
from bench_lib.measure.stopping import round_length_s, stop_reason
from bench_lib.measure.summary import summarise, with_deadlines
from bench_lib.results import Cell, CellResult, LayerProfile
from bench_lib.store.run import Run, round_frames
from bench_lib.suite.spec import ModelSpec, format_shape
from bench_lib.worker.client import WatchedRound, Worker
from bench_lib.worker.session import EngineSession


def measure_cells(job: Job, worker: Worker, starts: Mapping[Cell, CellResult], *, fatal: Fatal = ()) -> None:
    """Each cell goes on from its saved rounds. The stopping rule counts those after its entry in `starts`."""
    spec, length_s = job.spec, round_length_s(job.spec)
    results = {cell: saved_rounds(job, cell) for cell in starts}
    for cell in _interleaved(job.run, list(starts)):
        result = results[cell]
        window = Window(cell.streams, length_s, result.rounds + 1, job.origin_s)
        job.progress.doing(f"{cell}: round {window.number}")
        try:
            doubts = worker.call(spec.timeout_s, EngineSession.record_goldens, cell.batch)
            graph = spec.graphs and try_graph(job, worker, cell.batch)
            watched = worker.watch_round(
                spec.timeout_s + length_s, cell.batch, window, graph
            )  # Warms up first.
            result = with_round(job, result, watched)
            result = result.replace(stopped=result.stopped or stop_reason(spec, result, starts[cell]))
            save_round(job, result, watched, doubts)
            waiting = {other.batch for other in starts if not job.run.is_settled(other)}
            if waiting and cell.batch not in waiting:
                _release(job, worker, cell.batch)
        except StreambenchError as error:
            raise_if_fatal(error, fatal)
            job.run.save_cell(result := given_up(result, error))
        results[cell] = result
        if result.is_settled:
            job.progress.finished(result)


def cells_to_measure(job: Job, batches: Sequence[int]) -> dict[Cell, CellResult]:
    """A model with a fixed batch is measured at that, and the batch sizes asked for are skipped."""
    spec = job.spec
    refusal = UnsupportedBatchError(
        f"the batch size is fixed at {batches[0]}.", "Export the model with a dynamic batch axis."
    )
    asked = spec.cells if "batch" in spec.model_fields_set else _begun(job)
    give_up(job, refusal, [cell for cell in asked if cell.batch not in batches])
    grid = (Cell(spec.name, batch, streams) for batch in batches for streams in spec.streams)
    return {cell: unmeasured(job.run, job.spec, cell) for cell in grid if not job.run.is_settled(cell)}


def measure_again(job: Job, firsts: Sequence[CellResult]) -> None:
    """Give these cells as many rounds again. If that cannot be done, the first measurement stands."""
    starts = {first.cell: saved for first in firsts if (saved := saved_rounds(job, first.cell)).rounds}
    try:
        with job.worker() as worker:
            worker.load(job.spec, job.model.origin)
            measure_cells(job, worker, starts)
    except (StreambenchError, DeviceLostError) as error:
        job.progress.warn(f"could not measure {job.spec.name} again: {error}")
        for first in firsts:
            job.run.save_cell(first)


def profile_layers(job: Job, worker: Worker) -> None:
    """After the measurement, so that a failure here costs no figure."""
    model = job.spec.name
    batches = {result.batch for result in job.run.cells if result.model == model and result.requests}
    for batch in sorted(batches) if job.spec.profile else ():
        job.progress.doing(f"{model}, batch {batch}: timing the layers")
        try:
            if layers := worker.call(job.spec.timeout_s, EngineSession.time_layers, batch):
                job.run.save_profile(LayerProfile(model=model, batch=batch, layers=layers))
            else:
                job.progress.warn(f"{model} has no layers to time: only an engine has.")
        except StreambenchError as error:
            job.progress.warn(f"could not time the layers of {model}: {error.cause}")


@contextmanager
def failing_the_cells(job: Job, *, fatal: Fatal = ()) -> Iterator[None]:
    try:
        yield
    except StreambenchError as error:
        raise_if_fatal(error, fatal)
        give_up(job, error)


def give_up(
    job: Job, error: StreambenchError, cells: Iterable[Cell] | None = None, *, lost: bool = False
) -> None:
    """On these cells or on all the model's, unless they are settled."""
    for cell in dict.fromkeys([*job.spec.cells, *_begun(job)] if cells is None else cells):
        if not job.run.is_settled(cell):
            result = given_up(job.run.result(cell) or unmeasured(job.run, job.spec, cell), error).replace(
                lost=lost
            )
            job.run.save_cell(result)
            job.progress.finished(result)


def _interleaved(run: Run, cells: list[Cell]) -> Iterator[Cell]:
    """Forwards and then backwards, so that a GPU that warms up slows all cells alike."""
    while cells:
        yield from cells
        cells = [cell for cell in reversed(cells) if not run.is_settled(cell)]


def _release(job: Job, worker: Worker, batch: int) -> None:
    """Its figures are in, and a failure ends the process, which frees as much."""
    with suppress(StreambenchError):
        worker.call(job.spec.timeout_s, EngineSession.release, batch)


def try_graph(job: Job, worker: Worker, batch: int) -> bool:
    """A call of its own, since plugins abort or hang where a capture refuses one of their calls."""
    if batch in job.graphs:
        return job.graphs[batch]
    try:
        faults = worker.call(job.spec.timeout_s, EngineSession.try_graph, batch)
    except KilledError:
        raise
    except StreambenchError as error:
        job.report([capture_failed(error)], "run", batch)
        faults = None
    for fault in faults or ():
        message = f"measured without a graph, since in a replay {fault.message}"
        job.report([fault.replace(severity="warning", message=message)], "run", batch)
    job.graphs[batch] = faults == []
    return job.graphs[batch]


def with_round(job: Job, earlier: CellResult, watched: WatchedRound) -> CellResult:
    """The figures of all the cell's rounds. Earlier ones are read back, so that memory stays flat."""
    measured, rate = watched.measured, job.spec.rate
    requests, telemetry = round_frames(earlier.rounds + 1, measured.requests, watched.readings)
    if earlier.rounds:
        requests = pd.concat([job.run.requests(earlier.cell), requests], ignore_index=True)
        telemetry = pd.concat([job.run.telemetry(earlier.cell), telemetry], ignore_index=True)
    result = summarise(
        earlier.replace(
            steady=measured.steady and earlier.steady is not False,
            graph=measured.graph,
            waiting=measured.waiting,
            driver_call_ms=min(filter(None, (measured.driver_call_ms, earlier.driver_call_ms)), default=None),
            inexact=earlier.inexact + measured.inexact,
            measured_on=job.measured_on,
            stopped="overloaded" if measured.overloaded else None,
            **measured.figures,
        ),
        requests,
        telemetry,
        measured_s=(earlier.measured_s or 0) + measured.elapsed_s,
        saturated=rate is None,
        on_gpu=job.run.header.environment.on_gpu,
    )
    result = with_deadlines(result, requests, job.spec.latency_budget_ms)
    if measured.overloaded:
        return result.replace(reason=result.reason or f"overloaded at {rate:g} requests a second")
    return result


def save_round(job: Job, result: CellResult, watched: WatchedRound, doubts: Sequence[Finding]) -> None:
    for problem in watched.problems:
        job.progress.warn(problem)
    # The findings first: a saved round is never repeated, so what it found would be lost for good.
    doubts = doubts if job.spec.verify else ()
    job.report(doubts, "check", result.batch)
    job.report([*watched.measured.findings, *caveats(result)], "run", result.batch, result.streams)
    job.run.save_check(checked_under_load(result, doubts))
    job.run.save_round(result, watched.measured.requests, watched.readings)


def checked_under_load(result: CellResult, doubts: Sequence[Finding]) -> CheckResult:
    attempt = Attempt(doubts) if result.checked else Attempt(doubts, skipped="no answer was checked.")
    check = UNDER_LOAD.result(result.model, result.batch, attempt).replace(streams=result.streams)
    if result.wrong:
        return check.replace(
            outcome="failed", reason=f"drift: {result.wrong:,} of {result.checked:,} answers were wrong."
        )
    return check


def saved_rounds(job: Job, cell: Cell) -> CellResult:
    """Rounds from another device, from a GPU's older request loop, or with no records left cannot be pooled."""
    saved = job.run.result(cell)
    if not saved or (saved.rounds and saved.waiting is None and job.run.header.environment.on_gpu):
        return unmeasured(job.run, job.spec, cell)
    if saved.measured_on == job.measured_on and job.run.has_records(cell):
        return saved.replace(lost=False)
    return unmeasured(job.run, job.spec, cell)


def _begun(job: Job) -> list[Cell]:
    return [result.cell for result in job.run.cells if result.model == job.spec.name]


def unmeasured(run: Run, spec: ModelSpec, cell: Cell) -> CellResult:
    """Until the model has loaded, only the shapes that were asked for are known."""
    asked = {name: format_shape(shape) for name, shape in spec.shapes.items()}
    shapes = next((info.shapes for info in run.header.models if info.name == spec.name), None) or asked
    return CellResult(
        **cell._asdict(), status="skipped", shapes=shapes, precision=spec.precision, rate=spec.rate
    )


def given_up(result: CellResult, error: StreambenchError) -> CellResult:
    status = "skipped" if isinstance(error, UnsupportedBatchError) else "failed"
    return result.replace(status=status, reason=" ".join(str(error).splitlines()), stopped=None)
