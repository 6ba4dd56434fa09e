"""Work that runs in order, on whichever thread needs it done.

Handing work to another thread costs more than a small model does. So a thread that waits for a queue runs
the queue itself, and the queue's own thread steps in only when work has been left lying.
"""

import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter

Work = Callable[[], object]


class WorkQueue:
    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self.submitted = 0
        self.completed = 0
        self._on_failure = on_failure
        self._pending: deque[Work] = deque()
        self._running = threading.Lock()
        self._progress = threading.Condition()
        self._waiters = 0
        self._woken = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="host-stream", daemon=True)
        self._thread.start()

    def put(self, work: Work) -> None:
        """The caller serialises calls to this."""
        self._pending.append(work)
        self.submitted += 1

    def finish(self, count: int) -> None:
        """Return once the first `count` items have run."""
        while self.completed < count:
            if self._running.acquire(blocking=False):
                try:
                    self._run(count)
                finally:
                    self._running.release()
                    if self._waiters:
                        self._announce()
            else:
                self._await_runner(count)

    def wake(self) -> None:
        """Have the queue's own thread run what is pending."""
        if self.completed < self.submitted:
            self._woken.set()

    def close(self) -> None:
        self._closed = True
        self._woken.set()
        self._thread.join()

    def _run(self, count: int) -> None:
        while self.completed < count:
            try:
                self._pending.popleft()()
            except Exception as error:
                self._on_failure(error)
            finally:
                self.completed += 1
            if self._waiters:
                self._announce()

    def _await_runner(self, count: int) -> None:
        # Not a wait for the lock: its holder may run past `count`, into work that waits for this thread.
        with self._progress:
            self._waiters += 1
            try:
                self._progress.wait_for(lambda: self.completed >= count or not self._running.locked())
            finally:
                self._waiters -= 1

    def _announce(self) -> None:
        with self._progress:
            self._progress.notify_all()

    def _serve(self) -> None:
        while not self._closed:
            self._woken.wait()
            self._woken.clear()
            self.finish(self.submitted)
        self.finish(self.submitted)


class Mark:
    """A place in a queue, and the time at which the queue got there."""

    __slots__ = ("count", "queue", "reached_s")

    def __init__(self, queue: WorkQueue) -> None:
        self.queue = queue
        self.count = 0
        self.reached_s: float | None = None

    def stamp(self) -> None:
        self.reached_s = perf_counter()

    def reach(self) -> None:
        self.queue.finish(self.count)
