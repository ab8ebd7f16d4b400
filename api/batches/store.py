"""Stored batches as the event loop uses them. A disk that hangs holds up only batches.

batches.sqlite    every batch, with its progress
batches/ID/       the lines of one that has not ended. Its results then become stored files.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import anyio

from api.batches.catalog import Catalog
from api.batches.folder import BatchFolder
from api.batches.records import DAY, RETENTION_SECONDS, Batch
from api.files.disk_store import DiskStore
from runtime.errors import Fault, RequestError


class BatchStore(DiskStore[Catalog]):
    contents = "batches"
    index_name = "batches.sqlite"
    abandons_work = False

    def __init__(self, folder: str, *, has_neighbours: bool = False) -> None:
        super().__init__(folder, has_neighbours=has_neighbours)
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

    async def update(self, id: str, change: Callable[[Batch], Batch]) -> Batch:
        if batch := await self.change(lambda catalog: catalog.update(id, change)):
            return batch
        raise not_found(id)

    async def sweep(self) -> None:
        """Remove the batches that ended long ago, and the folders that a crash has left."""
        await self.look(lambda catalog: _sweep(catalog, self._path))
        await self._sweep_neighbours(_sweep_neighbour)

    def _open_index(self, folder: Path) -> Catalog:
        return Catalog(folder / self.index_name)


def not_found(id: str) -> RequestError:
    return RequestError(f"No batch has the id `{id[:64]}`", fault=Fault.NOT_FOUND)


def _sweep_neighbour(catalog: Catalog, data_folder: Path) -> None:
    for batch in catalog.unfinished():
        # Its server has been away for longer than it would have kept the results.
        if batch.expires + RETENTION_SECONDS < time.time():
            catalog.delete(batch.id)
    _sweep(catalog, data_folder)


def _sweep(catalog: Catalog, data_folder: Path) -> None:
    now = time.time()
    catalog.delete_ended_before(now - RETENTION_SECONDS)
    for path in data_folder.glob("batches/*"):
        batch = catalog.find(path.name)
        with contextlib.suppress(FileNotFoundError):
            # A folder that is in no catalog yet may be receiving its input.
            if batch.ended if batch else path.stat().st_mtime < now - DAY:
                BatchFolder(path).remove()
