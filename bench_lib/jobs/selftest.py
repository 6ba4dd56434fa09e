"""Prove, on this machine's device, that `check` catches every specimen and passes every twin."""

from contextlib import closing

from bench_lib.drift.specimens import SPECIMENS
from bench_lib.jobs.checking import CHECK_ENVIRONMENT, check_batch
from bench_lib.jobs.loss import loss_as_error
from bench_lib.jobs.progress import Progress
from bench_lib.jobs.seats import Seat
from bench_lib.jobs.target import find_target
from bench_lib.record import Record
from bench_lib.suite.flags import spec_from_flags

BATCH = 2


class SpecimenResult(Record):
    name: str
    expected: str
    found: list[str]
    twin_found: list[str]
    twin_clean: bool

    @property
    def caught(self) -> bool:
        return self.expected in self.found


def run_selftest(seat: Seat, progress: Progress) -> list[SpecimenResult]:
    with loss_as_error(), closing(seat.worker(CHECK_ENVIRONMENT)) as worker:

        def kinds_found(name: str) -> list[str]:
            target = find_target(spec_from_flags(f"specimen:{name}"), seat.environment.runtime, None)
            worker.load(target.spec, target.origin)
            return list(
                dict.fromkeys(finding.kind for finding in check_batch(worker, target, BATCH, progress))
            )

        results = []
        for name, specimen in SPECIMENS.items():
            found, twin_found = kinds_found(name), kinds_found(f"{name}-fixed")
            results.append(
                SpecimenResult(
                    name=name,
                    expected=specimen.kind,
                    found=found,
                    twin_found=twin_found,
                    twin_clean=not twin_found,
                )
            )
    return results
