"""What comes into a store from outside appears there whole, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from bench_lib.errors import InputError
from bench_lib.store.store import Store


class Arrivals:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    @contextmanager
    def draft_of(self, destination: Path) -> Iterator[Path]:
        """Where to make a file or a folder that then takes the place of `destination`."""
        self._scratch.mkdir()
        try:
            yield self._scratch / "draft"
            destination.parent.mkdir(parents=True, exist_ok=True)
            if destination.is_dir():  # No folder can be renamed over another.
                destination.rename(self._scratch / "replaced")
            (self._scratch / "draft").rename(destination)
        finally:
            shutil.rmtree(self._scratch)


@contextmanager
def receiving(store: Store) -> Iterator[Arrivals]:
    """One writer at a time, so that two cannot both find the same thing missing."""
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(store.folder / ".arrivals.lock").acquire()
    except (NotADirectoryError, FileExistsError, PermissionError) as error:
        raise InputError(
            f"cannot keep runs in {store.folder}: {error.strerror}.", "Give --store a writable folder."
        ) from error
    with held:
        scratch = store.folder / ".arrivals"
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed writer left.
        yield Arrivals(scratch)
