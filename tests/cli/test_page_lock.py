import shutil
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from typer.testing import CliRunner

from bench_lib.cli.app import app

FORMAT_1 = Path(__file__).parents[1] / "store/format_1"


@pytest.mark.parametrize("command", [["report"], ["prune"], ["merge", str(FORMAT_1)]])
def test_the_pages_are_drawn_under_the_lock_that_bench_takes(command, tmp_path, monkeypatch):
    def draw(store, *_, **__):
        with pytest.raises(Timeout), FileLock(store.folder / ".pages.lock", blocking=False):
            pass
        drawn.append(store.folder)

    drawn, store = [], tmp_path / "reports"
    if command[0] != "merge":
        shutil.copytree(FORMAT_1, store)
    monkeypatch.setattr("bench_lib.report.pages.write_site", draw)
    monkeypatch.setattr("bench_lib.store.pruning.prunable", lambda runs, _: {runs[0]: 1})
    monkeypatch.setattr("bench_lib.jobs.asv.publish", lambda *_: None)
    result = CliRunner().invoke(app, [*command, "--store", str(store)])
    assert (result.exit_code, drawn) == (0, [store])
