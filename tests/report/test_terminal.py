from rich.console import Console

from bench_lib.findings import CheckResult
from bench_lib.report.terminal import run_summary
from tests.history.nights import Nights, grid

CHECKS = [
    ("goldens", 1, "passed"),
    ("take-turns", 1, "skipped"),
    ("rebind-shapes", 1, "skipped"),
    ("rebind-shapes", 8, "passed"),
    ("baseline", 1, "inconclusive"),
]


def printed(folder, kind):
    run, console = (
        Nights(folder, grid(["detector"])).add(kind=kind),
        Console(width=60, soft_wrap=True, record=True),
    )
    for name, batch, outcome in CHECKS:
        reason = f"because of {name}"
        run.save_check(CheckResult(model="detector", check=name, batch=batch, outcome=outcome, reason=reason))
    console.print(run_summary(run))
    return console.export_text()


def test_a_night_names_its_skipped_checks_on_one_line_and_explains_only_the_troubled_ones(tmp_path):
    text = printed(tmp_path, "bench")
    assert "skipped: take-turns, rebind-shapes (batch 1). The run's page says why." in text
    assert [line.split()[0] for line in text.splitlines() if "batch 1  " in line] == ["baseline"]


def test_check_explains_every_one(tmp_path):
    assert printed(tmp_path, "check").count("  batch ") == len(CHECKS)
