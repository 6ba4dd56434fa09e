import pytest

from bench_lib.errors import InputError
from bench_lib.history.compare import compare_runs, find_run
from bench_lib.results import Cell
from tests.history.nights import CPU, Nights, grid

FIRST, SECOND, THIRD, FOURTH = grid(["detector"])


def compare_last_two(nights):
    return compare_runs(*nights.runs[-2:], nights.runs, pytest.fail)


def test_each_cell_is_slower_faster_the_same_or_unknown(tmp_path):
    nights = Nights(tmp_path, grid(["detector"]))
    nights.add(12)
    nights.add(slower={FIRST: 1.25, SECOND: 0.8}, fields={FOURTH: {"status": "failed", "reason": "crashed"}})
    cells = compare_last_two(nights).cells
    assert [cell.answer for cell in cells] == ["slower", "faster", "same", "cannot tell"]
    low, high = cells[0].throughput.interval
    assert 0.75 < low < 0.8 < high < 0.85
    assert cells[3].note == "failed in B: crashed"


def test_runs_without_a_cell_that_both_measured_are_no_pass(tmp_path):
    nights = Nights(tmp_path, [FIRST])
    nights.add()
    nights.add(fields={FIRST: {"status": "failed", "reason": "crashed"}})
    assert compare_last_two(nights).exit_status == 3


@pytest.mark.parametrize(("failures", "status"), [(1, 3), (2, 0)])
def test_a_cell_that_has_begun_to_fail_is_no_pass_beside_others(tmp_path, failures, status):
    nights = Nights(tmp_path, [FIRST, SECOND])
    nights.add()
    nights.add(failures, fields={FIRST: {"status": "failed", "reason": "crashed"}})
    assert compare_last_two(nights).exit_status == status


def test_a_noisy_history_widens_the_interval(tmp_path):
    nights = Nights(tmp_path, noise=0.1)
    nights.add(20)
    assert {cell.answer for cell in compare_last_two(nights).cells} == {"cannot tell"}


def test_among_many_unchanged_cells_chance_makes_none_slower_or_faster(tmp_path):
    nights = Nights(tmp_path, grid(map(str, range(15))), noise=0.02)
    nights.add(30)
    cells = compare_last_two(nights).cells
    assert any(cell.throughput.interval[1] < 1 or cell.throughput.interval[0] > 1 for cell in cells)
    assert not {"slower", "faster"} & {cell.answer for cell in cells}


def test_a_throttled_run_is_not_called_slower(tmp_path):
    nights = Nights(tmp_path, [FIRST])
    nights.add()
    nights.add(slower={FIRST: 1.5}, fields={FIRST: {"throttled_share": 0.5}})
    (cell,) = compare_last_two(nights).cells
    assert (cell.answer, cell.note) == ("cannot tell", "B was throttled or shared its GPU")


def test_differences_of_machine_and_method_are_named(tmp_path):
    nights = Nights(tmp_path)
    nights.add()
    nights.add(environment=CPU, models={"encoder": {"method": {"transfers": False}}})
    named = {change.what for change in compare_last_two(nights).differences}
    assert {"runtime", "device", "host", "transfers of encoder"} <= named


def test_two_lone_models_are_compared_whatever_their_names(tmp_path):
    nights = Nights(tmp_path, [Cell("fp32", 1, 1)])
    nights.add(kind="run")
    nights.cells = [Cell("int8", 1, 1)]
    nights.add(kind="run", slower={"int8": 0.5})
    assert [cell.answer for cell in compare_last_two(nights).cells] == ["faster"]
    nights.cells = [Cell("int8", 2, 1)]
    nights.add(kind="run")
    with pytest.raises(InputError, match="no cell in common"):
        compare_last_two(nights)


def test_a_run_is_found_by_place_id_folder_or_commit(tmp_path):
    nights = Nights(tmp_path)
    first, second, third = nights.add(), nights.add(), nights.add(commit="b" * 40)
    names = {
        "latest": third,
        "previous": second,
        "aaaaaaa": second,
        "20250101": first,
        str(first.folder): first,
    }
    assert {name: find_run(nights.runs, name) for name in names} == names
    with pytest.raises(InputError, match="fits 3 runs"):
        find_run(nights.runs, "2025")
    with pytest.raises(InputError, match="no run has"):
        find_run(nights.runs, "cccc")
    with pytest.raises(InputError, match="no previous run"):
        find_run([first], "previous")
