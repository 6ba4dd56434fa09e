"""Red stays red until it is mended or accepted, whatever else happens to the store."""

import os
import random
import shutil
from datetime import datetime, timedelta, timezone
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bench_lib.errors import ExitStatus
from bench_lib.findings import CheckResult, Finding
from bench_lib.history.standing import what_stands
from bench_lib.report.exports import junit_xml
from bench_lib.report.headline import store_headline
from bench_lib.report.pages import write_pages
from bench_lib.results import CellResult, ModelInfo, Recheck
from bench_lib.store.baselines import CANDIDATE, DRIFT, Baselines, numbered
from bench_lib.store.merging import merge_stores
from bench_lib.store.pruning import drop_samples, prunable
from bench_lib.store.store import Store
from bench_lib.tools.accept import acceptable, record_acceptance
from tests.history.nights import FIRST_NIGHT, GPU

MACHINES = {"a": GPU, "b": GPU.replace(device="Another GPU")}
MODELS = ("detector", "encoder")
FAULTS = ("slow", "crash", "race", "drift")
RECORDS = ("run.json", "cells.json", "findings.json")
QUIET_NIGHTS = 6


def ignore(_):
    pass


class Rig:
    """Nights as `bench` writes them, of models whose faults are given."""

    def __init__(self, folder):
        self.store, self.hours = Store(folder), 0
        self.rng = np.random.default_rng(0)

    def night(self, machine="a", models=MODELS, faults=(), *, killed=False, verify=True, days_off=0):
        """`faults` holds pairs of a model and a fault."""
        self.hours += 1
        started = FIRST_NIGHT + timedelta(days=days_off, hours=self.hours)
        run = self.store.create_run("bench", MACHINES[machine], None, started, self.store.runs(ignore))
        (run.folder / "plan.json").write_text("{}")
        for model in models:
            own = {fault for name, fault in faults if name == model}
            run.save_model(ModelInfo(name=model, source=model))
            if verify and "crash" not in own:
                self._check(run, model, own)
            run.save_cell(self._cell(model, own, verify))
        if not killed:
            run.finish()
        return run

    def _cell(self, model, faults, verify):
        cell = CellResult(model=model, batch=1, streams=1, status="failed")
        if "crash" in faults:
            return cell
        rate = (500 if "slow" in faults else 1000) * (1 + 0.002 * self.rng.standard_normal())
        return cell.replace(status="ok", stopped="margin", checked=9 * verify, samples_per_s=rate)

    def _check(self, run, model, faults):
        error = Finding(kind="race", severity="error", message="wrong", model=model, batch=1)
        run.save_news([error] * ("race" in faults))
        outcome = "failed" if "race" in faults else "passed"
        run.save_check(CheckResult(model=model, check="race", outcome=outcome, reason="", batch=1))
        baselines = Baselines(self.store, run.header.environment, ignore)
        answers = [{"y": np.array(["drift" in faults])}]
        if not (known := baselines.of(model)):
            baselines.add(run, model, "fp32", [{"x": np.ones(1)}], answers, after=known)
            return
        run.save_baseline_used(model, known[0].run)
        if baselines.read(known[0])[1][0]["y"] != answers[0]["y"]:
            drift = error.replace(kind=DRIFT, evidence={"baseline": known[0].id, "precision": "fp32"})
            run.save_news([drift.with_arrays(**{CANDIDATE: numbered(answers)})])

    def standing(self):
        return what_stands(self.store, self.store.runs(ignore), ignore)

    def status(self):
        standing = self.standing()
        return standing.exit_status(standing.active)

    def accept(self, *models, **named):
        """Returns the acceptance's file."""
        before = set(self.store.folder.glob("acceptances/*"))
        record_acceptance(
            self.store, acceptable(self.store, models, ignore, **named), "ada", "planned", ignore
        )
        return (set(self.store.folder.glob("acceptances/*")) - before).pop()


@pytest.fixture(autouse=True)
def _no_pages_unasked(monkeypatch):
    monkeypatch.setattr("bench_lib.tools.accept.write_pages", lambda *_: None)
    monkeypatch.setattr("bench_lib.report.pages._write_run_page", lambda *_, **__: None)
    monkeypatch.setattr("os.fsync", ignore)


@pytest.fixture(scope="module")
def quiet_store(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("quiet"))
    for machine in [*MACHINES] * QUIET_NIGHTS:
        rig.night(machine)
    return rig


def copy_of(quiet, folder):
    rig = Rig(shutil.copytree(quiet.store.folder, folder / "store"))
    rig.hours = quiet.hours
    return rig


@pytest.fixture
def rig(quiet_store, tmp_path):
    return copy_of(quiet_store, tmp_path)


class Mishaps:
    """Does things to a store at random, and keeps its own account of the faults that were shown and excused."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.shown, self.excused, self.broken, self.nights = set(), {}, {}, []

    @property
    def red(self):
        return self.shown - set().union(*self.excused.values())

    def step(self):
        actions = [self.other_night] * 3 + [self.damage_a_night] * 2 + [self.damage_a_baseline, self.prune]
        if self.broken:
            actions += [self.restore] * 5 + [self.merge_the_damage] * 2
        else:
            actions += (
                [self.bad_night] * 4 + [self.accept_an_alert] * 2 + [self.take_back, self.mend, self.merge]
            )
        self.random.choice(actions if self.nights else [self.bad_night])()

    def bad_night(self):
        """One fault for a model at a time, so that it is plain which alert is about which."""
        machine, model, fault = map(self.random.choice, ([*MACHINES], MODELS, FAULTS))
        if not any(each[:2] == (machine, model) for each in self.shown):
            self.nights.append(self.rig.night(machine, [model], [(model, fault)]))
            self.shown.add((machine, model, fault))

    def other_night(self):
        """It may be partial, killed, unchecked or misdated, and it mends nothing."""
        choose, machine = self.random.choice, self.random.choice([*MACHINES])
        models = [model for model in (*MODELS, "renamed") if choose([True, False])]
        night = self.rig.night(
            machine,
            models,
            [each[1:] for each in self.shown if each[0] == machine],
            killed=choose([True, False, False]) or not models,
            verify=choose([True, True, False]),
            days_off=choose([0, 0, -400, 40_000]),
        )
        self.nights.append(night)

    def mend(self):
        """Not a slowdown, which takes more nights the longer it has lasted."""
        if faults := sorted(each for each in self.red if each[2] != "slow"):
            machine, model, _ = fault = self.random.choice(faults)
            self.nights.append(self.rig.night(machine, [model]))
            self.shown.remove(fault)

    def accept_an_alert(self):
        if alerts := [each for each in failing(self.rig.standing()) if each.can_be_accepted]:
            alert = self.random.choice(alerts)
            faults = {each for each in self.shown if (MACHINES[each[0]].label, each[1]) in places([alert])}
            self.excused[self.rig.accept(alerts=[alert.id])] = faults

    def take_back(self):
        if self.excused:
            path = self.random.choice([*self.excused])
            path.unlink()
            del self.excused[path]

    def damage_a_night(self):
        self._break(self.random.choice(self.nights[-3:]).folder / self.random.choice(RECORDS))

    def damage_a_baseline(self):
        machine, model = self.random.choice([*MACHINES.values()]), self.random.choice(MODELS)
        baselines = Baselines(self.rig.store, machine, ignore)
        for baseline in baselines.of(model)[-1:]:
            self._break(baselines.folder(baseline) / "baseline.json")

    def restore(self):
        while self.broken:
            Path.write_bytes(*self.broken.popitem())

    def merge(self):
        old, new = self.rig.store, Store(self.rig.store.folder.with_name("merged"))
        assert merge_stores(new, [old, old], pytest.fail).left == []
        shutil.rmtree(old.folder)
        new.folder.rename(old.folder)

    def merge_the_damage(self):
        """Into a store that is only looked at."""
        central = Rig(self.rig.store.folder.with_name("central"))
        merge_stores(central.store, [self.rig.store], ignore)
        assert not self.red or central.status()
        shutil.rmtree(central.store.folder)

    def prune(self):
        for run in prunable(self.rig.store.runs(ignore), timedelta()):
            drop_samples(run)

    def _break(self, path):
        if path.exists() and path not in self.broken:
            self.broken[path] = path.read_bytes()
            path.unlink() if self.random.random() < 0.7 else path.write_bytes(b"")


def failing(standing):
    return [alert for verdict in standing.verdicts for alert in verdict.failing]


def places(alerts):
    return {(alert.run.environment.label, model) for alert in alerts for model in alert.models}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMBENCH_TEST_SEEDS", 8))))
def test_no_sequence_of_nights_kills_damage_acceptances_merges_and_prunes_hides_a_fault(rig, seed):
    mishaps = Mishaps(rig, seed)
    for _ in range(25):
        mishaps.step()
        standing = rig.standing()
        if mishaps.red:
            assert store_headline(standing).tone == "bad"
            assert standing.exit_status(standing.active)
            junit = ElementTree.fromstring(junit_xml(standing, standing.verdicts[0].run))
            assert junit.findall(".//failure") or junit.findall(".//error")
        if not mishaps.broken:
            red, shown = (
                {(MACHINES[each[0]].label, each[1]) for each in f} for f in (mishaps.red, mishaps.shown)
            )
            assert red <= places(failing(standing)) <= shown
    write_pages(rig.store, ignore)
    assert not mishaps.red or (rig.store.folder / "summary.md").read_text().startswith("## ❌")

    mishaps.restore()
    for path in mishaps.excused:
        path.unlink()
    for machine in [*MACHINES] * 3:
        rig.night(machine, [*MODELS, "renamed"])
    assert rig.status() == ExitStatus.OK


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "then",
    [{"models": ["encoder"]}, {"models": [], "killed": True}, {"models": ["renamed"]}, {"machine": "b"}],
)
def test_a_night_that_does_not_look_mends_nothing_and_one_that_does_mends_it(rig, fault, then):
    rig.night(faults=[("detector", fault)])
    rig.night(**then)
    assert rig.status() == ExitStatus.FOUND_FAULT
    rig.night()
    assert rig.status() == ExitStatus.OK


@pytest.mark.parametrize("fault", FAULTS)
def test_what_a_model_left_behind_can_be_accepted_and_taken_back(rig, fault):
    rig.night(faults=[("detector", fault)])
    rig.night(models=["encoder"])
    acceptance = rig.accept("detector")
    assert rig.status() == ExitStatus.OK
    acceptance.unlink()
    assert rig.status() == ExitStatus.FOUND_FAULT


@pytest.mark.parametrize("fault", ["race", "drift"])
def test_a_night_without_checks_mends_no_wrong_answer(rig, fault):
    rig.night(faults=[("detector", fault)])
    rig.night(verify=False)
    assert rig.status() == ExitStatus.FOUND_FAULT


@pytest.mark.parametrize("outcome", ["inconclusive", "skipped"])
def test_a_check_that_ended_only_at_another_batch_size_mends_nothing(rig, outcome):
    rig.night(faults=[("detector", "race")])
    run = rig.night()
    run.save_check(run.checks[0].replace(batch=8))
    run.save_check(run.checks[0].replace(outcome=outcome, cut_short=outcome != "skipped"))
    assert rig.status() == ExitStatus.FOUND_FAULT


@pytest.mark.parametrize("is_deleted", [False, True])
def test_changed_answers_never_become_the_baseline_unasked(rig, is_deleted):
    drift = [("detector", "drift")]
    night = rig.night(faults=drift)
    baselines = Baselines(rig.store, night.header.environment, ignore)
    folder = baselines.folder(*baselines.of("detector"))
    shutil.rmtree(folder) if is_deleted else (folder / "baseline.json").write_bytes(b"")
    for _ in range(2):
        rig.night(faults=drift)
        assert rig.status() == ExitStatus.FOUND_FAULT
    assert len(baselines.of("detector")) == is_deleted


def test_a_merged_stores_first_answers_do_not_replace_the_baseline(rig, tmp_path):
    drift, other = [("detector", "drift")], Rig(tmp_path / "other")
    other.hours = rig.hours
    other.night(faults=drift)
    merge_stores(rig.store, [other.store], pytest.fail)
    rig.hours += 1
    rig.night(faults=drift)
    assert rig.status() == ExitStatus.FOUND_FAULT
    rig.accept()
    assert rig.night(faults=drift).findings == []


@pytest.mark.parametrize("name", ["baseline.json", "answers.npz"])
def test_a_damaged_baseline_is_not_green(rig, name):
    next(rig.store.folder.glob(f"baselines/*/*/{name}")).write_bytes(b"")
    assert rig.status() == ExitStatus.COULD_NOT_MEASURE


def test_a_baseline_that_is_damaged_only_inside_is_not_green(rig):
    path = next(rig.store.folder.glob("baselines/*/*/answers.npz"))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\1\2") - 10] ^= 0xFF  # In the array, which ends where the index begins.
    path.write_bytes(content)
    assert rig.status() == ExitStatus.COULD_NOT_MEASURE


def test_taking_back_changed_answers_is_red_at_once_and_until_the_old_ones_return(rig):
    drift = [("detector", "drift")]
    rig.night(faults=drift)
    acceptance = rig.accept()
    assert (rig.status(), rig.night(faults=drift).findings) == (ExitStatus.OK, [])
    acceptance.unlink()
    assert rig.status() == ExitStatus.FOUND_FAULT
    rig.night()
    assert rig.status() == ExitStatus.OK


@pytest.mark.parametrize("counted", [True, False])
def test_a_night_that_lost_its_findings_is_red_until_another_makes_up_for_it(rig, counted):
    run = rig.night(faults=[("detector", "drift")])
    run.save_header(entries=run.header.entries if counted else {})
    (run.folder / "findings.json").unlink()
    rig.night(models=["encoder"])
    write_pages(rig.store, ignore)
    assert (rig.store.folder / "summary.md").read_text().startswith("## ❌ 1 damaged record")
    rig.night()
    assert rig.status() == ExitStatus.OK


def test_a_night_that_lost_the_second_measurements_that_prove_a_slowdown_is_not_green(rig):
    run = rig.night(killed=True)
    run.save_rechecks([Recheck(first=run.cells[0], again=run.cells[0])])
    run.finish()
    assert rig.status() == ExitStatus.OK
    (run.folder / "rechecks.json").unlink()
    assert rig.status() == ExitStatus.COULD_NOT_MEASURE


@pytest.mark.parametrize("days_off", [-400, 40_000])
def test_a_wrong_clock_neither_hides_a_fault_nor_stretches_an_acceptance(rig, days_off):
    crash = [("detector", "crash")]
    rig.night(days_off=days_off)
    rig.night(faults=crash, days_off=days_off)
    assert rig.status() == ExitStatus.FOUND_FAULT
    rig.accept()
    rig.night()
    rig.night(faults=crash)
    assert rig.status() == ExitStatus.FOUND_FAULT


def test_a_future_night_that_names_no_earlier_one_mends_nothing(rig):
    rig.night(faults=[("detector", "race")])
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    rig.night(days_off=(tomorrow - FIRST_NIGHT).days + 1).save_header(follows=None)
    assert rig.status() == ExitStatus.FOUND_FAULT


def test_a_machine_with_wrong_answers_leads_one_that_is_only_slow(rig):
    rig.night("a", faults=[("detector", "race")])
    rig.night("b", faults=[("detector", "slow")])
    assert [verdict.machine.label for verdict in rig.standing().verdicts] == [
        m.label for m in MACHINES.values()
    ]


def test_a_retired_machine_counts_again_when_it_runs_again(rig):
    rig.night("b", faults=[("detector", "race"), ("encoder", "crash")])
    rig.accept(retire=[MACHINES["b"].label])
    assert rig.status() == ExitStatus.OK
    write_pages(rig.store, ignore)
    summary = (rig.store.folder / "summary.md").read_text()
    assert summary.startswith("## ✅")
    assert "Retired. Accepted by ada" in summary
    rig.night("b", models=[], killed=True)
    assert rig.status() == ExitStatus.FOUND_FAULT


@pytest.mark.parametrize(
    ("first", "last", "tone"),
    [
        ({}, {}, "warn"),
        ({"models": ["new"], "faults": [("new", "crash")]}, {"killed": True}, "bad"),
    ],
)
def test_the_banner_is_that_of_the_worst_machine_also_where_no_alert_fails(rig, first, last, tone):
    run = rig.night("a", **first)
    run.save_news([Finding(kind="inconclusive", severity="warning", message="unsure")])
    rig.night("b", **last)
    assert store_headline(rig.standing()).tone == tone
    write_pages(rig.store, ignore)
    assert run.header.id in (rig.store.folder / "summary.md").read_text().replace("\\", "")


@pytest.mark.parametrize("trouble", ["a check cut short", "nothing measured"])
def test_junit_is_not_green_on_a_night_that_could_not_measure(rig, trouble):
    run = rig.night(models=["detector"])
    if trouble == "nothing measured":
        run.save_cell(run.cells[0].replace(status="skipped"))
    else:
        run.save_check(run.checks[0].replace(outcome="inconclusive", cut_short=True))
    assert rig.status() == ExitStatus.COULD_NOT_MEASURE
    assert ElementTree.fromstring(junit_xml(rig.standing(), run)).findall(".//error")


@pytest.mark.parametrize("lost", ["run.json", "findings.json"])
def test_a_lost_night_that_had_a_new_cell_is_not_made_up_for_without_it(rig, lost):
    run = rig.night(faults=[("detector", "race")])
    run.save_cell(run.cells[0].replace(batch=8))
    (run.folder / lost).unlink()
    for machine in MACHINES:
        rig.night(machine)
    assert rig.status() == ExitStatus.COULD_NOT_MEASURE
    for machine in MACHINES:
        rig.night(machine).save_cell(run.cells[-1])
    assert rig.status() == ExitStatus.OK


def test_a_night_too_damaged_to_merge_is_red_in_the_merged_store_until_it_arrives_whole(rig, tmp_path):
    central, further = Rig(tmp_path / "central"), Rig(tmp_path / "further")
    path = rig.night().folder / "cells.json"
    whole = path.read_bytes()
    path.unlink()
    for _ in range(2):
        assert merge_stores(central.store, [rig.store], ignore).left == [path.parent]
    merge_stores(further.store, [central.store], ignore)
    assert central.status() == further.status() == ExitStatus.COULD_NOT_MEASURE
    path.write_bytes(whole)
    assert merge_stores(central.store, [rig.store], pytest.fail).left == []
    assert central.status() == ExitStatus.OK
