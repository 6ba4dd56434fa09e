"""Write the pages of a store."""

import gzip
import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import plotly
from filelock import BaseFileLock, FileLock

from bench_lib.history.series import require_runs
from bench_lib.history.standing import Standing, what_stands
from bench_lib.report.accuracy import accuracy_history
from bench_lib.report.engine_costs import cost_history
from bench_lib.report.explorer import explorer_data
from bench_lib.report.exports import cells_csv, junit_xml
from bench_lib.report.headline import leading, night_headline, run_headline, store_headline
from bench_lib.report.notices import history_note, standing_notices
from bench_lib.report.rendering import PACKAGE, asset, render, write_text
from bench_lib.report.run_history import RunHistory, run_histories
from bench_lib.report.side_by_side import side_by_side
from bench_lib.report.timeline import write_trace
from bench_lib.report.views import RunView
from bench_lib.store.run import Run
from bench_lib.store.store import Store

ASV_SITE = "asv/html/index.html"


def write_run_page(run: Run) -> Path:
    """One self-contained page, in the run's folder."""
    return _write_run_page(run, RunHistory(), site=None)


def drawing_lock(store: Store) -> BaseFileLock:
    """Held from reading the runs until the pages are written, so that the last to draw has seen every run."""
    return FileLock(store.folder / ".pages.lock")


def write_pages(store: Store, warn: Callable[[str], None]) -> Path:
    with drawing_lock(store):
        runs = require_runs(store, warn)
        return write_site(store, runs, what_stands(store, runs, warn))


def write_site(
    store: Store, runs: Sequence[Run], standing: Standing, *, restyle: bool = False, with_asv: bool = False
) -> Path:
    """The dashboard, the exports, and the page of each run that is new or has changed.

    With `restyle`, also the run pages that another version of streambench drew. `with_asv` says that asv's site
    is about to be written, which takes longer.
    """
    histories = {run: RunHistory() for run in runs}
    histories |= (each for verdict in standing.verdicts for each in run_histories(verdict))
    for run, history in histories.items():
        if not _is_current(run, history, restyle):
            # A year of nights shares one copy of Plotly, which is ten times the size of a page.
            _write_run_page(run, history, site="../../" if run.header.kind == "bench" else None)
    verdicts = standing.verdicts
    worst = leading(standing) if verdicts else None
    lead = worst.run if worst else runs[-1]
    context = {
        "view": RunView(lead, histories[lead]),
        "headline": store_headline(standing) if verdicts else run_headline(lead),
        "remark": history_note(worst) if worst else "History starts with the first streambench bench.",
        "notices": standing_notices(standing),
        "damage": standing.damage,
        "machines": [(each, night_headline(each)) for each in verdicts if verdicts[1:] or each.retirement],
        "store": store.folder,
    }
    table = cells_csv(runs)
    write_text(store.folder / "plotly.js", asset("plotly.js"))
    write_text(store.folder / "cells.csv", table)
    write_text(store.folder / "junit.xml", junit_xml(standing, lead))
    write_text(store.folder / "summary.md", render("summary.md", **context))
    dashboard = render(
        "dashboard.html",
        **context,
        comparison=side_by_side(sorted((each.run for each in standing.active), key=runs.index, reverse=True)),
        accuracy_history=accuracy_history(runs, lead),
        cost_history=cost_history(runs, lead),
        explorer=explorer_data(verdicts),
        runs=[(run, histories[run].headline(run)) for run in reversed(runs)],
        packed_csv=gzip.compress(table.encode(errors="replace"), compresslevel=4, mtime=0),
        asv_site=ASV_SITE if verdicts and (with_asv or (store.folder / ASV_SITE).exists()) else None,
    )
    return write_text(store.folder / "index.html", dashboard)


def _write_run_page(run: Run, history: RunHistory, site: str | None) -> Path:
    view = RunView(run, history)
    write_trace(view)
    page = render(
        "run.html",
        view=view,
        headline=history.headline(run),
        remark="This is one night. The dashboard has what stands today." if site else None,
        site=site,
        store=run.folder.parent.parent,
        stamp=f"{_data_stamp(run, history)} {_style_stamp()}",
    )
    return write_text(run.folder / "index.html", page)


def _is_current(run: Run, history: RunHistory, restyle: bool) -> bool:
    """A page's first line says which data and which code it was drawn from."""
    try:
        with (run.folder / "index.html").open(errors="replace") as page:
            stamp = page.readline(200)
    except FileNotFoundError:
        return False
    return _data_stamp(run, history) in stamp and (not restyle or _style_stamp() in stamp)


def _data_stamp(run: Run, history: RunHistory) -> str:
    return _digest(sorted(run.folder.glob("*.json")), repr(history))


@cache
def _style_stamp() -> str:
    sources = [path for path in sorted(PACKAGE.rglob("*")) if path.suffix in (".py", ".html", ".css", ".js")]
    return f"{_digest(sources)}+{plotly.__version__}"


def _digest(paths: Sequence[Path], text: str = "") -> str:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in paths) + text.encode(errors="replace")
    ).hexdigest()[:16]
