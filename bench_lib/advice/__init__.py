"""What to do about a run's figures. Each piece rests on stored measurements, or is left unsaid."""

from bench_lib.advice.choice import best_within_budget, most_efficient, pareto_advice, pareto_front
from bench_lib.advice.grid import Advice, Grid
from bench_lib.advice.reasons import explain_spikes, explain_streams
from bench_lib.store.run import Run

_ADVISERS = (best_within_budget, pareto_advice, most_efficient, explain_streams, explain_spikes)


def advise(run: Run) -> list[Advice]:
    return [advice for model in run.header.models for advice in advise_on(Grid.of(run, model))]


def advise_on(grid: Grid) -> list[Advice]:
    return [advice for adviser in _ADVISERS for advice in adviser(grid)] if grid.cells else []


__all__ = ["Advice", "Grid", "advise", "advise_on", "pareto_front"]
