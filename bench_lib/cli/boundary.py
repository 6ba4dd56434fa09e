"""The one place where errors and signals become messages and exit statuses."""

import errno
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench_lib.cli.output import print_error, signal_status
from bench_lib.errors import StreambenchError

DEBUG_VARIABLE = "STREAMBENCH_DEBUG"

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def error_boundary() -> Iterator[None]:
    for number in _STOPPING_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # Not Ctrl-C, which raises already, nor under nohup.
            signal.signal(number, lambda number, _: sys.exit(signal_status(number)))
    try:
        yield
    except SystemExit as ending:  # Typer turns KeyboardInterrupt into this too.
        for number in _STOPPING_SIGNALS:
            if ending.code == signal_status(number):
                _say(f"stopped by {number.name}. Whatever had finished is saved.")
        raise
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            traceback.print_exc()
        explained = _explain(error)
        _say(str(explained))
        sys.exit(explained.exit_status)
    finally:
        _drop_unwritable_output()


def _explain(error: Exception) -> StreambenchError:
    match error:
        case StreambenchError():
            return error
        case MemoryError():
            return StreambenchError("out of memory on the host.", "Use a smaller batch or fewer streams.")
        case OSError():
            cause = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
            if error.errno not in _NO_ROOM:
                return StreambenchError(cause)
            return StreambenchError(
                f"cannot write: {cause}",
                "Whatever had finished is saved. Free some space: `streambench prune` drops old raw samples.",
            )
    place = traceback.extract_tb(error.__traceback__)[-1]
    reason = next(iter(str(error).splitlines()), "no message")
    return StreambenchError(
        f"unexpected {type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {reason}",
        f"This is a bug in streambench. Run it again with {DEBUG_VARIABLE}=1, and report what that prints.",
    )


def _say(message: str) -> None:
    with suppress(OSError):  # The log may be on the full disk, and the terminal may have gone.
        print_error(message)


def _drop_unwritable_output() -> None:
    """Python flushes once more as it exits, and a failure there would replace the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
