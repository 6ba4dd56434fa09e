"""The parent's side of a station. A crash or a hang becomes an error, and the next call starts afresh."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Concatenate, ParamSpec, TypeVar

from bench_lib.errors import EngineError, StreambenchError, UnsupportedBatchError
from bench_lib.jobs.station import Loaded, Station, WorkloadFactory
from bench_lib.models.files import ModelFile
from bench_lib.results import RuntimeName
from bench_lib.suite.spec import ModelSpec

START_TIMEOUT_S = 300.0
BUILD_TIMEOUT_S = 4 * 3600.0
CLOSE_TIMEOUT_S = 30.0

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")


class Worker:
    """Runs a station in a child process, which it starts on the first call."""

    def __init__(self, runtime: RuntimeName, environment: Mapping[str, str] | None = None) -> None:
        self._runtime = runtime
        self._environment = environment or {}
        self._child: _Child | None = None
        self._model: tuple[ModelSpec, ModelFile | WorkloadFactory] | None = None
        self.timeout_s = START_TIMEOUT_S

    @property
    def pid(self) -> int:
        return self._started().process.pid

    def load(self, spec: ModelSpec, origin: ModelFile | WorkloadFactory) -> Loaded:
        self._model = None
        self.timeout_s = BUILD_TIMEOUT_S
        loaded = self.call(Station.load, spec, origin)
        self._model, self.timeout_s = (spec, origin), spec.timeout_s
        return loaded

    def call(
        self,
        method: Callable[Concatenate[Station, Arguments], Reply],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Reply:
        try:
            reply: Reply = self._started().ask((self._runtime, method.__name__, arguments), self.timeout_s)
        except UnsupportedBatchError:
            raise
        except BaseException:
            self._kill()  # An illegal address poisons a CUDA context for good, and Ctrl-C may find a stream held.
            raise
        return reply

    def close(self) -> None:
        if self._child:
            self.timeout_s = CLOSE_TIMEOUT_S
            with suppress(StreambenchError):  # The results are in, and the process ends either way.
                self.call(Station.close)
            self._kill()

    def _started(self) -> "_Child":
        if self._child is None:
            self._child = _Child(self._environment)
            if self._model:
                self.load(*self._model)
        return self._child

    def _kill(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None


class InProcessWorker(Worker):
    """For a workload that is a Python object of the caller's, which may hold what no other process can use."""

    _station: Station | None = None

    @property
    def pid(self) -> int:
        return os.getpid()

    def call(
        self,
        method: Callable[Concatenate[Station, Arguments], Reply],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Reply:
        self._station = self._station or Station(self._runtime)
        return method(self._station, *arguments, **keywords)

    def close(self) -> None:
        if self._station:
            with suppress(StreambenchError):
                self._station.close()
        self._station = None


class _Child:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # Not multiprocessing's spawn, which would run the caller's script again. -P keeps a folder called
            # "onnx" in the working directory from hiding the package.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bench_lib.jobs.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**environment, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=2,  # What a plugin prints must not end up in the JSON.
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )

    def ask(self, request: object, timeout_s: float) -> Any:
        try:
            self._connection.send(request)
            if not self._connection.poll(timeout_s):
                raise EngineError(
                    f"the engine hung: it gave no answer in {timeout_s:g} s.",
                    "If it is only slow, raise `timeout_s` in the suite.",
                )
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            raise _explain_exit(self.process.wait()) from None
        if isinstance(reply, StreambenchError):
            raise reply
        return reply

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._connection.close()


def _explain_exit(status: int) -> EngineError:
    if status == -signal.SIGKILL:
        return EngineError(
            "the engine's process was killed (SIGKILL), most likely because the host ran out of memory.",
            "Use a smaller batch or fewer streams.",
        )
    how = (
        f"{signal.Signals(-status).name}, {signal.strsignal(-status)}"
        if status < 0
        else f"exit status {status}"
    )
    return EngineError(
        f"the engine's process crashed ({how}).", "What it printed, if anything, is on stderr."
    )
