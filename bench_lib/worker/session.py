"""Everything that touches the device and the engine. It runs in a child process, so that it may die."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from typing import NamedTuple

from bench_lib.checks.check import Attempt
from bench_lib.checks.comparator import Answers
from bench_lib.checks.golden import Golden, Mixture, record_golden
from bench_lib.checks.provocations import EngineUnderTest, Provocation
from bench_lib.checks.provocations.allocations import stale_uses
from bench_lib.checks.provocations.engine_under_test import chosen
from bench_lib.checks.provocations.neighbours import Pair, PairProvocation
from bench_lib.checks.provocations.replay import capture_and_replay, replay_faults
from bench_lib.checks.reference import Comparison, ModelUnderTest, baseline
from bench_lib.checks.reference.against_reference import Headway, against_reference, ask_group, sample_groups
from bench_lib.checks.reference.batching import open_spare
from bench_lib.checks.reference.localise import examine, localise
from bench_lib.devices.cuda import CudaDevice
from bench_lib.devices.cuda.variables import LAUNCH_BLOCKING, launches_block
from bench_lib.devices.host import HostDevice
from bench_lib.devices.protocol import Device
from bench_lib.errors import InputError, StreambenchError
from bench_lib.findings import Finding
from bench_lib.lanes import BatchSetup, open_setup
from bench_lib.measure.profile import time_layers
from bench_lib.measure.round import Entry, Round, Window, measure_together
from bench_lib.measure.switch_cost import time_switch
from bench_lib.measure.turns import RoundInTurns
from bench_lib.measure.verifier import GoldenBytes
from bench_lib.models.files import ModelFile
from bench_lib.models.turns import nothing_to_mix
from bench_lib.results import Environment, LayerTime, ModelInfo
from bench_lib.runtime_table import RUNTIMES, RuntimeName
from bench_lib.runtimes.model import ModelWorkload, adapter_of
from bench_lib.runtimes.protocol import Workload
from bench_lib.suite.spec import ModelSpec
from bench_lib.switching import CannotSwitchError
from bench_lib.tensors import Arrays
from bench_lib.worker.memory import MemoryNeed
from bench_lib.worker.mixing import alike_inputs, open_mixture, tokens_per_sample

WorkloadFactory = Callable[[Device], Workload]
Origin = ModelFile | WorkloadFactory


class Loaded(NamedTuple):
    info: ModelInfo
    batches: tuple[int, ...]
    """The grid's or, where the model fixes its batch, that one."""


class Part(NamedTuple):
    """A member's part in a round of its scenario."""

    spec: ModelSpec
    batch: int
    window: Window
    """Its `place` says which of the models that were set aside."""
    graph: bool


class BatchState:
    """What is learnt once about a workload at one batch size."""

    def __init__(
        self, session: "EngineSession", batch: int, pool: Sequence[Arrays], turns: int, cleanup: ExitStack
    ) -> None:
        """`pool` has one shape. `turns` is how many requests make a cycle of all the workload's."""
        workload, spec = session.workload, session.spec
        self.setup = setup = cleanup.enter_context(open_setup(session.device, workload, pool))
        self.golden: Golden = session.given_goldens.get(batch) or record_golden(setup)
        self.mixture: Mixture | None = None
        if turns > 1:
            mixing = open_mixture(setup, self.golden, workload, batch, turns, max(spec.streams))
            self.mixture = cleanup.enter_context(mixing)
            self.golden = replace(self.golden, mixed=self.golden.mixed or self.mixture.golden)
            chosen(setup)
        elif spec.mix_shapes:
            raise nothing_to_mix(spec)
        smaller = partial(session.smaller, batch)
        self.tested = EngineUnderTest(
            setup, self.golden, max(spec.streams), session.reopen, smaller, self.mixture
        )
        self.model = ModelUnderTest(spec, workload, batch, setup, self.golden)
        self._spec = spec

    @property
    def timed(self) -> BatchSetup:
        """What is measured."""
        if self.mixture and not self._spec.transfers:
            raise CannotSwitchError(
                "without transfers a context keeps its input, and so cannot change shape.",
                "Leave out --no-transfers, or measure one --shape at a time.",
            )
        return self.mixture.setup if self.mixture else self.setup

    @cached_property
    def expected(self) -> GoldenBytes | None:
        golden = self.golden.mixed or self.golden
        return GoldenBytes(self.timed, golden) if self._spec.verify and not golden.is_blind else None

    @cached_property
    def shape_figures(self) -> dict[str, float | None]:
        """Fields of `CellResult`."""
        pool = self.timed.pool if self.mixture else self.setup.pool[:1]
        figures = {
            "mixed": bool(self.mixture),
            "tokens_per_sample": tokens_per_sample(self.model.workload, pool),
        }
        if cost := self.mixture and time_switch(self.mixture.setup):
            figures |= {"switch_ms": cost.median_ms, "switch_margin_ms": cost.margin_ms}
        return figures


class EngineSession:
    """One device, and on it one model at a time, beside any that were set aside."""

    spec: ModelSpec
    workload: Workload
    reopen: WorkloadFactory | None
    """Loads the model once more. None if it takes neither memory nor streams from its device."""
    _reference_steps: Iterator[Headway]
    _other_side: baseline.EarlierAnswers
    _round: RoundInTurns

    def __init__(self, runtime: RuntimeName, gpu_index: int = 0) -> None:
        self._runtime = runtime
        on_gpu = RUNTIMES[runtime].device_kind == "cuda"
        self.device: Device = CudaDevice(gpu_index) if on_gpu else HostDevice()
        self.members: list[EngineSession] = []
        self._forget_model()

    def _forget_model(self) -> None:
        self.given_goldens: dict[int, Golden] = {}
        self._model = ExitStack()
        self._states: dict[int, BatchState] = {}
        self._cleanups: dict[int, ExitStack] = {}

    def environment(self, with_runtime: bool) -> Environment:
        """Specimens and the user's own workloads need only the device, and so run without the runtime."""
        info = self.device.info
        versions = {
            "streambench": version("streambench"),
            "python": platform.python_version(),
            **info.versions,
        }
        if with_runtime:
            versions |= adapter_of(self._runtime).versions()
        return Environment(
            runtime=self._runtime,
            device_kind=info.kind,
            device=info.name,
            machine=platform.node(),
            gpu_uuid=info.uuid,
            versions=versions,
        )

    def load(self, spec: ModelSpec, origin: Origin) -> Loaded:
        self._unload()
        self.spec = spec
        family = spec.family if spec.variant else None
        info = ModelInfo(name=spec.name, source=spec.source, family=family, method=spec.method(self._runtime))
        if not isinstance(origin, ModelFile):
            self.workload = self._model.enter_context(closing(origin(self.device)))
            self.reopen = origin
            return Loaded(info, spec.batch)
        model = ModelWorkload(self.device, origin, spec, self._runtime)
        self.workload = self._model.enter_context(closing(model))
        self.reopen = (
            (lambda device: ModelWorkload(device, origin, spec, self._runtime))
            if model.builds_plans
            else None
        )
        shapes = model.turns.shapes
        info = info.replace(sha256=origin.sha256, shapes=shapes, notes=model.notes, engine=model.engine.info)
        info = info.replace(cost=model.engine.cost, calibration=model.calibration)
        return Loaded(info, model.feed.batches)

    def record_goldens(self, batch: int) -> list[Finding]:
        """Once for each batch size. Returns the warnings about them."""
        golden = self.state(batch).golden
        doubts = {doubt.message: doubt for each in (golden, golden.mixed) if each for doubt in each.doubts()}
        return [*doubts.values(), *stale_uses(self.device)]

    def golden(self, batch: int) -> Golden:
        return self.state(batch).golden

    def set_aside(self, batch: int, golden: Golden) -> None:
        """Keep the model as a member of a scenario, with the goldens that it gave alone."""
        self.given_goldens[batch] = golden
        self.members.append(member := copy(self))
        self._forget_model()
        member.state(batch)

    def dismiss_members(self) -> None:
        with ExitStack() as cleanup:
            for member in self.members:
                cleanup.callback(member._unload)
            self.members.clear()

    def provoke_pair(
        self, sides: Sequence[tuple[str, int]], side: int, provocation: PairProvocation
    ) -> Attempt:
        """`sides` has the name and the batch size of each of two members, and `side` says which is tested."""
        tested, neighbour = (self.members[each].state(sides[each][1]).tested for each in (side, 1 - side))
        attempt = Attempt.of(provocation(Pair(tested, neighbour, sides[side][0], sides[1 - side][0])))
        findings = [*stale_uses(self.device), *attempt.findings]
        return replace(attempt, findings=findings, is_blind=tested.golden.is_blind)

    def try_member_captures(self, batches: Sequence[int]) -> None:
        for member, batch in zip(self.members, batches, strict=True):
            member.try_capture(batch)

    def provoke(self, batch: int, provocation: Provocation) -> Attempt:
        state = self.state(batch)
        attempt = Attempt.of(provocation(state.tested))
        findings = [*stale_uses(self.device), *attempt.findings]
        return replace(attempt, findings=findings, is_blind=state.golden.is_blind)

    def compare(self, batch: int, comparison: Comparison) -> Attempt:
        return Attempt.of(comparison(self.state(batch).model))

    def begin_reference(self, batch: int, every_sample: bool) -> None:
        self._reference_steps = against_reference(self.state(batch).model, every_sample)

    def continue_reference(self) -> Headway:
        return next(self._reference_steps)

    def build_spare(self, batch: int) -> None:
        """Into the cache of plans, since a build may outlast the timeout of the check that needs it."""
        if spare := open_spare(self.state(batch).model):
            spare.close()

    def examine(self, batch: int, suspicion: Finding) -> Finding:
        return examine(self.state(batch).model, suspicion)

    def localise(self, batch: int, finding: Finding) -> Finding:
        return localise(self.state(batch).model, finding)

    def record_baseline(self, batch: int) -> baseline.BaselineAnswers:
        return baseline.record_baseline(self.state(batch).model)

    def sample_groups(self, batch: int, every_sample: bool) -> tuple[list[range], str]:
        """With the precision that they will be answered in."""
        tested = self.state(batch).model
        return sample_groups(tested, every_sample), tested.precision.name

    def answer_group(self, batch: int, group: range) -> tuple[Answers, Answers, list[list[str]]]:
        return ask_group(self.state(batch).model, group)

    def begin_comparing(self, batch: int, precision: str) -> None:
        self._other_side = baseline.EarlierAnswers(self.state(batch).model, precision)

    def compare_group(
        self, requests: Answers, expected: Answers, names: Sequence[Sequence[str]] = ()
    ) -> baseline.BaselineAnswers | None:
        return self._other_side.compare(requests, expected, names)

    def try_capture(self, batch: int) -> None:
        """And replay nothing, so that a crash is the capture's."""
        capture_and_replay(self.state(batch).tested, [])

    def try_graph(self, batch: int) -> list[Finding] | None:
        """What a replay gets wrong, or None if the engine cannot be captured, or may not be.

        A graph holds the state of its context, which a change of shape overwrites.
        """
        state = self.state(batch)
        return None if state.mixture else replay_faults(state.tested)

    def measure(self, batch: int, window: Window, graph: bool) -> Round:
        return measure_together([self._entry(self.spec, batch, window, graph)])[0]

    def begin_turns(self, batch: int, window: Window, graph: bool) -> None:
        self._round = RoundInTurns(self._entry(self.spec, batch, window, graph))
        # If it is cut short, its lanes close before their engine.
        self._cleanups[batch].push(self._round.cleanup)

    def take_turn(self, length_s: float) -> float | None:
        return self._round.take_turn(length_s)

    def end_turns(self) -> Round:
        return self._round.end()

    def measure_members(self, parts: Sequence[Part]) -> list[Round]:
        return measure_together([self.members[part.window.place]._entry(*part) for part in parts])

    def _entry(self, spec: ModelSpec, batch: int, window: Window, graph: bool) -> Entry:
        if self.device.info.kind == "cuda" and launches_block():  # Only ever in the caller's own process.
            raise InputError(
                f"{LAUNCH_BLOCKING} makes each launch wait for its kernel, so the figures would mean nothing.",
                "Unset it before Python starts.",
            )
        state = self.state(batch)
        setup = replace(state.timed, priority=spec.member.priority) if spec.member else state.timed
        return Entry(setup, state.expected, spec, window, graph, state.shape_figures)

    def pid(self) -> int:
        return os.getpid()

    def time_layers(self, batch: int) -> tuple[LayerTime, ...]:
        return time_layers(self.state(batch).setup)

    def state(self, batch: int, *, may_release: bool = True) -> BatchState:
        """Where memory is short, other batch sizes are released for it."""
        if batch not in self._states:
            count = self._make_room(batch, may_release).pool_size
            with ExitStack() as cleanup:
                self._states[batch] = BatchState(
                    self, batch, *alike_inputs(self.workload, batch, count), cleanup
                )
                self._cleanups[batch] = cleanup.pop_all()
        return self._states[batch]

    def smaller(self, batch: int) -> BatchSetup | None:
        """At the grid's smallest batch size or, for a model that takes it, at 1."""
        smallest = 1 if isinstance(self.workload, ModelWorkload) else None
        for other in (smallest, min(self.spec.batch)):
            with suppress(StreambenchError):  # The checks at that size say why.
                if other and other < batch:
                    return self.state(other, may_release=False).setup
        return None

    def release(self, batch: int) -> None:
        """Free its pool and its goldens. They are made again if they are needed."""
        if self._states.pop(batch, None):
            self._cleanups.pop(batch).close()

    def _make_room(self, batch: int, may_release: bool) -> MemoryNeed:
        pool, turns = alike_inputs(self.workload, batch, 1)
        on_host = self.device.info.kind == "host"
        need = MemoryNeed.of(self.workload.layout(pool), max(self.spec.streams), on_host, turns)
        while not need.fits():
            if not (may_release and self._states):
                raise need.refusal(batch)
            self.release(max(self._states))
        return need

    def close(self) -> None:
        with closing(self.device), ExitStack() as cleanup:
            cleanup.callback(self.dismiss_members)
            self._unload()

    def _unload(self) -> None:
        with self._model:
            for batch in list(self._states):
                self._model.callback(self.release, batch)
