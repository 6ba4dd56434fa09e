"""Read a series' steps together: which were undone, which only end a fast spell, and which add up."""

from dataclasses import replace
from itertools import groupby

from bench_lib.history.detector.breaks import Break
from bench_lib.history.detector.spells import SPELL_NIGHTS
from bench_lib.history.detector.step import Step

# Below this a step is not even one of several that add up.
MIN_COST = 0.005
# Beside a rise, steps with less than this share of its size are ripples on a level.
RIPPLE_SHARE = 0.25
# A gain this young has not shown its level: half of the last ten runs are still from before it.
YOUNG_NIGHTS = SPELL_NIGHTS // 2
# In margins of error: what is left when two steps cancel, if it is to count. Both steps' errors are in it.
REMAINDER_MARGINS = 1.5


def tell(steps: list[Step], least_cost: float) -> list[Step]:
    """`steps` is in order of time. None that comes back is smaller than `least_cost`."""
    steps = _without_fast_spells([step for step in steps if abs(step.cost) >= MIN_COST])
    steps = _small_rises_joined(_with_recoveries(steps), least_cost)
    return [step for step in steps if abs(step.cost) >= least_cost]


def _counts(remainder: Step) -> bool:
    return abs(remainder.cost) > max(MIN_COST, REMAINDER_MARGINS * remainder.margin)


def _without_fast_spells(steps: list[Step]) -> list[Step]:
    """A rise that ends a short fast spell is measured from the level before the spell."""
    told: list[Step] = []
    for rise in steps:
        start = _start_of_fast_spell(told, rise)
        if start is None:
            told.append(rise)
            continue
        fall = told[start]
        del told[start:]
        net = rise.after - fall.before
        left = (rise if net > 0 else fall).resized(fall.before, net, max(rise.error, fall.error))
        if _counts(left):
            told.append(left)
        if net < 0 or not _counts(left):
            told.append(replace(rise, rebound=True))
    return told


def _start_of_fast_spell(earlier: list[Step], rise: Step) -> int | None:
    """The place of the fall that began it. The level before it must have lasted longer than it did.

    A rise that leaves most of the gain ends a spell only if the gain was too young to have shown its level.
    """
    if rise.cost < 0 or rise.creep:
        return None
    large = [s for s in earlier if abs(s.cost) > RIPPLE_SHARE * rise.cost and not s.rebound]
    start = None
    for place, fall in reversed(list(enumerate(large))):
        nights = rise.at.first - fall.at.first
        if nights >= SPELL_NIGHTS:
            break
        lasted = fall.at.first - (large[place - 1].at.first if place else 0)
        gain = fall.before - rise.before
        if fall.cost < 0 < gain and lasted > nights and (rise.cost > gain / 2 or nights <= YOUNG_NIGHTS):
            start = earlier.index(fall)
    return start


def _with_recoveries(steps: list[Step]) -> list[Step]:
    """A fall undoes the rises before it, the latest first. What it leaves of a rise still stands."""
    for place, fall in enumerate(steps):
        if fall.cost > 0:
            continue
        for earlier, rise in enumerate(steps[:place]):
            if rise.kind == "regression" and fall.after < rise.after:
                left = replace(rise, cost=fall.after - rise.before, error=max(rise.error, fall.error))
                steps[earlier] = left if left.cost > 0 and _counts(left) else replace(rise, kind="recovered")
                if not rise.rebound:
                    steps[place] = replace(fall, kind="recovery")
    return steps


def _small_rises_joined(steps: list[Step], least_cost: float) -> list[Step]:
    """Rises that are each too small to count are one creep, which may be large enough."""

    def small(step: Step) -> bool:
        return step.kind == "regression" and step.sure and step.cost < least_cost

    joined = []
    telling = (step for step in steps if small(step) or abs(step.cost) >= least_cost)
    for are_small, group in groupby(telling, small):
        first, *later = flight = list(group)
        if not (are_small and later):
            joined += flight
            continue
        whole = first.resized(first.before, sum(s.cost for s in flight), max(s.error for s in flight))
        joined.append(replace(whole, at=Break(first.at.first, later[-1].at.settled, *first.at[2:])))
    return joined
