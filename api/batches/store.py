"""Stored batches as the event loop uses them. A disk that hangs holds up only batches.

batches.sqlite    every batch, with its progress
batches/ID/       the lines of one that has not ended. Its results then become stored files.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread

from api.batches.catalog import Catalog
from api.batches.folder import BatchFolder
from api.batches.records import DAY, RETENTION_SECONDS, Batch
from runtime.errors import Fault, RequestError

_T = TypeVar("_T")
_CATALOG_NAME = "batches.sqlite"
_THREADS = 8


class BatchStore:
    """Nothing is created in `folder` before the first batch is. A failure is a RequestError that names its cause.

    With `has_neighbours`, the folders beside it are those of the user's other servers, which may never start again.
    """

    def __init__(self, folder: str, *, has_neighbours: bool = False) -> None:
        self._path = Path(folder)
        self._has_neighbours = has_neighbours
        self._catalog: Catalog | None = None
        self._mutex = threading.Lock()
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._changed = anyio.Event()
        # As the runner last read them, for those who must not wait for the disk.
        self.unfinished: list[Batch] = []

    def folder_of(self, id: str) -> BatchFolder:
        return BatchFolder(self._path / "batches" / id)

    def next_change(self) -> anyio.Event:
        """Return an event that is set when this server has given a batch a new step to take."""
        return self._changed

    def notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def look(self, work: Callable[[Catalog], _T]) -> _T | None:
        """Return None if no batch was ever stored."""

        def if_any() -> _T | None:
            return self._with_catalog(work) if self._catalog or os.path.exists(self._path / _CATALOG_NAME) else None

        return await self.in_thread(if_any, abandon=True)

    async def change(self, work: Callable[[Catalog], _T]) -> _T:
        return await self.in_thread(lambda: self._with_catalog(work), abandon=True)

    async def update(self, id: str, change: Callable[[Batch], Batch]) -> Batch:
        if batch := await self.change(lambda catalog: catalog.update(id, change)):
            return batch
        raise not_found(id)

    async def sweep(self) -> None:
        """Remove the batches that ended long ago, and the folders that a crash has left."""
        await self.look(lambda catalog: _sweep(catalog, self._path))
        if self._has_neighbours:
            await self.in_thread(self._sweep_neighbours, abandon=True)

    async def in_thread(self, work: Callable[[], _T], *, abandon: bool = False) -> _T:
        """Do work on the store's disk. With `abandon`, a caller that is cancelled does not wait for it."""
        try:
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=abandon, limiter=self._threads)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or str(error)
            message = f"The server cannot use its store of batches: {cause}"
            raise RequestError(message, fault=Fault.UNAVAILABLE) from error

    def _with_catalog(self, work: Callable[[Catalog], _T]) -> _T:
        with self._mutex:
            self._catalog = self._catalog or Catalog(self._path / _CATALOG_NAME)
            return work(self._catalog)

    def _sweep_neighbours(self) -> None:
        for path in self._path.parent.glob(f"*/{_CATALOG_NAME}"):
            if path.parent != self._path:
                with contextlib.suppress(OSError, sqlite3.Error), contextlib.closing(Catalog(path)) as catalog:
                    # Their server has been away for longer than it would have kept their results.
                    for batch in catalog.unfinished():
                        if batch.expires + RETENTION_SECONDS < time.time():
                            catalog.delete(batch.id)
                    _sweep(catalog, path.parent)


def not_found(id: str) -> RequestError:
    return RequestError(f"No batch has the id `{id[:64]}`", fault=Fault.NOT_FOUND)


def _sweep(catalog: Catalog, data_folder: Path) -> None:
    now = time.time()
    catalog.delete_ended_before(now - RETENTION_SECONDS)
    for path in data_folder.glob("batches/*"):
        batch = catalog.find(path.name)
        with contextlib.suppress(FileNotFoundError):
            # A folder that is in no catalog yet may be receiving its input.
            if batch.ended if batch else path.stat().st_mtime < now - DAY:
                BatchFolder(path).remove()
