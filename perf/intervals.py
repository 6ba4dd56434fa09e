"""How often a cell's 95% intervals hold the true figure, on generated timings whose truth is known.

Each series goes through the real stopping rule, since stopping as soon as an interval looks tight costs coverage.
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from bench_lib.measure.intervals import margin
from bench_lib.measure.stopping import round_length_s, stop_reason
from bench_lib.results import CellResult
from bench_lib.suite.spec import Options
from bench_lib.tensors import Array

REQUEST_S = 1e-3
LENGTH = 6000  # More than the time limit needs.
OPTIONS = Options()

Noise = Callable[[np.random.Generator, int], Array]


def correlated(memory: float) -> Noise:
    def noise(rng: np.random.Generator, length: int) -> Array:
        shocks = rng.normal(0, 0.1 * np.sqrt(1 - memory**2), length)
        shocks[0] = rng.normal(0, 0.1)
        return np.exp(lfilter([1], [1, -memory], shocks))

    return noise


def with_spikes(rng: np.random.Generator, length: int) -> Array:
    return correlated(0.5)(rng, length) * np.where(rng.random(length) < 0.01, 10, 1)


def with_slow_spells(rng: np.random.Generator, length: int) -> Array:
    is_slow = (np.cumsum(rng.random(length) < 0.01) + rng.integers(4)) % 4 == 0
    return correlated(0.5)(rng, length) * np.where(is_slow, 1.3, 1)


NOISES = {
    "independent": correlated(0),
    "correlation 0.9": correlated(0.9),
    "correlation 0.99": correlated(0.99),
    "1% spikes of ten times": with_spikes,
    "slow spells of 100 requests": with_slow_spells,
}


def until_stopped(times: Array) -> tuple[Array, CellResult]:
    result = empty = CellResult(model="m", batch=1, streams=1, status="ok")
    while stop_reason(OPTIONS, result, empty) is None:
        measured_s = (result.rounds + 1) * round_length_s(OPTIONS)
        taken = times[: int(measured_s / REQUEST_S)]
        result = result.replace(
            rounds=result.rounds + 1,
            measured_s=measured_s,
            throughput_margin=margin(taken, np.mean),
            latency_margin=margin(taken, np.median),
        )
    return taken, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2026)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print("| Timings | Throughput | Median latency | Throughput, if samples are taken as independent |")
    print("|---|--:|--:|--:|")
    for name, noise in NOISES.items():
        population = noise(rng, 20_000_000)
        mean, median, hits = population.mean(), np.median(population), []
        for _ in range(arguments.series):
            taken, result = until_stopped(noise(rng, LENGTH))
            hits.append(
                (
                    abs(mean / taken.mean() - 1) <= (result.throughput_margin or 0),
                    abs(median / np.median(taken) - 1) <= (result.latency_margin or 0),
                    abs(mean - taken.mean()) <= 1.96 * taken.std() / np.sqrt(len(taken)),
                )
            )
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in np.mean(hits, axis=0))} |", flush=True)


if __name__ == "__main__":
    main()
