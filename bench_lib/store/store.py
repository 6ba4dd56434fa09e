"""The folder that holds every run."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path

from filelock import FileLock

from bench_lib.errors import InputError
from bench_lib.files import drop_drafts
from bench_lib.results import Environment, RunHeader, RunKind
from bench_lib.store.run import FORMAT, NewerFormatError, Run

# The clocks of two healthy machines differ by less.
CLOCK_SLACK = timedelta(minutes=10)
UNMERGED = "unmerged"
_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def create_run(
        self,
        kind: RunKind,
        environment: Environment,
        commit: str | None = None,
        started: datetime | None = None,
        earlier: Sequence[Run] = (),
    ) -> Run:
        """A night follows its machine's last among `earlier`."""
        nights = [run.header for run in earlier if run.header.kind == kind == "bench"]
        follows = next(
            (each.id for each in reversed(nights) if each.environment.label == environment.label), None
        )
        started = started or datetime.now(timezone.utc)
        # The random part keeps writers apart, on this machine and in stores that are merged later.
        name = f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        header = RunHeader(
            format=FORMAT,
            id=name,
            kind=kind,
            started=started,
            commit=commit,
            environment=environment,
            follows=follows,
        )
        run = Run(self.folder / "runs" / name, header)
        with self._writable():
            run.save_header()
        return run

    def runs(self, on_unreadable: Callable[[str], None], *, refuse_newer: bool = False) -> list[Run]:
        """Oldest first. A run that cannot be read is reported and left out, so that it costs only itself.

        A store with nothing but runs of a later streambench is refused, and with `refuse_newer` one with any.
        """
        runs, newer = [], []
        for folder in self.run_folders():
            try:
                runs.append(Run.open(folder))
            except NewerFormatError as error:
                newer.append(error)
            except InputError as error:
                on_unreadable(f"left out a run: {error}")
        if newer and (refuse_newer or not runs):
            raise newer[-1]
        if newer:
            on_unreadable(
                f"left out {f'{len(newer):,} runs, such as this' if newer[1:] else 'a run'}: {newer[-1]}"
            )
        headers = [run.header for run in runs]
        times = ordering_times(headers)
        return sorted(runs, key=lambda run: (times[run.header.id], run.header.started))

    def run_folders(self) -> list[Path]:
        """Not an empty one: its writer may be about to save the header."""
        return sorted({path.parent for path in self.folder.glob("runs/*/[!.]*.json")})

    def unmerged_folders(self) -> list[Path]:
        """Copies of other stores' damaged runs. Each counts until the run itself is here."""
        copies = sorted(self.folder.glob(f"{UNMERGED}/[!.]*/"))
        return [copy for copy in copies if not (self.folder / "runs" / copy.name).exists()]

    @contextmanager
    def receiving(self) -> Iterator[Path]:
        """A folder for drafts, to one importer or merger at a time: two must not both find a thing missing."""
        scratch = self.folder / ".arrivals"
        with self._writable():
            scratch.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.folder / ".arrivals.lock").acquire()
        with held:
            drop_drafts(scratch)
            yield scratch

    @contextmanager
    def _writable(self) -> Iterator[None]:
        try:
            yield
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(
                f"cannot keep runs in {self.folder}: {error.strerror}.", "Give --store a writable folder."
            ) from error


def ordering_times(headers: Sequence[RunHeader]) -> dict[str, datetime]:
    """By run, its start, but always after the night that it follows. A start in the future says nothing."""
    by_id, followed = {header.id: header for header in headers}, {header.follows for header in headers}
    times: dict[str, datetime] = {}
    for header in headers:
        chain: list[RunHeader] = []
        link: RunHeader | None = header
        while link and link.id not in times:
            times[link.id] = _LONG_AGO  # For now, so that a loop of links ends.
            chain.append(link)
            link = by_id.get(link.follows or "")
        for each in reversed(chain):
            start = each.started
            if is_in_the_future(start):
                start = _LONG_AGO if each.follows or each.id in followed else time_in_name(each.id) or start
            before = times.get(each.follows or "") or time_in_name(each.follows or "") or _LONG_AGO
            times[each.id] = max(start, before + datetime.resolution)
    return times


def is_in_the_future(time: datetime) -> bool:
    return time > datetime.now(timezone.utc) + CLOCK_SLACK


def time_in_name(run: str) -> datetime | None:
    """All that is known of the start of a run that cannot be read."""
    try:
        return datetime.strptime(run[:15], "%Y%m%d-%H%M%S").replace(tzinfo=timezone.utc)
    except ValueError:
        return None
