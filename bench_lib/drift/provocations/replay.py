"""Capture with one input, and replay with others."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from bench_lib.drift.provocations.subject import Subject
from bench_lib.drift.solo import PREFILL, open_solo
from bench_lib.errors import CaptureError
from bench_lib.findings import Finding


def replay_graph(subject: Subject) -> Iterator[Finding]:
    try:
        yield from replay_faults(subject)
    except CaptureError:
        return  # Correct engines may refuse capture, and then there is no replay to be wrong.


def replay_faults(subject: Subject) -> list[Finding]:
    """Raises `CaptureError` if the engine cannot be captured."""
    numbers = [subject.busiest, *subject.others[:1], subject.emptiest]
    with open_solo(subject.rig, blocking=False) as solo:
        solo.answer(subject.emptiest)
        with closing(solo.stream.capture(solo.enqueue)) as graph:
            replay = partial(graph.launch, solo.stream)
            replayed = [solo.answer(number, PREFILL, PREFILL, replay) for number in numbers]
    with open_solo(subject.rig) as control:
        control.answer(subject.emptiest)
        enqueued = [control.answer(number, PREFILL, PREFILL) for number in numbers]
    provocation = (
        "A graph was captured with one input and replayed with others, beside plain enqueues of the same."
    )
    trials = zip(numbers, enqueued, replayed, strict=True)
    return [fault for trial in trials for fault in subject.compare("graph-mismatch", provocation, *trial)][:1]
