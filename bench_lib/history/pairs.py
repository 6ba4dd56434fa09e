"""B over A, for two runs that took turns. Each turn of B is held to that of A beside it, so drift cancels."""

import math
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


class LogRatio(NamedTuple):
    centre: float
    margin: float
    """Half its 95% interval."""


def log_ratios(a: Run, b: Run, cell: Cell) -> dict[Metric, LogRatio]:
    """The intervals grow with the gap between the halves of the rounds, which may have had other processes."""
    old, new = _turns(a, cell).align(_turns(b, cell), join="inner")
    whole, rounds = _log_ratios(old, new), old.index.get_level_values("round")
    if not (is_early := rounds <= rounds.max() / 2).any():
        return whole
    early, late = (_log_ratios(old[half], new[half]) for half in (is_early, ~is_early))
    return {
        metric: LogRatio(centre, max(margin, abs(early[metric].centre - late[metric].centre)))
        for metric, (centre, margin) in whole.items()
    }


def paired_margin(a: Run, b: Run, cell: Cell) -> float:
    return max(ratio.margin for ratio in log_ratios(a, b, cell).values())


def seems_to_differ(a: Run, b: Run, cell: Cell) -> bool:
    return any(
        abs(centre) > max(margin, math.log1p(metric.least_change))
        for metric, (centre, margin) in log_ratios(a, b, cell).items()
    )


def _log_ratios(old: pd.DataFrame, new: pd.DataFrame) -> dict[Metric, LogRatio]:
    ratios = (new / old).astype(float)
    usual = _trimmed_mean(np.log(ratios["requests"] / ratios["span_s"]).to_numpy())
    overall = _ratio_of_totals(old, new)
    # Trimming would also leave out stalls that are one side's own.
    has_stalls = abs(overall.centre - usual.centre) > overall.margin + usual.margin
    return {
        THROUGHPUT: overall if has_stalls else usual,
        LATENCY: _trimmed_mean(np.log(ratios["latency_ms"]).to_numpy()),
    }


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
        return LogRatio(float(kept.mean()), MAX_MARGIN)
    error = values.clip(kept[0], kept[-1]).std(ddof=1) * math.sqrt(len(values)) / len(kept)
    return LogRatio(float(kept.mean()), float(stdtrit(len(kept) - 1, 0.975) * error))


def _ratio_of_totals(old: pd.DataFrame, new: pd.DataFrame) -> LogRatio:
    """Of the throughput. Its interval comes from each pair's pull on the four totals."""
    old_per_s, new_per_s = (turns["requests"].sum() / turns["span_s"].sum() for turns in (old, new))
    shares = new / new.mean() - old / old.mean()
    margin = stdtrit(len(old) - 1, 0.975) * (shares["requests"] - shares["span_s"]).sem()
    return LogRatio(math.log(new_per_s / old_per_s), float(margin) if len(old) >= MIN_PAIRS else MAX_MARGIN)
