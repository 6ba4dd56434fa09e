from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd

from bench_lib.checks.golden import record_golden
from bench_lib.measure import turns
from bench_lib.measure.diagnosis import limit
from bench_lib.measure.round import Entry, Window
from bench_lib.measure.verifier import GoldenBytes
from bench_lib.results import REQUEST_ROW
from bench_lib.suite.spec import Options
from tests.workloads import Scripted, double, setup_of


@contextmanager
def opened(device, workload, **options):
    with setup_of(device, workload) as setup:
        expected = GoldenBytes(setup, record_golden(setup))
        entry = Entry(setup, expected, Options(**options), Window(1, 1, 1, 0.0), graph=False)
        with (in_turns := turns.RoundInTurns(entry)).cleanup:
            yield in_turns


def test_wrong_answers_are_pinned_to_their_own_turn(host):
    errors = [0]

    def compute(x, y, context):
        double(x, y, context)
        y += errors[-1]

    with opened(host, Scripted(compute)) as in_turns:
        for error in (0, 1, 0):
            errors.append(error)
            in_turns.take_turn(0)
        measured = in_turns.end()
    assert measured.requests["turn"].tolist() == [1, 1, 2, 2, 3, 3]
    assert np.flatnonzero(measured.requests["wrong"]).tolist() == [2, 3]
    assert measured.findings[0].evidence["request"] == 2


def test_a_turn_ends_only_once_the_engines_threads_have_stopped_spinning(host, monkeypatch):
    with opened(host, Scripted(), cpu_threads=2) as in_turns:
        cpu_s, naps = iter([0, 1, 1, 2, 2, 2]), []
        monkeypatch.setattr(turns, "time", SimpleNamespace(process_time=cpu_s.__next__, sleep=naps.append))
        in_turns.take_turn(0)
    assert len(naps) == 3


def test_a_side_that_cannot_keep_its_rate_takes_no_other_turn(host):
    with opened(host, Scripted(), rate=1e7) as in_turns:
        assert in_turns.take_turn(1e-6) is None
        assert in_turns.end().overloaded


def test_the_other_sides_turn_is_no_time_lost_to_the_harness():
    requests = pd.DataFrame(np.zeros(4, REQUEST_ROW)).assign(round=1, turn=[1, 1, 2, 2], compute_ms=1.0)
    requests = requests.assign(submitted_s=[0, 0, 1, 1], compute_start_s=[0, 0.0012, 1, 1.0012])
    assert limit(requests, 1.2, copies_overlap=True) == "compute"
    assert limit(requests.drop(columns="turn"), 1.2, copies_overlap=True) == "harness"
