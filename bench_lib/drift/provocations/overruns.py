"""Paint the guard bytes around every buffer. They must neither change nor matter."""

from collections.abc import Iterator

import numpy as np

from bench_lib.drift.provocations.subject import Subject, describe
from bench_lib.drift.solo import PREFILL, ZEROS, Solo, open_solo
from bench_lib.findings import Finding
from bench_lib.runtimes.lane import GUARD_BYTES

_PROVOCATION = f"{GUARD_BYTES} bytes before and after each buffer were painted, in two patterns."


def guard_buffers(subject: Subject) -> Iterator[Finding]:
    answers = []
    for pattern in (ZEROS, PREFILL):  # Two, since a stray write may happen to store one of them.
        with open_solo(subject.rig) as solo:
            for _, before, after in solo.lane.guards:
                solo.stream.fill(before, pattern)
                solo.stream.fill(after, pattern)
            solo.answer(subject.emptiest)
            answers.append(solo.answer(subject.busiest))
            fault = _first_stray_write(solo, pattern)
        if fault:
            yield fault.with_arrays(inputs=subject.rig.pool[subject.busiest], actual=answers[-1])
            return
    yield from subject.compare("out-of-bounds", _PROVOCATION, subject.busiest, *answers)


def _first_stray_write(solo: Solo, pattern: int) -> Finding | None:
    seen = solo.lane.pin(GUARD_BYTES)
    for name, before, after in solo.lane.guards:
        for side, guard in (("before", before), ("after", after)):
            solo.stream.download(seen, guard)
            solo.stream.synchronize()
            if (changed := np.flatnonzero(seen.array != pattern)).size:
                offset = guard.address + int(changed[0]) - (before.address + GUARD_BYTES)
                size_bytes = after.address - before.address - GUARD_BYTES
                message = (
                    f'{changed.size} bytes {side} "{name}" were overwritten, '
                    f"the first at offset {offset:,} of a buffer of {size_bytes:,} bytes."
                )
                evidence = {
                    "output": name,
                    "index": offset,
                    "expected": pattern,
                    "actual": int(seen.array[changed[0]]),
                }
                return describe("out-of-bounds", message, _PROVOCATION).replace(evidence=evidence)
    return None
