"""A cell's figures, from the raw records of its rounds."""

from typing import Any

import numpy as np
import pandas as pd

from bench_lib.measure import levelling
from bench_lib.measure.diagnosis import answered_s, find_spikes, limit, overlap, spike_company, stretches
from bench_lib.measure.intervals import margin
from bench_lib.results import MIN_REQUESTS, CellResult
from bench_lib.tensors import Array

# The energy counter moves about every 100 ms. Over three default rounds, that costs a few percent.
MIN_ENERGY_S = 1.8
# Raise it when GPU readings change their meaning: history then judges the memory afresh.
GPU_TELEMETRY = 2


def summarise(
    cell: CellResult,
    requests: pd.DataFrame,
    telemetry: pd.DataFrame,
    *,
    measured_s: float,
    saturated: bool,
    on_gpu: bool,
) -> CellResult:
    """The cell with the figures of these rounds. `saturated` lanes were kept full, not fed on a schedule."""
    wrong = int(requests["wrong"].sum())
    samples = len(requests) * cell.batch
    windows = _windows(requests)
    energy_j = _energy_j(telemetry, windows, samples)
    period_ms = 1e3 * cell.streams * measured_s / len(requests)
    alike = levelling.levelled(requests) if cell.mixed else requests
    result = cell.replace(
        status="drift" if wrong else "ok",
        reason=f"{wrong:,} of {requests['checked'].sum():,} checked answers were wrong" if wrong else None,
        requests=len(requests),
        checked=int(requests["checked"].sum()),
        wrong=wrong,
        rounds=requests["round"].nunique(),
        measured_s=measured_s,
        queries_per_s=len(requests) / measured_s,
        samples_per_s=samples / measured_s,
        tokens_per_s=cell.tokens_per_sample and cell.tokens_per_sample * samples / measured_s,
        throughput_margin=margin(_gaps_between_answers_s(requests), np.mean),
        latency_margin=margin(alike["latency_ms"].to_numpy(), np.median),
        **_percentiles(requests, "latency", 50, 90, 99),
        **_p99_interval(requests["latency_ms"].to_numpy()),
        **_percentiles(requests, "end_to_end", 50, 99),
        **_percentiles(requests, "enqueue", 50),
        **_percentiles(requests, "upload", 50),
        **_percentiles(requests, "compute", 50),
        **_percentiles(requests, "download", 50),
        **_conditions(telemetry, windows),
        memory_bytes=_memory_bytes(telemetry, windows, on_gpu=on_gpu),
        gpu_telemetry=GPU_TELEMETRY if on_gpu else cell.gpu_telemetry,
        energy_per_sample_j=energy_j,
        power_w=energy_j and energy_j * samples / sum(end_s - start_s for start_s, end_s in windows.values()),
        overlap=overlap(requests),
        limit=limit(requests, period_ms, copies_overlap=on_gpu, call_ms=cell.driver_call_ms)
        if saturated
        else None,
        spikes=len(find_spikes(alike)),
        spikes_with=spike_company(alike, telemetry),
    )
    if not cell.mixed:
        return result
    latency_margin = result.latency_margin if levelling.shows_its_noise(requests) else None
    return result.replace(**levelling.medians(requests), latency_margin=latency_margin)


def with_deadlines(cell: CellResult, requests: pd.DataFrame, budget_ms: float | None) -> CellResult:
    if budget_ms is None:
        return cell
    is_late = requests["latency_ms"].to_numpy() > budget_ms
    return cell.replace(missed_deadlines=int(is_late.sum()), missed_margin=margin(is_late, np.mean))


def _p99_interval(latency_ms: Array) -> dict[str, float | None]:
    """The interval of the share of requests beyond it, as latencies. Slow ones come in bursts, which widens it."""
    low_ms = high_ms = None
    if len(latency_ms) >= MIN_REQUESTS[99]:
        spread = margin(latency_ms > np.percentile(latency_ms, 99), np.mean) or 0
        low_ms, high_ms = np.percentile(latency_ms, [99 - spread, min(100, 99 + spread)]).tolist()
    return {"latency_p99_low_ms": low_ms, "latency_p99_high_ms": high_ms}


def _percentiles(requests: pd.DataFrame, stage: str, *ranks: int) -> dict[str, float | None]:
    values = requests[f"{stage}_ms"].to_numpy()
    return {
        f"{stage}_p{rank}_ms": float(np.percentile(values, rank))
        if len(values) >= MIN_REQUESTS[rank]
        else None
        for rank in ranks
    }


def _windows(requests: pd.DataFrame) -> dict[Any, tuple[float, float]]:
    """By round, the time under measurement. Telemetry also covers the warm-up before it."""
    return {
        number: (rows["submitted_s"].min(), answered_s(rows).max())
        for number, rows in requests.groupby("round")
    }


def _gaps_between_answers_s(requests: pd.DataFrame) -> Array:
    """Their mean is the inverse of the throughput."""
    return np.concatenate(
        [
            np.diff(np.sort(answered_s(rows)), prepend=rows["submitted_s"].min())
            for _, rows in requests.groupby(stretches(requests))
        ]
    )


def _conditions(telemetry: pd.DataFrame, windows: dict[Any, tuple[float, float]]) -> dict[str, Any]:
    start_s = telemetry["round"].map({number: start_s for number, (start_s, _) in windows.items()})
    end_s = telemetry["round"].map({number: end_s for number, (_, end_s) in windows.items()})
    # Answers may be compared for long after the window, while the GPU idles. One reading tells of its end.
    readings_after = (telemetry["time_s"] > end_s).groupby(telemetry["round"]).cumsum()
    measured = telemetry[(telemetry["time_s"] >= start_s) & (readings_after <= 1)]
    reasons, others = measured["throttle_reasons"].dropna(), measured["other_processes"].dropna()
    return {
        "throttled_share": float((reasons != "").mean()) if len(reasons) else None,
        "shared_gpu": bool((others > 0).any()) if len(others) else None,
    }


def _memory_bytes(
    telemetry: pd.DataFrame, windows: dict[Any, tuple[float, float]], *, on_gpu: bool
) -> int | None:
    memory = telemetry["engine_memory_bytes" if on_gpu else "process_memory_bytes"].dropna()
    if on_gpu:  # Outside a window, the lanes may not have their memory yet, or any more.
        times_s = telemetry["time_s"][memory.index]
        if not any(times_s.between(*edges_s).any() for edges_s in windows.values()):
            return None
    return int(memory.max()) if len(memory) else None


def _energy_j(telemetry: pd.DataFrame, windows: dict[Any, tuple[float, float]], samples: int) -> float | None:
    """The mean power between the counter's steps, over the windows. A reading between two steps is stale."""
    counted_j = counted_s = 0.0
    for number, edges_s in windows.items():
        readings = telemetry[telemetry["round"] == number].dropna(subset="energy_j")
        steps = readings[readings["energy_j"].diff() != 0]
        if len(steps):
            within_s = np.clip(edges_s, steps["time_s"].min(), steps["time_s"].max())
            counted_j += np.diff(np.interp(within_s, steps["time_s"], steps["energy_j"]))[0]
            counted_s += np.diff(within_s)[0]
    total_s = sum(end_s - start_s for start_s, end_s in windows.values())
    if total_s < MIN_ENERGY_S or counted_s < total_s / 2 or counted_j <= 0:
        return None
    return float(counted_j / counted_s * total_s / samples)
