import platform
from datetime import timedelta, timezone

import pytest

from bench_lib.errors import InputError
from bench_lib.history.verdict import judge_store
from bench_lib.importers.trtexec.importing import import_trials
from bench_lib.importers.trtexec.reading import Given, read_trials
from bench_lib.store.store import Store
from tests.history.nights import GPU, Nights, grid
from tests.importers.trtexec.logs import (
    LOG_5,
    LOG_6,
    LOG_7_EXPLICIT,
    LOG_8_IMPLICIT,
    NIGHT,
    framed,
    log_10,
    stage,
    times,
)
from tests.store.trees import contents


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def bring(tmp_path, warnings):
    def bring(*contents, store="store", **given):
        paths = [tmp_path / f"file{number}.log" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        trials = read_trials(paths, Given(**given), warnings.append)
        return import_trials(Store(tmp_path / store), trials, warnings.append)

    return bring


@pytest.mark.parametrize(
    ("log", "cell", "requests", "queries_per_s", "latency_ms", "compute_ms", "version"),
    [
        (log_10(), ("resnet", 8, 2), 20, 500, 2.5, 2, "10.3.0"),
        (LOG_8_IMPLICIT, ("digits", 16, 4), 3000, 1000, 1.25, 1, "8.2.3"),
        (LOG_7_EXPLICIT, ("unet-int8", 4, 1), 540, 180, 6, 4.9, None),
        (LOG_6, ("net", 2, 1), 30, 250, 3.5, 3.5, None),
        (LOG_5, ("net", 2, 1), 30, 250, 3.5, 3.5, None),
    ],
    ids=["10", "8, whose queries are samples", "7, which prints 0 qps", "6", "5"],
)
def test_each_version_gives_its_figures(
    bring, log, cell, requests, queries_per_s, latency_ms, compute_ms, version
):
    (run,) = bring(log)
    (result,) = run.cells
    assert (result.cell, result.requests, result.checked) == (cell, requests, 0)
    assert (result.queries_per_s, result.samples_per_s) == pytest.approx(
        (queries_per_s, queries_per_s * cell[1])
    )
    assert (result.latency_p50_ms, result.compute_p50_ms) == (latency_ms, compute_ms)
    assert run.header.environment.versions.get("tensorrt") == version


def test_percentiles_are_those_of_the_latency_and_not_of_end_to_end(bring):
    found = {run.cells[0].model: run.cells[0] for run in bring(log_10(), LOG_7_EXPLICIT)}
    assert (found["resnet"].latency_p90_ms, found["resnet"].latency_p99_ms) == (2.725, 2.7475)
    assert (found["unet-int8"].latency_p90_ms, found["unet-int8"].latency_p99_ms) == (None, 7)


def test_the_device_and_the_time_are_the_logs_and_the_method_is_trtexec(bring):
    (run,) = bring(log_10(flags="--token=hf_secret"), gpu="Another GPU")
    assert (run.header.environment.label, run.header.method) == ("trtexec on NVIDIA L4", "trtexec")
    assert run.header.started == NIGHT.replace(tzinfo=timezone.utc)
    assert run.header.environment.machine != platform.node()
    assert b"hf_secret" not in b"".join(contents(run.folder).values())


def test_version_6_counts_months_from_zero(bring):
    assert bring(LOG_6)[0].header.started.month == 1


def test_what_a_file_does_not_state_is_said_and_can_be_given(bring, warnings):
    assert bring(times())[0].header.environment.device == "an unnamed GPU"
    assert [warning.split()[-1] for warning in warnings] == ["--batch.", "--streams.", "--gpu."]
    (run,) = bring(times(), store="other", name="yolo", batch=4, streams=2, gpu="Tesla T4")
    assert (run.cells[0].cell, run.header.environment.device, len(warnings)) == (
        ("yolo", 4, 2),
        "Tesla T4",
        3,
    )


@pytest.mark.parametrize(
    "resave",
    [
        lambda log: log.replace("\n", "\r\n").encode("utf-16"),
        lambda log: log.replace("\n", "  \n\n").encode("utf-8-sig"),
        lambda log: "".join(f"2024-03-01T02:00:00.1Z \x1b[32m{line}\x1b[0m\n" for line in log.splitlines()),
        lambda log: log.replace("[I] Lat", "[W] [TRT] A remark.\n[03/01/2024-02:00:09] [I] Lat"),
    ],
    ids=["PowerShell", "blank lines", "a CI system's prefix", "a warning in between"],
)
def test_a_log_saved_another_way_is_the_same_run(bring, resave):
    (plain,), (resaved,) = bring(log_10()), bring(resave(log_10()), store="other")
    assert (resaved.header, resaved.cells) == (plain.header, plain.cells)


def test_a_second_import_changes_nothing_and_a_grown_log_adds_only_what_is_new(bring, tmp_path):
    bring(log_10(), times(count=9))
    before = contents(tmp_path / "store")
    assert bring(times(count=9), log_10(), log_10()) == []  # In files of other names and times.
    assert contents(tmp_path / "store") == before
    (run,) = bring(log_10() + log_10(batch=1, ms=1))
    assert [result.batch for result in run.cells] == [1]


def test_the_logs_of_one_night_and_one_gpu_make_one_run(bring):
    later, tomorrow = NIGHT + timedelta(hours=1), NIGHT + timedelta(days=1)
    night = log_10() + log_10(batch=1, ms=1, started=later) + log_10(ms=1.2, flags="--fp16", started=later)
    runs = bring(night, log_10(gpu="Tesla T4", ms=4), log_10(batch=4, started=tomorrow))
    assert [[result.cell[:2] for result in run.cells] for run in runs] == [
        [("resnet", 8), ("resnet", 1), ("resnet-fp16", 8)],
        [("resnet", 8)],
        [("resnet", 4)],
    ]


def test_pasted_summaries_are_told_apart(bring):
    summaries = (
        log[log.index("=== Performance") : log.index("&&&& PASSED")] for log in (log_10(), log_10(ms=4))
    )
    assert [run.cells[0].queries_per_s for run in bring("".join(summaries))] == [500, 250]


def test_other_shapes_never_share_a_series(bring, warnings, tmp_path):
    runs = bring(log_10(), log_10(side=640, ms=9, started=NIGHT + timedelta(minutes=1)))
    (verdict,) = judge_store(Store(tmp_path / "store"), runs, pytest.fail)
    assert {len(series.points) for series in verdict.machine.series + verdict.machine.retired} == {1}
    assert "--name" in warnings[0]


def with_lines(log, *lines, before="Warmup completed"):
    return log.replace(before, "\n[W] ".join([*lines, before]))


def names(runs):
    return [result.model for run in runs for result in run.cells]


def on_day(day, model, **options):
    return log_10(model, started=NIGHT + timedelta(days=day), **options)


def test_engines_that_share_a_file_name_keep_their_own_names_from_import_to_import(bring, warnings):
    small, large = "/m/resnet18/1/model.plan", r"D:\m\vit\1\model.plan"
    assert names(bring(on_day(0, small), on_day(0, large))) == ["resnet18-model", "vit-model"]
    assert len(warnings) == 2
    assert names(bring(on_day(1, large.replace("1", "2")))) == ["vit-model"]
    assert len(warnings) == 2


def test_a_later_engine_does_not_join_the_series_of_its_namesake(bring):
    models = ["a/fp16/net.onnx", "b/fp16/net.onnx", "a/fp16/net.onnx", "c/fp16/net.onnx"]
    found = [name for day, model in enumerate(models) for name in names(bring(on_day(day, model)))]
    assert found == ["net", "b-fp16-net", "net", "c-fp16-net"]


@pytest.mark.parametrize("folder", ["{}", "2024-03-0{}", "build-10{}", "9fceb0{}d", "tmpab_cd{}xy"])
def test_a_folder_for_each_build_is_one_series(bring, warnings, folder):
    logs = [on_day(day, f"/ci/{folder.format(day)}/net.onnx") for day in (1, 2)]
    assert (names(bring(*logs)), warnings) == (["net", "net"], [])


def test_two_files_of_one_night_are_not_joined_in_silence(bring, warnings):
    bring(log_10("m/1/net.plan"), log_10("m/2/net.plan", ms=9))
    assert "m/1/net.plan and m/2/net.plan ran on one night" in warnings[0]


def test_engines_that_only_their_speed_tells_apart_are_not_joined_in_silence(bring, warnings):
    bring(log_10("model.plan"), log_10("model.plan", ms=2.1))
    assert warnings == []
    bring(log_10("model.plan"), log_10("model.plan", ms=9), store="other")
    assert "file1.log ran on one night" in warnings[0]


def test_times_files_of_one_name_are_not_joined_in_silence(tmp_path, warnings):
    for count, folder in enumerate(["resnet", "vit"], 20):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "times.json").write_text(times(count))
    import_trials(Store(tmp_path / "store"), read_trials([tmp_path], Given(), print), warnings.append)
    assert "--name" in warnings[0]


def test_a_given_name_joins_any_files(bring):
    assert names(bring(on_day(0, "a/net.onnx"), on_day(1, "b/net.onnx"), name="net")) == ["net", "net"]


def test_a_dla_is_followed_beside_the_gpu(bring):
    listed = with_lines(log_10(ms=8), "DLACore: 1")
    runs = bring(with_lines(log_10(), "DLACore: "), log_10(ms=7, flags="--useDLACore=0"), listed)
    assert names(runs) == ["resnet", "resnet-dla0", "resnet-dla1"]


@pytest.mark.parametrize(
    "flag",
    [
        *("--idleTime=5", "--exposeDMA", "--useManagedMemory", "--sparsity=force"),
        *(
            "--builderOptimizationLevel=0",
            "--maxAuxStreams=0",
            "--stronglyTyped",
            "--inputIOFormats=fp16:chw",
        ),
    ],
)
def test_an_option_that_changes_the_figures_starts_a_series(bring, flag):
    defaults = with_lines(log_10(ms=3), "Idle time: 0ms", "ExposeDMA: Disabled", "Sparsity: Disabled")
    plain, listed, other = (
        run.header.models[0].method for run in bring(log_10(), defaults, log_10(ms=4, flags=flag))
    )
    assert plain == listed != other


@pytest.mark.parametrize("flag", ["--useCudaGraph", "--noDataTransfers", "--useSpinWait"])
def test_a_log_that_lists_no_options_has_them_from_its_command(bring, flag):
    summary = ["Throughput: 500 qps", stage("Latency", 2)]
    plain, other = (
        bring(framed(summary, f"--onnx=net.onnx {flags}"), store=f"store{flags}")[0] for flags in ("", flag)
    )
    assert plain.header.models[0].method != other.header.models[0].method


def test_a_graph_that_was_not_captured_does_not_count(bring):
    log = log_10().replace("Graph: Disabled", "Graph: Enabled")
    failed = with_lines(log, "The inference will be launched without using CUDA graph.")
    assert [bring(log)[0].cells[0].graph, bring(failed, store="other")[0].cells[0].graph] == [True, False]


def test_the_explanations_of_a_verbose_log_are_no_second_invocation(bring, warnings):
    log = with_lines(log_10(), "[V] Throughput: the rate.", "[V] Latency: the sum.", "", before="&&&& PASSED")
    assert (len(bring(log)), warnings) == (1, [])


BOUND = "Input binding for input:0 with dimensions 1x3x224x224 is created."
UNSHAPED = log_10().replace("Input inference shape : input:0=8x3x224x224", "Input inference shapes: model")


@pytest.mark.parametrize(
    ("content", "batch", "words"),
    [
        (with_lines(log_10(), BOUND), 1, "timed at 1x3x224x224, not at the 8x3x224x224"),
        (with_lines(log_10(), BOUND.replace("input:0", "x")), 1, "input:0, which is no input"),
        (
            with_lines(
                UNSHAPED, "Shape missing for input with dynamic shape: xAutomatically setting shape to: 1x1"
            ),
            1,
            "no shape was given for x, so trtexec timed 1x1",
        ),
        (
            with_lines(
                UNSHAPED.replace("--onnx", "--optShapes=x:8x4 --loadEngine"),
                "Dynamic dimensions required for input: x, but no shapes were provided. "
                "Automatically overriding shape to: 1x4",
            ),
            1,
            "timed at 1x4, not at the 8x4",
        ),
        (log_10(flags="--warmUp=0"), 8, "no warm-up"),
        (times(start_ms=4), 1, "warm-up may be in"),
    ],
    ids=[
        "another shape",
        "another name",
        "no shape",
        "a shape for the builder",
        "no warm-up",
        "a times file of 8.4",
    ],
)
def test_figures_that_may_not_be_the_ones_meant_are_flagged(bring, warnings, content, batch, words):
    (run,) = bring(content)
    assert run.cells[0].batch == batch
    assert words in warnings[-1]
    assert words in run.header.models[0].notes[-1]


def test_a_batch_that_the_engine_ignored_does_not_multiply_the_rate(bring, warnings):
    ignored = "[TRT] Also, the batchSize argument passed into this function has no effect on changing the input shapes."
    (run,) = bring(with_lines(LOG_8_IMPLICIT, ignored, BOUND, before="Timing trace"), gpu="T4")
    assert (run.cells[0].batch, run.cells[0].samples_per_s) == (1, 1000)
    assert "--batch=16 had no effect" in warnings[-1]


def test_a_times_file_gives_its_requests(bring):
    (run,) = bring(times())
    (result,) = run.cells
    assert (result.requests, result.queries_per_s, result.latency_p50_ms) == (
        20,
        pytest.approx(1000 / 150),
        2.5,
    )
    assert run.requests(result.cell)["compute_ms"].tolist() == [2] * 20


def test_the_warm_up_in_an_old_times_file_is_left_out(bring):
    (result,) = bring(times(start_ms=0, of_7=True))[0].cells
    assert (result.requests, result.upload_p50_ms, result.enqueue_p50_ms) == (18, pytest.approx(0.4), None)


def test_a_log_and_its_times_file_count_once(bring):
    (run,) = bring(times(), log_10())
    assert len(run.requests(("resnet", 8, 2))) == 20
    assert bring(times()) == []


def test_a_failed_or_cut_invocation_is_named_and_costs_only_itself(bring, warnings):
    failed = framed(["=== Model Options ==="], "--onnx=a.onnx", ending="FAILED")
    cut = log_10(ms=3).partition("median")[0]
    (run,) = bring(failed + log_10() + cut)
    assert run.cells[0].queries_per_s == 500
    assert "file0.log:1: left out, since trtexec failed" in warnings[0]
    assert "cut short" in warnings[1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "neither"),
        ('[{"count": 3}, {"name": "conv", "timeMs": 1}]', "profile of layers"),
        (b"\x08\x00\x12", "not a text file"),
        (times()[:500], "cut short"),
        (times().replace('"computeMs": 2.0', '"computeMs": null', 1), 'lacks "computeMs"'),
    ],
    ids=["empty", "a layer profile", "binary", "half a times file", "a missing figure"],
)
def test_a_wrong_file_is_refused_before_anything_is_written(bring, tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        bring(log_10(), content)
    assert not (tmp_path / "store").exists()


def test_imported_history_stays_apart_from_the_nights_of_the_same_gpu(bring, tmp_path):
    nights = Nights(tmp_path / "store", grid(["resnet"]))
    nights.add(3)
    bring(log_10(gpu=GPU.device, started=NIGHT.replace(year=2026)))
    imported, own = judge_store(nights.store, nights.store.runs(pytest.fail), pytest.fail)
    assert (len(imported.machine.runs), len(own.machine.runs), own.machine.retired) == (1, 3, [])


def test_a_folder_of_logs_becomes_a_history_with_its_regression(streambench, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "README.txt").write_text("Our nightly logs.")
    for day in range(16):
        ms = (2.6 if day >= 11 else 2) + day % 3 / 200
        (logs / f"{day}.log").write_text(log_10(ms=ms, started=NIGHT + timedelta(days=day)))
    (logs / "0.json").write_text(times())
    imported = streambench("import", "logs", "--json")
    assert (len(imported.json["runs"]), imported.stderr.count("warning")) == (16, 1)
    found = streambench("regressions", "--json", status=1).json["regressions"]
    assert {(each["run"][:8], each["machine"]) for each in found} == {("20240312", "trtexec on NVIDIA L4")}
    assert "trtexec on NVIDIA L4" in (tmp_path / "reports/index.html").read_text()
