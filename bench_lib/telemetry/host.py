"""The host's load and memory."""

import time
from contextlib import suppress
from typing import Any

import psutil

# The kernel counts CPU time in ticks of 10 ms, so a share of a shorter span is noise.
MIN_CPU_SPAN_S = 0.02


class HostReader:
    """Use it on one thread: psutil measures CPU load since the same thread last asked."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._asked_s = float("inf")

    def read(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        now_s = time.perf_counter()
        with suppress(psutil.Error, OSError):
            cpu_percent = psutil.cpu_percent()
            if now_s - self._asked_s >= MIN_CPU_SPAN_S:
                values["host_cpu_percent"] = cpu_percent
            memory = psutil.virtual_memory()
            values["host_memory_bytes"] = memory.total - memory.available
            # A process that has ended, but has not been waited for, shows 0.
            values["process_memory_bytes"] = psutil.Process(self._pid).memory_info().rss or None
        self._asked_s = now_s
        return values
