"""How long a round is, and when a cell has had enough of them."""

import math

from bench_lib.results import CellResult, StopReason
from bench_lib.suite.spec import Options

# With fewer, a change in the machine would still fall on one cell alone.
MIN_ROUNDS = 3
SHORTEST_ROUND_S = 0.2
# A round's records are in memory until it ends, and are lost with it.
LONGEST_ROUND_S = 10.0
ROUNDS_IN_TIME_LIMIT = 8


def round_length_s(options: Options) -> float:
    if options.duration_s is not None:
        return options.duration_s / _rounds_in(options.duration_s)
    length_s = min(max(options.max_duration_s / ROUNDS_IN_TIME_LIMIT, SHORTEST_ROUND_S), LONGEST_ROUND_S)
    return min(length_s, options.max_duration_s)


def stop_reason(options: Options, result: CellResult, since: CellResult) -> StopReason | None:
    """`since` is the cell as it stood when this measurement began: empty, unless it is measured again."""
    rounds = result.rounds - since.rounds
    if options.duration_s is not None:
        return "duration" if rounds >= _rounds_in(options.duration_s) else None
    # Under a schedule the throughput is given, so only the latency has to settle.
    margins = [result.latency_margin] + ([] if options.rate else [result.throughput_margin])
    if rounds >= MIN_ROUNDS and all(margin is not None and margin <= options.margin for margin in margins):
        return "margin"
    spent_s = (result.measured_s or 0) - (since.measured_s or 0)
    return "time limit" if spent_s + round_length_s(options) / 2 > options.max_duration_s else None


def _rounds_in(duration_s: float) -> int:
    return max(
        1, min(MIN_ROUNDS, int(duration_s / SHORTEST_ROUND_S)), math.ceil(duration_s / LONGEST_ROUND_S)
    )
