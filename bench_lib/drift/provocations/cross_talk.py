"""Start several contexts at the same instant. From outside, memory that they share shows in no other way."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from bench_lib.drift.provocations.subject import Subject, describe
from bench_lib.drift.solo import Solo
from bench_lib.findings import Finding

RELEASES = 12
# An enqueue that synchronises returns only after the release, so the release cannot wait for it for long.
ENQUEUE_PATIENCE_S = 0.02


def release_together(subject: Subject) -> Iterator[Finding]:
    provocation = (
        f"{subject.lanes} lanes with different inputs were released together, up to {RELEASES} times."
    )
    numbers = [subject.busiest, subject.emptiest, *subject.others][: subject.lanes]
    # On blocking streams, so that work which escapes to the legacy stream is not mistaken for this fault.
    with subject.rig.open_lanes(subject.lanes, blocking=True) as lanes:
        solos = [Solo(lane) for lane in lanes]
        trials = list(zip(solos, numbers, strict=True))
        for solo, number in trials:
            solo.answer(number)
        alone = [solo.answer(number) for solo, number in trials]
        for _ in range(RELEASES):
            if not _race(subject, trials):
                yield describe(
                    "inconclusive", "the gate timed out before the lanes were released.", provocation
                )
                return
            for (solo, number), expected in zip(trials, alone, strict=True):
                solo.download()
                for fault in subject.compare("cross-talk", provocation, number, expected, solo.read()):
                    if subject.golden.judge.difference(expected, solo.answer(number)):
                        message = "the answer to one input keeps changing even alone, which hides cross-talk."
                        fault = describe("inconclusive", message, provocation)
                    yield fault.replace(streams=subject.lanes)
                    return


def _race(subject: Subject, trials: Sequence[tuple[Solo, int]]) -> bool:
    """One request on each lane. False if the gate timed out."""
    device = subject.rig.device
    for solo, number in trials:
        solo.prepare(number)
    device.synchronize()
    with (
        closing(device.create_stream()) as starter,
        closing(device.create_event()) as start,
        ThreadPoolExecutor(len(trials), "lane", device.attach_thread) as threads,
        closing(starter.hold(subject.gate_timeout_s)) as gate,
    ):
        starter.record(start)
        for solo, _ in trials:
            solo.stream.wait(start)
        enqueues = [threads.submit(solo.enqueue) for solo, _ in trials]
        wait(enqueues, ENQUEUE_PATIENCE_S)
    for enqueue in enqueues:
        enqueue.result()
    device.synchronize()
    return not gate.timed_out
