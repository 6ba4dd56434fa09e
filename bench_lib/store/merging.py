"""Join stores. Every run, acceptance and baseline has a name of its own, so a merge only copies what is missing."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench_lib.errors import InputError
from bench_lib.files import draft_of
from bench_lib.store.run import Run
from bench_lib.store.store import UNMERGED, Store

_ACCEPTANCES, _BASELINES = "acceptances/[!.]*.json", "baselines/[!.]*/[!.]*"


@dataclass
class Merged:
    runs: list[Path] = field(default_factory=list)
    acceptances: int = 0
    baselines: int = 0
    damaged: int = 0
    """The runs that were newly set aside, so that what they may hide shows here too."""
    left: list[Path] = field(default_factory=list)
    """What the other stores have and this one still lacks, or has in another form."""


def merge_stores(store: Store, others: Sequence[Store], warn: Callable[[str], None]) -> Merged:
    runs = {other: _readable_runs(other, warn) for other in others}
    merged = Merged()
    with store.receiving() as scratch:

        def copy(other: Store, sources: Iterable[Path], into: Path | None = None) -> list[Path]:
            copies = {
                source: into / source.name if into else store.folder / source.relative_to(other.folder)
                for source in sources
            }
            for source, destination in copies.items():
                with draft_of(destination, scratch) as draft:
                    _copy(source, draft)
            return list(copies.values())

        for other in others:
            merged.runs += copy(other, (run.folder for run in runs[other] if _is_wanted(run, store)))
            merged.acceptances += len(copy(other, _missing(store, other, _ACCEPTANCES)))
            merged.baselines += len(copy(other, _missing(store, other, _BASELINES)))
            merged.damaged += len(copy(other, _unknown_runs(store, other), store.folder / UNMERGED))
            merged.left += _left_behind(store, other)
    return merged


def _readable_runs(other: Store, warn: Callable[[str], None]) -> list[Run]:
    if not (other.folder / "runs").is_dir():
        raise InputError(f"there is no store at {other.folder}.", "Give the folder that holds runs/.")
    return other.runs(warn, refuse_newer=True)


def _missing(store: Store, other: Store, pattern: str) -> list[Path]:
    return [
        path
        for path in sorted(other.folder.glob(pattern))
        if not path.is_symlink() and not (store.folder / path.relative_to(other.folder)).exists()
    ]


def _unknown_runs(store: Store, other: Store) -> list[Path]:
    return [
        folder
        for folder in (*other.run_folders(), *other.unmerged_folders())
        if not any((store.folder / place / folder.name).exists() for place in ("runs", UNMERGED))
        if not folder.is_symlink() and all(os.access(path, os.R_OK) for path in folder.rglob("*"))
    ]


def _left_behind(store: Store, other: Store) -> Iterator[Path]:
    """A run of which this store has a later state is not, and nor are raw samples, which `prune` may have dropped."""
    for source in (*other.run_folders(), *other.folder.glob(_ACCEPTANCES), *other.folder.glob(_BASELINES)):
        ours = store.folder / source.relative_to(other.folder)
        records = [source] if source.is_file() else [*source.rglob("[!.]*.json"), *source.rglob("[!.]*.npz")]
        copies = ((path, ours / path.relative_to(source)) for path in records)
        is_same = all(
            copy.is_file() and path.is_file() and filecmp.cmp(path, copy, shallow=False)
            for path, copy in copies
        )
        if not is_same and not _is_further(ours, source):
            yield source


def _is_further(folder: Path, other: Path) -> bool:
    """False if either is damaged or newer. Whatever reads the store says so, and nothing here destroys it."""
    try:
        return _progress(Run.open(folder)) > _progress(Run.open(other))
    except InputError:
        return False


def _is_wanted(run: Run, store: Store) -> bool:
    """A run that is here already is copied again only if it was still under way when it was last merged."""
    folder = store.folder / "runs" / run.folder.name
    return not folder.exists() or _is_further(run.folder, folder)


def _progress(run: Run) -> tuple[int, int, int, int, bool, bool]:
    """Checks before findings: resuming one that was cut short drops its warning."""
    rounds = sum(result.rounds for result in run.cells)
    is_rechecked = (run.folder / "rechecks.json").exists()
    checks = len(run.checks) - len(run.cut_short)
    return len(run.cells), rounds, checks, len(run.findings), run.header.finished is not None, is_rechecked


def _copy(source: Path, draft: Path) -> None:
    """Without drafts, without links, which could lead anywhere, and without pages, which are drawn afresh."""
    if source.is_file():
        shutil.copyfile(source, draft)
    elif source.is_dir():
        draft.mkdir()
        for path in source.glob("[!.]*"):
            if not path.is_symlink() and path.name != "index.html":
                _copy(path, draft / path.name)
