"""Change what lies in memory before a request. A right answer depends on its input alone."""

from collections.abc import Iterator

import numpy as np

from bench_lib.drift.provocations.subject import Subject
from bench_lib.drift.solo import PREFILL, ZEROS, open_solo
from bench_lib.findings import Finding
from bench_lib.tensors import Arrays, pack

PREDECESSORS = 3


def prefill_outputs(subject: Subject) -> Iterator[Finding]:
    provocation = f"One input ran over outputs filled with zeros, and then with the byte {PREFILL:#x}."
    for number, expected, actual in _over_prefills(subject, outputs=PREFILL, scratch=ZEROS):
        if difference := subject.golden.judge.difference(expected, actual):
            index = difference.index
            untouched = index is not None and _is_prefill(np.asarray(actual[difference.output][index]))
            kind = "unwritten-output" if untouched else "uninitialised-read"
            yield from subject.compare(kind, provocation, number, expected, actual)
            return


def prefill_scratch(subject: Subject) -> Iterator[Finding]:
    if not subject.rig.layout.scratch_bytes:
        return
    provocation = f"One input ran over scratch memory filled with zeros, and then with the byte {PREFILL:#x}."
    for number, expected, actual in _over_prefills(subject, outputs=ZEROS, scratch=PREFILL):
        for fault in subject.compare("uninitialised-read", provocation, number, expected, actual):
            yield fault
            return


def change_predecessor(subject: Subject) -> Iterator[Finding]:
    number = subject.emptiest
    with open_solo(subject.rig) as control:
        expected = control.answer(number)
    with open_solo(subject.rig) as solo:
        solo.prepare(number)
        for predecessor in [subject.busiest, *subject.others][:PREDECESSORS]:
            solo.answer(predecessor, outputs=None, scratch=None)
            actual = solo.answer(number, outputs=None, scratch=None)
            provocation = (
                f"The emptiest input ran first on a context, and then after input {predecessor} on another."
            )
            for fault in subject.compare("stale-output", provocation, number, expected, actual):
                yield fault.with_arrays(predecessor=subject.rig.pool[predecessor])
                return


def _over_prefills(subject: Subject, outputs: int, scratch: int) -> Iterator[tuple[int, Arrays, Arrays]]:
    """Each input's answer over zeros, and over the given bytes. A branch may skip a write for only some."""
    numbers = (subject.emptiest, subject.busiest)
    with open_solo(subject.rig) as control:
        expected = [control.answer(number) for number in numbers]
    with open_solo(subject.rig) as solo:
        actual = [solo.answer(number, outputs, scratch) for number in numbers]
    return zip(numbers, expected, actual, strict=True)


def _is_prefill(element: np.ndarray) -> bool:
    return bool((pack(element) == PREFILL).all())
