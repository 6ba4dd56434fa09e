"""How often each specimen is caught: by `check`, and by the plain loops that other tools run.

A loop sends requests one at a time on a blocking stream. With one repeated input it compares each answer with its
first; with changing inputs, with the answer that a fresh context gives. It runs on the GPU where there is one.
"""

import argparse
from contextlib import closing

from bench_lib.drift.provocations import PROVOCATIONS
from bench_lib.drift.solo import Solo, open_solo
from bench_lib.drift.specimens import SPECIMENS, find_specimen
from bench_lib.jobs.machine import choose_runtime
from bench_lib.jobs.station import Setup, Station
from bench_lib.suite.flags import spec_from_flags
from bench_lib.tensors import Arrays

BATCH = 2


def plain_request(solo: Solo, number: int) -> Arrays:
    solo.prepare(number, outputs=None, scratch=None)
    solo.enqueue()
    solo.download()
    return solo.read()


def caught_by_repeating(setup: Setup, requests: int) -> bool:
    with open_solo(setup.rig) as solo:
        solo.prepare(0)
        first = plain_request(solo, 0)
        return any(setup.golden.judge.difference(first, plain_request(solo, 0)) for _ in range(requests))


def caught_by_changing(setup: Setup, requests: int) -> bool:
    expected = []
    for number in range(len(setup.rig.pool)):
        with open_solo(setup.rig) as fresh:
            expected.append(fresh.answer(number))
    with open_solo(setup.rig) as solo:
        solo.prepare(0)
        numbers = (request % len(expected) for request in range(requests))
        return any(setup.golden.judge.difference(expected[n], plain_request(solo, n)) for n in numbers)


def kinds_found(setup: Setup) -> set[str]:
    return {finding.kind for provoke in PROVOCATIONS.values() for finding in provoke(setup.subject)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--requests", type=int, default=200, help="of each loop, in each trial")
    arguments = parser.parse_args()
    with closing(Station(choose_runtime("auto"))) as station:

        def fresh(name: str) -> Setup:
            station.load(spec_from_flags(f"specimen:{name}"), find_specimen(name))
            return station.setup(BATCH)

        print(f"Trials of {arguments.trials} in which the fault showed, on {station.device.info.name}\n")
        print("| Specimen | Kind | `check` | Loop, one input | Loop, changing inputs | `check` on the twin |")
        print("|---|---|--:|--:|--:|--:|")
        for name, specimen in SPECIMENS.items():
            trials = [
                (
                    specimen.kind in kinds_found(fresh(name)),
                    caught_by_repeating(fresh(name), arguments.requests),
                    caught_by_changing(fresh(name), arguments.requests),
                    bool(kinds_found(fresh(f"{name}-fixed"))),
                )
                for _ in range(arguments.trials)
            ]
            counts = " | ".join(str(sum(column)) for column in zip(*trials, strict=True))
            print(f"| `{name}` | `{specimen.kind}` | {counts} |", flush=True)


if __name__ == "__main__":
    main()
