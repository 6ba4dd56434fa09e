"""Check a lane's answers against their goldens, without holding the lane up.

A right answer is nearly always right bit for bit, so the lane itself runs `memcmp`. For a large answer a helper
thread does, while the lane goes on with spare buffers. An answer that differs is copied, and compared beyond
rounding after the window: in Python that would keep the GIL from the lanes.
"""

import ctypes
import random
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import blake2b
from time import perf_counter

import numpy as np

from bench_lib.checks.comparator import Difference
from bench_lib.checks.golden import Golden
from bench_lib.lanes import BatchSetup, Lane, Staging
from bench_lib.tensors import Arrays, Shape

# They go round with the slots' own. If that cycle were a multiple of the inputs', an old answer would look right.
SPARE_LANDINGS = 5
# Beyond this, memory matters more than a few more inputs or spare buffers do.
LARGE_BYTES = 16 << 20
# About what it costs to wake another thread, so a check this quick is never worth handing over.
HANDOVER_S = 50e-6
# What a lane copies in about that time.
QUICK_COPY_BYTES = 256 << 10
# Of all lanes in one round, for the answers that wait for the window to end.
MAX_COMPARING_S = 10.0
MAX_KEPT_BYTES = 256 << 20
MAX_KEPT_ANSWERS = 50_000
# More than the request loop can serve.
MAX_ANSWERS_PER_S = 100_000
# The share of a slot's slack that a check may take on the lane's thread. A GPU works on meanwhile; a CPU does not.
INLINE_SHARE = {"cuda": 0.5, "host": 0.02}

_memcmp = ctypes.CDLL(None).memcmp  # Releases the GIL, and allocates nothing.
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def spare_landings(answer_bytes: int) -> int:
    return SPARE_LANDINGS // 2 if answer_bytes > LARGE_BYTES else SPARE_LANDINGS


class GoldenBytes:
    """The goldens as they lie in memory."""

    def __init__(self, setup: BatchSetup, golden: Golden) -> None:
        self.golden = golden
        outputs = setup.layout.outputs
        open_shaped = [tensor.name for tensor in outputs if tensor.capacity_bytes is not None]
        self._data = [[tensor.encode(answer[tensor.name]) for tensor in outputs] for answer in golden.answers]
        self._extents = [
            [(place, data.ctypes.data, data.size) for place, data in enumerate(answer)]
            for answer in self._data
        ]
        self._shapes = [{name: answer[name].shape for name in open_shaped} for answer in golden.answers]

    def match(self, number: int, addresses: list[int], shapes: Mapping[str, Shape]) -> bool:
        if shapes != self._shapes[number]:
            return False
        for place, golden_address, size_bytes in self._extents[number]:
            if _memcmp(addresses[place], golden_address, size_bytes):
                return False
        return True

    def time_match_s(self) -> float:
        copies = [data.copy() for data in self._data[0]]
        addresses = [data.ctypes.data for data in copies]
        times_s = []
        for _ in range(3):
            start_s = perf_counter()
            self.match(0, addresses, self._shapes[0])
            times_s.append(perf_counter() - start_s)
        return min(times_s)

    def suits_lane_thread(self, device_kind: str, slack_s: float) -> bool:
        return self.time_match_s() <= max(HANDOVER_S, INLINE_SHARE[device_kind] * slack_s)


@dataclass(frozen=True)
class WrongRequest:
    lane: int
    request: int
    """Counted from 0 in its lane and round."""
    input: int
    difference: Difference
    answer: Arrays


Shapes = tuple[tuple[str, Shape], ...]
KeptAnswer = tuple[int, int, tuple[bytearray, ...], Shapes]
"""Request, input, outputs and their shapes. Plain tuples, which the garbage collector soon leaves alone."""


class Verifier:
    """`lanes` is how many run at once, this one included."""

    def __init__(self, lane: Lane, expected: GoldenBytes, *, inline: bool = False, lanes: int = 1) -> None:
        self.inline = inline
        """Whether the lane's own thread tries `memcmp` first."""
        self.inexact = 0
        """Answers that differed from their goldens in some bit."""
        self.unchecked: list[int] = []
        self.wrong: list[int] = []
        self.first_wrong: WrongRequest | None = None
        size_bytes = max(1, sum(tensor.size_bytes for tensor in lane.setup.layout.outputs))
        self.spares = deque(lane.add_host_output() for _ in range(spare_landings(size_bytes)))
        self._earlier_requests = 0
        self._lane = lane
        self._lanes = lanes
        self._expected = expected
        self._addresses: dict[int, list[int]] = {}
        self._addresses_last = not lane.setup.layout.is_sized_by_data
        self._reviews: deque[Future[None]] = deque()
        self._helper = lane.cleanup.enter_context(ThreadPoolExecutor(1, "verifier"))
        self._is_small = size_bytes <= QUICK_COPY_BYTES
        self._room = max(2, min(MAX_KEPT_ANSWERS, MAX_KEPT_BYTES // size_bytes) // lanes)
        self._kept: list[KeptAnswer] = []
        self._blanks: list[tuple[bytearray, ...]] = []
        self._random = random.Random(lane.number)

    def reserve(self, window_s: float) -> None:
        """Memory for the answers that it will keep. A page's first use costs about as much as a short request."""
        sizes = [tensor.size_bytes for tensor in self._lane.setup.layout.outputs]
        count = min(self._room, int(MAX_ANSWERS_PER_S * window_s / self._lanes))
        self._blanks = [tuple(map(bytearray, sizes)) for _ in range(count)]

    def examine(
        self, request: int, number: int, host_output: Staging, shapes: Mapping[str, Shape]
    ) -> Staging:
        """Takes the answer to the pool's input of that number. Returns where the slot's next one may land."""
        if self.inline:
            if self._expected.match(number, self._addresses_of(host_output), shapes):
                return host_output
            if self._is_small:
                self._keep(request, number, host_output, shapes)
                return host_output
        if not self.spares:
            self.unchecked.append(request)
            return host_output
        while self._reviews and self._reviews[0].done():
            self._reviews.popleft().result()
        spare = self.spares.popleft()
        self._reviews.append(self._helper.submit(self._review, request, number, host_output, dict(shapes)))
        return spare

    def finish(self) -> None:
        """Compare the answers that were kept. Those with the same bytes get one verdict."""
        while self._reviews:
            self._reviews.popleft().result()
        kept, self._kept = self._kept, []
        self._random.shuffle(kept)  # If time runs out, those that were compared still span the window.
        deadline_s = perf_counter() + MAX_COMPARING_S / self._lanes
        is_wrong: dict[object, bool] = {}
        for answer in kept:
            request, number, copies, shapes = answer
            if (content := (number, shapes, *(blake2b(data).digest() for data in copies))) not in is_wrong:
                if is_wrong and perf_counter() > deadline_s:
                    self.unchecked.append(request)
                    continue
                is_wrong[content] = self._compare(answer) is not None
            if is_wrong[content]:
                self.wrong.append(request)
        self.wrong.sort()
        if self.wrong and not self.first_wrong:
            self.first_wrong = self._compare(next(each for each in kept if each[0] == self.wrong[0]))

    def count_anew(self, requests: int) -> None:
        """After a drive of so many. The next one's are numbered from 0 again."""
        self._earlier_requests += requests
        self.unchecked, self.wrong = [], []

    def _review(self, request: int, number: int, host_output: Staging, shapes: Mapping[str, Shape]) -> None:
        if not self._expected.match(number, self._addresses_of(host_output), shapes):
            self._keep(request, number, host_output, shapes)
        self.spares.append(host_output)

    def _keep(self, request: int, number: int, host_output: Staging, shapes: Mapping[str, Shape]) -> None:
        """Out of room, it keeps a random sample. One at a fixed stride could miss a slot, since they take turns."""
        self.inexact += 1
        if len(self._kept) == self._room:
            if (place := int(self._random.random() * self.inexact)) >= self._room:
                self.unchecked.append(request)
                return
            self._kept[place], self._kept[-1] = self._kept[-1], self._kept[place]
            dropped, _, copies, _ = self._kept.pop()
            self.unchecked.append(dropped)
        else:
            copies = self._blanks.pop() if self._blanks else tuple(bytearray() for _ in host_output)
        for copy, buffer in zip(copies, host_output, strict=True):
            copy[:] = buffer.array.data
        self._kept.append((request, number, copies, tuple(shapes.items())))

    def _compare(self, kept: KeptAnswer) -> WrongRequest | None:
        request, number, copies, shapes = kept
        golden, outputs = self._expected.golden, self._lane.setup.layout.outputs
        answer = {
            tensor.name: tensor.decode(
                np.frombuffer(data, np.uint8), dict(shapes).get(tensor.name, tensor.shape)
            )
            for tensor, data in zip(outputs, copies, strict=True)
        }
        difference = golden.comparator.difference(golden.answers[number], answer)
        request += self._earlier_requests
        return WrongRequest(self._lane.number, request, number, difference, answer) if difference else None

    def _addresses_of(self, host_output: Staging) -> list[int]:
        # Asking NumPy for an address takes a microsecond. Only an output that grows changes its buffer.
        if not (self._addresses_last and id(host_output) in self._addresses):
            self._addresses[id(host_output)] = [buffer.array.ctypes.data for buffer in host_output]
        return self._addresses[id(host_output)]
