"""A round in many short turns, between which another process has the device."""

import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from numpy.lib.recfunctions import append_fields

from bench_lib.measure.driving import drive
from bench_lib.measure.round import Entry, OpenCell, Round

# ONNX Runtime's threads spin for about 40 ms after their last work, on cores that the other process needs.
REST_STEP_S = 0.01
MAX_REST_STEPS = 50


class RoundInTurns:
    """Its lanes stay open and warm."""

    def __init__(self, entry: Entry) -> None:
        self._window, self._turns = entry.window, 0
        self._has_pool = entry.setup.device.info.kind == "host" and entry.options.cpu_threads > 1
        with ExitStack() as cleanup:
            self._cell = OpenCell(entry, entry.window.streams, cleanup)
            self._cell.warm_up()
            self._rest()
            self.cleanup = cleanup.pop_all()

    def take_turn(self, length_s: float) -> float | None:
        """Returns the time measured in all its turns, or None once it is overloaded."""
        self._turns += 1
        requests = drive(*self._cell.traffic(replace(self._window, length_s=length_s, place=self._turns)))
        turn = np.full(len(requests), self._turns, np.int32)
        self._cell.add(append_fields(requests, "turn", turn, usemask=False))
        self._rest()
        return None if self._cell.overloaded else self._cell.elapsed_s

    def end(self) -> Round:
        with self.cleanup:
            return self._cell.conclude()

    def _rest(self) -> None:
        for _ in range(MAX_REST_STEPS if self._has_pool else 0):
            start_s = time.process_time()
            time.sleep(REST_STEP_S)
            if time.process_time() - start_s < REST_STEP_S / 10:
                return
