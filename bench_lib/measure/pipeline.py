"""One lane's request loop: upload, inference and download on three streams, two requests in flight."""

from array import array
from collections import deque
from collections.abc import Iterable
from itertools import cycle, product
from time import perf_counter
from typing import NamedTuple

import numpy as np

from bench_lib.devices.protocol import Event
from bench_lib.lanes import Lane, Staging
from bench_lib.measure.load import Source
from bench_lib.measure.timed_slot import TimedSlot
from bench_lib.measure.verifier import Verifier
from bench_lib.measure.waiting import LaneLoop, choose_waiting
from bench_lib.results import REQUEST_ROW
from bench_lib.tensors import Array

SLOTS_PER_LANE = 2
# One more than the slots, so that no slot gets the same input twice running and a stale answer is a wrong one.
INPUTS_PER_LANE = SLOTS_PER_LANE + 1
# Between two looks for an answer or an arrival, on a thread of its own. Linux adds 50 µs to any sleep.
NAP_S = 1e-6


class Anchor(NamedTuple):
    """One moment on both clocks."""

    event: Event
    host_s: float


class Pipeline:
    """`lanes` is how many run at once, this one included."""

    def __init__(self, lane: Lane, *, transfers: bool, graph: bool, lanes: int = 1) -> None:
        self.lane = lane
        self.transfers = transfers
        self.graph = graph
        self.waiting = choose_waiting(lane.setup.device.info.kind, graph=graph, lanes=lanes)
        self.upload_stream, self.download_stream = lane.add_stream(), lane.add_stream()
        count = lane.setup.inputs_per_lane or INPUTS_PER_LANE
        first = lane.number * count  # No two lanes share an input.
        lane.setup.require_requests(first + count)
        self._own_inputs = range(first, first + count)
        self._inputs = cycle(self._own_inputs)
        copy_streams = (self.upload_stream, self.download_stream) if transfers else None
        self._slots = deque(
            TimedSlot(lane, next(self._inputs), copy_streams, graph=graph, waiting=self.waiting)
            for _ in range(SLOTS_PER_LANE)
        )
        self._log = array("d")  # Flat, which is the cheapest thing to append to.
        self.prepare(spares=())

    def prepare(self, spares: Iterable[Staging]) -> None:
        """Every request that it may make, with answers in these buffers too, so that none is captured while timed."""
        host_outputs = [*spares, *(timed.host_output for timed in self._slots)]
        for timed, number, host_output in product(self._slots, self._own_inputs, host_outputs):
            timed.prepare(number, host_output)

    def drive(self, load: Source, anchor: Anchor, verifier: Verifier | None) -> LaneLoop:
        """Serve the load until it ends."""
        free, busy, request = self._slots, deque[TimedSlot](), 0
        log = self._log = array("d")
        checking = verifier if self.transfers else None
        polls, computes = self.waiting == "polling", self.waiting == "computing"
        while True:
            if free and (arrived_s := load.take(not busy)) is not None:
                while (now_s := perf_counter()) < arrived_s:
                    yield arrived_s - now_s
                busy.append(timed := free.popleft())
                timed.submit(next(self._inputs) if self.transfers else timed.input, arrived_s, now_s)
                if polls:
                    yield 0.0  # Or a lane that is never kept waiting would keep the thread.
                continue
            if not busy:
                return
            if computes:
                busy[0].done.synchronize()  # On a CPU, the thread that waits does the work.
            elif not busy[0].done.is_done():
                # A GPU can start on a request while another is in flight, so a free slot looks out for arrivals.
                yield NAP_S if free and load.is_scheduled else busy[0].done
                continue
            free.append(timed := busy.popleft())
            log.fromlist(timed.figures(anchor.event))
            if checking:
                shapes = timed.slot.context.output_shapes()
                timed.host_output = checking.examine(request, timed.input, timed.host_output, shapes)
            request += 1

    def keep_busy(self, load: Source, anchor: Anchor) -> LaneLoop:
        """Serve requests that count for nothing, and leave the rows of the last drive be."""
        log = self._log
        yield from self.drive(load, anchor, None)
        self._log = log

    def rows(self, anchor: Anchor, verifier: Verifier | None) -> Array:
        """A `REQUEST_ROW` for each request of the last drive, in host seconds. Call it once all lanes are done."""
        columns = np.array(self._log).reshape(-1, 9).T
        inputs, submitted_s, done_s, submit_s, enqueue_s, start_ms, *stages_ms = columns
        rows = np.zeros(len(inputs), REQUEST_ROW)
        rows["lane"], rows["input"], rows["submitted_s"] = self.lane.number, inputs, submitted_s
        rows["compute_start_s"] = anchor.host_s + start_ms / 1e3
        rows["submit_ms"], rows["enqueue_ms"] = submit_s * 1e3, enqueue_s * 1e3
        rows["upload_ms"], rows["compute_ms"], rows["download_ms"] = stages_ms
        rows["latency_ms"], rows["end_to_end_ms"] = sum(stages_ms), (done_s - submitted_s) * 1e3
        if verifier:
            self._mark_checked(rows, verifier)
        return rows

    def _mark_checked(self, rows: Array, verifier: Verifier) -> None:
        rows["checked"] = self.transfers
        # Without transfers only each slot's last answer is there to check, and only if its input is still whole.
        if not self.transfers and not self.lane.setup.layout.aliases:
            for request, timed in zip(reversed(range(len(rows))), reversed(self._slots), strict=False):
                timed.fetch()
                shapes = timed.slot.context.output_shapes()
                timed.host_output = verifier.examine(request, timed.input, timed.host_output, shapes)
                rows["checked"][request] = True
        verifier.finish()
        rows["checked"][verifier.unchecked] = False
        rows["wrong"][verifier.wrong] = True
        verifier.count_anew(len(rows))
