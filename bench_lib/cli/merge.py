"""`streambench merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from bench_lib.cli import flags
from bench_lib.cli.output import print_json, print_warning, stdout


def merge(
    others: Annotated[
        list[Path], Argument(metavar="STORE...", help="Stores to copy from. They are only read.")
    ],
    store: flags.Store = flags.DEFAULT_STORE,
    json: flags.Json = False,
) -> None:
    """Copy the runs, acceptances and baselines of other stores into this one. A second merge changes nothing.

    Example: `streambench merge /mnt/rig-2/reports /mnt/jetson/reports --store reports`
    """
    from bench_lib.report.pages import write_pages
    from bench_lib.report.wording import count
    from bench_lib.store.merging import merge_stores
    from bench_lib.store.store import Store

    merged = merge_stores(Store(store), [Store(other) for other in others], print_warning)
    is_changed = (
        merged.runs
        or merged.acceptances
        or merged.baselines
        or (merged.damaged and Store(store).run_folders())
    )
    page = write_pages(Store(store), print_warning) if is_changed else None
    for path in merged.left:
        print_warning(
            f"{path} was not merged: it is damaged or a link, or {store} has another of that name.\n"
            "Restore it, or delete the damaged copy, and merge again."
        )
    if json:
        print_json(vars(merged) | {"page": page})
    elif page:
        stdout.print(
            f"Merged {count(len(merged.runs), 'run')}, {count(merged.acceptances, 'acceptance')} "
            f"and {count(merged.baselines, 'baseline')}.\nDashboard: {page}"
        )
    elif not merged.left:
        stdout.print(f"Nothing new: {store} has it all.")
    if merged.left and not json:
        stdout.print(f"{store} still lacks {count(len(merged.left), 'record')} of the others.")
