"""Whether a shift is enough to fail a night, given that a suite holds hundreds of series.

docs/nightly.md states these rules, and perf/regressions.py measures what they cost and catch.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from statistics import median

from bench_lib.history.detector.spells import FLIPPING_SPELLS, SPELL_NIGHTS
from bench_lib.history.detector.track_record import BEYOND_SPIKES_SIGMAS, TrackRecord
from bench_lib.history.metrics import LATENCY, MEMORY, METRICS, THROUGHPUT
from bench_lib.history.series import Series
from bench_lib.history.shifts import Shift, unexplained_spikes
from bench_lib.results import Cell

# Each is shared out among the cells. The first is also spent on searching every night for the step.
P_UNEXPLAINED = 1e-4
P_EXPLAINED = 0.005
P_NOTABLE = 0.01

LASTING_NIGHTS = 3
# In units of the noise: what one night must show if it was measured twice.
RECHECKED_SIGMAS = 8.0

CPU_NIGHTS = 10
CPU_QUIET_NOISE = 0.02
# A neighbour slows whatever runs beside it. A change in one model seldom reaches this share of the suite.
WIDESPREAD_SHARE = 1 / 3


class Doubt(Enum):
    MARKED = "Every slow run was throttled or shared its GPU."
    BUSY_CPU = "Other work on the CPU could do this."
    REBOUND = "It is back where it was before a short fast spell."
    SPELL = "This series has been as slow for about as long before, and came back by itself."
    BAD_NIGHT = "Other series here have jumped for a run or two, and come back. A third slow run decides."
    WEAK = "Among this many series, chance could do this."
    BRIEF = "It has not lasted long enough to be told from a spike."


class Proof:
    def __init__(self, series: Sequence[Series], shifts: Sequence[Shift]) -> None:
        # A step is held to the suite of its own night, so that cells which come later cannot take a failure back.
        self._cells_at: dict[str, set[Cell]] = defaultdict(set)
        for each in series:
            for point in each.points:
                self._cells_at[point.header.id].add(each.cell)
        noises = [each.trend.noise for each in series if each.trend and each.metric is THROUGHPUT]
        self._usual_noise = median(noises or [0.0])
        self._records = {
            metric: TrackRecord(
                unexplained_spikes(each) for each in series if each.trend and each.metric is metric
            )
            for metric in METRICS
        }
        self._slowed_at: dict[str, set[Cell]] = defaultdict(set)
        for shift in shifts:
            speed = shift.series.metric in (THROUGHPUT, LATENCY)
            if speed and shift.step.cost > 0 and shift.step.p_value < P_NOTABLE:
                self._slowed_at[shift.run.id].add(shift.series.cell)

    def doubt(self, shift: Shift) -> Doubt | None:
        step = shift.step
        if shift.marked and not (shift.causes and step.nights >= LASTING_NIGHTS):
            return Doubt.MARKED
        if shift.causes and self._slowed_its_model(shift):
            return None
        if not shift.causes and self._could_be_a_busy_cpu(shift):
            return Doubt.BUSY_CPU
        if step.rebound and not shift.causes:
            return Doubt.REBOUND
        if step.spells >= FLIPPING_SPELLS or (step.spells and not (shift.causes or shift.rechecked)):
            return Doubt.SPELL
        if self.could_be_a_bad_night(shift):
            return Doubt.BAD_NIGHT
        if shift.series.metric is MEMORY and not shift.causes and step.nights < LASTING_NIGHTS:
            return Doubt.BRIEF
        if step.nights == 1 and abs(step.sigmas) >= BEYOND_SPIKES_SIGMAS:
            return None
        if step.p_value >= (P_EXPLAINED if shift.causes else P_UNEXPLAINED) / self._suite_size(shift):
            return Doubt.WEAK
        lasted = step.nights >= LASTING_NIGHTS or abs(step.sigmas) >= BEYOND_SPIKES_SIGMAS
        confirmed = shift.rechecked and (step.nights > 1 or shift.causes or step.sigmas >= RECHECKED_SIGMAS)
        return None if lasted or confirmed else Doubt.BRIEF

    def notable(self, shift: Shift) -> bool:
        """Worth a line in the report, even if it proves nothing."""
        old_rebound = shift.step.rebound and shift.step.nights > SPELL_NIGHTS
        return not old_rebound and shift.step.p_value < P_NOTABLE / self._suite_size(shift)

    def could_be_a_bad_night(self, shift: Shift) -> bool:
        """Measuring again is no answer: the spikes on record are those that outlasted it."""
        return not shift.causes and self._records[shift.series.metric].explains(shift.step)

    def _suite_size(self, shift: Shift) -> int:
        return len(self._cells_at[shift.run.id] | {shift.series.cell})

    def _slowed_its_model(self, shift: Shift) -> bool:
        own = {cell for cell in self._cells_at[shift.run.id] if cell.model == shift.series.cell.model}
        slowed = own & self._slowed_at[shift.run.id]
        return shift.series.cell in slowed and 2 * len(slowed) >= len(own)

    def _could_be_a_busy_cpu(self, shift: Shift) -> bool:
        """A neighbour on a CPU leaves no mark, slows many cells at once, and outlasts a recheck."""
        if shift.run.environment.on_gpu or shift.step.nights >= CPU_NIGHTS:
            return False
        trend = shift.series.trend
        quiet = trend and max(trend.noise, self._usual_noise) <= CPU_QUIET_NOISE and shift.first >= CPU_NIGHTS
        widespread = len(self._slowed_at[shift.run.id]) >= max(2, WIDESPREAD_SHARE * self._suite_size(shift))
        return not quiet or (widespread and shift.step.nights < LASTING_NIGHTS)
