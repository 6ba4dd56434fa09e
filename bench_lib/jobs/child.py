"""The child process: it opens a station, and calls its methods as the parent asks."""

import ctypes
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from bench_lib.errors import DeviceError, EngineError, StreambenchError

_PR_SET_PDEATHSIG = 1


def serve(parent: "Connection[Any, Any]") -> None:
    from bench_lib.jobs.station import Station

    station: Station | None = None
    while True:
        runtime, method, arguments = parent.recv()
        try:
            station = station or Station(runtime)
            reply = getattr(station, method)(*arguments)
        except StreambenchError as error:
            reply = error
        except MemoryError:
            reply = DeviceError("out of memory on the host.", "Use a smaller batch or fewer streams.")
        except Exception as error:  # Whatever a vendor's package throws costs one cell, like a crash.
            reply = EngineError(f"{type(error).__name__}: {error}")
        parent.send(reply)


def die_with_parent() -> None:
    """Even after `kill -9`, and even if the engine hangs with the GIL held."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    die_with_parent()
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
