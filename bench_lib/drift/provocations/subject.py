"""The black box under test, and the form that findings about it take."""

from collections.abc import Iterator
from time import perf_counter

from bench_lib.drift.detections import busyness
from bench_lib.drift.golden import Golden
from bench_lib.drift.provocations.remedies import REMEDIES
from bench_lib.drift.solo import open_solo
from bench_lib.findings import Finding
from bench_lib.runtimes.lane import Rig
from bench_lib.tensors import Arrays

# Room for a busy host to queue a request, and for a slow engine to finish one.
GATE_TIMEOUT_S = 0.6
GATE_TIMEOUT_REQUESTS = 20


class Subject:
    def __init__(self, rig: Rig, golden: Golden, lanes: int) -> None:
        self.rig = rig
        self.golden = golden
        self.lanes = max(lanes, 2)
        rig.require_requests(self.lanes)
        self.busiest, self.emptiest, *self.others = self._inputs_by_contrast()
        with open_solo(rig) as solo:
            solo.answer(self.emptiest)
            start_s = perf_counter()
            solo.answer(self.busiest)
            self.request_s = perf_counter() - start_s
        self.gate_timeout_s = GATE_TIMEOUT_S + GATE_TIMEOUT_REQUESTS * self.request_s

    def compare(
        self, kind: str, provocation: str, number: int, expected: Arrays, actual: Arrays
    ) -> Iterator[Finding]:
        """An error if the two answers to the pool's input of that number differ."""
        if difference := self.golden.judge.difference(expected, actual):
            found = describe(kind, f"{difference}.", provocation)
            found = found.replace(evidence={"input": number} | difference.evidence())
            yield found.with_arrays(inputs=self.rig.pool[number], expected=expected, actual=actual)

    def _inputs_by_contrast(self) -> list[int]:
        """The busiest input, then the emptiest whose answer can be told from it, then the rest."""
        answers, judge = self.golden.answers, self.golden.judge
        *rest, busiest = sorted(range(len(answers)), key=lambda n: busyness(answers[n], judge.detections))
        rest.sort(key=lambda number: judge.difference(answers[busiest], answers[number]) is None)
        return [busiest, *rest]


def describe(kind: str, message: str, provocation: str) -> Finding:
    severity, cause, cure = REMEDIES[kind]
    return Finding(
        kind=kind, severity=severity, message=message, provocation=provocation, cause=cause, cure=cure
    )
