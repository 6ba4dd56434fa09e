"""What a cell's raw records say about why it is as fast as it is, and when its figures mislead."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bench_lib.findings import Finding
from bench_lib.measure.pipeline import SLOTS_PER_LANE
from bench_lib.results import CellResult, Limit, SpikeCompany

# trtexec's threshold: beyond it the device is waiting for the launches.
ENQUEUE_BOUND = 0.8
# A lane with work for less of its time than this is waiting for us.
BUSY_LANE = 0.7
# So is a GPU's lane that stands idle for this share of its time, before requests that we were late with.
STARVED_LANE = 0.08
# A request is late unless it is submitted this long before its upload should begin. It covers the clocks' error.
LEAD_MS = 0.02
# What trtexec queues for a request. If those calls alone took this share of our time, C would do no better.
C_LOOP_CALLS = 11
LAUNCH_BOUND = 0.95

SPIKE_FACTOR = 2.5
BUSY_HOST_PERCENT = 95
# The command's own process, which samples telemetry, takes far less.
OTHERS_CORES = 0.25
MIN_HOST_READINGS = 10
COINCIDENCE_SHARE = 0.5
COINCIDENCE_CHANCE = 0.001


def stretches(requests: pd.DataFrame) -> "list[pd.Series[int]]":
    """What to group them by, so that no group has a pause in it."""
    return [requests[column] for column in ("round", "turn") if column in requests]


def overlap(requests: pd.DataFrame) -> float | None:
    """How many lanes compute at once, on average, while any does."""
    ordered = requests.sort_values("compute_start_s")
    start_s = ordered["compute_start_s"].to_numpy()
    length_s = ordered["compute_ms"].to_numpy(np.float64) / 1e3
    covered_until_s = np.maximum.accumulate(start_s + length_s)
    idle_s = np.maximum(start_s[1:] - covered_until_s[:-1], 0).sum()
    busy_s = covered_until_s[-1] - start_s[0] - idle_s
    return float(length_s.sum() / busy_s) if busy_s > 0 else None


def limit(
    requests: pd.DataFrame, period_ms: float, *, copies_overlap: bool, call_ms: float | None = None
) -> Limit:
    """The stage that a full lane waits for. It finishes a request every `period_ms`.

    A GPU copies while it computes, so it could keep the pace of its slowest stage, if the slots sufficed.
    """
    enqueue, upload, compute, download = (
        requests[f"{stage}_ms"].mean() for stage in ("enqueue", "upload", "compute", "download")
    )
    lanes = requests["lane"].nunique()
    if enqueue > ENQUEUE_BOUND * compute and enqueue * lanes > period_ms / 2:
        return "enqueue"
    in_turn = upload + compute + download
    shortest_period_ms = (
        max(upload, compute, download, in_turn / SLOTS_PER_LANE) if copies_overlap else in_turn
    )
    busy = shortest_period_ms / period_ms
    if busy < BUSY_LANE or (
        copies_overlap and min(1 - busy, _starved_ms(requests) / period_ms) > STARVED_LANE
    ):
        return "enqueue" if C_LOOP_CALLS * (call_ms or 0) * lanes > LAUNCH_BOUND * period_ms else "harness"
    return "copies" if max(upload, download) >= compute else "compute"


def _starved_ms(requests: pd.DataFrame) -> float:
    """A lane's mean gap between two inferences. Gaps before requests that were queued in time are the GPU's own."""
    ended_s = requests["compute_start_s"] + requests["compute_ms"].astype(float) / 1e3
    free_s = ended_s.groupby([*stretches(requests), requests["lane"]]).shift()
    lead_ms = (free_s - requests["submitted_s"]) * 1e3 - requests["submit_ms"] - requests["upload_ms"]
    gaps_ms = (requests["compute_start_s"] - free_s) * 1e3
    return float(gaps_ms[lead_ms < LEAD_MS].sum() / len(requests))


def find_spikes(requests: pd.DataFrame) -> pd.DataFrame:
    latency_ms: pd.Series[float] = requests["latency_ms"]
    return requests.loc[latency_ms > SPIKE_FACTOR * latency_ms.median()]


def spike_company(requests: pd.DataFrame, telemetry: pd.DataFrame) -> SpikeCompany | None:
    """What was going on during most spikes, and far more often than during other requests."""
    spikes = find_spikes(requests)
    if spikes.empty or telemetry.empty:
        return None
    readings = telemetry.sort_values("time_s")
    # Counted by reading and not by request, since one stall makes a spike on every lane.
    measured, spiked = (_readings_after(rows, readings) for rows in (requests, spikes))
    conditions: dict[SpikeCompany, pd.Series] = {
        "throttling": readings["throttle_reasons"].fillna("") != "",
        "another process": readings["other_processes"] > 0,
        "a busy host": readings["host_cpu_percent"] >= BUSY_HOST_PERCENT,
    }
    for company, holds in conditions.items():
        held = holds.to_numpy(bool)
        hits = int(held[spiked].sum())
        by_chance = bdtrc(hits - 1, len(spiked), held[measured].mean()) if hits else 1
        if hits > COINCIDENCE_SHARE * len(spiked) and by_chance < COINCIDENCE_CHANCE:
            return company
    return None


def is_crowded_out(host_cpu_percent: Sequence[float], cores: int, own_cores: float) -> bool:
    """Whether the host was full for most of the time, and not with the engine's process alone."""
    if len(host_cpu_percent) < MIN_HOST_READINGS or np.median(host_cpu_percent) < BUSY_HOST_PERCENT:
        return False
    return bool(cores * np.mean(host_cpu_percent) / 100 - own_cores > OTHERS_CORES)


def answered_s(requests: pd.DataFrame) -> "pd.Series[float]":
    return requests["submitted_s"] + requests["end_to_end_ms"].astype(float) / 1e3


def _readings_after(requests: pd.DataFrame, readings: pd.DataFrame) -> np.ndarray:
    """A reading tells of the time that leads up to it."""
    middle_s = requests["compute_start_s"] + requests["compute_ms"] / 2e3
    return np.unique(np.searchsorted(readings["time_s"], middle_s).clip(max=len(readings) - 1))


def caveats(result: CellResult) -> Iterator[Finding]:
    if result.stopped == "overloaded":
        yield Finding(
            kind="overloaded",
            severity="warning",
            message="requests arrived faster than they were answered, so the latency only shows how long the test ran.",
            cause="The rate is above what the lanes can serve.",
            cure="Lower --rate. A run without it shows the most that they can serve.",
        )
    if result.stopped and result.limit == "harness":
        yield Finding(
            kind="harness-bound",
            severity="warning",
            message="the lanes spent part of their time waiting for streambench, so the engine can serve more "
            "requests than this. The compute time may include some of that waiting.",
            cause="A request is over before Python has queued the next, or other work took the host's cores.",
            cure="Use a larger batch, fewer streams, graphs, --no-transfers or --no-verify, on an idle host.",
            evidence={"queries_per_s": result.queries_per_s, "latency_p50_ms": result.latency_p50_ms},
        )
