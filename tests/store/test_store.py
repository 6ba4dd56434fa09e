import json

import numpy as np
import pytest

import bench_lib
from bench_lib.files import replacing
from bench_lib.findings import Finding
from bench_lib.npz import read_npz
from bench_lib.results import REQUEST_ROW, CellResult, Environment, TelemetrySample, exit_status
from bench_lib.store.store import Store

HERE = Environment(runtime="onnxruntime", device="CPU (test)", machine="m", versions={"onnxruntime": "1"})
CELL = CellResult(model="../a:b", batch=2, streams=1, status="ok")
ERROR = Finding(kind="drift", severity="error", message="wrong")


@pytest.fixture
def run(tmp_path):
    run = Store(tmp_path).create_run("bench", HERE)
    for number in (1, 2):
        run.save_round(CELL.replace(rounds=number), np.zeros(3, REQUEST_ROW), [TelemetrySample(number, 50)])
    return run


def test_frames_hold_what_was_saved_without_the_run_being_finished(run, tmp_path):
    run.save_findings([ERROR.with_arrays(inputs={"in/put:0": np.arange(3)})])
    frames = bench_lib.load(tmp_path)
    assert frames.runs[["run", "device", "versions.onnxruntime"]].to_numpy().tolist() == [
        [run.header.id, HERE.device, "1"]
    ]
    assert frames.cells[["model", "rounds"]].to_numpy().tolist() == [[CELL.model, 2]]
    assert frames.requests.merge(frames.cells, on=["run", "model", "batch", "streams"])["round"].tolist() == [
        1,
        1,
        1,
        2,
        2,
        2,
    ]
    assert frames.telemetry["time_s"].tolist() == [1, 2]
    assert frames.telemetry["power_w"].isna().all()
    assert read_npz(run.folder / frames.findings["saved"][0] / "inputs.npz")["in/put:0"].tolist() == [0, 1, 2]


def test_an_empty_store_gives_empty_frames_with_their_columns(tmp_path):
    frames = bench_lib.load(tmp_path)
    assert all(
        "run" in frame and frame.empty
        for frame in (frames.runs, frames.cells, frames.requests, frames.findings)
    )


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("cells.json", "[{", "damaged"),
        ("run.json", "[]", "damaged"),
        ("run.json", json.dumps({"format": 99}), "Upgrade"),
    ],
)
def test_an_unreadable_run_is_named_and_costs_only_itself(run, tmp_path, file, content, words):
    other = Store(tmp_path).create_run("bench", HERE)
    (run.folder / file).write_text(content)
    with pytest.warns(UserWarning, match=f"(?s){run.header.id}.*{words}"):
        assert bench_lib.load(tmp_path).runs["run"].tolist() == [other.header.id]


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    def fail_midway():
        with replacing(tmp_path / "a") as file:
            file.write(b"new")
            raise OSError

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(OSError):  # noqa: PT011
        fail_midway()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("statuses", "findings", "status"),
    [
        (["ok", "skipped"], [ERROR.replace(severity="warning"), ERROR.replace(waived="known")], 0),
        (["ok", "failed"], [], 3),
        (["skipped"], [], 3),
        (["failed", "drift"], [ERROR], 1),
    ],
)
def test_exit_status(statuses, findings, status):
    assert exit_status([CELL.replace(status=each) for each in statuses], findings) == status


def test_damaged_samples_are_named_and_cost_only_their_own_rows(run, tmp_path):
    run.save_round(CELL.replace(batch=4, rounds=1), np.zeros(3, REQUEST_ROW), [TelemetrySample(3, 50)])
    (run.folder / "requests/0000-001.parquet").write_bytes(b"PAR1")
    with pytest.warns(UserWarning, match=f"{run.header.id}.*damaged"):
        assert bench_lib.load(tmp_path).requests["batch"].tolist() == [4, 4, 4]
