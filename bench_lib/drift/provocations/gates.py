"""Hold one stream, so that work which is not ordered with the lane is certain to run at the wrong time."""

from collections.abc import Iterator
from contextlib import closing
from time import perf_counter, sleep

from bench_lib.drift.provocations.subject import Subject, describe
from bench_lib.drift.solo import PREFILL, Solo, open_solo
from bench_lib.findings import Finding
from bench_lib.tensors import Arrays

# How long stray work gets to run ahead. Nothing can wait for a stream that only the engine knows.
HEAD_START_S = 0.12


def hold_lane(subject: Subject) -> Iterator[Finding]:
    """Work on another stream runs too early: on the last request's input, and before the prefill.

    The download is queued behind the gate too, so it follows hard on the lane and outruns work left unjoined.
    """
    provocation = (
        "The lane was held, with a new input and a prefill of outputs and scratch queued behind the gate."
    )
    with open_solo(subject.rig, blocking=False) as solo:
        solo.answer(subject.emptiest)  # Also loads every kernel, which would block behind a gate.
        with closing(solo.stream.hold(subject.gate_timeout_s)) as gate:
            solo.prepare(subject.busiest, PREFILL, PREFILL)
            start_s = perf_counter()
            solo.enqueue()
            enqueue_s = perf_counter() - start_s
            solo.download()
            sleep(HEAD_START_S + subject.request_s)
        actual = solo.read()
    if gate.timed_out and enqueue_s > subject.gate_timeout_s / 2:
        yield describe(
            "host-sync", "enqueue did not return until the stream's earlier work had run.", provocation
        )
    yield from _verdict(subject, provocation, actual, timed_out=gate.timed_out, held="the lane")


def hold_legacy_stream(subject: Subject) -> Iterator[Finding]:
    """Work on the legacy stream, or on a blocking one, runs too late: after the answer has been read."""
    provocation = "The legacy stream was held while a whole request ran on a non-blocking lane."
    with open_solo(subject.rig, blocking=False) as solo:
        solo.answer(subject.emptiest)
        with closing(subject.rig.device.legacy_stream.hold(subject.gate_timeout_s)) as gate:
            solo.prepare(subject.busiest, PREFILL, PREFILL)
            solo.enqueue()
            solo.download()
            actual = solo.read()
    yield from _verdict(subject, provocation, actual, timed_out=gate.timed_out, held="the legacy stream")


def hold_neighbour(subject: Subject) -> Iterator[Finding]:
    """A lane that cannot finish while another is held will not overlap with it either."""
    with subject.rig.open_lanes(2, blocking=True) as (neighbour, lane):
        solo = Solo(lane)
        solo.answer(subject.busiest)
        with closing(neighbour.stream.hold(subject.gate_timeout_s)) as gate:
            solo.enqueue()
            solo.stream.synchronize()
    if gate.timed_out:
        yield describe(
            "serialises",
            "a request on one blocking stream waited for work on another.",
            "One of two lanes on blocking streams was held, and a request was sent to the other.",
        )


def _verdict(
    subject: Subject, provocation: str, actual: Arrays, *, timed_out: bool, held: str
) -> Iterator[Finding]:
    with open_solo(subject.rig) as control:
        control.answer(subject.emptiest)
        expected = control.answer(subject.busiest, PREFILL, PREFILL)
    faults = list(subject.compare("off-stream-work", provocation, subject.busiest, expected, actual))
    yield from faults
    if timed_out and not faults:
        message = f"the gate on {held} timed out, so work on other streams is not ruled out."
        yield describe("inconclusive", message, provocation)
