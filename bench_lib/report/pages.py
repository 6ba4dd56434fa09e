"""Write the pages of a store."""

from collections.abc import Callable
from pathlib import Path

from bench_lib.errors import InputError
from bench_lib.report.headline import run_headline
from bench_lib.report.rendering import render, write_text
from bench_lib.report.run_view import RunView
from bench_lib.store.run import Run
from bench_lib.store.store import Store


def write_run_page(run: Run) -> Path:
    """One self-contained page, in the run's folder."""
    return write_text(run.folder / "index.html", _run_page(RunView(run)))


def write_pages(store: Store, warn: Callable[[str], None]) -> Path:
    runs = store.runs(warn)
    if not runs:
        raise InputError(f"{store.folder} holds no runs.", "Make one with: streambench bench")
    view = RunView(runs[-1], f"runs/{runs[-1].folder.name}/")
    return write_text(store.folder / "index.html", _run_page(view))


def _run_page(view: RunView) -> str:
    return render("run.html", view=view, headline=run_headline(view.run), site=None, stamp="")
