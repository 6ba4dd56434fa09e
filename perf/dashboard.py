"""Time the dashboard on a year of invented nights of 200 cells. Run it from the repository's root.

python -m perf.dashboard
"""

import resource
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from bench_lib.report.pages import write_pages
from bench_lib.store.store import Store
from tests.history.nights import GPU, Nights, grid

CELLS = grid([f"model-{number}" for number in range(10)], batches=(1, 2, 4, 8, 16), streams=(1, 2, 4, 8))
OPENINGS = 5


def update(folder: Path) -> str:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    write_pages(Store(folder), print)
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_mib:.0f} MiB at the peak"


def fill(folder: Path, nights: int, already: int = 0) -> None:
    """Half of the year is after a slower driver, so that every series has a step to show."""
    year = Nights(folder, CELLS, noise=0.01, common_noise=0.005, seed=already)
    year.runs = [None] * already
    for night in range(already, already + nights):
        upgraded = night > 180
        year.add(
            environment=GPU.replace(versions={"driver": "570" if upgraded else "560"}),
            slower=dict.fromkeys(CELLS, 1.08 if upgraded else 1),
            fields={cell: {"energy_per_sample_j": 0.01} for cell in CELLS},
            raw=nights == 1,
        )


def opening_s(page: Path) -> float:
    """From navigation until the page has loaded and its first series is drawn."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-gpu"],
        )
        tab = browser.new_page()
        tab.wait_for_timeout(1000)  # The browser is still starting, which is not the page's cost.
        started_s = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_function("document.querySelector('#series .trace')")
        return time.perf_counter() - started_s


def main() -> None:
    # A fresh process for each task, so that the peak of memory is the task's own.
    with (
        TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        folder = Path(scratch)
        pool.submit(fill, folder, 364).result()
        print("drawing 364 nights from nothing:", pool.submit(update, folder).result())
        pool.submit(fill, folder, 1, already=364).result()
        print("updating after night 365:", pool.submit(update, folder).result())
        page = folder / "index.html"
        median_s = statistics.median(opening_s(page) for _ in range(OPENINGS))
        print(f"opening the front page ({page.stat().st_size / 2**20:.1f} MiB): {median_s:.2f} s")


if __name__ == "__main__":
    main()
