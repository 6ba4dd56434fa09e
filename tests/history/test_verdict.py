import numpy as np
import pytest

from bench_lib.errors import ExitStatus
from bench_lib.history.regressions import survey_store
from bench_lib.history.verdict import judge_store
from bench_lib.report.notices import notices
from bench_lib.results import Cell, EngineInfo, Recheck
from bench_lib.store.acceptances import Acceptance, save_acceptance
from bench_lib.tools.accept import acceptable, record_acceptance
from tests.history.nights import CPU, FIRST_NIGHT, GPU, Nights, grid

CELL = Cell("detector", 8, 2)
EVERYTHING = {"detector": 1.3, "encoder": 1.3}
NEW_FILE = {"detector": {"sha256": "2" * 64}}
NEW_DRIVER = GPU.replace(versions=GPU.versions | {"driver": "570.86"})
OUT_OF_MEMORY = {CELL: {"status": "failed", "reason": "out of memory"}}


@pytest.fixture
def nights(tmp_path):
    nights = Nights(tmp_path)
    nights.add(20)
    return nights


def verdict(nights):
    return judge_store(nights.store, nights.store.runs(pytest.fail), pytest.fail)[0]


def statuses(nights):
    return [alert.status for alert in verdict(nights).alerts]


def accept(nights, *models):
    record_acceptance(
        nights.store, acceptable(nights.store, models, pytest.fail), "ada", "planned", pytest.fail
    )


def accept_alert(nights, name):
    items = acceptable(nights.store, [], pytest.fail, alerts=[name])
    return save_acceptance(nights.store, Acceptance(by="ada", reason="", time=FIRST_NIGHT, items=items))


def recheck(run, speed):
    first = next(result for result in run.cells if result.cell == CELL)
    again = first.replace(
        samples_per_s=first.samples_per_s * speed,
        latency_p50_ms=first.latency_p50_ms / speed,
        latency_p99_ms=first.latency_p99_ms / speed,
    )
    run.save_rechecks([Recheck(first=first, again=again)])


@pytest.mark.parametrize(("models", "failing"), [(None, 0), (NEW_FILE, 1)])
def test_the_end_of_a_fast_spell_fails_only_with_a_cause(nights, models, failing):
    nights.add(4, slower={CELL: 0.6})
    nights.add(3, models=models)
    assert len(verdict(nights).failing) == failing


def test_a_cell_that_flips_fails_once_it_has_outlasted_its_slow_spells(nights):
    for slow_nights in (2, 1, 3):
        nights.add(slow_nights, slower={CELL: 1.3})
        nights.add(4)
    recheck(nights.add(2, slower={CELL: 1.3}), speed=1)
    assert set(statuses(nights)) <= {"unproven", "recovered"}
    nights.add(7, slower={CELL: 1.3})
    assert verdict(nights).failing


def have_a_bad_night(nights, slower=EVERYTHING):
    nights.add(slower=slower)
    nights.add(5)


def test_after_a_bad_night_a_slowdown_is_amber_until_its_third_night(nights):
    have_a_bad_night(nights)
    for status in ("unproven", "unproven", "failing"):
        recheck(nights.add(slower={CELL: 1.3}), speed=1)
        assert statuses(nights) == [status]
        survey = survey_store([verdict(nights)])
        assert (bool(survey.regressions), bool(survey.unproven)) == (
            status == "failing",
            status == "unproven",
        )


def test_a_slowdown_with_a_cause_does_not_wait_after_a_bad_night(nights):
    have_a_bad_night(nights)
    nights.add(slower={CELL: 1.3}, models=NEW_FILE)
    assert statuses(nights) == ["failing"]


@pytest.mark.parametrize("slow_nights", [1, 2])
def test_a_slow_model_file_that_was_taken_back_is_no_bad_night(nights, slow_nights):
    nights.add(slow_nights, slower={"detector": 1.3}, models=NEW_FILE)
    nights.add(12)
    recheck(nights.add(slower={CELL: 1.9}), speed=1 / 1.9)
    assert "failing" in statuses(nights)


def test_one_cells_spike_does_not_make_another_wait(nights):
    have_a_bad_night(nights, {Cell("encoder", 1, 1): 1.3})
    nights.add(slower={CELL: 1.3})
    assert statuses(nights) == ["failing"]


def test_a_slowdown_that_has_failed_stays_red_when_those_beside_it_turn_out_to_be_spikes(nights):
    nights.add(slower=EVERYTHING)
    nights.add(slower={CELL: 1.3})
    assert [alert.cells for alert in verdict(nights).failing] == [[CELL]]


def test_a_slowdown_that_has_failed_stays_red_when_the_suite_grows(nights):
    slower = {"slower": {"detector": 1.03}, "models": NEW_FILE}
    nights.add(**slower)
    assert statuses(nights) == ["failing"]
    nights.cells += grid(["detector"], range(10, 40))
    nights.add(**slower)
    assert statuses(nights) == ["failing"]


def test_an_unchanged_suite_passes(nights):
    assert (verdict(nights).exit_status, statuses(nights)) == (ExitStatus.OK, [])


def test_a_drop_of_a_fifth_in_one_quiet_cell_fails_the_night_it_appears(nights):
    run = nights.add(slower={CELL: 1.25})
    (alert,) = verdict(nights).failing
    assert (alert.run.id, alert.cells) == (run.header.id, [CELL])
    assert verdict(nights).exit_status == ExitStatus.FOUND_FAULT


def test_one_cause_is_one_alert_that_lists_its_cells(nights):
    first = nights.add(slower=dict.fromkeys(EVERYTHING, 1.04), environment=NEW_DRIVER)
    nights.add(5, slower=dict.fromkeys(EVERYTHING, 1.04), environment=NEW_DRIVER)
    (alert,) = verdict(nights).alerts
    assert (alert.status, alert.run.id, alert.cells) == ("failing", first.header.id, sorted(grid()))
    assert [str(change) for change in alert.changes] == ["driver: 560.35 → 570.86"]


def test_a_cell_that_showed_it_a_night_late_joins_the_same_alert(nights):
    slower = dict.fromkeys(EVERYTHING, 1.035)
    nights.add(slower=slower | {CELL: 1}, environment=NEW_DRIVER)
    nights.add(10, slower=slower, environment=NEW_DRIVER)
    assert statuses(nights) == ["failing"]


def test_two_causes_are_two_alerts_and_the_larger_comes_first(nights):
    nights.add(4, slower={"encoder": 1.1}, commit="b" * 40)
    nights.add(4, slower={"encoder": 1.1, "detector": 1.5}, commit="b" * 40, models=NEW_FILE)
    changes = [[change.what for change in alert.changes] for alert in verdict(nights).failing]
    assert changes == [["model file of detector"], ["commit"]]


def test_creep_in_every_cell_is_one_alert(nights):
    for night in range(40):
        nights.add(slower=dict.fromkeys(EVERYTHING, 1 + 0.003 * night))
    (alert,) = verdict(nights).failing
    assert alert.shifts[0].step.creep
    assert alert.cells == sorted(grid())


def test_a_borderline_cell_fails_only_if_it_is_slow_again(nights):
    run = nights.add(slower={CELL: 1.06})
    assert (statuses(nights), verdict(nights).borderline) == (["unproven"], [CELL])
    recheck(run, speed=1)
    assert (statuses(nights), verdict(nights).borderline) == (["failing"], [])
    recheck(run, speed=1.06)
    assert statuses(nights) == []


@pytest.mark.parametrize("mark", [{"throttled_share": 0.4}, {"shared_gpu": True}])
def test_marked_runs_raise_no_alarm_alone(nights, mark):
    nights.add(4, slower=EVERYTHING, fields=dict.fromkeys(EVERYTHING, mark))
    assert statuses(nights) == ["unproven"]
    nights.add(slower=EVERYTHING)
    assert statuses(nights) == ["failing"]


def test_a_gpu_that_is_always_at_its_power_cap_is_still_judged(tmp_path):
    nights, capped = Nights(tmp_path), {model: {"throttled_share": 0.9} for model in EVERYTHING}
    nights.add(12, fields=capped)
    nights.add(slower=EVERYTHING, fields=capped)
    assert statuses(nights) == ["failing"]


def test_a_lower_power_limit_fails_once_its_throttling_has_lasted(nights):
    capped = {model: {"throttled_share": 0.9} for model in EVERYTHING}
    night = {
        "slower": EVERYTHING,
        "fields": capped,
        "environment": GPU.replace(settings={"power_limit_w": 200.0}),
    }
    nights.add(2, **night)
    assert statuses(nights) == ["unproven"]
    nights.add(**night)
    assert [str(change) for change in verdict(nights).failing[0].changes] == ["power_limit_w: 300 → 200"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_an_unchanged_busy_laptop_never_fails(tmp_path, seed):
    nights, rng = Nights(tmp_path, noise=0.02, common_noise=0.03, seed=seed), np.random.default_rng(seed)
    for night in range(14):
        busy = dict.fromkeys(EVERYTHING, rng.choice([1, 1, 1, 2.5]))
        nights.add(
            slower=busy, environment=CPU.replace(machine=f"container-{night}"), commit=f"{night:x}" * 40
        )
        assert not verdict(nights).failing


def test_a_cpu_that_gets_busier_twice_is_one_unproven_alert(tmp_path):
    nights = Nights(tmp_path, noise=0.03)
    for runs, load in [(8, 1), (4, 1.5), (4, 2.5)]:
        nights.add(runs, slower=dict.fromkeys(EVERYTHING, load), environment=CPU)
    (alert,) = verdict(nights).alerts
    assert alert.status == "unproven"
    assert {shift.run.id for shift in alert.shifts} >= {nights.runs[night].header.id for night in (8, 12)}


def test_memory_fails_only_once_it_has_stayed_up(nights):
    leaky = {CELL: {"memory_bytes": 2**30}}
    nights.add(2, fields=leaky)
    assert (statuses(nights), verdict(nights).borderline) == (["unproven"], [])
    nights.add(fields=leaky)
    assert statuses(nights) == ["failing"]


@pytest.mark.parametrize(("before", "causes"), [({}, ["CUDA_DEVICE_MAX_CONNECTIONS: none → 1"]), (None, [])])
def test_cudas_queues_are_a_cause_only_against_runs_that_recorded_them(nights, before, causes):
    nights.add(environment=GPU.replace(variables=before))
    nights.add(3, slower=EVERYTHING, environment=GPU.replace(variables={"CUDA_DEVICE_MAX_CONNECTIONS": "1"}))
    assert [str(change) for change in verdict(nights).failing[0].changes] == causes


def tonights_telemetry(**fields):
    return dict.fromkeys(EVERYTHING, {"gpu_telemetry": 2} | fields)


@pytest.mark.parametrize("memory_bytes", [2**26, 2**31, None])
def test_the_engines_own_memory_is_not_compared_with_the_whole_gpus(nights, memory_bytes):
    nights.add(3, fields={CELL: {"memory_bytes": 2**30}})
    nights.add(4, fields=tonights_telemetry(memory_bytes=memory_bytes))
    assert statuses(nights) == []


def test_the_engines_own_memory_is_judged_once_it_has_a_history(nights):
    nights.add(12, fields=tonights_telemetry(memory_bytes=2**26))
    nights.add(3, fields=tonights_telemetry(memory_bytes=2**27))
    assert statuses(nights) == ["failing"]


@pytest.mark.parametrize(
    ("fields", "afresh"),
    [
        ({"waiting": "computing"}, set()),
        ({"waiting": "spinning", "limit": "compute"}, {2}),
        ({"waiting": "spinning", "limit": None}, {1, 2}),  # Under --rate.
        ({"waiting": "polling", "limit": "compute"}, {1, 2}),
        ({"waiting": "computing", "requests": 100, "inexact": 99}, {1, 2}),
    ],
)
def test_the_request_loop_starts_new_series_only_for_the_cells_that_it_moves(nights, fields, afresh):
    nights.add(3, slower=EVERYTHING, fields=dict.fromkeys(EVERYTHING, fields))
    assert {series.cell.streams for series in verdict(nights).machine.retired} == afresh
    assert ("failing" in statuses(nights)) == (afresh != {1, 2})


def test_an_engine_that_loses_its_graph_is_judged_against_the_nights_that_had_one(nights):
    nights.add(12, fields={cell: {"waiting": "polling"} for cell in EVERYTHING})
    nights.add(3, slower=EVERYTHING, fields={cell: {"waiting": "blocking"} for cell in EVERYTHING})
    assert statuses(nights) == ["failing"]


def test_a_standing_neighbour_that_older_telemetry_missed_excuses_no_slow_night(nights):
    nights.add(2, fields=tonights_telemetry(shared_gpu=True))
    nights.add(slower=EVERYTHING, fields=tonights_telemetry(shared_gpu=True))
    assert statuses(nights) == ["failing"]


def test_on_a_quiet_cpu_one_cell_fails_at_once_and_the_whole_suite_after_three_nights(tmp_path):
    nights = Nights(tmp_path)
    nights.add(12, environment=CPU)
    nights.add(slower={CELL: 1.25}, environment=CPU)
    assert statuses(nights) == ["failing"]
    nights.add(4, environment=CPU)
    nights.add(2, slower=EVERYTHING, environment=CPU)
    assert statuses(nights) == ["unproven"]
    nights.add(slower=EVERYTHING, environment=CPU)
    assert statuses(nights) == ["failing"]


def test_a_slower_file_fails_on_a_noisy_cpu_with_a_short_history(tmp_path):
    nights = Nights(tmp_path, noise=0.05, common_noise=0.05)
    nights.add(6, environment=CPU)
    nights.add(slower={"detector": 1.7}, models=NEW_FILE, environment=CPU)
    assert verdict(nights).failing[0].changes[0].what == "model file of detector"


@pytest.mark.slow
def test_the_chance_steps_of_two_hundred_cells_do_not_fail_the_night(tmp_path):
    nights = Nights(tmp_path, grid(map(str, range(50))), noise=0.02, common_noise=0.01)
    nights.add(40)
    regressions = [shift for shift in verdict(nights).shifts if shift.step.kind == "regression"]
    assert any(shift.step.nights >= 3 for shift in regressions)
    assert not verdict(nights).failing


def test_a_step_whose_night_is_unsure_is_put_where_something_changed(tmp_path):
    nights = Nights(tmp_path, [CELL], noise=0.02)
    nights.add(25)
    upgrade = nights.add(environment=NEW_DRIVER, slower={CELL: 0.99})
    nights.add(25, environment=NEW_DRIVER, slower={CELL: 1.035})
    shift = verdict(nights).shifts[0]
    assert shift.step.at.first != 25
    assert (shift.run.id, shift.changes[0].what) == (upgrade.header.id, "driver")


@pytest.mark.parametrize(("models", "status"), [(None, "unproven"), (NEW_FILE, "failing")])
def test_one_moderately_slow_night_is_enough_only_with_a_cause(nights, models, status):
    nights.add(slower={"detector": 1.04}, models=models)
    assert statuses(nights) == [status]


def test_a_short_history_is_not_judged(tmp_path):
    nights = Nights(tmp_path)
    nights.add(3)
    nights.add(slower=EVERYTHING, models=NEW_FILE)
    assert (statuses(nights), verdict(nights).unjudged) == ([], grid())


@pytest.mark.parametrize(
    "night",
    [
        {"environment": GPU.replace(device="Another GPU")},
        {"models": {"detector": {"method": {"transfers": False}}}},
    ],
)
def test_another_device_or_method_starts_another_series(nights, night):
    nights.add(slower={"detector": 2}, **night)
    assert statuses(nights) == []
    assert CELL in verdict(nights).unjudged


def test_another_host_name_or_input_shape_is_named_and_splits_nothing(nights):
    nights.add(models={"detector": {"shapes": {"images": "Bx3x320x320"}}})
    larger = {"detector": {"shapes": {"images": "Bx3x640x640"}}}
    nights.add(slower={"detector": 4}, models=larger, environment=GPU.replace(machine="rig-2"))
    assert [change.what for change in verdict(nights).failing[0].changes] == [
        "input shapes of detector",
        "host",
    ]


def test_only_bench_runs_join_a_series(nights):
    nights.add(3, slower=EVERYTHING, kind="run")
    assert (statuses(nights), verdict(nights).run.header.kind) == ([], "bench")


def test_improvements_and_recoveries_are_shown_and_pass(nights):
    nights.add(5, slower={"detector": 1.3})
    nights.add(4)
    nights.add(4, slower={"encoder": 0.8})
    assert (statuses(nights), verdict(nights).exit_status) == (["recovered", "improved"], ExitStatus.OK)


def test_a_cell_that_used_to_run_fails_every_night_until_it_is_accepted(nights):
    first = nights.add(fields=OUT_OF_MEMORY, environment=NEW_DRIVER)
    nights.add(2, fields=OUT_OF_MEMORY, environment=NEW_DRIVER)
    (alert,) = verdict(nights).failing
    assert (alert.run.id, alert.cells, alert.changes[0].what) == (first.header.id, [CELL], "driver")
    accept(nights)
    assert verdict(nights).exit_status == ExitStatus.COULD_NOT_MEASURE
    nights.add()
    nights.add(fields=OUT_OF_MEMORY)
    assert verdict(nights).exit_status == ExitStatus.FOUND_FAULT


def test_a_cell_that_never_ran_is_no_regression(tmp_path):
    nights = Nights(tmp_path)
    nights.add(2, fields=OUT_OF_MEMORY)
    assert (statuses(nights), verdict(nights).exit_status) == ([], ExitStatus.COULD_NOT_MEASURE)


def test_a_model_that_left_the_suite_fails_it_until_that_is_accepted(nights):
    nights.add(3, slower={"detector": 1.3})
    nights.cells = grid(["encoder"])
    nights.add()
    assert statuses(nights) == ["failing"]
    accept(nights, "detector")
    assert statuses(nights) == ["accepted"]
    nights.add(13)
    assert statuses(nights) == []


@pytest.mark.slow
def test_an_acceptance_holds_on_later_nights_but_not_for_a_further_slowdown(nights):
    nights.add(slower={"detector": 1.2})
    accept(nights)
    for _ in range(6):
        nights.add(slower={"detector": 1.2})
        assert statuses(nights) == ["accepted"]
    further = nights.add(slower={"detector": 1.4})
    assert statuses(nights) == ["failing", "accepted"]
    assert verdict(nights).failing[0].run.id == further.header.id


@pytest.mark.parametrize(("later", "expected"), [(4.0, []), (4.1, []), (8.0, ["failing"])])
def test_an_acceptance_covers_a_metric_that_shows_the_step_only_later_up_to_its_size(nights, later, expected):
    unread = {"detector": {"latency_p50_ms": None, "latency_p99_ms": None}}
    run = nights.add(slower={"detector": 4.0}, models=NEW_FILE, fields=unread)
    accept(nights)
    for cell in grid(["detector"]):
        usual_ms = nights.runs[0].result(cell).latency_p50_ms
        run.save_cell(run.result(cell).replace(latency_p50_ms=later * usual_ms))
    assert statuses(nights) == [*expected, "accepted"]


def test_accepting_one_model_leaves_the_other_failing(nights):
    nights.add(2, slower=EVERYTHING)
    accept(nights, "encoder")
    assert verdict(nights).failing[0].cells == grid(["detector"])


@pytest.mark.slow
def test_creep_that_goes_on_after_it_was_accepted_fails_again(nights):
    for night in range(60):
        nights.add(slower={"detector": 1 + 0.003 * night})
        if night == 30:
            accept(nights)
            assert not verdict(nights).failing
    assert verdict(nights).failing


def test_a_damaged_acceptance_is_reported_and_covers_nothing(nights):
    nights.add(slower=EVERYTHING)
    accept(nights)
    next(nights.store.folder.glob("acceptances/*")).write_text("{")
    warnings = []
    assert judge_store(nights.store, nights.runs, warnings.append)[0].failing
    assert "is damaged" in warnings[0]


ENGINE = EngineInfo(sha256="a" * 64, profiles=("x:8/8/8",), settings={"plugin libnms.so": "0123"})
NEW_TENSORRT = GPU.replace(versions=GPU.versions | {"tensorrt": "10.4"})


def with_engine(**changes):
    return {name: {"engine": ENGINE.replace(**changes)} for name in EVERYTHING}


def causes(nights):
    return [[str(change) for change in alert.changes if change.explains] for alert in verdict(nights).failing]


@pytest.mark.parametrize(
    ("slower", "changes", "environment", "cause"),
    [
        ({"detector": 1.3}, {}, GPU, "engine rebuilt for detector: aaaaaaaaaa → bbbbbbbbbb"),
        ({"detector": 1.3}, {"profiles": ("x:1/8/8",)}, GPU, "profiles of detector: x:8/8/8 → x:1/8/8"),
        (EVERYTHING, {"settings": {"plugin libnms.so": "4567"}}, GPU, "plugin libnms.so: 0123 → 4567"),
        (EVERYTHING, {}, NEW_TENSORRT, "TensorRT: 10.3 → 10.4"),
    ],
)
def test_a_rebuilt_engine_is_the_cause_unless_its_reason_is_known(
    nights, slower, changes, environment, cause
):
    nights.add(3, models=with_engine())
    nights.add(3, slower=slower, models=with_engine(sha256="b" * 64, **changes), environment=environment)
    assert causes(nights) == [[cause]]


def test_the_first_run_that_records_its_engine_starts_no_series_and_gives_no_cause(nights):
    nights.add(3, slower={"detector": 1.3}, models=with_engine(settings={"NVIDIA_TF32_OVERRIDE": "0"}))
    assert causes(nights) == [[]]


def test_an_engine_that_is_rebuilt_every_night_explains_no_night(nights):
    for night in range(9):
        nights.add(slower={"detector": 1.3 if night > 5 else 1}, models=with_engine(sha256=str(night) * 64))
    assert causes(nights) == [[]]
    assert [change.what for change in verdict(nights).failing[0].changes] == ["engine rebuilt for detector"]


RAMP = [1.2 ** (night / 14) for night in range(1, 15)]


@pytest.mark.parametrize(
    "factors",
    [
        [*RAMP, *[1.2] * 4, *[1.9] * 4],
        [*[1.6] * 8, *(1.6 * factor for factor in RAMP)],
        [1.2, *[1.44] * 4],
    ],
    ids=["creep, then a step", "a step, then creep", "steps on two nights in a row"],
)
def test_accepting_one_alert_of_a_cell_leaves_its_other_one_failing(nights, factors):
    for factor in factors:
        nights.add(slower={CELL: factor})
    ids = {alert.id for alert in verdict(nights).failing}
    assert len(ids) > 1
    for name in ids:
        path = accept_alert(nights, name)
        assert {alert.id for alert in verdict(nights).failing} == ids - {name}
        path.unlink()


def test_an_accepted_step_does_not_cover_creep_that_had_only_just_begun(nights):
    nights.add(8, slower={CELL: 1.6})
    for night, factor in enumerate(RAMP):
        nights.add(slower={CELL: 1.6 * factor})
        if night == 0:
            accept_alert(nights, verdict(nights).failing[0].id)
    assert [alert.ranked_shifts[0].step.creep for alert in verdict(nights).failing] == [True]


@pytest.mark.parametrize(("seed", "ramp_nights", "factor"), [(36, 1, 1.1), (9, 10, 1.3)])
def test_an_accepted_alert_stays_accepted_when_a_noisier_metric_shows_it_in_another_shape(
    tmp_path, seed, ramp_nights, factor
):
    nights = Nights(tmp_path, grid(["detector"], streams=[1]), noise=0.01, seed=seed)
    nights.add(15)
    for night in range(1, ramp_nights + 1):
        nights.add(slower={"detector": factor ** (night / ramp_nights)})
    while not verdict(nights).failing:
        nights.add(slower={"detector": factor})
    accept_alert(nights, verdict(nights).failing[0].id)
    for later in range(1, 6):
        nights.add(later, slower={"detector": factor})
        assert verdict(nights).failing == []


def test_a_failed_cell_links_to_its_own_run_which_may_not_be_the_dashboards(nights):
    run = nights.add(fields=OUT_OF_MEMORY)
    (notice,) = notices(verdict(nights))
    assert notice.lines[0].link == f"runs/{run.header.id}/index.html#models"
