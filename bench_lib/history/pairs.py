"""B over A, for two runs that took turns. Each turn of B is held to that of A beside it, so drift cancels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bench_lib.history.metrics import LATENCY, THROUGHPUT, Metric
from bench_lib.results import Cell
from bench_lib.store.run import Run
from bench_lib.tensors import Array

MIN_PAIRS = 8
# Left out at each end, so that a turn that something else disturbed decides nothing.
TRIMMED_SHARE = 0.2
# For a cell that ended early, as an overloaded one does.
MAX_MARGIN = 1.0
# On a log scale. More than a process's luck usually comes to.
CLEAR_CHANGE = 0.05


class LogRatio(NamedTuple):
    centre: float
    margin: float
    """Half its 95% interval."""
    doubt: float
    """The margin for saying which side is slower, which may be plain while by how much is not."""


def log_ratios(a: Run, b: Run, cell: Cell) -> dict[Metric, LogRatio]:
    old, new = _turns(a, cell).align(_turns(b, cell), join="inner")
    usual, overall = _usual_throughput(old, new), _ratio_of_totals(old, new)
    # Trimming would also leave out stalls that are one side's own.
    has_stalls = abs(overall.centre - usual.centre) > overall.margin + usual.margin
    throughput = _across_halves(_ratio_of_totals if has_stalls else _usual_throughput, old, new)
    if (lost := throughput.centre - overall.centre) > CLEAR_CHANGE:  # To stalls too rare to be proven yet.
        throughput = throughput._replace(margin=max(throughput.margin, lost))
    return {THROUGHPUT: throughput, LATENCY: _across_halves(_usual_latency, old, new)}


def paired_margin(a: Run, b: Run, cell: Cell) -> float:
    return max(ratio.margin for ratio in log_ratios(a, b, cell).values())


def seems_to_differ(a: Run, b: Run, cell: Cell) -> bool:
    return any(
        abs(ratio.centre) > max(ratio.doubt, math.log1p(metric.least_change))
        for metric, ratio in log_ratios(a, b, cell).items()
    )


def _across_halves(
    estimate: Callable[[pd.DataFrame, pd.DataFrame], LogRatio], old: pd.DataFrame, new: pd.DataFrame
) -> LogRatio:
    """The interval grows with the gap between the halves of the rounds, which may have had other processes."""
    whole, rounds = estimate(old, new), old.index.get_level_values("round")
    if not (is_early := rounds <= rounds.max() / 2).any():
        return whole
    early, late = halves = [estimate(old[half], new[half]) for half in (is_early, ~is_early)]
    gap = abs(early.centre - late.centre)
    if early.centre * late.centre < 0 or min(abs(half.centre) for half in halves) < CLEAR_CHANGE:
        return LogRatio(whole.centre, max(whole.margin, gap), max(whole.margin, gap))
    # Both agree, so neither their gap nor the noise of one undoes what the other has shown.
    doubt = min(whole.margin, *(half.margin * abs(whole.centre / half.centre) for half in halves))
    return LogRatio(whole.centre, max(whole.margin, gap / 2), doubt)


def _usual_throughput(old: pd.DataFrame, new: pd.DataFrame) -> LogRatio:
    ratios = (new / old).astype(float)
    return _trimmed_mean(np.log(ratios["requests"] / ratios["span_s"]).to_numpy())


def _usual_latency(old: pd.DataFrame, new: pd.DataFrame) -> LogRatio:
    return _trimmed_mean(np.log((new["latency_ms"] / old["latency_ms"]).to_numpy(float)))


def _turns(run: Run, cell: Cell) -> pd.DataFrame:
    requests = run.requests(cell)
    done_s = requests["submitted_s"] + requests["end_to_end_ms"].astype(float) / 1e3
    turns = requests.assign(done_s=done_s).groupby(["round", "turn"])
    span_s = turns["done_s"].max() - turns["submitted_s"].min()
    return pd.DataFrame(
        {"requests": turns.size(), "span_s": span_s, "latency_ms": turns["latency_ms"].median()}
    )


def _trimmed_mean(values: Array) -> LogRatio:
    """Its interval is Tukey and McLaughlin's."""
    cut = int(TRIMMED_SHARE * len(values))
    kept = np.sort(values)[cut : len(values) - cut]
    if len(values) < MIN_PAIRS:
        return LogRatio(float(kept.mean()), MAX_MARGIN, MAX_MARGIN)
    error = values.clip(kept[0], kept[-1]).std(ddof=1) * math.sqrt(len(values)) / len(kept)
    margin = float(stdtrit(len(kept) - 1, 0.975) * error)
    return LogRatio(float(kept.mean()), margin, margin)


def _ratio_of_totals(old: pd.DataFrame, new: pd.DataFrame) -> LogRatio:
    """Of the throughput. Its interval comes from each pair's pull on the four totals."""
    old_per_s, new_per_s = (turns["requests"].sum() / turns["span_s"].sum() for turns in (old, new))
    shares = new / new.mean() - old / old.mean()
    error = (shares["requests"] - shares["span_s"]).sem()
    margin = float(stdtrit(len(old) - 1, 0.975) * error) if len(old) >= MIN_PAIRS else MAX_MARGIN
    return LogRatio(math.log(new_per_s / old_per_s), margin, margin)
