import pytest

from tests.history.nights import Nights, grid
from tests.report.reading import visible_text


@pytest.fixture
def slow_run(tmp_path):
    nights = Nights(tmp_path / "reports", grid(batches=[1], streams=[1]))
    nights.add(12)
    return nights.add(slower={"detector": 1.25}, models={"detector": {"sha256": "2" * 64}})


def test_regressions_reads_rates_from_a_csv(tmp_path, streambench):
    rows = [
        f"{name},night-{n},{rate + n % 3}"
        for n in range(20)
        for name, rate in [("yolo", 1000 if n < 12 else 800), ("bert", 500)]
    ]
    (tmp_path / "history.csv").write_text("\n".join(["series,run,value", *rows, "new,night-19,5"]))
    found = streambench("regressions", "history.csv", "--higher-is-better", "--json", status=1).json
    (entry,) = found["regressions"]
    assert (entry["series"], entry["run"], round(entry["change"], 2)) == ("yolo", "night-12", 0.2)
    assert found["too_short"] == ["new"]
    as_times = streambench("regressions", "history.csv").stdout
    assert "improved: yolo: 20% better" in as_times
    assert "Too little history to judge 1 series" in as_times


@pytest.mark.parametrize(
    ("others", "slow_runs", "listed"),
    [
        pytest.param({12}, 2, "unproven", id="a bad night"),
        pytest.param({12}, 3, "regressions", id="outlasted"),
        pytest.param({0}, 1, "regressions", id="a cold start"),
        pytest.param({5, 12, 16, 23}, 1, "regressions", id="flips"),
    ],
)
def test_a_csv_waits_for_a_third_run_only_where_other_series_have_spiked(
    tmp_path, streambench, others, slow_runs, listed
):
    slow = dict.fromkeys("abc", others) | {"yolo": range(30 - slow_runs, 30)}
    rows = [f"{name},{n},{100 + 30 * (n in slow[name]) + n % 3 / 10}" for name in slow for n in range(30)]
    (tmp_path / "history.csv").write_text("\n".join(["series,run,value", *rows]))
    found = streambench("regressions", "history.csv", "--json", status=int(listed == "regressions")).json
    assert [entry["series"] for entry in found[listed]] == ["yolo"]
    if listed == "unproven":
        assert "in 4 series, and 1 unproven slowdown." in streambench("regressions", "history.csv").stdout


def test_a_shorter_series_that_may_count_its_own_runs_still_fails(tmp_path, streambench):
    rows = [f"old,{n},100" for n in range(60)] + [f"young,{n},{100 + 20 * (n >= 20)}" for n in range(30)]
    (tmp_path / "history.csv").write_text("\n".join(["series,run,value", *rows]))
    (found,) = streambench("regressions", "history.csv", "--json", status=1).json["regressions"]
    assert (found["series"], found["note"]) == ("young", "This series may have ended with run 29.")


def test_regressions_totals_stairs_and_leaves_out_a_series_that_has_ended(tmp_path, streambench):
    rows = [f"stairs,{n:02}c0ffee,{100 + 4 * (n // 20) + n % 3 / 10}" for n in range(60)]
    rows += [f"retired,{n:02}c0ffee,{100 + 20 * (n // 20) + n % 3 / 10}" for n in range(40)]
    (tmp_path / "history.csv").write_text("\n".join(["series,run,value", *rows]))
    found = streambench("regressions", "history.csv", "--json", status=1).json
    assert [(each["series"], round(each["total"], 2)) for each in found["regressions"]] == [
        ("stairs", 0.08)
    ] * 2
    assert [each["note"] for each in found["ended"]] == ["This series ended with run 39c0ffee."]
    text = streambench("regressions", "history.csv", status=1).stdout
    assert "worse in all" in text
    assert "Not counted: 1 regression in series that have ended." in text


def test_a_regression_stands_until_someone_accepts_it(tmp_path, streambench, slow_run):
    entries = streambench("regressions", "--json", status=1).json["regressions"]
    (entry,) = [each for each in entries if each["series"] == "detector, batch 1, 1 stream: throughput"]
    assert (entry["run"], entry["changed"]) == (
        slow_run.header.id,
        ["model file of detector: 1111111111 → 2222222222"],
    )
    assert entry["interval"][0] < 0.2 < entry["interval"][1]

    assert "It has: detector, encoder" in streambench("accept", "detektor", status=2).stderr
    streambench("accept", "--by", "Ada", "--reason", "larger backbone")
    assert "Ada: larger backbone" in streambench("regressions").stdout
    assert "Accepted by Ada" in visible_text(tmp_path / "reports/index.html")
    assert "Nothing to accept" in streambench("accept").stdout


def test_a_lost_night_does_not_pass_for_one_without_regressions(streambench, slow_run):
    (slow_run.folder / "cells.json").write_text("")
    assert "may hide a regression" in streambench("regressions", status=3).stderr


def test_compare_exits_1_for_a_slower_cell(streambench, slow_run):
    said = streambench("compare", "previous", "latest", status=1).stdout
    assert "differs: model file of detector" in said
    assert "1 slower, 1 same." in said
    cells = streambench("compare", "latest", "previous", "--json").json["cells"]
    assert [cell["answer"] for cell in cells] == ["faster", "same"]


@pytest.mark.slow
def test_report_rebuilds_every_page_from_the_runs_alone(tmp_path, streambench, slow_run):
    assert "1 regression" in streambench("report", process=True).stdout
    store = tmp_path / "reports"
    assert len(list(store.glob("runs/*/index.html"))) == 13
    assert 'href="asv/html/index.html"' in (store / "index.html").read_text()


@pytest.mark.parametrize(
    "arguments", [["regressions"], ["compare", "previous", "latest"], ["accept"], ["report"]]
)
def test_an_empty_store_is_explained_and_left_alone(tmp_path, streambench, arguments):
    assert "holds no runs" in streambench(*arguments, status=2).stderr
    assert not (tmp_path / "reports").exists()


def test_the_dots_of_a_pasted_accept_command_are_no_reason(streambench, slow_run):
    assert "without a reason" in streambench("accept", "--reason", "…").stderr
