"""The verdict on two runs that took turns. Their timings are made up."""

from dataclasses import replace

import numpy as np
import pytest

from bench_lib.findings import CheckResult
from bench_lib.history.compare import AGAINST_A, compare_pairs
from bench_lib.history.pairs import paired_margin, seems_to_differ
from bench_lib.report.comparison import comparison_markdown
from bench_lib.results import REQUEST_ROW, CellResult
from bench_lib.store.store import Store
from tests.history.nights import CPU, GPU

STEADY = np.ones(8)


def add_cell(run, times_ms, model="m", streams=1, rounds=1, **fields):
    """A request in each turn."""
    requests = np.zeros(len(times_ms), [*REQUEST_ROW.descr, ("turn", "i4")])
    requests["latency_ms"] = requests["end_to_end_ms"] = times_ms
    requests["turn"] = range(len(times_ms))
    figures = {"status": "ok", "samples_per_s": 1e3, "latency_p50_ms": 1, "stopped": "margin"} | fields
    run.save_round(CellResult(model=model, batch=1, streams=streams, rounds=rounds, **figures), requests, [])
    run.save_check(CheckResult(model=model, batch=1, check=AGAINST_A, outcome="passed", reason=""))


@pytest.fixture
def runs(tmp_path):
    return [Store(tmp_path).create_run("run", GPU) for _ in "AB"]


def compared(runs, times_a, times_b, **of_b):
    add_cell(runs[0], times_a)
    add_cell(runs[1], times_b, **of_b)
    return compare_pairs(*runs)


def mark(comparison):
    return comparison_markdown(comparison).splitlines()[0].removeprefix("### streambench: ")


@pytest.mark.parametrize(("slowdown", "answer"), [(1.0, "same"), (1.1, "slower"), (0.9, "faster")])
def test_drift_and_one_disturbed_turn_decide_nothing(runs, slowdown, answer):
    drift = np.linspace(1, 2, 8)
    (cell,) = compared(runs, drift, slowdown * drift * [1, 1.01, 1.4, 0.99, 1, 1.005, 1, 0.995]).cells
    assert cell.answer == answer
    assert cell.latency_p50.interval[0] < slowdown < cell.latency_p50.interval[1]


@pytest.mark.parametrize(("again", "answer"), [(1.06, "slower"), (1.0, "cannot tell")])
def test_a_slowdown_must_hold_in_the_second_pair_of_processes(runs, again, answer):
    compared(runs, np.ones(50), np.full(50, 1.06))
    for run, time_ms in zip(runs, (1, again), strict=True):
        add_cell(run, np.full(50, time_ms), rounds=2)
    assert compare_pairs(*runs).cells[0].answer == answer


@pytest.mark.parametrize(
    ("first", "again", "answer"),
    [
        (3.0, [1.2], "slower"),
        (1.07, [1.5], "slower"),
        (1.2, [0.2, 7.0], "slower"),
        (0.3, [0.8], "faster"),
        (1.2, [1.03], "cannot tell"),
        (1.2, [0.8], "cannot tell"),
    ],
)
def test_two_measurements_that_differ_only_in_how_much_still_decide(runs, first, again, answer):
    compared(runs, np.ones(8), np.full(8, first))
    add_cell(runs[0], np.ones(8), rounds=2)
    add_cell(runs[1], np.resize(again, 8), rounds=2)
    assert seems_to_differ(*runs, runs[0].cells[0].cell) == (answer != "cannot tell")
    assert compare_pairs(*runs).cells[0].answer == answer


def test_two_noisy_measurements_that_lean_one_way_decide_nothing(runs):
    for rounds in (1, 2):
        add_cell(runs[0], np.ones(8), rounds=rounds)
        add_cell(runs[1], np.tile([0.6, 2.0], 4), rounds=rounds)
    assert compare_pairs(*runs).cells[0].answer == "cannot tell"


def test_a_rare_long_stall_of_b_is_not_called_the_same_and_earns_more_rounds(runs):
    (cell,) = compared(runs, np.ones(100), np.tile([1] * 49 + [11], 2)).cells
    assert cell.answer == "cannot tell"
    assert cell.throughput.interval[0] <= 1 / 1.2
    assert paired_margin(*runs, runs[0].cells[0].cell) > 0.1


def test_stalls_that_only_both_halves_together_prove_count(runs):
    for rounds, stalls in ((1, 3), (2, 5)):
        add_cell(runs[0], np.ones(100), rounds=rounds)
        add_cell(runs[1], [6] * stalls + [1] * (100 - stalls), rounds=rounds)
    assert compare_pairs(*runs).cells[0].answer == "slower"


@pytest.mark.parametrize(
    ("device", "slowdown", "limit", "answer"),
    [
        (GPU, 1.021, "compute", "slower"),
        (CPU, 1.021, "compute", "same"),
        (CPU, 1.04, "compute", "slower"),
        (CPU, 1.04, "harness", "cannot tell"),
        (GPU, 1.04, "enqueue", "cannot tell"),
        (CPU, 1.1, "harness", "slower"),
    ],
)
def test_a_process_may_be_unlucky_and_most_where_python_sets_the_pace(
    tmp_path, device, slowdown, limit, answer
):
    runs = [Store(tmp_path).create_run("run", device) for _ in "AB"]
    add_cell(runs[0], STEADY, limit=limit)
    add_cell(runs[1], slowdown * STEADY, limit=limit)
    assert compare_pairs(*runs).cells[0].answer == answer


def test_a_stranger_that_only_b_noticed_excuses_nothing(runs):
    assert compared(runs, STEADY, 1.1 * STEADY, shared_gpu=True).exit_status == 1


def test_stalls_that_only_b_has_are_not_trimmed_away(runs):
    (cell,) = compared(runs, np.ones(100), np.tile([1] * 9 + [3], 10)).cells
    assert cell.answer == "slower"
    assert cell.throughput.ratio == pytest.approx(1 / 1.2)


@pytest.mark.parametrize("of_b", [{"stopped": "overloaded"}, {"stopped": None, "status": "failed"}])
def test_a_cell_that_only_b_cannot_serve_fails(runs, of_b):
    comparison = compared(runs, STEADY, STEADY, **of_b)
    assert comparison.exit_status == 1
    assert comparison.cells[0].answer != "same"


def test_two_overloaded_sides_were_not_compared(runs):
    for run in runs:
        add_cell(run, [1.0], stopped="overloaded")
    assert compare_pairs(*runs).exit_status == 3


@pytest.mark.parametrize(
    ("of_a", "of_b", "status", "said"),
    [
        ([], [], 0, "Passed"),
        ([], [("added", 1)], 0, "Passed in part"),
        ([("removed", 1)], [], 0, "Passed in part"),
        ([("old", 1)], [("new", 1)], 3, "Could not compare"),
        ([("other", 1)], [("other", 2)], 3, "Could not compare"),
    ],
)
def test_one_model_that_is_the_same_does_not_speak_for_the_others(runs, of_a, of_b, status, said):
    for run, cells in zip(runs, (of_a, of_b), strict=True):
        for model, streams in cells:
            add_cell(run, STEADY, model, streams)
    comparison = compared(runs, STEADY, STEADY)
    assert (comparison.exit_status, mark(comparison)) == (status, said)
    assert all(model in " ".join(comparison.not_compared) for model, _ in of_a + of_b)


def test_a_comment_without_the_scenarios_is_a_pass_only_in_part(runs):
    comparison = replace(compared(runs, STEADY, STEADY), left_out=["scenarios are left out"])
    assert mark(comparison) == "Passed in part"
