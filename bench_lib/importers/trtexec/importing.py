"""Trials as runs. Those of one night on one GPU make one run, as if a suite had measured them."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from bench_lib.files import draft_of, write_json
from bench_lib.importers.trtexec import TrtexecRun
from bench_lib.importers.trtexec.naming import named_apart
from bench_lib.results import Cell, CellResult, Environment, ModelInfo, RunHeader
from bench_lib.store.run import FORMAT, Run
from bench_lib.store.store import Store
from bench_lib.suite.spec import BATCH, format_shape

TOOL = "trtexec"
NIGHT = timedelta(hours=12)
# Two measurements of one engine on one night seldom differ by more.
ONE_ENGINE_RATIO = 1.25
FINGERPRINTS = "imported.json"


def import_trials(store: Store, trials: Sequence[TrtexecRun], warn: Callable[[str], None]) -> list[Run]:
    """The new runs. `trials` is oldest first."""
    runs = []
    with store.receiving() as scratch:
        known = _known_fingerprints(store, warn)
        fresh = [trial for trial in trials if not trial.fingerprints & known]
        stored = (m for run in store.runs(warn) if run.header.method == TOOL for m in run.header.models)
        fresh = named_apart(fresh, stored, warn)
        for night in _nights(fresh):
            folder = store.folder / "runs" / f"{night[0].started:%Y%m%d-%H%M%S}-{night[0].fingerprint[:6]}"
            if not folder.exists():
                with draft_of(folder, scratch) as draft:
                    _save(draft, folder.name, night)
                runs.append(Run.open(folder))
    _warn_of_mixed_settings(runs, warn)
    _warn_of_mixed_files(fresh, warn)
    return runs


def _known_fingerprints(store: Store, warn: Callable[[str], None]) -> set[str]:
    known: set[str] = set()
    for path in store.folder.glob(f"runs/*/{FINGERPRINTS}"):
        try:
            known.update(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            warn(f"{path} is damaged.\nDelete its folder, and import that night again.")
    return known


def _nights(trials: Sequence[TrtexecRun]) -> list[list[TrtexecRun]]:
    nights: list[list[TrtexecRun]] = []
    latest: dict[str, list[TrtexecRun]] = {}
    for trial in trials:
        machine = repr(_environment(trial))
        if machine not in latest or not _fits(trial, latest[machine]):
            latest[machine] = []
            nights.append(latest[machine])
        latest[machine].append(trial)
    return nights


def _fits(trial: TrtexecRun, night: Sequence[TrtexecRun]) -> bool:
    """A run measures a cell once, and a model in one way."""
    return trial.started - night[0].started < NIGHT and all(
        _cell(other) != _cell(trial) and _model(other).method == _model(trial).method
        for other in night
        if other.name == trial.name
    )


def _save(folder: Path, name: str, night: Sequence[TrtexecRun]) -> None:
    header = RunHeader(
        format=FORMAT,
        id=name,
        kind="bench",
        method=TOOL,
        started=night[0].started,
        environment=_environment(night[0]),
        models=tuple({trial.name: _model(trial) for trial in night}.values()),
    )
    run = Run(folder, header)
    for trial in night:
        if trial.requests is None:
            run.save_cell(_result(trial))
        else:
            run.save_round(_result(trial).replace(rounds=1), trial.requests, [])
    write_json(folder / FINGERPRINTS, sorted(each for trial in night for each in trial.fingerprints))
    run.save_header(finished=night[-1].started + timedelta(seconds=run.cells[-1].measured_s or 0))


def _environment(trial: TrtexecRun) -> Environment:
    return Environment(
        runtime="tensorrt",
        tool=TOOL,
        device=str(trial.gpu),
        machine="not recorded",
        gpu_uuid=trial.gpu_uuid,
        versions={"tensorrt": trial.version} if trial.version else {},
    )


def _model(trial: TrtexecRun) -> ModelInfo:
    shapes = {
        name: format_shape((BATCH, *shape[1:]) if shape[0] == trial.batch else shape)
        for name, shape in sorted(trial.shapes.items())
    }
    # Nobody chose this name for one shape, as they do in a suite, so here another shape is another series.
    form = {"shapes": ",".join(shapes.values())} if shapes else {}
    return ModelInfo(
        name=trial.name,
        source=trial.source or trial.path.name,
        shapes=shapes,
        notes=trial.notes + trial.doubts,
        method={**trial.options, **form},
    )


def _cell(trial: TrtexecRun) -> Cell:
    return Cell(trial.name, trial.batch or 1, trial.streams or 1)


def _result(trial: TrtexecRun) -> CellResult:
    cell = _cell(trial)
    derived = {
        "samples_per_s": trial.figures["queries_per_s"] * cell.batch,
        "graph": trial.options.get("graphs"),
    }
    return CellResult.model_validate(
        cell._asdict() | trial.figures | derived | {"status": "ok", "stopped": "duration"}
    )


def _warn_of_mixed_files(trials: Sequence[TrtexecRun], warn: Callable[[str], None]) -> None:
    """Two files, or two speeds, on one night are seldom one engine before and after a change."""
    latest: dict[tuple[Cell, str | None], TrtexecRun] = {}
    mixed = {}
    for trial in trials:
        before = latest.get((_cell(trial), trial.gpu), trial)
        files = [each.source or each.path for each in (before, trial)]
        slower, faster = sorted(each.figures["queries_per_s"] for each in (before, trial))
        is_apart = _model(before).method == _model(trial).method and faster > ONE_ENGINE_RATIO * slower
        if (files[0] != files[1] or is_apart) and trial.started - before.started < NIGHT:
            first, second = files if files[0] != files[1] else (before.path, trial.path)
            mixed[trial.name] = f"{first} and {second}"
        latest[_cell(trial), trial.gpu] = trial
    for name, pair in mixed.items():
        warn(
            f"{pair} ran on one night, and are both taken as {name}.\n"
            "If they are different engines, import each under its own --name, into a store without them."
        )


def _warn_of_mixed_settings(runs: Sequence[Run], warn: Callable[[str], None]) -> None:
    methods: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for model in run.header.models:
            methods[model.name, run.header.environment.device].add(repr(model.method))
    for (name, device), seen in methods.items():
        if len(seen) > 1:
            warn(
                f"{name} on {device} ran with {len(seen)} sets of shapes and options. Each is a series, and only "
                "the latest is judged.\nTo judge them all, import each set under its own --name."
            )
