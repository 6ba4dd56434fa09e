"""Whether a suite's machine is known to have a bad night or two.

A series that has always been calm cannot tell its first large spike from a step. The series beside it can: where
several have been far slower and come back by themselves, the next such jump may well do the same.
"""

from collections.abc import Iterable

import numpy as np

from bench_lib.history.detector.noise import SPIKE_NIGHTS, Costs
from bench_lib.history.detector.step import Step

# In units of the noise. On a steady machine no spike is this large, so one such night is a step.
BEYOND_SPIKES_SIGMAS = 15.0
# Fewer series than this, or a smaller share of the suite, may just be unsteady themselves.
SPIKY_SERIES, SPIKY_SHARE = 3, 0.05
# A series that spikes on more of its nights flips, which says nothing of the machine.
FLIPPING_SHARE = 0.05


def spike_ages(excess: Costs, noise: float, least_cost: float) -> list[int]:
    """The nights since each large spike began. `excess` is what was levelled out."""
    # A series may start cold, and its last night has not come back.
    spikes = np.flatnonzero(excess[1:-1] > max(BEYOND_SPIKES_SIGMAS * noise, least_cost)) + 1
    if len(spikes) > max(SPIKE_NIGHTS, FLIPPING_SHARE * len(excess)):
        return []
    return [len(excess) - night for night in spikes.tolist() if night - 1 not in spikes]


class TrackRecord:
    def __init__(self, spikes: Iterable[Iterable[int]]) -> None:
        """Their ages, for each series that can be judged."""
        self._ages = np.array([max(ages, default=0) for ages in spikes])

    def explains(self, step: Step) -> bool:
        """Only spikes that were over before the step count, so that what failed last night does not pass tonight."""
        if step.cost < 0 or step.nights > SPIKE_NIGHTS:
            return False
        earlier = np.count_nonzero(self._ages > step.nights + SPIKE_NIGHTS)
        return bool(earlier >= max(SPIKY_SERIES, SPIKY_SHARE * len(self._ages)))
