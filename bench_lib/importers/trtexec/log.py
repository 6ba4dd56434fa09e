"""trtexec's log, from version 5 on: whole or pasted in part, one invocation or several."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path, PureWindowsPath

from bench_lib.importers.trtexec import TrtexecRun, fingerprint
from bench_lib.importers.trtexec.summary import AVERAGE, read_summary
from bench_lib.tensors import Shape

_STAMP = re.compile(r"\[(\d\d)/(\d\d)/(\d{4})-(\d\d):(\d\d):(\d\d)\]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# A CI system may have put its own time in front.
_PREFIX = re.compile(r"^.*?(?:\[[VIWEF]\] ?|(?=&&&& ))")
# Each comes once in an invocation, in this order, so meeting one out of order means that the next has begun.
_LANDMARK = re.compile(
    "(&&&& RUNNING)|(=== Model Options)|(=== Inference Options)|(=== Device Information)|(Warmup completed)"
    r"|(=== Performance summary)|(Throughput: \d|Host [Ll]atency$)"  # --verbose goes on to explain each title.
)
_OPTIONS = {"transfers": "Data transfers", "graphs": "CUDA Graph", "spin_wait": "Spin-wait"}
_SWITCHES = {
    "--noDataTransfers": ("transfers", False),
    "--useCudaGraph": ("graphs", True),
    "--useSpinWait": ("spin_wait", True),
}
# By flag, the title under which trtexec lists it. Each counts only where it is set, as few logs set any.
_RARE_OPTIONS = {
    "useDLACore": "DLACore",
    "allowGPUFallback": "Allow GPU fallback for DLA",
    "sparsity": "Sparsity",
    "idleTime": "Idle time",
    "sleepTime": "Sleep time",
    "exposeDMA": "ExposeDMA",
    "threads": "Multithreading",
    "useManagedMemory": None,
    "noTF32": None,
    "useProfile": "Optimization Profile Index",
    "persistentCacheRatio": "Persistent Cache Ratio",
    "weightStreamingBudget": "Weight Streaming Budget",
    **dict.fromkeys(["builderOptimizationLevel", "maxAuxStreams", "stronglyTyped"]),
    **dict.fromkeys(["inputIOFormats", "outputIOFormats"]),
}
_SET_BY_ZERO = ("useDLACore", "builderOptimizationLevel", "maxAuxStreams")
_UNSET = ("0", "-1", "disable", "disabled")
_PRECISIONS = ("fp16", "bf16", "fp8", "int8", "int4", "best")
_NO_GRAPH = "launched without using CUDA graph"
_NO_BATCH = "batchSize argument passed into this function has no effect"
_SIZES = r"(\d+(?:x\d+)*)"


def read_log(path: Path, text: str, saved: datetime, warn: Callable[[str], None]) -> list[TrtexecRun] | None:
    """None if it is no log of trtexec's. `saved` stands in where the log has no dates."""
    invocations = list(_invocations(_COLOUR.sub("", text)))
    trials = []
    for invocation in invocations:
        if trial := invocation.trial(path, saved):
            trials.append(trial)
        elif invocation.command:
            warn(f"{path}:{invocation.first_line}: left out, since trtexec {invocation.ending}.")
    return trials if trials or any(invocation.command for invocation in invocations) else None


def _invocations(text: str) -> Iterator["_Invocation"]:
    lines, start, reached = text.split("\n"), 0, -1
    for number, message in enumerate(map(_message, lines)):
        if not (landmark := _LANDMARK.match(message)):
            continue
        place = landmark.lastindex or 0
        if place <= reached:
            yield _Invocation(lines[start:number], start + 1)
            start = number
        reached = place
    yield _Invocation(lines[start:], start + 1)


def _shapes(found: list[tuple[str, str]]) -> dict[str, Shape]:
    return {name.strip("'\"\\"): tuple(map(int, sizes.split("x"))) for name, sizes in found}


def _shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _message(line: str) -> str:
    return " ".join(_PREFIX.sub("", line).split())


class _Invocation:
    """A setting comes from the options that trtexec lists or, in a log without those, from its command line."""

    def __init__(self, lines: list[str], first_line: int) -> None:
        self.first_line = first_line
        self.log = "\n".join(filter(None, map(_message, lines)))
        self.command = self._find(r"^&&&& \w+ TensorRT[\w-]*\.(?:trtexec|tensorrt_rtx).*? # (.*)") or ""
        self._stamp = next(filter(None, map(_STAMP.search, lines)), None)

    @property
    def ending(self) -> str:
        """Why there are no timings."""
        if "&&&& FAILED" in self.log:
            return "failed"
        if "e2e network timing is not reported" in self.log:
            return "timed only the layers. Run it with --separateProfileRun"
        return "printed no timings, or its log is cut short"

    def trial(self, path: Path, saved: datetime) -> TrtexecRun | None:
        figures = read_summary(self.log, self._implicit_batch() or 1)
        if figures is None:
            return None
        implicit_batch = 0 if _NO_BATCH in self.log else self._implicit_batch()
        shapes, started = self._timed_shapes(), self._started()
        first_size = next((shape[0] for shape in shapes.values() if len(shape) > 1), None)
        streams = self._find(r"^(?:Inference )?Streams: (\d+)$") or self._flag("infStreams|streams", r"\d+")
        source = self._find(r"^(?:Load engine|Model): (.+)") or self._flag(
            "loadEngine|onnx|uff|deploy|engine"
        )
        is_averaged = bool(AVERAGE.search(self.log))
        return TrtexecRun(
            path=path,
            started=started or saved,
            figures=figures,
            fingerprint=fingerprint(started, sorted(figures.items()), source),
            name=self._name(source) if source else path.stem,
            source=source,
            batch=implicit_batch if implicit_batch > 1 else first_size or implicit_batch or None,
            streams=max(int(streams), 1) if streams else 1 if self.command else None,
            shapes=shapes,
            options=self._options() | ({"averaged": True} if is_averaged else {}),
            gpu=self._find(r"^Selected Device: (.+)"),
            gpu_uuid=self._find(r"^Selected Device UUID: (.+)"),
            version=self._version(),
            notes=("the latency is the median of trtexec's averages, without copies.",) * is_averaged
            + ("the log has no dates, so its file's time stands in.",) * (started is None),
            doubts=tuple(self._doubts()),
        )

    def _name(self, source: str) -> str:
        """Teams build one ONNX file at several precisions, and each is a series. So is a DLA's run."""
        flags = self.command.split()
        precisions = (
            [] if self._flag("loadEngine") else [name for name in _PRECISIONS if f"--{name}" in flags]
        )
        stem = PureWindowsPath(source).stem or "model"  # It takes both kinds of slash.
        core = self._options().get("useDLACore")
        return "-".join([stem, *precisions, *([f"dla{core}"] if core else [])])

    def _options(self) -> dict[str, str | bool]:
        listed = {key: self._find(rf"^{title}: (Enabled|Disabled)") for key, title in _OPTIONS.items()}
        options: dict[str, str | bool] = dict(
            _SWITCHES[flag] for flag in self.command.split() if flag in _SWITCHES
        )
        options |= {key: state == "Enabled" for key, state in listed.items() if state}
        if _NO_GRAPH in self.log:
            options["graphs"] = False
        for flag, title in _RARE_OPTIONS.items():
            stated = self._find(rf"^{title}: (\S+?)(?:ms| bytes)?$") if title else None
            value = stated or self._flag(flag) or ("enabled" if f"--{flag}" in self.command.split() else "-1")
            if value.lower() not in _UNSET or (flag in _SET_BY_ZERO and value == "0"):
                options[flag] = value.lower()
        return options

    def _doubts(self) -> Iterator[str]:
        if _NO_GRAPH in self.log:
            yield "trtexec could not capture a CUDA graph, and ran without one."
        if self._find(r"^Duration: .*\(\+ (0)ms warm up") or self._flag("warmUp") == "0":
            yield "trtexec ran with no warm-up, so its first, slow requests are in the figures."
        if _NO_BATCH in self.log and self._implicit_batch() > 1:
            yield f"--batch={self._implicit_batch()} had no effect, since the engine has an explicit batch."
        timed = self._timed_shapes()
        for name, shape in self._default_shapes().items():
            if name not in self._asked_shapes():
                yield f"no shape was given for {name}, so trtexec timed {_shape_text(timed.get(name, shape))}."
        for name, shape in self._asked_shapes().items():
            # The binding of a shape tensor has one dimension, and what was asked for are its values.
            if len(timed.get(name, ())) > 1 and timed[name] != shape:
                yield f"{name} was timed at {_shape_text(timed[name])}, not at the {_shape_text(shape)} asked for."
            elif name not in timed and "*" not in name:
                yield f"a shape was asked for {name}, which is no input, so it had no effect."

    def _implicit_batch(self) -> int:
        return int(self._find(r"^Batch: (\d+)$") or self._flag("batch", r"\d+") or 0)

    def _timed_shapes(self) -> dict[str, Shape]:
        """trtexec's own choice comes first, and wins: what was asked for may have missed its input."""
        chosen = self._default_shapes()
        return self._bound_shapes() or chosen | self._asked_shapes() | chosen

    def _bound_shapes(self) -> dict[str, Shape]:
        """Those that were timed. Older versions do not print them."""
        pattern = rf"^(?:Created i|I)nput binding for (.+) with dimensions {_SIZES}"
        return _shapes(re.findall(pattern, self.log, re.MULTILINE))

    def _asked_shapes(self) -> dict[str, Shape]:
        flag = self._flag("shapes") or self._flag("optShapes") or ""
        return _shapes(
            re.findall(rf"^Input inference shape ?: (.+)={_SIZES}$", self.log, re.MULTILINE)
            or re.findall(rf"([^,]+):{_SIZES}(?=,|$)", flag.rstrip("'\""))
        )

    def _default_shapes(self) -> dict[str, Shape]:
        """Where it is given no shape, trtexec takes 1 for each open dimension."""
        pattern = (
            r"^(?:Dynamic dimensions required for input|Shape missing for input with dynamic shape): "
            rf"(.+?)(?:, but no shapes were provided\. )?Automatically \w+ shape to: {_SIZES}"
        )
        return _shapes(re.findall(pattern, self.log, re.MULTILINE))

    def _started(self) -> datetime | None:
        """The log names no time zone. UTC gives the same run wherever it is imported."""
        if self._stamp is None:
            return None
        month, day, year, hour, minute, second = map(int, self._stamp.groups())
        month += bool(AVERAGE.search(self.log))  # trtexec 6 counts months from 0.
        try:
            return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
        except ValueError:
            return None

    def _version(self) -> str | None:
        if stated := self._find(r"^TensorRT version: (\d+\.\d+\.\d+)"):
            return stated
        if code := self._find(r"\[TensorRT v(\d{4}|\d{6})\]"):  # 8601 is 8.6.1, and 100300 is 10.3.0.
            return f"{int(code[:-4] or code[0])}.{int(code[-4:-2] if code[4:] else code[1])}.{int(code[-2:])}"
        return None

    def _flag(self, names: str, value: str = r"\S+") -> str | None:
        found = re.search(rf"--(?:{names})=({value})", self.command)
        return found[1] if found else None

    def _find(self, pattern: str) -> str | None:
        found = re.search(pattern, self.log, re.MULTILINE)
        return found[1] if found else None
