"""One workload at one batch size, with all that the comparisons need to know about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bench_lib.devices.protocol import Device
from bench_lib.drift.golden import Golden
from bench_lib.drift.reference.oracle import Oracle
from bench_lib.drift.reference.referee import Referee
from bench_lib.drift.reference.tolerance import FP16, FP32, Precision, float_precision
from bench_lib.drift.solo import open_solo
from bench_lib.models.files import ModelFile, find_model
from bench_lib.models.flow import Flow
from bench_lib.models.graph import load_graph
from bench_lib.runtimes.lane import Rig, open_rig
from bench_lib.runtimes.model import ModelWorkload
from bench_lib.runtimes.protocol import Engine, Workload
from bench_lib.suite.spec import ModelSpec
from bench_lib.tensors import Arrays

# A steady fault shows on any input, and the reference is slow.
REQUESTS = 4


@dataclass(frozen=True)
class Case:
    spec: ModelSpec
    workload: Workload
    batch: int
    rig: Rig
    golden: Golden

    @property
    def requests(self) -> Sequence[Arrays]:
        return self.rig.pool[:REQUESTS]

    @property
    def answers(self) -> Sequence[Arrays]:
        return self.golden.answers[:REQUESTS]

    @property
    def model(self) -> ModelWorkload | None:
        return self.workload if isinstance(self.workload, ModelWorkload) else None

    @cached_property
    def flow(self) -> Flow | None:
        """Of the graph that the engine was made from. A plan and a workload have none."""
        has_graph = self.model and self.model.file.format == "onnx"
        return Flow(load_graph(self.model.file.path)) if self.model and has_graph else None

    @cached_property
    def precision(self) -> Precision:
        """Of the engine's floats. What quantisation adds is left to each comparison."""
        if self.flow:
            return float_precision(self.flow, self.rig.device.info)
        # Nothing tells what a plan or a user's kernels compute in, and on a GPU it is most often fp16.
        return FP16 if self.rig.device.info.kind == "cuda" else FP32

    @cached_property
    def reference(self) -> Oracle | None:
        return self._oracle(find_model(self.spec.reference)) if self.spec.reference else self.itself

    @cached_property
    def itself(self) -> Oracle | None:
        """The model's own ONNX file, before any conversion."""
        return self._oracle(self.model.source) if self.model and self.flow else None

    def referee(self, precision: Precision, oracle: Oracle | None) -> Referee:
        decided = (
            {ours for ours, theirs in oracle.outputs.items() if theirs in oracle.flow.decided}
            if oracle
            else set()
        )
        return Referee(
            precision,
            self.golden.judge,
            self.spec.tolerances,
            decided | {tensor.name for tensor in self.rig.layout.outputs if -1 in tensor.shape},
            lambda precision: oracle.noise(self.requests, precision.rounding) if oracle else None,
        )

    def _oracle(self, file: ModelFile) -> Oracle:
        return Oracle(file.path, list(self.requests[0]), list(self.answers[0]))


def ask(device: Device, engine: Engine, requests: Sequence[Arrays]) -> list[Arrays]:
    """Each on a fresh context, so that what one leaves behind cannot show in the next."""

    def answer(rig: Rig, number: int) -> Arrays:
        with open_solo(rig) as solo:
            return solo.answer(number)

    with open_rig(device, engine, requests) as rig:
        return [answer(rig, number) for number in range(len(requests))]
