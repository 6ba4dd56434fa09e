"""Find and size the changes in one series of positive values."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bench_lib.history.detector.breaks import Break, find_breaks
from bench_lib.history.detector.noise import (
    MEMORY_NIGHTS,
    NOISE_FLOOR,
    Costs,
    nightly_noise,
    wander,
    without_spikes,
)
from bench_lib.history.detector.spells import spells_like
from bench_lib.history.detector.step import Step, StepKind
from bench_lib.history.detector.story import tell
from bench_lib.history.detector.track_record import spike_ages

# With fewer, a level and its noise cannot both be told.
MIN_RUNS = 5

# For the last night alone, in units of the noise. Slow spikes of up to ten are common; fast ones are not.
SUSPECT_SIGMAS = 3.5
FASTER_SIGMAS = 5.0
APART_SIGMAS = 8.0
# The thresholds in sigmas were set on 60 nights. A shorter history widens them as Student's t widens.
T_995_OF_60_NIGHTS = 2.66
# The slowest night in 20 counts as a spike of ordinary size, which makes the noise larger where it is not.
SPIKE_QUANTILE = 0.95
USUAL_SPIKE_SIGMAS = 7.0


@dataclass(frozen=True)
class Trend:
    steps: list[Step]
    knots: list[tuple[int, float]]
    """Nights and costs. Straight lines between them trace the series' level."""
    noise: float
    band: float
    """95% of nights fall within this of the level."""
    spike_ages: list[int]
    """The nights since each large spike began."""


def to_costs(values: Costs, higher_is_better: bool) -> Costs:
    return -np.log(values) if higher_is_better else np.log(values)


def find_trend(costs: Costs, least_cost: float) -> Trend | None:
    """None when the history is too short to judge. Steps below `least_cost` count only where they add up."""
    if len(costs) < MIN_RUNS:
        return None
    levelled, breaks = _segment(costs, least_cost)
    knots = _knots(levelled, breaks)
    residuals = levelled - np.interp(
        np.arange(len(costs)), [night for night, _ in knots], [level for _, level in knots]
    )
    steps = [
        _sized(at, knots[2 * place : 2 * place + 4], breaks, costs, residuals)
        for place, at in enumerate(breaks)
    ]
    steps = [
        replace(step, spells=spells_like(step, costs)) if step.cost > 0 else step
        for step in tell(steps, least_cost)
    ]
    noise, freedom = _noise(residuals, len(breaks))
    band = float(noise * stdtrit(freedom, 0.975))
    return Trend(steps, knots, noise, band, spike_ages(costs - levelled, noise, least_cost))


def _sized(
    at: Break, knots: list[tuple[int, float]], breaks: list[Break], costs: Costs, residuals: Costs
) -> Step:
    """`knots` are those of the stretches on either side."""
    (start, before), _, (_, after), (last, _) = knots
    near = slice(max(at.first - MEMORY_NIGHTS, 0), at.settled + MEMORY_NIGHTS)
    noise, freedom = _noise(residuals[near], sum(near.start < each.first < near.stop for each in breaks))
    inflation = wander(residuals[near])
    error = (
        noise * sum(min(1, inflation / nights) for nights in (at.first - start, last + 1 - at.settled)) ** 0.5
    )
    discounted_noise = noise * stdtrit(freedom, 0.995) / T_995_OF_60_NIGHTS
    # Nights as slow as this one may have been levelled out as spikes, and then it is nothing new.
    usual_spike = np.quantile(costs[start : at.first], SPIKE_QUANTILE) - before
    cost = after - before
    sigmas = float(cost / max(discounted_noise, usual_spike / USUAL_SPIKE_SIGMAS))
    kind: StepKind = "regression" if cost > 0 else "improvement"
    return Step(kind, at, len(costs) - at.first, before, cost, error, freedom, sigmas)


def _noise(residuals: Costs, breaks: int) -> tuple[float, int]:
    """And its degrees of freedom."""
    freedom = max(len(residuals) - breaks - 1, 1)
    return max(float(np.sqrt(residuals @ residuals / freedom)), NOISE_FLOOR), freedom


def _segment(costs: Costs, least_cost: float) -> tuple[Costs, list[Break]]:
    """The series without its spikes, and its breaks. Each of the last nights may be a break of its own."""
    noise = nightly_noise(costs[:-1])
    last = len(costs) - 1
    # A last night that stands far apart would drag an ordinary night before it into a step.
    end = len(costs)
    while end >= max(MIN_RUNS, last) and _stands_apart(costs[:end], noise):
        end -= 1
    levelled = without_spikes(costs[:end], noise)
    breaks = find_breaks(levelled, noise, least_cost)
    settled = breaks[-1].settled if breaks else 0
    if end > last > settled + 1:
        sigmas = (costs[last] - levelled[settled:last].mean()) / noise
        end -= not -FASTER_SIGMAS < sigmas < SUSPECT_SIGMAS
    breaks += [Break(night, night, night, night) for night in range(end, len(costs))]
    return np.append(levelled[:end], costs[end:]), breaks


def _stands_apart(costs: Costs, noise: float) -> bool:
    distance = min(abs(costs[-1] - costs[-2]), abs(costs[-1] - np.median(costs[-4:-1])))
    return bool(distance > APART_SIGMAS * noise)


def _knots(costs: Costs, breaks: list[Break]) -> list[tuple[int, float]]:
    """The first and the last night of each level stretch."""
    starts, ends = [0, *(each.settled for each in breaks)], [*(each.first for each in breaks), len(costs)]
    return [
        (night, float(costs[start:end].mean()))
        for start, end in zip(starts, ends, strict=True)
        for night in (start, end - 1)
    ]
