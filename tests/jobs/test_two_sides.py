"""`compare` of two models or two git revisions."""

import os
import shlex
import subprocess
from itertools import count

import numpy as np
import pytest

from bench_lib.errors import EngineError
from bench_lib.history.compare import compare_runs
from bench_lib.history.series import machines
from bench_lib.jobs.renames import find_renames
from bench_lib.jobs.resolve import ResolvedModel
from bench_lib.models.files import find_model
from bench_lib.store.store import Store
from bench_lib.suite.flags import specs_from_flags
from bench_lib.worker.session import EngineSession
from tests.graphs import write_model
from tests.standins.tensorrt_runtime import with_tensorrt

QUICK = ("--duration", 0.008)
SUITE = 'duration_s = 0.008\n[models."m|<b>"]\nsource = "m.onnx"\n'


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """No timing decides these tests. Those of history/test_pairs.py make up their own."""
    monkeypatch.setattr("bench_lib.jobs.turns.MIN_PAIRS", 2)
    monkeypatch.setattr("bench_lib.history.pairs.MAX_MARGIN", 20.0)


def scaled(path, factor, name="x"):
    body = f"<float k = {{{factor}}}> {{ y = Mul({name}, k) }}"
    return write_model(path, f"g (float[batch, 16] {name}) => (float[batch, 16] y) {body}")


@pytest.fixture
def git(tmp_path):
    def run(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout.strip()

    (tmp_path / "bench.toml").write_text(SUITE)
    (tmp_path / ".gitignore").write_text("reports\n*.npz\n")
    scaled(tmp_path / "m.onnx", 2.0)
    run("init", "--initial-branch", "main")
    run("add", ".")
    run("commit", "-m", "first")
    run("switch", "-c", "change")
    return run


@pytest.mark.parametrize(("factor", "status", "errors"), [(2.0, 0, []), (2.74, 1, ["answers-changed"])])
def test_two_models_are_measured_now_and_their_answers_compared(
    streambench, tmp_path, factor, status, errors
):
    old, new = scaled(tmp_path / "old.onnx", 2.0), scaled(tmp_path / "new.onnx", factor)
    result = streambench("compare", old, new, "--batch", "1,2", *QUICK, "--json", status=status).json
    assert sorted({each["kind"] for each in result["findings"] if each["severity"] == "error"}) == errors
    assert result["answers_compared"]
    a, b = (run.requests(("new", 1, 1)) for run in Store(tmp_path / "reports").runs(pytest.fail))
    starts = sorted(
        (rows["submitted_s"].min(), side)
        for side, own in zip("AB", (a, b), strict=True)
        for _, rows in own.groupby(["round", "turn"])
    )
    assert "".join(side for _, side in starts) == "ABBA"


@pytest.mark.slow
@pytest.mark.parametrize(("last", "status", "said"), [(1, 0, "on 40 samples"), (9, 1, "worst samples are")])
def test_every_sample_of_the_inputs_is_compared(streambench, tmp_path, last, status, said):
    samples = np.random.default_rng(0).uniform(0, 1, (40, 16)).astype("f4")
    samples[-1] *= last
    np.savez(tmp_path / "x.npz", x=samples)
    for name, limit in (("old", 100.0), ("new", 1.0)):
        body = f"<float k = {{{limit}}}> {{ y = Min(x, k) }}"
        write_model(tmp_path / f"{name}.onnx", f"g (float[batch, 16] x) => (float[batch, 16] y) {body}")
    words = ("compare", "old.onnx", "new.onnx", "--inputs", "x.npz", *QUICK, "--markdown")
    assert said in streambench(*words, status=status).stdout


@pytest.mark.slow
def test_the_command_of_a_finding_shows_it_again(streambench, tmp_path):
    old, new = scaled(tmp_path / "old one.onnx", 2.0), scaled(tmp_path / "new.onnx", 3.0)
    flags = ("--batch", 2, "--tolerance", "y:0.01", *QUICK)
    first, *_ = streambench("compare", old, new, *flags, "--json", status=1).json["findings"]
    again, *_ = streambench(*shlex.split(first["reproduce"])[1:], "--json", status=1).json["findings"]
    assert again == first


@pytest.mark.slow
def test_answers_that_cannot_be_compared_are_no_pass(streambench, tmp_path):
    old, new = scaled(tmp_path / "old.onnx", 2.0), scaled(tmp_path / "new.onnx", 2.0, name="renamed")
    comment = streambench("compare", old, new, *QUICK, "--markdown", status=3).stdout
    assert comment.startswith("### streambench: Could not compare")
    assert "does not take A's inputs" in comment


@pytest.mark.slow
def test_revisions_are_measured_as_committed_and_the_checkout_is_left_alone(streambench, tmp_path, git):
    scaled(tmp_path / "m.onnx", 3.0)
    git("commit", "-am", "second")
    scaled(tmp_path / "m.onnx", 2.0)
    result = streambench("compare", "main", "HEAD", "--markdown", status=1)
    assert result.stdout.startswith("### streambench: Failed")
    assert r"| m\|\<b\> | 1 | 1 |" in result.stdout
    assert "without the changes in the working tree" in result.stderr
    assert git("status", "--porcelain") == "M m.onnx"
    stored = streambench(
        "compare", git("rev-parse", "main"), git("rev-parse", "HEAD"), "--json", status=1
    ).json
    assert (stored["answers_compared"], len(Store(tmp_path / "reports").runs(pytest.fail))) == (True, 2)


@pytest.mark.slow
def test_a_file_outside_git_serves_both_sides_and_that_is_said(streambench, tmp_path, git):
    np.savez(tmp_path / "x.npz", x=np.arange(128, dtype="f4").reshape(8, 16))
    added = '[models.added]\nsource = "m.onnx"\n[scenarios.s]\nadded = {}\nb = { model = "added" }'
    (tmp_path / "bench.toml").write_text(SUITE + 'inputs = "x.npz"\n' + added)
    git("commit", "-am", "second")
    result = streambench("compare", "main", "HEAD")
    assert "scenarios are left out: s." in result.stderr
    assert "x.npz is not in HEAD" in result.stderr
    comment = streambench("compare", "main", "HEAD", "--markdown").stdout
    listed = " ".join(streambench("compare", "main", "HEAD", "--json").json["not_compared"])
    for said in ("scenarios are left out: s", "added is only in B", "is not in HEAD"):
        assert all(said in text for text in (result.stdout, comment, listed))


@pytest.mark.slow
def test_a_rename_does_not_hide_wrong_answers(streambench, tmp_path, git):
    other = '[models.other]\nsource = "other.onnx"\n'
    scaled(tmp_path / "other.onnx", 5.0)
    (tmp_path / "bench.toml").write_text(SUITE + other)
    git("add", ".")
    git("commit", "-m", "two models")
    scaled(tmp_path / "v2.onnx", 3.0)
    (tmp_path / "bench.toml").write_text(SUITE.replace("m|<b>", "v2").replace("m.onnx", "v2.onnx") + other)
    git("add", ".")
    git("commit", "-m", "rename one")
    result = streambench("compare", "HEAD^", "HEAD", "--json", status=1).json
    assert "model: m|<b> → v2" in result["differences"]
    assert ("v2", "answers-changed") in [(each["model"], each["kind"]) for each in result["findings"]]


def test_a_model_is_paired_with_its_old_self_only_where_that_is_unambiguous(tmp_path):
    def suite(**models):
        specs = [spec for name, words in models.items() for spec in specs_from_flags(name=name, **words)]
        return {spec.name: ResolvedModel(spec, find_model(spec.source)) for spec in specs}

    a, b, c, d = ({"model": str(scaled(tmp_path / f"{k}.onnx", float(k)))} for k in range(4))
    unlike = {"model": str(scaled(tmp_path / "unlike.onnx", 1.0, name="z"))}
    assert find_renames(suite(a=a, b=b), suite(x=b, y=c)) == {"b": "x", "a": "y"}
    assert find_renames(suite(a=a, b=b), suite(x=c, y=d)) == {}
    assert find_renames(suite(a=a), suite(x=unlike)) == {}
    assert find_renames(suite(a=a), suite(a=a | {"precision": "fp16,fp32"})) == {"a": "a[fp32]"}


@pytest.mark.slow
def test_both_sides_have_the_same_core_and_one_that_fails_in_its_turn_fails_the_cell(
    streambench, tmp_path, monkeypatch
):
    take_turn, allowed, cores = EngineSession.take_turn, os.sched_getaffinity(0), []

    def failing(session, length_s):
        cores.append(frozenset(os.sched_getaffinity(0)))
        if len(cores) == 3:
            raise EngineError("it crashed.")
        return take_turn(session, length_s)

    monkeypatch.setattr(EngineSession, "take_turn", failing)
    model = scaled(tmp_path / "m.onnx", 2.0)
    comment = streambench("compare", model, model, *QUICK, "--markdown", status=1).stdout
    assert "failed in B: it crashed" in comment
    assert [len(each) for each in set(cores)] == [1]
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.slow
def test_a_cell_that_seems_to_differ_is_measured_again_on_engines_loaded_afresh(
    streambench, tmp_path, monkeypatch
):
    begin, sessions = EngineSession.begin_turns, []
    monkeypatch.setattr(
        EngineSession, "begin_turns", lambda *words: (sessions.append(words[0]), begin(*words))
    )
    monkeypatch.setattr("bench_lib.jobs.two_sides.seems_to_differ", lambda a, b, cell: cell.batch == 2)
    model = scaled(tmp_path / "m.onnx", 2.0)
    streambench("compare", model, model, "--batch", "1,2", *QUICK)
    assert len(set(sessions)) == 4
    for run in Store(tmp_path / "reports").runs(pytest.fail):
        assert [(cell.rounds, cell.stopped) for cell in run.cells] == [(1, "duration"), (2, "duration")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "call", "status", "said"),
    [
        ("load", 3, 1, "failed in B: it crashed"),
        ("load", 4, 0, "could not measure m again"),
        ("begin_turns", 3, 1, "failed in B: it crashed"),
        ("end_turns", 4, 3, "failed in A: it crashed"),
    ],
)
def test_a_crash_in_the_second_measurement_is_told(
    streambench, tmp_path, monkeypatch, step, call, status, said
):
    real, calls = getattr(EngineSession, step), count(1)

    def failing(*words):
        if next(calls) == call:
            raise EngineError("it crashed.")
        return real(*words)

    monkeypatch.setattr(EngineSession, step, failing)
    monkeypatch.setattr("bench_lib.jobs.two_sides.seems_to_differ", lambda *_: True)
    model = scaled(tmp_path / "m.onnx", 2.0)
    result = streambench("compare", model, model, *QUICK, status=status)
    assert said in result.stdout + result.stderr


@pytest.mark.slow
def test_the_two_runs_give_the_same_verdict_later_and_are_no_nights(streambench, tmp_path):
    model = scaled(tmp_path / "m.onnx", 2.0)
    now = streambench("compare", model, model, *QUICK, "--json").json
    assert streambench("compare", now["a"]["run"], now["b"]["run"], "--json").json == now
    runs = Store(tmp_path / "reports").runs(pytest.fail)
    assert (len(runs), machines(runs, pytest.fail)) == (2, [])
    for records in runs[0].folder.rglob("*.parquet"):
        records.unlink()
    assert compare_runs(*runs, runs, pytest.fail).noise_assumed


@pytest.mark.slow
def test_two_sides_take_turns_on_the_standin_gpu(streambench, tmp_path, gpu_env):
    models = scaled(tmp_path / "old.onnx", 2.0), scaled(tmp_path / "new.onnx", 3.0)
    env = with_tensorrt(gpu_env("cuda-bindings", other_processes=1), "11")  # The other side.
    result = streambench("compare", *models, *QUICK, "--json", env=env, status=1).json
    assert (result["findings"][0]["kind"], result["not_compared"]) == ("answers-changed", [])
    for run in Store(tmp_path / "reports").runs(pytest.fail):
        (cell,) = run.cells
        assert (cell.status, cell.graph, cell.shared_gpu, cell.checked > 0) == ("ok", True, False, True)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("m.onnx", "missing.onnx"), "no model file and no git revision"),
        (("main", "m.onnx"), "two of one kind"),
        (("main", "HEAD", "--suite", "other.toml"), "main has no other.toml"),
        (("m.onnx", "m.onnx", "--suite", "bench.toml"), "--suite is for git revisions"),
        (("previous", "latest", "--batch", 1), "--batch has no effect"),
    ],
)
def test_sides_that_cannot_be_compared_are_refused(streambench, tmp_path, git, words, complaint):
    assert complaint in streambench("compare", *words, status=2).stderr
    assert not (tmp_path / "reports").exists()
