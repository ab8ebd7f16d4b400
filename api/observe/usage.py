"""Requests and tokens by day, key and model. They are counted in memory, and a thread adds them to a file."""

import time
from collections.abc import Mapping
from pathlib import Path

import anyio
import structlog

from actors.front.observer import Counts
from api.observe import usage_file
from api.observe.usage_file import Row, Selection, UsageFileError

FILE_NAME = "usage.sqlite"
WRITE_SECONDS = 1.0
_LAST_WRITE_SECONDS = 5.0
_log = structlog.get_logger()


class UsageLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._unwritten: dict[Row, Counts] = {}
        self._due, self._closing, self._closed = anyio.Event(), anyio.Event(), anyio.Event()
        # While a write is under way, a reader could not tell whether the file has its counts.
        self._file_lock = anyio.Lock()
        self._problem = ""

    def add(self, key: str, model: str, counts: Counts) -> None:
        _merge(self._unwritten, {Row(time.strftime("%Y-%m-%d", time.gmtime()), key, model): counts})
        self._due.set()

    async def read(self, selection: Selection) -> dict[Row, Counts]:
        """With what has not been written yet. Raises UsageFileError."""
        async with self._file_lock:
            counts = await anyio.to_thread.run_sync(usage_file.read, self._path, selection, abandon_on_cancel=True)
            _merge(counts, {row: added for row, added in self._unwritten.items() if selection.has(row)})
        return dict(sorted(counts.items()))

    async def run(self) -> None:
        """Until closed, and then once more."""
        last = False
        while not last:
            await self._due.wait()
            with anyio.move_on_after(WRITE_SECONDS):
                await self._closing.wait()
            last, self._due = self._closing.is_set(), anyio.Event()
            await self._write()
        self._closed.set()

    async def close(self) -> None:
        self._closing.set()
        self._due.set()
        with anyio.move_on_after(_LAST_WRITE_SECONDS):
            await self._closed.wait()
        if self._unwritten or not self._closed.is_set():
            _log.error("the latest usage counts are lost", cause=self._problem or "the disk does not answer")

    async def _write(self) -> None:
        async with self._file_lock:
            counts, self._unwritten = self._unwritten, {}
            if not counts:
                return
            try:
                await anyio.to_thread.run_sync(usage_file.add, self._path, counts, abandon_on_cancel=True)
            except UsageFileError as error:
                _merge(self._unwritten, counts)
                self._due.set()
                if str(error) != self._problem:
                    _log.error("usage counts are kept in memory until they can be written", cause=str(error))
                self._problem = str(error)
            else:
                if self._problem:
                    _log.info("usage counts are being written again")
                self._problem = ""


def _merge(counts: dict[Row, Counts], more: Mapping[Row, Counts]) -> None:
    for row, added in more.items():
        counts[row] = counts.get(row, Counts()).plus(added)
