"""A model's answers to a few fixed inputs, on one runtime and device. A baseline never changes once saved."""

import hashlib
import re
import secrets
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock
from pydantic import AwareDatetime

from bench_lib.errors import InputError
from bench_lib.files import draft_of, write_json
from bench_lib.findings import Finding
from bench_lib.npz import read_npz, save_npz
from bench_lib.record import Record
from bench_lib.results import Environment, ModelInfo
from bench_lib.store.acceptances import read_acceptances
from bench_lib.store.run import Run
from bench_lib.store.store import Store
from bench_lib.tensors import Array, Arrays

DRIFT = "baseline-drift"
CANDIDATE = "candidate"
"""The group of a finding's arrays that holds all the new answers, for `accept`."""


class Baseline(Record):
    id: str
    saved: AwareDatetime
    run: str
    """The run that gave the answers."""
    environment: Environment
    model: ModelInfo
    precision: str
    accepted: bool | None = None
    """Whether `accept` saved it, and so it counts only while the acceptance exists. None if not recorded."""
    first: bool = False
    """Its store had no other of the model, so its answers were compared with nothing."""


class Baselines:
    """Those of one runtime and device."""

    def __init__(self, store: Store, environment: Environment, warn: Callable[[str], None]) -> None:
        label = environment.label
        # The digest keeps apart the labels that differ only in what a file name cannot hold.
        name = f"{re.sub(r'[^a-z0-9]+', '-', label.lower())[:60]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
        self._folder = store.folder / "baselines" / name
        self._store, self._label, self._warn = store, label, warn

    def all(self) -> list[Baseline]:
        """Those that count, newest first. Another store's first comes last, unless it is the oldest."""
        found, unreadable = self._read_all()
        for path in unreadable:
            self._warn(f"{path} is damaged, so that baseline is not used.\nRestore its folder, or delete it.")
        return found

    def damaged(self) -> list[Path]:
        """The files without which some model may not be held to its baseline."""
        found, unreadable = self._read_all()
        newest = {baseline.model.name: self.folder(baseline) for baseline in reversed(found)}
        arrays = (folder / name for folder in newest.values() for name in ("inputs.npz", "answers.npz"))
        return [*unreadable, *(path for path in arrays if not _is_whole(path))]

    def of(self, model: str) -> list[Baseline]:
        return [baseline for baseline in self.all() if baseline.model.name == model]

    def folder(self, baseline: Baseline) -> Path:
        return self._folder / baseline.id

    def read(self, baseline: Baseline) -> tuple[list[Arrays], list[Arrays]]:
        """Its requests and its answers."""
        return read_numbered(self.folder(baseline) / "inputs.npz"), read_numbered(
            self.folder(baseline) / "answers.npz"
        )

    def add(
        self,
        run: Run,
        model: str,
        precision: str,
        requests: Sequence[Arrays],
        answers: Sequence[Arrays],
        *,
        after: Sequence[Baseline],
        accepted: bool = False,
    ) -> None:
        """Save one, unless another writer has added to `after`, the model's baselines as the caller saw them."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            # A damaged one may be this model's, and today's answers must not take its place unasked.
            if self.of(model) != list(after) or (self.damaged() and not accepted):
                return
            now = max(
                [datetime.now(timezone.utc), *(earlier.saved + datetime.resolution for earlier in after)]
            )
            baseline = Baseline(
                id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
                saved=now,
                run=run.header.id,
                environment=run.header.environment,
                model=next(info for info in run.header.models if info.name == model),
                precision=precision,
                accepted=accepted,
                first=not (after or accepted),
            )
            with draft_of(self.folder(baseline)) as draft:
                for name, arrays in (("inputs", requests), ("answers", answers)):
                    save_npz(draft / f"{name}.npz", numbered(arrays))
                write_json(draft / "baseline.json", baseline)

    def accept(self, run: Run, drift: Finding) -> None:
        """The run's answers become the model's baseline, for the same inputs, if those are still here."""
        old, model = self._folder / Path(str(drift.evidence.get("baseline"))).name, str(drift.model)
        if old.exists():
            try:
                requests = read_numbered(old / "inputs.npz")
                answers = read_numbered(run.folder / str(drift.saved) / f"{CANDIDATE}.npz")
            except InputError as error:
                cure = "Restore it, or accept the new answers after the next night has saved them again."
                raise InputError(error.cause, cure) from error
            precision = str(drift.evidence["precision"])
            self.add(run, model, precision, requests, answers, after=self.of(model), accepted=True)

    def _read_all(self) -> tuple[list[Baseline], list[Path]]:
        found, unreadable = [], []
        for path in (folder / "baseline.json" for folder in sorted(self._folder.glob("[!.]*/"))):
            try:
                found.append(Baseline.model_validate_json(path.read_bytes()).replace(id=path.parent.name))
            except NotADirectoryError:
                continue
            except (OSError, ValueError):
                unreadable.append(path)
        items = (item for each in read_acceptances(self._store, lambda _: None) for item in each.items)
        taken = {(item.machine, item.model, item.since) for item in items if item.kind == "baseline"}
        found = [
            each
            for each in found
            if (self._label, each.model.name, each.run) in taken or not self._needs_acceptance(each)
        ]
        found.sort(key=lambda baseline: baseline.saved, reverse=True)
        oldest = {baseline.model.name: baseline for baseline in found}
        return sorted(found, key=lambda each: each.first and each is not oldest[each.model.name]), unreadable

    def _needs_acceptance(self, baseline: Baseline) -> bool:
        if baseline.accepted is not None:
            return baseline.accepted
        try:
            findings = Run.open(self._store.folder / "runs" / baseline.run).findings
        except InputError:
            return False
        return any((each.kind, each.model) == (DRIFT, baseline.model.name) for each in findings)


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False


def numbered(requests: Sequence[Arrays]) -> Arrays:
    return {
        f"{number}/{name}": array
        for number, request in enumerate(requests)
        for name, array in request.items()
    }


def read_numbered(path: Path) -> list[Arrays]:
    requests: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in read_npz(path).items():
        number, _, name = key.partition("/")
        requests[number][name] = array
    return list(requests.values())
