"""One pass over a suite. `bench`, `run`, `check` and a plain `asv run` all come through here."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter

from bench_lib.errors import StreambenchError, UnsupportedBatchError
from bench_lib.findings import Finding
from bench_lib.jobs.checking import CHECK_ENVIRONMENT, check_batch
from bench_lib.jobs.comparing import compare_answers
from bench_lib.jobs.explaining import look_for_serialising, profile_layers, streams_fell_short
from bench_lib.jobs.machine import choose_runtime, current_commit, describe_machine
from bench_lib.jobs.measuring import Measurement, given_up, is_usage_error, unmeasured
from bench_lib.jobs.progress import Progress
from bench_lib.jobs.station import WorkloadFactory
from bench_lib.jobs.target import Target, find_target
from bench_lib.jobs.worker import Worker
from bench_lib.models.files import ModelFile
from bench_lib.results import Cell, RunKind
from bench_lib.store.run import Run
from bench_lib.store.store import Store
from bench_lib.suite.spec import ModelSpec, Suite
from bench_lib.telemetry import Sampler


class Scheduler:
    """Making one vets every model and the machine, so that bad input is refused before a run is started."""

    run: Run

    def __init__(
        self, suite: Suite, kind: RunKind, progress: Progress, workload: WorkloadFactory | None = None
    ) -> None:
        self._suite = suite
        self._kind = kind
        self._progress = progress
        self._runtime = choose_runtime(suite.runtime)
        self._targets = [
            Target(spec, workload, in_process=True)
            if workload
            else find_target(spec, self._runtime, suite.path)
            for spec in suite.models
        ]
        has_models = any(isinstance(target.origin, ModelFile) for target in self._targets)
        self._environment = describe_machine(self._runtime, with_runtime=has_models)
        self._origin_s = perf_counter()

    def start(self, store: Store) -> Run:
        project = self._suite.path.parent if self._suite.path else Path()
        self._store = store
        self.run = store.create_run(self._kind, self._environment, current_commit(project))
        self._origin_s = perf_counter()
        self._progress.begin(self._environment, 0 if self._kind == "check" else len(self._suite.cells))
        for target in self._targets:
            self._take(target)
        self.run.finish()
        return self.run

    def measure_again(self, cells: Iterable[Cell]) -> None:
        """Give these cells as many rounds again. Their figures then stand for all their rounds."""
        wanted = list(cells)
        for target in self._targets:
            if own := [cell for cell in wanted if cell.model == target.spec.name]:
                with closing(target.worker(self._runtime)) as worker:
                    try:
                        worker.load(target.spec, target.origin)
                    except StreambenchError as error:
                        self._progress.warn(f"could not measure {target.spec.name} again: {error}")
                        continue
                    self._measure(worker, target, own)

    def _take(self, target: Target) -> None:
        try:
            if self._kind == "check" or (self._kind == "bench" and target.spec.verify):
                with closing(target.worker(self._runtime, CHECK_ENVIRONMENT)) as worker:
                    self._check(worker, target, self._load(worker, target))
            if self._kind != "check":
                with closing(target.worker(self._runtime)) as worker:
                    self._measure(worker, target, self._plan(target.spec, self._load(worker, target)))
                    if target.spec.profile:
                        profile_layers(worker, target, self.run, self._progress)
            if self._kind == "run" and target.spec.verify and streams_fell_short(self.run, target):
                with closing(target.worker(self._runtime, CHECK_ENVIRONMENT)) as worker:
                    self._save(look_for_serialising(worker, target, self._progress))
        except StreambenchError as error:
            if self._kind == "check" or (self._kind == "run" and is_usage_error(error)):
                self._discard_if_empty()
                raise
            self._give_up([cell for cell in target.spec.cells if not self.run.result(cell)], error)

    def _load(self, worker: Worker, target: Target) -> tuple[int, ...]:
        self._progress.doing(f"{target.spec.name}: loading")
        loaded = worker.load(target.spec, target.origin)
        self.run.save_model(loaded.info.replace(latency_budget_ms=target.spec.latency_budget_ms))
        return loaded.batches

    def _check(self, worker: Worker, target: Target, batches: Sequence[int]) -> None:
        """A nightly checks the two ends of the grid. The cells report a batch size that cannot run."""
        refusals: list[UnsupportedBatchError] = []
        checked: list[int] = []
        for batch in batches if self._kind == "check" else sorted({batches[0], batches[-1]}):
            try:
                self._save(check_batch(worker, target, batch, self._progress))
                checked.append(batch)
            except UnsupportedBatchError as error:
                refusals.append(error)
                self._progress.warn(f"{target.spec.name} was not checked at batch {batch}: {error.cause}")
            except StreambenchError as error:
                if self._kind == "check":
                    raise
                self._progress.warn(f"{target.spec.name} was not checked at batch {batch}: {error.cause}")
        if self._kind == "check" and len(refusals) == len(batches):
            raise refusals[0]
        self._save(compare_answers(worker, target, checked, self.run, self._store, self._progress))

    def _plan(self, spec: ModelSpec, batches: Sequence[int]) -> list[Cell]:
        """A model with a fixed batch is measured at that, and the batch sizes asked for are skipped."""
        if "batch" in spec.model_fields_set:
            refusal = UnsupportedBatchError(
                f"the batch size is fixed at {batches[0]}.", "Export the model with a dynamic batch axis."
            )
            self._give_up([cell for cell in spec.cells if cell.batch not in batches], refusal)
        return [Cell(spec.name, batch, streams) for batch in batches for streams in spec.streams]

    def _measure(self, worker: Worker, target: Target, cells: Sequence[Cell]) -> None:
        with Sampler(self._environment.gpu_uuid, self._origin_s) as sampler:
            self._save(
                Measurement(self.run, target, worker, sampler, self._origin_s, self._progress).measure(cells)
            )
        for problem in sampler.problems:
            self._progress.warn(problem)

    def _give_up(self, cells: Sequence[Cell], error: StreambenchError) -> None:
        for cell in cells:
            result = given_up(unmeasured(cell), error)
            self.run.save_cell(result)
            self._progress.finished(result)

    def _save(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if not any(finding.repeats(earlier) for earlier in self.run.findings):
                self.run.save_findings([finding])

    def _discard_if_empty(self) -> None:
        if not self.run.cells and not self.run.findings:
            shutil.rmtree(self.run.folder)
