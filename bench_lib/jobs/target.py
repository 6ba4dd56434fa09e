"""A model of the suite, found and vetted before any time is spent on it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from bench_lib.drift.specimens import find_specimen
from bench_lib.errors import InputError
from bench_lib.findings import Finding
from bench_lib.jobs.station import WorkloadFactory
from bench_lib.jobs.worker import InProcessWorker, Worker
from bench_lib.models.feed import Feed
from bench_lib.models.files import ModelFile, find_model
from bench_lib.models.graph import read_signature
from bench_lib.results import RuntimeName
from bench_lib.runtimes.model import refuse_on_cpu
from bench_lib.suite.flags import as_flags
from bench_lib.suite.spec import ModelSpec


@dataclass(frozen=True)
class Target:
    spec: ModelSpec
    origin: ModelFile | WorkloadFactory
    suite_path: Path | None = None
    in_process: bool = False

    def worker(self, runtime: RuntimeName, environment: dict[str, str] | None = None) -> Worker:
        return InProcessWorker(runtime) if self.in_process else Worker(runtime, environment)

    def label(self, finding: Finding, verb: str, batch: int | None, streams: int | None = None) -> Finding:
        """The finding, with where it was made, how to see it again, and the suite's waiver."""
        streams = streams or finding.streams
        return finding.replace(
            model=self.spec.name,
            batch=batch,
            streams=streams,
            reproduce=finding.reproduce or self._command(verb, batch, streams),
            waived=self.spec.waive.get(finding.kind),
        )

    def _command(self, verb: str, batch: int | None, streams: int | None) -> str | None:
        if self.in_process:
            return None
        model = (
            [self.spec.name, "--suite", str(self.suite_path)]
            if self.suite_path
            else as_flags(self.spec, verb)
        )
        grid = [
            word for flag, n in (("--batch", batch), ("--streams", streams)) if n for word in (flag, str(n))
        ]
        return shlex.join(["streambench", verb, *model, *grid])


def find_target(spec: ModelSpec, runtime: RuntimeName, suite_path: Path | None) -> Target:
    if spec.source.startswith("specimen:"):
        if spec.shapes or spec.inputs or spec.plugins:
            raise InputError(
                f"{spec.source} makes its own inputs.", "Leave out --shape, --inputs and --plugin."
            )
        return Target(spec, find_specimen(spec.source), suite_path)
    file = find_model(spec.source)
    if missing := [path for path in spec.plugins if not path.is_file()]:
        raise InputError(f"there is no plugin library at {missing[0]}.", "Check the path.")
    if runtime == "onnxruntime":
        refuse_on_cpu(file, spec)
    if file.format == "onnx":
        feed = Feed(read_signature(file.path), spec)
        feed.make_inputs(feed.batches[0], 1)
    return Target(spec, file, suite_path)
