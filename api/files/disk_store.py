"""What the stores of files and of batches share: an index that is opened on first use, and threads of their own."""

import contextlib
import math
import os
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Generic, Protocol, TypeVar

import anyio
import anyio.to_thread
import structlog

from runtime.errors import Fault, RequestError


class _Closable(Protocol):
    def close(self) -> None: ...


_T = TypeVar("_T")
_Index = TypeVar("_Index", bound=_Closable)
_THREADS = 8
_WARNING_SECONDS = 60
_log = structlog.get_logger()


class DiskStore(ABC, Generic[_Index]):
    """Nothing is created in `folder` before the first change. A failure is a RequestError that names its cause.

    A disk that hangs holds up only this store's users. With `has_neighbours`, the folders beside it are those of the
    user's other servers, which may never start again.
    """

    contents: ClassVar[str]  # what messages call the things in it
    index_name: ClassVar[str]  # the file that exists once anything has been stored
    abandons_work: ClassVar[bool]  # whether a caller of `in_thread` that is cancelled leaves before its work has ended

    def __init__(self, folder: str, *, has_neighbours: bool = False) -> None:
        self._path = Path(folder)
        self._has_neighbours = has_neighbours
        self._index: _Index | None = None
        self._lock = threading.Lock()
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._warned_at = -math.inf

    @abstractmethod
    def _open_index(self, folder: Path) -> _Index:
        """Open the index in this server's folder or a neighbour's, and create it if need be."""

    async def look(self, work: Callable[[_Index], _T]) -> _T | None:
        """Do work on the index. Return None if nothing was ever stored."""

        def if_any() -> _T | None:
            return self._with_index(work) if self._index or os.path.exists(self._path / self.index_name) else None

        return await self._run(if_any, abandon=True)

    async def change(self, work: Callable[[_Index], _T]) -> _T:
        """Do work on the index, which is created if need be."""
        return await self._run(lambda: self._with_index(work), abandon=True)

    async def in_thread(self, work: Callable[[], _T]) -> _T:
        """Do work on the store's disk that does not need the index."""
        return await self._run(work, abandon=self.abandons_work)

    async def _sweep_neighbours(self, sweep: Callable[[_Index, Path], None]) -> None:
        """Call `sweep` with each neighbour's index and folder. One that cannot be used is passed over."""

        def sweep_all() -> None:
            for folder in (index.parent for index in self._path.parent.glob(f"*/{self.index_name}")):
                if folder == self._path:
                    continue
                with contextlib.suppress(OSError, sqlite3.Error), contextlib.closing(self._open_index(folder)) as index:
                    sweep(index, folder)

        if self._has_neighbours:
            await self._run(sweep_all, abandon=True)

    def _with_index(self, work: Callable[[_Index], _T]) -> _T:
        with self._lock:
            self._index = self._index or self._open_index(self._path)
            return work(self._index)

    async def _run(self, work: Callable[[], _T], *, abandon: bool) -> _T:
        try:
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=abandon, limiter=self._threads)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or str(error)
            if time.monotonic() > self._warned_at + _WARNING_SECONDS:
                self._warned_at = time.monotonic()
                warning = f"cannot use the store of {self.contents}; see --data-dir"
                _log.warning(warning, folder=str(self._path), cause=cause)
            message = f"The server cannot use its store of {self.contents}: {cause}"
            raise RequestError(message, fault=Fault.UNAVAILABLE) from error
