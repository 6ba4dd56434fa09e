import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bench_lib.history.detector.step import to_change
from bench_lib.history.detector.steps import find_trend, to_costs

NIGHTS = np.arange(60)


def during(first, end=60):
    return (first <= NIGHTS) & (end > NIGHTS)


def steps(shape, noise=0.01, seed=0):
    costs = shape + noise * np.random.default_rng(seed).standard_normal(len(shape))
    return [step for step in find_trend(costs, 0.02).steps if step.sure]


def story(shape, **options):
    return [(step.kind, step.at.first) for step in steps(shape, **options)]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        pytest.param(0.0 * NIGHTS, [], id="nothing"),
        pytest.param(0.1 * during(31), [("regression", 31)], id="step"),
        pytest.param(-0.1 * during(31), [("improvement", 31)], id="improvement"),
        pytest.param(0.1 * during(20) + 0.1 * during(40), [("regression", 20), ("regression", 40)], id="two"),
        pytest.param(0.1 * during(20, 35), [("recovered", 20), ("recovery", 35)], id="recovered"),
        pytest.param(0.2 * during(50, 59), [("recovered", 50), ("recovery", 59)], id="fixed last night"),
        pytest.param(-0.1 * during(20, 35), [("improvement", 20), ("regression", 35)], id="gain lost"),
        pytest.param(-0.4 * during(30, 34), [], id="back from a fast spell"),
        pytest.param(-0.4 * during(55, 59), [], id="back from a fast spell last night"),
        pytest.param(-0.4 * during(30, 33) - 0.2 * during(33, 36), [], id="back by two steps"),
        pytest.param(0.2 * during(15) - 0.2 * during(40, 44), [("regression", 15)], id="a respite"),
        pytest.param(
            -0.4 * during(30) + 0.1 * during(36),
            [("improvement", 30), ("regression", 36)],
            id="part of a gain lost",
        ),
        pytest.param(
            -1.0 * during(57) + 0.3 * during(59), [("improvement", 57)], id="a gain that overshoots at first"
        ),
        pytest.param(
            -1.0 * during(30) + 0.1 * during(34), [("improvement", 30)], id="a young gain finds its level"
        ),
        pytest.param(
            0.5 * during(20, 30) + 0.1 * during(34),
            [("regression", 20), ("recovery", 30)],
            id="a fix that partly gives way",
        ),
        pytest.param(0.2 * during(2), [("regression", 2)], id="after only two nights"),
        pytest.param(0.5 * during(30, 32), [], id="two slow nights long ago"),
        pytest.param(0.5 * during(0, 1), [], id="cold first night"),
        pytest.param(0.5 * during(58, 59), [], id="spike the night before last"),
        pytest.param(0.07 * during(59), [], id="spike last night"),
        pytest.param(0.07 * during(58), [("regression", 58)], id="the same size on two nights"),
        pytest.param(0.22 * during(59), [("regression", 59)], id="large drop last night"),
        pytest.param(
            0.2 * during(58) + 0.2 * during(59), [("regression", 58), ("regression", 59)], id="twice"
        ),
    ],
)
def test_a_shape_is_told_as_it_happened(shape, expected):
    assert story(shape) == expected


def test_only_what_is_left_of_a_step_stands():
    standing, recovery = steps(0.2 * during(20) - 0.12 * during(40))
    assert (standing.kind, recovery.kind) == ("regression", "recovery")
    assert standing.cost == pytest.approx(0.08, abs=0.01)


@pytest.mark.parametrize(
    "shape", [0.2 * during(10, 15) + 0.2 * during(30, 35) + 0.05 * during(48), -0.05 * during(25, 48)]
)
def test_earlier_ups_and_downs_do_not_hide_a_step(shape):
    found = [
        [step.at.first for step in steps(shape, seed=seed) if step.kind == "regression"] for seed in range(30)
    ]
    assert np.mean([any(abs(first - 48) <= 2 for first in firsts) for firsts in found]) >= 0.8


@pytest.mark.parametrize("first", [31, 58, 59])
@pytest.mark.parametrize("fast_nights", [1, 4])
def test_a_step_is_measured_from_the_usual_level_and_not_from_fast_nights_before_it(first, fast_nights):
    (step,) = steps(0.4 * during(first) - 0.26 * during(first - fast_nights, first), noise=0.003)
    assert (step.kind, step.at.first, step.cost) == ("regression", first, pytest.approx(0.4, abs=0.01))


def test_a_step_that_overshoots_on_its_first_night_is_one_step():
    (step,) = steps(0.4 * during(31) + 0.3 * during(31, 32), noise=0.003)
    assert (step.at.first, step.cost) == (31, pytest.approx(0.4, abs=0.01))


def test_a_lasting_drop_after_two_nights_is_always_found():
    assert all(story(0.22 * during(2)[:8], seed=seed) == [("regression", 2)] for seed in range(40))


def test_small_steps_count_only_once_they_add_up():
    assert steps(0.013 * during(30), noise=0.003) == []
    (whole,) = steps(0.015 * (NIGHTS // 15), noise=0.001)
    assert (whole.creep, whole.at.first, whole.cost) == (True, 15, pytest.approx(0.045, abs=0.002))


@pytest.mark.parametrize("slow_share", [0.1, 0.3, 0.5, 0.7])
def test_flips_between_two_levels_seldom_raise_an_alarm(slow_share):
    shapes = 0.26 * (np.random.default_rng(0).random((100, 60)) < slow_share)
    assert sum("regression" in dict(story(shape, seed=seed)) for seed, shape in enumerate(shapes)) <= 3


@pytest.mark.parametrize("step", [0.26 * during(45), 0.8 * during(58)], ids=["longer", "higher"])
def test_flips_do_not_hide_a_step_that_is_unlike_them(step):
    assert story(np.maximum(0.26 * np.isin(NIGHTS % 10, [1, 2, 8]), step))[-1][0] == "regression"


def test_earlier_regressions_that_were_fixed_do_not_explain_a_new_one():
    fixed = during(10, 22) | during(33, 45)
    assert story(0.2 * (fixed | during(57)))[-1] == ("regression", 57)


@pytest.mark.parametrize("noisy", [slice(0, 100), slice(240, 340)], ids=["before", "after"])
def test_a_noisy_time_months_away_takes_nothing_from_a_step(noisy):
    costs = 0.05 * (np.arange(340) >= 170)
    costs[noisy] += 0.04 * np.random.default_rng(1).standard_normal(100)
    (step,) = [step for step in steps(costs, noise=0.005) if step.at.first == 170]
    assert step.sigmas == pytest.approx(10, rel=0.2)


def test_creep_is_one_regression_and_a_step_after_it_is_another():
    creep, step = steps(0.002 * np.minimum(NIGHTS, 45) + 0.2 * during(52), noise=0.005)
    assert creep.creep
    assert creep.cost == pytest.approx(0.09, abs=0.015)
    assert (step.creep, step.at.first) == (False, 52)


def test_intervals_cover_the_true_size_about_19_times_in_20():
    found = [max(steps(0.1 * during(30), 0.02, seed), key=lambda step: step.cost) for seed in range(200)]
    assert 0.9 <= np.mean([abs(step.cost - 0.1) <= step.margin for step in found]) < 1


def test_wander_and_spikes_seldom_raise_an_alarm():
    rng = np.random.default_rng(0)
    wandering = lfilter([1], [1, -0.5], rng.normal(0, 0.02, (300, 60)))
    spiky = rng.normal(0, 0.02, (300, 60)) + rng.binomial(1, 0.03, (300, 60)) * 0.15
    alarms = [any(step.kind == "regression" for step in steps(costs, 0)) for costs in (*wandering, *spiky)]
    assert np.mean(alarms) < 0.02


def test_a_coarse_timers_next_tick_is_no_regression():
    ticks = np.where(NIGHTS % 9 == 5, 11.0, 10.0)
    assert ticks[-1] == 11
    assert story(np.log(ticks), noise=0) == []


def test_four_nights_are_too_few():
    assert find_trend(np.array([0, 0, 0, 1.0]), 0.02) is None


@pytest.mark.parametrize(("after", "higher_is_better"), [(120, False), (80, True)])
def test_worse_is_positive_in_either_direction(after, higher_is_better):
    (step,) = steps(to_costs(np.where(during(30), after, 100.0), higher_is_better), noise=0)
    assert to_change(step.cost, higher_is_better) == pytest.approx(0.2)


@given(st.lists(st.tuples(st.floats(-20, 20), st.integers(1, 12)), min_size=5, max_size=12), st.floats(0, 1))
def test_any_series_gets_finite_steps_in_order(stretches, noise):
    shape = np.repeat(*zip(*stretches, strict=True))
    found = steps(shape, noise)
    firsts = [step.at.first for step in found]
    assert firsts == sorted(set(firsts))
    assert all(
        0 < step.at.first < len(shape) and np.isfinite([step.cost, step.margin]).all() for step in found
    )
