import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench_lib.errors import InputError
from bench_lib.findings import CheckResult, Finding
from bench_lib.store.merging import Merged, merge_stores
from bench_lib.store.store import Store
from tests.history.nights import CPU, Nights
from tests.store.trees import FORMAT_1, contents


@pytest.fixture
def ours(tmp_path):
    nights = Nights(tmp_path / "ours")
    nights.add(2)
    return nights


@pytest.fixture
def theirs(tmp_path):
    nights = Nights(tmp_path / "theirs")
    nights.add(2, environment=CPU, raw=True)
    return nights


def merge(ours, theirs, warn=pytest.fail):
    return merge_stores(ours.store, [theirs.store], warn)


def test_everything_arrives_once_and_neither_side_loses_anything(ours):
    before, source = contents(ours.store.folder), contents(FORMAT_1)
    merged = merge_stores(ours.store, [Store(FORMAT_1)], pytest.fail)
    after = contents(ours.store.folder)
    assert (merged.acceptances, merged.baselines) == (1, 2)
    assert after.items() >= (before | source).items()
    assert merge_stores(ours.store, [Store(FORMAT_1), ours.store], pytest.fail) == Merged()
    assert (contents(ours.store.folder), contents(FORMAT_1)) == (after, source)


def test_a_run_that_was_under_way_is_completed_and_never_set_back(ours, theirs, tmp_path):
    run = theirs.runs[-1]
    run.save_header(finished=None)
    earlier = Store(shutil.copytree(theirs.store.folder, tmp_path / "earlier"))
    merge(ours, theirs)
    run.finish()
    assert [folder.name for folder in merge(ours, theirs).runs] == [run.header.id]
    assert merge_stores(ours.store, [earlier], pytest.fail) == Merged()
    assert all(run.header.finished for run in ours.store.runs(pytest.fail))


def test_a_resumed_night_arrives_though_it_has_fewer_findings(ours, theirs):
    run = theirs.runs[-1]
    check = CheckResult(
        model="detector", check="hold-lane", outcome="inconclusive", reason="", cut_short=True
    )
    doubt = Finding(kind="inconclusive", severity="warning", message="cut short")
    run.save_check(check)
    run.save_findings([doubt, doubt])
    merge(ours, theirs)
    run.drop_findings(lambda _: True)
    run.save_findings([Finding(kind="race", severity="error", message="wrong")])
    run.save_check(check.replace(outcome="failed", cut_short=False))
    assert [folder.name for folder in merge(ours, theirs).runs] == [run.header.id]


def test_a_merge_that_is_cut_off_leaves_no_half_run_and_the_next_finishes(ours, theirs, monkeypatch):
    def copy_until_the_disk_is_full(source, destination):
        if source.suffix == ".parquet":
            raise OSError(28, "No space left on device")
        destination.write_bytes(source.read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_until_the_disk_is_full)
        with pytest.raises(OSError, match="No space"):
            merge(ours, theirs)
    assert len(list(ours.store.folder.glob("runs/*"))) == 2
    assert len(merge(ours, theirs).runs) == 2


def test_two_merges_at_once_copy_each_run_once(ours, theirs):
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: len(merge(ours, theirs).runs), range(2))) == [0, 2]


def test_a_damaged_run_stays_behind_and_a_link_is_not_followed(ours, theirs, tmp_path):
    (theirs.runs[0].folder / "cells.json").write_text("[{")
    (tmp_path / "private").write_text("a secret")
    (theirs.runs[1].folder / "notes.txt").symlink_to(tmp_path / "private")
    assert len(merge(ours, theirs, (warnings := []).append).runs) == 1
    assert theirs.runs[0].header.id in warnings[0]
    assert b"a secret" not in contents(ours.store.folder).values()


def test_what_is_no_store_or_a_newer_one_is_refused_before_anything_is_copied(ours, theirs, tmp_path):
    before = contents(ours.store.folder)
    with pytest.raises(InputError, match="no store at"):
        merge_stores(ours.store, [theirs.store, Store(tmp_path / "absent")], pytest.fail)
    (theirs.runs[1].folder / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        merge(ours, theirs)
    assert contents(ours.store.folder) == before


@pytest.mark.parametrize("side", ["ours", "theirs"])
@pytest.mark.parametrize("pattern", ["runs/*/cells.json", "acceptances/*", "baselines/*/*/answers.npz"])
def test_a_store_has_it_all_only_when_it_does(streambench, tmp_path, side, pattern):
    for name in ("ours", "theirs"):
        shutil.copytree(FORMAT_1, tmp_path / name)
    assert "has it all" in streambench("merge", "theirs", "--store", "ours").stdout
    next((tmp_path / side).glob(pattern)).write_text("")
    result = streambench("merge", "theirs", "--store", "ours")
    assert ("has it all" in result.stdout, "was not merged" in result.stderr) == (False, True)
    assert "still lacks 1 record" in result.stdout
