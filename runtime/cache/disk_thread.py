"""A thread for work on the disk. If the disk hangs, whoever waits can see that, and go on without it."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")


class DiskThread(threading.Thread):
    """Does its work in order, and calls `wake` after each piece."""

    def __init__(self, timeout: float, wake: Callable[[], None]) -> None:
        super().__init__(name="disk", daemon=True)
        self._timeout, self._wake = timeout, wake
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._progress_at: float | None = None
        self._closed = False
        self.start()

    @property
    def stalled(self) -> bool:
        return (progress_at := self._progress_at) is not None and time.monotonic() - progress_at > self._timeout

    def submit(self, work: Callable[[], T]) -> Future[T]:
        self._work.put((work, future := Future[T]()))
        return future

    def wait(self, future: Future[Any]) -> None:
        """Until it is done, or the disk has stalled."""
        while not (future.done() or self.stalled):
            wait([future], self._timeout / 10)

    def close(self) -> None:
        """End the thread. Stuck work fails at its next `note_progress`, so an abandoned write is never completed."""
        self._closed = True
        self._work.put(None)

    def run(self) -> None:
        for work, future in iter(self._work.get, None):
            self._progress_at = time.monotonic()
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            self._progress_at = None
            del work, future  # either may hold gigabytes
            self._wake()


def note_progress() -> None:
    """Long work on files calls this as it goes, so that it is not taken for a hang."""
    if isinstance(thread := threading.current_thread(), DiskThread):
        if thread._closed:
            raise TimeoutError("the disk was given up")
        thread._progress_at = time.monotonic()
