"""Replay real histories night by night, and count the failing steps that the next five runs do not bear out.

python perf/replay.py HISTORY.csv... [--save STEPS.json] [--against STEPS.json]

Each CSV is one suite of times, as `streambench regressions` takes it. `--against` counts how many of the steps
that were borne out in an earlier replay, as of another version, are still found.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone
from itertools import accumulate, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench_lib.history.detector.noise import Costs
from bench_lib.history.detector.steps import find_trend
from bench_lib.history.metrics import LATENCY
from bench_lib.history.proof import Proof
from bench_lib.history.series import Point, Series
from bench_lib.history.shifts import Shift
from bench_lib.importers.csv import Column, read_table
from bench_lib.importers.timeline import Timeline
from bench_lib.results import Cell, CellResult, Environment, RunHeader
from bench_lib.store.run import FORMAT

NEXT_RUNS, EARLIER_RUNS, LASTING_RUNS = 5, 10, 10
STILL_SLOWER = 0.01
SAME_STEP_NIGHTS = 2


class Failing(NamedTuple):
    rules: str
    series: str
    first: int
    settled: int
    cost: float
    shown: float
    """The median of the runs after the night on which it failed, less that of the runs before the step."""

    def is_same(self, other: "Failing") -> bool:
        apart = max(self.first, other.first) - min(self.settled, other.settled)
        return self.series == other.series and apart <= SAME_STEP_NIGHTS


RULES = ("bench", "bench, without waiting", "bench, without waiting or slow spells", "regressions")


def replay(name: str, columns: dict[str, Column]) -> Iterator[Failing]:
    """Each step, on every night that it fails."""
    gpu = Environment(runtime="tensorrt", device="none", machine="none")
    header = RunHeader(
        format=FORMAT, id="0", kind="bench", started=datetime.now(timezone.utc), environment=gpu
    )
    # The verdict's rules need a suite. In this one no step has a cause, and none is measured again.
    point = Point(header, CellResult(model="any", batch=1, streams=1, status="ok", latency_p50_ms=1), False)
    suite = {
        each: Series(Cell(f"{name}: {each}", 1, 1), LATENCY, [point] * len(column.values))
        for each, column in columns.items()
    }
    for series in suite.values():
        series.trend = None
    unwary = Proof(list(suite.values()), [])
    for tonight in nights(columns):
        steps = []
        for each, count in tonight:
            series, costs = suite[each], np.log(columns[each].values)
            series.trend = find_trend(costs[:count], LATENCY.least_cost)
            if series.trend and count + NEXT_RUNS <= len(costs):
                steps += [(series, s, costs, count) for s in series.trend.steps if s.kind == "regression"]
        proof = Proof(list(suite.values()), [])
        for series, step, costs, count in steps:
            shown = np.median(costs[count : count + NEXT_RUNS]) - level_before(costs, step.at.first)
            for rules in failed_rules(Shift(series, step, [point], 0, [], marked=False), proof, unwary):
                yield Failing(
                    rules, series.cell.model, step.at.first, step.at.settled, step.cost, float(shown)
                )


def nights(columns: dict[str, Column]) -> list[list[tuple[str, int]]]:
    """For each run of the suite, its series and how many values each has by then."""
    runs = list(dict.fromkeys(run for column in columns.values() for run in column.runs))
    places = {runs[at]: place for place, at in enumerate(Timeline({"": runs}).order(runs))}
    measured: list[list[tuple[str, int]]] = [[] for _ in runs]
    for name, column in columns.items():
        for count, place in enumerate(accumulate((places[run] for run in column.runs), max), 1):
            measured[place].append((name, count))
    return measured


def failed_rules(shift: Shift, proof: Proof, unwary: Proof) -> Iterator[str]:
    """`unwary` knows of no spikes. What the verdict would do without some of its rules shows what they cost."""
    fails = (
        not proof.doubt(shift),
        not unwary.doubt(shift),
        not unwary.doubt(replace(shift, step=replace(shift.step, spells=0))),
        shift.step.sure and not proof.could_be_a_bad_night(shift),
    )
    return compress(RULES, fails)


def level_before(costs: Costs, first: int) -> float:
    return float(np.median(costs[max(first - EARLIER_RUNS, 0) : first]))


def lasted(step: Failing, costs: Costs) -> bool:
    """All but one of its first ten runs showed half of it."""
    rises = costs[step.settled : step.settled + LASTING_RUNS] - level_before(costs, step.first)
    return bool(np.count_nonzero(rises >= step.cost / 2) >= LASTING_RUNS - 1)


def score(
    rules: str, nightly: list[Failing], earlier: list[Failing], costs: dict[str, Costs]
) -> list[Failing]:
    """Later nights may move a step. It counts once, as on the night when it first failed."""
    places: dict[str, dict[tuple[int, int], Failing]] = defaultdict(dict)
    steps: list[Failing] = []
    for step in (step for step in nightly if step.rules == rules):
        if not any(map(step.is_same, places[step.series].values())):
            steps.append(step)
        places[step.series][step.first, step.settled] = step
    line = f"{rules}: {sum(step.shown < STILL_SLOWER for step in steps)} of {len(steps)} not borne out"
    due = [step for step in earlier if step.rules == rules.partition(",")[0]]
    due = [step for step in due if step.cost >= LATENCY.least_cost and step.shown >= STILL_SLOWER]
    for which, true in (("", due), (" that lasted", [s for s in due if lasted(s, costs[s.series])])):
        found = sum(any(map(step.is_same, places[step.series].values())) for step in true)
        line += f"; {found} of {len(true)}{which} still found" * bool(true)
    print(line)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="+", type=Path)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    saved = json.loads(arguments.against.read_text()) if arguments.against else []
    earlier = [Failing(*row) for row in saved]
    suites = {path.name: read_table(path, lambda _: None) for path in arguments.histories}
    costs = {f"{name}: {each}": np.log(c.values) for name in suites for each, c in suites[name].items()}
    nightly = [failing for name, columns in suites.items() for failing in replay(name, columns)]
    steps = [step for rules in RULES for step in score(rules, nightly, earlier, costs)]
    if arguments.save:
        arguments.save.write_text(json.dumps(steps))


if __name__ == "__main__":
    main()
