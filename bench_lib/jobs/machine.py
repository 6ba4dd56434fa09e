"""Which runtime this machine measures, and what to record about it."""

import subprocess
from contextlib import closing
from pathlib import Path

from bench_lib.devices.cuda import gpu_present
from bench_lib.errors import EngineError, MachineError
from bench_lib.jobs.station import Station
from bench_lib.jobs.worker import Worker
from bench_lib.results import Environment, RuntimeName
from bench_lib.suite.spec import RuntimeChoice
from bench_lib.telemetry import describe_gpu


def choose_runtime(choice: RuntimeChoice) -> RuntimeName:
    """A GPU means TensorRT, working or not: CPU figures in its place would look like a huge regression."""
    if choice == "auto":
        return "tensorrt" if gpu_present() else "onnxruntime"
    return choice


def describe_machine(runtime: RuntimeName, *, with_runtime: bool) -> Environment:
    """Raises `MachineError` if the runtime does not work here."""
    if runtime == "onnxruntime":
        with closing(Station(runtime)) as station:
            return station.environment(with_runtime)
    try:
        with closing(Worker(runtime)) as worker:  # This process never starts CUDA.
            environment = worker.call(Station.environment, with_runtime)
    except (MachineError, EngineError) as error:
        cure = f"{error.cure}\nTo measure ONNX Runtime on the CPU instead, pass --runtime onnxruntime."
        raise MachineError(error.cause, cure.strip()) from error
    versions, settings = describe_gpu(environment.gpu_uuid or "")
    return environment.replace(versions=environment.versions | versions, settings=settings)


def current_commit(folder: Path) -> str | None:
    try:
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return found.stdout.strip()
