"""Requests and tokens by day, key and model. They are counted in memory, and a thread adds them to a file."""

import threading
import time
from collections.abc import Mapping, Set
from pathlib import Path

import anyio
import anyio.from_thread
import structlog

from actors.front.engine.observer import Counts
from api.monitor import usage_file
from api.monitor.usage_file import EVERYTHING, Row, UsageFileError, UsageSelection

FILE_NAME = "usage.sqlite"
RETRY_SECONDS = 1.0
READ_SECONDS = 10.0
# A reply's end waits no longer than this for its count to be written.
_PATIENCE_SECONDS = 1.0
_LAST_WRITE_SECONDS = 5.0
_log = structlog.get_logger()


class UsageLog:
    """`common_folder` may hold the counts of a release whose servers all wrote to one file. That is only read.

    Every reply waits for a write, so one thread stays to make them, and takes the counts without the event loop's help.
    """

    def __init__(self, folder: Path, common_folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._common_path = common_folder / FILE_NAME
        self._writer = usage_file.Writer(self._path)
        self._unwritten: dict[Row, Counts] = {}
        # Set once a write of all that has been counted so far has ended.
        self._latest_write = anyio.Event()
        self._latest_write.set()
        self._counts_lock = threading.Lock()  # for those two
        # While a write is under way, a reader could not tell whether the file has its counts.
        self._file_lock = threading.Lock()
        self._due = threading.Event()
        self._closing = threading.Event()
        self._closed = anyio.Event()
        self._stalled = False
        self._problem = ""

    def add(self, key: str, model: str, counts: Counts) -> None:
        row = Row(time.strftime("%Y-%m-%d", time.gmtime()), key, model)
        with self._counts_lock:
            if not self._unwritten:
                self._latest_write = anyio.Event()
            _merge(self._unwritten, {row: counts})
        self._due.set()

    async def written(self) -> None:
        """Wait until what has been counted would outlive a kill. Nobody waits for a disk that fails or hangs."""
        if self._problem or self._stalled or self._latest_write.is_set():
            return
        with anyio.move_on_after(_PATIENCE_SECONDS) as patience:
            await self._latest_write.wait()
        self._stalled = patience.cancelled_caught

    async def read(self, selection: UsageSelection, key_names: Set[str]) -> dict[Row, Counts]:
        """With what has not been written yet. `key_names` are this server's. Raises UsageFileError."""
        return await anyio.to_thread.run_sync(self._read, selection, key_names, abandon_on_cancel=True)

    async def run(self) -> None:
        """Until closed, and then once more."""
        try:
            await anyio.to_thread.run_sync(self._keep_writing, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        finally:
            self._stop()
        self._closed.set()

    async def close(self) -> None:
        self._stop()
        with anyio.move_on_after(_LAST_WRITE_SECONDS):
            await self._closed.wait()
        if self._unwritten or not self._closed.is_set():
            _log.error("the latest usage counts are lost", cause=self._problem or "the disk does not answer")

    def _stop(self) -> None:
        self._closing.set()
        self._due.set()

    def _note_write(self, ended: anyio.Event, problem: str) -> None:
        if problem and problem != self._problem:
            _log.error("usage counts are kept in memory until they can be written", cause=problem)
        elif self._problem and not problem:
            _log.info("usage counts are being written again")
        self._problem = problem
        self._stalled = False
        ended.set()

    # The rest runs in threads.

    def _read(self, selection: UsageSelection, key_names: Set[str]) -> dict[Row, Counts]:
        more: dict[Row, Counts] = {}
        if self._common_path != self._path:
            more = own_counts(usage_file.read(self._common_path, EVERYTHING), key_names)
        if not self._file_lock.acquire(timeout=READ_SECONDS):
            raise TimeoutError
        try:
            counts = usage_file.read(self._path, selection)
            with self._counts_lock:
                _merge(more, self._unwritten)
        finally:
            self._file_lock.release()
        _merge(counts, {row: added for row, added in more.items() if selection.has(row)})
        return dict(sorted(counts.items()))

    def _keep_writing(self) -> None:
        last = False
        while not last:
            if self._problem:
                self._closing.wait(RETRY_SECONDS)
            else:
                self._due.wait()
            self._due.clear()
            last = self._closing.is_set()
            self._write()
        self._writer.close()

    def _write(self) -> None:
        problem = ""
        with self._file_lock:
            with self._counts_lock:
                counts, self._unwritten = self._unwritten, {}
                this_write = self._latest_write
            if not counts:
                return
            try:
                self._writer.add(counts)
            except UsageFileError as error:
                problem = str(error)
                with self._counts_lock:
                    _merge(self._unwritten, counts)
        anyio.from_thread.run_sync(self._note_write, this_write, problem)


def own_counts(common: Mapping[Row, Counts], key_names: Set[str]) -> dict[Row, Counts]:
    """Pick a server's rows from a file that does not say which server wrote each.

    They are those of its keys. A model that one of its named keys has used is its model, so the other rows of that
    model are its former keys'.
    """
    models = {row.model for row in common if row.key and row.key in key_names}
    return {row: counts for row, counts in common.items() if row.key in key_names or row.model in models}


def _merge(counts: dict[Row, Counts], more: Mapping[Row, Counts]) -> None:
    for row, added in more.items():
        counts[row] = counts.get(row, Counts()).plus(added)
