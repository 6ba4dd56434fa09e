import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from bench_lib.errors import InputError
from bench_lib.jobs.bench import measure_night
from bench_lib.jobs.one_model import run_one
from bench_lib.machines.local import LocalLease
from bench_lib.progress import Progress
from bench_lib.results import Environment, ModelInfo
from bench_lib.store.baselines import Baselines
from bench_lib.store.store import Store
from bench_lib.suite.flags import spec_from_flags
from bench_lib.suite.spec import Suite
from bench_lib.tools.accept import acceptable, record_acceptance
from bench_lib.worker.client import InProcessWorker
from tests.graphs import write_model


def export(path, gain=1.0, width=32, outputs="y"):
    declared = ", ".join(f"float[batch,{width}] {name}" for name in outputs)
    body = "\n".join(f"{name} = Mul(x, k)" for name in outputs)
    return write_model(
        path, f"g (float[batch,{width}] x) => ({declared}) <float k = {{{gain}}}> {{ {body} }}"
    )


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "reports")


@pytest.fixture
def night(tmp_path, store, monkeypatch):
    """The comparisons of one run, in this process and without its measuring."""
    monkeypatch.setattr(LocalLease, "worker", lambda *_, **__: InProcessWorker("onnxruntime", None))
    monkeypatch.setattr("bench_lib.jobs.method.measure_cells", lambda *_, **__: None)
    monkeypatch.setattr("bench_lib.jobs.check.provoke", lambda *_: [])

    def run(kind="bench", file="m.onnx", flags=None, **model):
        source, flags = str(export(tmp_path / file, **model)), {"name": "m", **(flags or {})}
        if kind != "bench":
            return run_one(
                kind, source, Progress(), store=store.folder, runtime="onnxruntime", **flags
            ).findings
        suite = Suite(runtime="onnxruntime", models=(spec_from_flags(source, **flags),))
        return measure_night(suite, store, Progress()).runs[0].findings

    return run


def accept(store):
    items = acceptable(store, [], pytest.fail)
    if items:
        record_acceptance(store, items, "me", "retrained", pytest.fail)
    return [item.model for item in items]


@pytest.mark.parametrize(("most", "changed"), [(256, 21), (4, 39)])
def test_a_baseline_reaches_over_all_the_samples(night, store, tmp_path, monkeypatch, most, changed):
    monkeypatch.setattr("bench_lib.checks.reference.baseline.MAX_SAMPLES", most)
    np.save(
        tmp_path / "in.npy", np.eye(40, 1, -changed, np.float32) * np.ones(32)
    )  # A gain leaves zeros alone.
    flags = {"inputs": tmp_path / "in.npy"}
    assert night(flags=flags) == []
    assert [finding.kind for finding in night(flags=flags, gain=2.0)] == ["baseline-drift"]
    (figures,) = store.runs(pytest.fail)[-1].accuracy  # Not those of its pass against its own file.
    assert (figures.against, figures.passed) == ("baseline", False)
    assert accept(store) == ["m"]
    assert night(flags=flags, gain=2.0) == []


def saved(store):
    return sorted(store.folder.glob("baselines/*/*/answers.npz"))


def test_creep_too_slow_to_show_between_nights_shows_against_the_first(night):
    nights = [night(gain=1.00004**number) for number in range(4)]
    assert nights[:2] == [[], []]
    (found,) = nights[-1]
    assert (found.kind, found.severity) == ("baseline-drift", "error")
    assert "the model file (" in found.message


def test_a_renamed_model_is_held_to_its_baseline_until_it_is_accepted(night, store):
    night()
    assert (night(flags={"name": "renamed"}), len(saved(store))) == ([], 1)
    (found,) = night(gain=2.0, flags={"name": "renamed"})
    assert (found.kind, "streambench accept renamed" in found.cure) == ("baseline-drift", True)
    assert accept(store) == ["renamed"]
    assert night(gain=2.0, flags={"name": "renamed"}) == []


def test_only_bench_sets_a_baseline_and_check_compares_the_same_file_with_it(night, store):
    assert night("check") == night("run") == saved(store) == []
    night()
    assert [found.kind for found in night("check", gain=2.0)] == ["baseline-drift"]
    assert night("check", file="another.onnx", gain=2.0) == []
    assert accept(store) == []


def test_the_inputs_are_the_stored_ones_whatever_the_generator_gives(night):
    night()
    changed = {"ranges": {"x": {"min": 5, "max": 9}}, "batch": "4"}
    assert night(flags=changed) == []
    assert [found.kind for found in night(flags=changed, gain=2.0)] == ["baseline-drift"]


def test_other_input_shapes_start_a_new_baseline_with_one_warning(night, store):
    night()
    assert [(found.kind, found.severity) for found in night(width=8)] == [("inconclusive", "warning")]
    assert night(width=8) == []
    assert len(saved(store)) == 2


@pytest.mark.parametrize(("outputs", "severity"), [("y", "error"), ("wyz", "warning")])
def test_other_outputs_stand_until_accepted(night, store, outputs, severity):
    night(outputs="yz")
    assert [(found.kind, found.severity) for found in night(outputs=outputs)] == [
        ("baseline-drift", severity)
    ]
    assert accept(store) == ["m"]
    assert accept(store) == night(outputs=outputs) == []


def test_a_changed_version_is_named(night, store):
    night()
    (record,) = store.folder.glob("baselines/*/*/baseline.json")
    record.write_text(record.read_text().replace('"onnxruntime": "', '"driver": "550.1", "onnxruntime": "0.'))
    changed = night(gain=2.0)[0].evidence["changed"]
    assert [change.split(" (")[0] for change in changed] == ["the model file", "the driver", "ONNX Runtime"]


def test_a_damaged_baseline_is_a_warning_and_is_not_replaced(night, store):
    night()
    (answers,) = saved(store)
    answers.write_bytes(b"PK")
    assert [found.cause for found in night()] == ["The baseline is damaged."]
    assert saved(store) == [answers]
    shutil.rmtree(answers.parent)
    (found,) = night(gain=2.0)
    assert (found.severity, "baseline is gone" in found.message) == ("warning", True)
    assert night(gain=2.0) == []


def test_changed_answers_whose_arrays_are_gone_can_be_accepted_after_the_next_night(night, store):
    night()
    night(gain=2.0)
    shutil.rmtree(next(store.folder.glob("runs/*/evidence")))
    with pytest.raises(InputError, match="after the next night"):
        accept(store)
    night(gain=2.0)
    assert accept(store) == ["m"]


def test_deleting_an_acceptance_brings_back_the_old_answers(night, store):
    night()
    night(gain=2.0)
    accept(store)
    assert night(gain=2.0) == []
    next(store.folder.glob("acceptances/*")).unlink()
    assert [found.kind for found in night(gain=2.0)] == ["baseline-drift"]


def test_a_damaged_record_does_not_make_todays_answers_the_baseline(night, store):
    night()
    (record,) = store.folder.glob("baselines/*/*/baseline.json")
    whole = record.read_bytes()
    record.write_bytes(b"")
    assert [found.cause for found in night(gain=2.0)] == ["The baseline is damaged."]
    record.write_bytes(whole)
    assert [found.kind for found in night(gain=2.0)] == ["baseline-drift"]


def test_a_missing_model_file_costs_that_model_unless_it_is_the_only_one(night, store, tmp_path):
    here = spec_from_flags(str(export(tmp_path / "m.onnx")), name="m")
    gone = spec_from_flags(str(tmp_path / "gone.onnx"), name="gone")
    (run,) = measure_night(Suite(runtime="onnxruntime", models=(gone, here)), store, Progress()).runs
    assert {(cell.model, cell.status, cell.reason[:16]) for cell in run.cells} == {
        ("gone", "failed", "there is no file")
    }
    assert ([info.name for info in run.header.models], len(saved(store))) == (["m"], 1)
    with pytest.raises(InputError, match="there is no file"):
        measure_night(Suite(runtime="onnxruntime", models=(gone,)), store, Progress())


def test_drift_can_be_waived(night):
    night()
    assert [found.fails for found in night(gain=2.0, flags={"waive": {"baseline-drift": "known"}})] == [False]


def test_of_several_first_writers_one_wins_on_each_device(store):
    together = Barrier(6)

    def write(device):
        run = store.create_run("bench", Environment(runtime="tensorrt", device=device, machine="m"))
        run.save_model(ModelInfo(name="../m", source="m.onnx"))
        baselines = Baselines(store, run.header.environment, pytest.fail)
        together.wait()
        baselines.add(run, "../m", "fp32", [{"x": np.ones(1)}], [{"y": np.ones(1)}], after=[])
        return len(baselines.of("../m"))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(write, ["A/100", "A 100"] * 3)) == [1] * 6
    assert len(saved(store)) == 2


@pytest.mark.slow
def test_a_nightly_is_red_from_the_drift_until_accept_which_keeps_the_old_answers(
    streambench, tmp_path, store
):
    (tmp_path / "bench.toml").write_text(
        'runtime = "onnxruntime"\nduration_s = 0.05\n[models.m]\nsource = "m.onnx"'
    )
    export(tmp_path / "m.onnx")
    streambench("bench")
    (old,) = saved(store)
    before = old.read_bytes()
    export(tmp_path / "m.onnx", gain=1.1)
    assert "streambench accept m" in streambench("bench", status=1).stdout
    assert "accepted baseline" in streambench("accept", "m", "-m", "retrained").stdout
    assert "baseline-drift" not in streambench("bench").stdout
    assert (len(saved(store)), old.read_bytes()) == (2, before)
