"""What a run produces. The measuring side writes these records, and the store and the reports read them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from pydantic import AwareDatetime, Field

from bench_lib.errors import ExitStatus
from bench_lib.findings import Finding
from bench_lib.record import Record
from bench_lib.runtime_table import RUNTIMES, DeviceKind, RuntimeName

# Raise it when a change to the measuring method moves the figures: series split there.
METHOD = "streambench-1"

# By percentile. Below these, a handful of stray samples decides it.
MIN_REQUESTS = {50: 1, 90: 50, 99: 500}

RunKind = Literal["bench", "run", "check"]
CellStatus = Literal["ok", "drift", "skipped", "failed"]
Limit = Literal["compute", "copies", "enqueue", "harness"]
Waiting = Literal["polling", "spinning", "blocking", "computing"]
SpikeCompany = Literal["throttling", "another process", "a busy host"]
StopReason = Literal["duration", "margin", "time limit", "overloaded"]
Priority = Literal["low", "normal", "high"]
Role = Literal["alone", "together", "in a pair", "without priorities"]

# One row a request. `_s` columns are seconds since the run started, on the clock that telemetry shares.
REQUEST_ROW = np.dtype(
    [
        ("lane", "i2"),
        ("input", "i2"),  # Its place in the pool of inputs.
        ("submitted_s", "f8"),
        ("compute_start_s", "f8"),
        ("enqueue_ms", "f4"),
        ("upload_ms", "f4"),
        ("compute_ms", "f4"),
        ("download_ms", "f4"),
        ("latency_ms", "f4"),  # trtexec's: upload + compute + download, without the waits between them.
        ("end_to_end_ms", "f4"),  # On the host's clock, from submission until the answer can be read.
        ("checked", "?"),
        ("wrong", "?"),
        ("submit_ms", "f4"),  # On the host's clock, all the calls that queue the request.
    ]
)


class TelemetrySample(NamedTuple):
    """One reading. Whatever the machine cannot tell is None."""

    time_s: float
    host_cpu_percent: float | None = None
    host_memory_bytes: int | None = None
    process_memory_bytes: int | None = None
    """Resident host memory of the process that runs the engine."""
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    power_w: float | None = None
    energy_j: float | None = None
    """The GPU's running total: only differences mean anything."""
    gpu_percent: int | None = None
    gpu_memory_bytes: int | None = None
    throttle_reasons: str | None = None
    """Comma-separated, and empty when the GPU is not throttled."""
    other_processes: int | None = None
    """Processes on the GPU that are not ours. Those that a container hides count as one, or are unknown."""
    engine_memory_bytes: int | None = None
    """GPU memory of the process that runs the engine. `gpu_memory_bytes` is that of all processes."""


class Environment(Record):
    runtime: RuntimeName
    device_kind: DeviceKind = Field(
        default_factory=lambda read: RUNTIMES[read.get("runtime", "tensorrt")].device_kind
    )
    device: str
    """The GPU's model, or `CPU (its model)`. Another device starts another series."""
    machine: str
    gpu_uuid: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    """By name: `tensorrt`, `cuda`, `driver`, `onnxruntime`, `python`, `streambench` and so on."""
    settings: dict[str, float | str] = Field(default_factory=dict)
    """What an administrator can change, such as `power_limit_w`."""
    variables: dict[str, str] | None = None
    """Those of CUDA's environment variables that were set and change its queues. None if nobody looked."""
    tool: str | None = None
    """The other program that measured an imported run. Its history stays apart from streambench's own."""

    @property
    def label(self) -> str:
        """What produced the figures. Every output shows it."""
        return f"{self.tool or RUNTIMES[self.runtime].title} on {self.device}"

    @property
    def on_gpu(self) -> bool:
        return self.device_kind == "cuda"

    @property
    def unit(self) -> str:
        """Which physical device: a GPU's UUID or, for a CPU, its host."""
        return self.gpu_uuid or self.machine


class EngineInfo(Record):
    """What sets one engine of a model apart from another. A change goes on in the same series, as a cause."""

    sha256: str
    """Of the plan. Two builds of one model may pick other kernels."""
    profiles: tuple[str, ...] = ()
    """Each one's inputs, with their least, tuned and largest shapes."""
    settings: dict[str, str] = Field(default_factory=dict)
    """The variables that TensorRT obeyed, and each plugin library's digest."""


class EngineCost(Record):
    size_bytes: int
    """Of the plan or, where the runtime has none, of the ONNX model in that precision."""
    load_s: float
    build_s: float | None = None
    """Whenever it was built: the cache keeps this with the plan. None for a plan that came as a file."""


class Calibration(Record):
    """What an int8 model's scales come from."""

    samples: int
    """0 where the inputs were random."""
    apart: bool
    """Whether they are a set of their own, and not the inputs on which accuracy is measured."""
    sha256: str

    def __str__(self) -> str:
        if not self.samples:
            return "calibrated on random inputs, so it is fit only for timing: its accuracy is unknown"
        text = f"calibrated on {self.samples:,} sample{'s' * (self.samples != 1)} of "
        if self.apart:
            return text + "--calibration"
        return text + "--inputs. An accuracy on those may flatter it, so give other samples as --calibration"


class ModelInfo(Record):
    name: str
    source: str
    family: str | None = None
    """Of a variant: the model whose lists of shapes or precisions made it."""
    sha256: str | None = None
    shapes: dict[str, str] = Field(default_factory=dict)
    """By input, as `--shape` takes them."""
    notes: tuple[str, ...] = ()
    """Choices made for the user, such as the size of a dimension that was left open."""
    method: dict[str, str | int | float | bool] = Field(default_factory=dict)
    """Options that change what the figures mean. Other options start another series."""
    engine: EngineInfo | None = None
    """None where the runtime has no plans, and in runs that did not record it."""
    cost: EngineCost | None = None
    calibration: Calibration | None = None
    min_agreement: float | None = None
    """Of a model in several precisions."""
    latency_budget_ms: float | None = None
    measured_on: str | None = None
    """On a cluster, the `Environment.unit` that loaded it last, if that is not the run's own."""


class Member(Record):
    """Whose figures a series of a scenario holds."""

    scenario: str
    model: str
    role: Role
    beside: tuple[str, ...] = ()
    """The members that run meanwhile."""
    priority: Priority | None = None
    """Of its streams. The CPU has none, and ignores it."""
    company: str | None = None
    """The settings of all who run meanwhile. Another company starts another series."""


class RunHeader(Record):
    format: int
    id: str
    kind: RunKind
    """Only `bench` runs join the nightly series."""
    started: AwareDatetime
    finished: AwareDatetime | None = None
    method: str = METHOD
    commit: str | None = None
    environment: Environment
    models: tuple[ModelInfo, ...] = ()
    follows: str | None = None
    """The machine's night before this one. It keeps the two in order, whatever the clock said."""
    took_turns_with: str | None = None
    """In side B of a comparison, the run of side A."""
    baselines: dict[str, str] = Field(default_factory=dict)
    """By model, the run that gave the answers which its own were compared with."""
    entries: dict[str, int] = Field(default_factory=dict)
    """By file, how many entries it has at least, so that a lost file does not read as an empty one."""
    members: dict[str, Member] = Field(default_factory=dict)
    """By the name that its cells have as their model, each series of a scenario."""


class Cell(NamedTuple):
    model: str
    batch: int
    streams: int

    def __str__(self) -> str:
        return f"{self.model}, batch {self.batch}, {self.streams} stream{'s' * (self.streams != 1)}"


class CellResult(Record):
    """A cell's figures, derived from its requests and telemetry. Unmeasured is None."""

    model: str
    batch: int
    streams: int
    status: CellStatus
    reason: str | None = None
    shapes: dict[str, str] = Field(default_factory=dict)
    """As `ModelInfo` has them. Older runs have this and the next two only there."""
    precision: str | None = None
    rate: float | None = None
    """The requests a second that were asked for. None where the lanes were kept full."""
    mixed: bool = False
    """Whether its requests took turns at several shapes."""
    requests: int = 0
    checked: int = 0
    wrong: int = 0
    rounds: int = 0
    measured_s: float | None = None
    stopped: StopReason | None = None
    """Why the measuring ended. None while it goes on."""
    steady: bool | None = None
    """Whether every warm-up ended because the speed had settled."""
    graph: bool | None = None
    """Whether inference was a replayed graph."""
    waiting: Waiting | None = None
    """How the lanes waited for the device. None in older runs, where each lane of a GPU had a thread that spun."""
    driver_call_ms: float | None = None
    """The least that the host paid the driver to record an event. Only where the lanes are polled."""
    inexact: int = 0
    """Answers that differed from their goldens in some bit, and were left to be compared after the window."""
    measured_on: str | None = None
    """On a cluster, the `Environment.unit` that measured it, if that is not the run's own."""
    lost: bool = False
    """Whether it failed because its GPU or node went away, which says nothing of the model."""

    queries_per_s: float | None = None
    samples_per_s: float | None = None
    tokens_per_s: float | None = None
    tokens_per_sample: float | None = None
    """Of a model that takes token ids, with the padding. Where shapes are mixed, the mean."""
    switch_ms: float | None = None
    """Where shapes are mixed, what a change of shape adds to a request that runs alone."""
    switch_margin_ms: float | None = None
    """Half its 95% interval."""
    latency_p50_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p99_ms: float | None = None
    end_to_end_p50_ms: float | None = None
    end_to_end_p99_ms: float | None = None
    enqueue_p50_ms: float | None = None
    upload_p50_ms: float | None = None
    compute_p50_ms: float | None = None
    download_p50_ms: float | None = None

    throughput_margin: float | None = None
    """Half the 95% interval of the throughput, as a share of it."""
    latency_margin: float | None = None
    """The same for the median latency."""

    overlap: float | None = None
    """How many lanes compute at once, on average, while any does."""
    limit: Limit | None = None
    """What a full lane waits for."""
    spikes: int = 0
    """Requests that took several times the median."""
    spikes_with: SpikeCompany | None = None

    memory_bytes: int | None = None
    """The peak of the engine's process: its GPU memory or, on the CPU, its resident memory."""
    energy_per_sample_j: float | None = None
    power_w: float | None = None
    """The whole GPU's mean. In a scenario, that of all who ran."""
    missed_deadlines: int | None = None
    """Requests whose latency was above the budget. None without one."""
    missed_margin: float | None = None
    """Half its 95% interval, as a share of it."""
    latency_p99_low_ms: float | None = None
    latency_p99_high_ms: float | None = None
    """The ends of the p99's 95% interval."""
    throttled_share: float | None = None
    shared_gpu: bool | None = None
    gpu_telemetry: int = 1
    """The version of a GPU's readings. In 1, memory is the whole GPU's, and fewer neighbours are seen."""

    def __hash__(self) -> int:
        """Pydantic's would fail on `shapes`."""
        return hash(self.cell)

    @property
    def cell(self) -> Cell:
        return Cell(self.model, self.batch, self.streams)

    @property
    def is_like_older_runs(self) -> bool:
        """Whether the request loop of the runs that lack `waiting` would have given the same figures."""
        is_one_full_lane = self.streams == 1 and self.limit is not None
        same_waits = self.waiting == "computing" or (self.waiting == "spinning" and is_one_full_lane)
        return self.waiting is None or (same_waits and self.inexact - self.wrong <= self.requests / 2)

    @property
    def least_p99_ms(self) -> float:
        """The p99, or with too few requests for one, the least that it can be."""
        return self.latency_p99_ms or self.latency_p90_ms or self.latency_p50_ms or 0

    @property
    def is_settled(self) -> bool:
        return self.stopped is not None or (self.status in ("skipped", "failed") and not self.lost)


class Recheck(Record):
    """A cell that looked slow and was measured a second time. The run's own figures for it pool the two."""

    first: CellResult
    again: CellResult


class LayerTime(Record):
    name: str
    median_ms: float
    margin: float | None
    """Half the median's 95% interval, as a share of it."""


class LayerProfile(Record):
    """One lane, alone and synchronised after every request. Layers are in the order that they run."""

    model: str
    batch: int
    layers: tuple[LayerTime, ...]


def exit_status(cells: Iterable[CellResult], findings: Iterable[Finding]) -> ExitStatus:
    statuses = {cell.status for cell in cells}
    if any(finding.fails for finding in findings):
        return ExitStatus.FOUND_FAULT
    if "failed" in statuses or statuses == {"skipped"}:
        return ExitStatus.COULD_NOT_MEASURE
    return ExitStatus.OK
