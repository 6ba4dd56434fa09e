"""Hold a model to its baseline. `bench` saves the first, `check` only compares, and `accept` saves a new one."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench_lib.checks.check import BASELINE, Attempt, NotApplicableError
from bench_lib.checks.comparator import Answers
from bench_lib.checks.reference.against_reference import in_groups
from bench_lib.checks.reference.baseline import PROVOCATION, BaselineAnswers
from bench_lib.checks.reference.doubts import inconclusive
from bench_lib.errors import InputError, StreambenchError
from bench_lib.findings import Finding
from bench_lib.jobs.job import Job
from bench_lib.models.files import ModelFile
from bench_lib.results import ModelInfo
from bench_lib.store.baselines import CANDIDATE, Baseline, Baselines, numbered
from bench_lib.store.run import Run
from bench_lib.suite.flags import command_line
from bench_lib.suite.spec import is_file_source
from bench_lib.tensors import Arrays
from bench_lib.worker.client import Worker
from bench_lib.worker.session import EngineSession

_VERSION_NAMES = {
    "tensorrt": "TensorRT",
    "driver": "the driver",
    "cuda": "CUDA",
    "onnxruntime": "ONNX Runtime",
}


def compare_with_baseline(job: Job, worker: Worker, batch: int, *, save_first: bool) -> None:
    job.progress.doing(f"{job.spec.name}, batch {batch}: {BASELINE.activity}")
    try:
        attempt = Attempt.of(_compare(job, worker, batch, save_first))
    except StreambenchError as error:
        attempt = Attempt.ended_by(error, BASELINE)
    job.conclude(BASELINE, batch, attempt)


def _compare(job: Job, worker: Worker, batch: int, save_first: bool) -> Iterator[Finding]:
    """The newest baseline whose inputs the model still takes is the one that counts."""
    if not isinstance(job.model.origin, ModelFile):
        raise NotApplicableError("only a model file has a baseline.")
    run, timeout_s = job.run, job.spec.timeout_s
    baselines = Baselines(job.store, run.header.environment, job.progress.warn)
    model = next(info for info in run.header.models if info.name == job.spec.name)
    own = baselines.of(model.name)
    if save_first or job.model.suite_path:
        known = own or _under_a_former_name(job, baselines, model)
    else:
        known = [baseline for baseline in baselines.all() if _is_same(baseline.model, model)]
    if known is not own:  # Another variant's answers are only the second best.
        known.sort(key=lambda each: bool(each.model.family) and _unlikeness(each.model, model))
    for baseline in known:
        try:
            requests, expected = baselines.read(baseline)
        except InputError as error:
            cure = (
                f"Restore {baselines.folder(baseline)}, or delete it so that the next night saves a new one."
            )
            yield inconclusive(PROVOCATION, error.cause, "The baseline is damaged.", cure)
            return
        if today := _answers_today(job, worker, batch, baseline.precision, requests, expected):
            run.save_baseline_used(model.name, baseline.run)
            run.save_accuracy(today.accuracy)
            yield from (_explained(finding, today, baseline, job, model) for finding in today.findings)
            return
    if damaged := baselines.damaged():  # It may be this model's.
        cure = f"Restore {damaged[0].parent}, or delete it so that the next night saves a new one."
        yield inconclusive(PROVOCATION, f"{damaged[0]} cannot be read.", "The baseline is damaged.", cure)
        return
    if save_first:
        today = worker.call(timeout_s, EngineSession.record_baseline, batch)
        baselines.add(run, model.name, today.precision, today.requests, today.answers, after=own)
    if save_first and not known and _had_a_baseline(job):
        message = "its baseline is gone, so today's answers were compared with none, and start a new one."
        cure = f"If that was not meant, restore {job.store.folder / 'baselines'}, and run the night again."
        yield inconclusive(PROVOCATION, message, "Its folder was deleted, or was not copied.", cure)
        return
    if not known:
        raise NotApplicableError(
            "today's answers are the first baseline."
            if save_first
            else "`bench` has saved no baseline of it."
        )
    yield inconclusive(
        PROVOCATION,
        f"the engine does not take the inputs of its baseline of {known[0].saved:%Y-%m-%d}"
        + (", so its answers start a new one." if save_first else "."),
        "The inputs have other names, types or shapes, or the engine is built for other batch sizes.",
    )


def _had_a_baseline(job: Job) -> bool:
    return any(
        (check.check, check.model, check.cut_short) == (BASELINE.name, job.spec.name, False)
        for run in job.store.runs(lambda _: None)
        if run.header.kind == "bench" and run.folder != job.run.folder
        if run.header.environment.label == job.run.header.environment.label
        for check in run.checks
    )


def _under_a_former_name(job: Job, baselines: Baselines, model: ModelInfo) -> list[Baseline]:
    """Of the same source and options, and of no model of the night: a new name must not excuse new answers."""
    if not job.journal.plan:
        return []
    tonight = {table["name"] for table in job.journal.plan.models}
    return [
        each
        for each in baselines.all()
        if each.model.name not in tonight
        and each.model.method == model.method
        and _is_same(each.model, model)
    ]


def _answers_today(
    job: Job, worker: Worker, batch: int, precision: str, requests: Answers, expected: Answers
) -> BaselineAnswers | None:
    """Each group of samples is a call of its own, and so has the whole timeout."""
    worker.call(job.spec.timeout_s, EngineSession.begin_comparing, batch, precision)
    answers: list[Arrays] = []
    for group in in_groups(len(requests), batch, requests[0], expected[0]):
        own = slice(group.start, group.stop)
        so_far = worker.call(job.spec.timeout_s, EngineSession.compare_group, requests[own], expected[own])
        if not so_far:
            return None
        answers += so_far.answers
    return so_far and replace(so_far, requests=requests, answers=answers)


def _unlikeness(then: ModelInfo, now: ModelInfo) -> int:
    return 2 * (then.method.get("precision") != now.method.get("precision")) + (then.shapes != now.shapes)


def _is_same(then: ModelInfo, now: ModelInfo) -> bool:
    """Outside a suite a name means little: many files are called model.onnx."""
    sources = {
        str(Path(info.source).expanduser().resolve()) if is_file_source(info.source) else info.source
        for info in (then, now)
    }
    return len(sources) == 1


def _explained(
    finding: Finding, today: BaselineAnswers, baseline: Baseline, job: Job, model: ModelInfo
) -> Finding:
    if finding.kind != "baseline-drift":
        return finding
    changes = list(_changes(baseline, job.run, model))
    since = f"since the baseline of {baseline.saved:%Y-%m-%d}"
    cause = "The model file and the recorded versions are the same. A plugin may have changed, or the build."
    name = model.name if job.journal.plan else baseline.model.name
    accept = command_line("accept", name, [], job.store.folder)
    finding = finding.replace(
        message=finding.message + (f" Changed {since}: {'; '.join(changes)}." if changes else ""),
        cause="The change named above." if changes else cause,
        cure=f"If the new answers are right, take them once `bench` has shown them. The old ones are kept.\n{accept}",
        evidence=finding.evidence
        | {"baseline": baseline.id, "changed": [*changes], "precision": today.precision},
    )
    return finding.with_arrays(**{CANDIDATE: numbered(today.answers)})


def _changes(baseline: Baseline, run: Run, model: ModelInfo) -> Iterator[str]:
    then, now = baseline.environment.versions, run.header.environment.versions
    facts = {
        "the model file": ((baseline.model.sha256 or "")[:12], (model.sha256 or "")[:12]),
        **{title: (then.get(name), now.get(name)) for name, title in _VERSION_NAMES.items()},
        "the precision": tuple(info.method.get("precision", "fp32") for info in (baseline.model, model)),
        "the calibration samples": tuple(
            info.calibration and info.calibration.sha256[:12] for info in (baseline.model, model)
        ),
        "the nodes kept in fp32": tuple(info.method.get("keep_fp32") for info in (baseline.model, model)),
    }
    for title, (before, after) in facts.items():
        if before != after:
            yield f"{title} ({before or 'none'} to {after or 'none'})"
