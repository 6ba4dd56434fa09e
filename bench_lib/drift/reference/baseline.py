"""Ask the engine a baseline's questions, and compare its answers with those of that day."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench_lib.drift.reference.case import Case, ask
from bench_lib.drift.reference.referee import Answers, doubts, outputs_named
from bench_lib.drift.reference.tolerance import PRECISIONS, coarsest
from bench_lib.errors import EngineError, InputError
from bench_lib.findings import Finding

BASELINE_REQUESTS = 3
PROVOCATION = "Gave the engine the inputs of its baseline."


@dataclass(frozen=True)
class Sitting:
    """Some requests, and what the engine answers today."""

    requests: Answers
    answers: Answers
    precision: str
    findings: Sequence[Finding] = ()


def first_sitting(case: Case) -> Sitting:
    return Sitting(case.requests[:BASELINE_REQUESTS], case.answers[:BASELINE_REQUESTS], case.precision.name)


def resit(case: Case, requests: Answers, expected: Answers, precision: str) -> Sitting | None:
    """None if the model no longer takes these inputs."""
    forms = [
        {name: (array.dtype, array.ndim) for name, array in pool[0].items()}
        for pool in (requests, case.requests)
    ]
    if forms[0] != forms[1]:
        return None
    try:
        answers = ask(case.rig.device, case.workload, requests)
    except (InputError, EngineError):
        if all(array.shape == case.requests[0][name].shape for name, array in requests[0].items()):
            raise
        return None
    findings = list(_compare(case, requests, expected, answers, precision))
    return Sitting(requests, answers, case.precision.name, findings)


def _compare(
    case: Case, requests: Answers, expected: Answers, answers: Answers, precision: str
) -> Iterator[Finding]:
    referee = case.referee(coarsest([case.precision, PRECISIONS.get(precision, case.precision)]), case.itself)
    verdicts = referee.verdicts(expected, answers)
    drift = Finding(kind="baseline-drift", severity="error", message="", provocation=PROVOCATION)
    if verdicts and verdicts[0].is_wrong:
        number = verdicts[0].request
        drift = drift.replace(
            message=verdicts[0].describe("the baseline") + ".", evidence=verdicts[0].evidence()
        )
        yield drift.with_arrays(inputs=requests[number], expected=expected[number], actual=answers[number])
    elif lost := [name for name in expected[0] if name not in answers[0]]:
        yield drift.replace(message=f"the model no longer has the {outputs_named(lost)} of the baseline.")
    elif new := [name for name in answers[0] if name not in expected[0]]:
        yield drift.replace(
            severity="warning", message=f"the baseline has no answers for the new {outputs_named(new)}."
        )
    yield from doubts(verdicts, PROVOCATION, referee.precision)
