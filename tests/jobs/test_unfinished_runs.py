"""What history makes of a run that was cut short."""

import pytest

from bench_lib.history.verdict import judge_store
from bench_lib.report.headline import night_headline
from tests.history.nights import Nights

CUT_OFF = {"slower": {"detector": 3}, "fields": {"detector": {"stopped": None}}}
LOST = {"fields": {"detector": {"status": "failed", "reason": "the GPU has gone"}}}


def judged(nights):
    return judge_store(nights.store, nights.runs, pytest.fail)[0]


@pytest.fixture
def nights(tmp_path):
    nights = Nights(tmp_path)
    nights.add(12)
    return nights


@pytest.mark.parametrize("night", [CUT_OFF, LOST])
def test_cells_that_were_cut_off_or_lost_raise_no_alarm(nights, night):
    run = nights.add(**night)
    assert judged(nights).failing
    run.cells = [result.replace(lost=result.status == "failed") for result in run.cells]
    run.save_header(finished=None)
    assert not judged(nights).alerts


def test_a_cell_that_was_settled_counts_even_so(nights):
    nights.add(slower={"detector": 3}, fields={"detector": {"stopped": "margin"}}).save_header(finished=None)
    assert judged(nights).failing


def test_a_run_that_was_cut_off_before_its_first_cell_is_no_fault(nights):
    run = nights.add()
    run.cells = []
    run.save_header(finished=None)
    assert night_headline(judged(nights))[:2] == ("warn", "This run did not finish")
