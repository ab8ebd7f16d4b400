"""The downloads that admins have started. Each runs in a process of its own, and takes no model's place."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Literal

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from actors.front.child import ChildProcess, cannot_start
from actors.front.models.catalog import Catalog
from runtime.children.launch import DOWNLOADER
from runtime.errors import Fault, RequestError
from runtime.models.orders import Fetch, FetchEnded, FetchProgress, FetchReport

_MOST_AT_ONCE = 4
_decode: Callable[[bytes], FetchReport] = msgspec.msgpack.Decoder(FetchReport).decode
_log = structlog.get_logger()


@dataclass(eq=False)
class Download:
    """It has `begun` once the hub has named its files. `progress` is by file."""

    order: Fetch
    state: Literal["downloading", "finished", "failed", "stopped"] = "downloading"
    error: str = ""
    progress: dict[str, FetchProgress] = field(default_factory=dict)
    begun: anyio.Event = field(default_factory=anyio.Event)
    ended: anyio.Event = field(default_factory=anyio.Event)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Downloads:
    def __init__(self, catalog: Catalog, changed: Callable[[], None]) -> None:
        self.running: dict[str, Download] = {}
        self._catalog, self._changed = catalog, changed
        self._tasks: TaskGroup | None = None

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()
            self._tasks = None

    async def start(self, order: Fetch) -> None:
        """Return once the hub has named the files. The download goes on in the background."""
        if not self._tasks:
            raise RequestError("the server is shutting down", fault=Fault.UNAVAILABLE)
        if order.name in self.running:
            raise RequestError(f"{order.name} is already downloading", param="model")
        if len(self.running) >= _MOST_AT_ONCE:
            raise RequestError(f"{_MOST_AT_ONCE} downloads are running already", fault=Fault.UNAVAILABLE)
        download = self.running[order.name] = Download(order)
        self._tasks.start_soon(self._run, download)
        await download.begun.wait()
        if not download.progress:
            raise RequestError(download.error or f"the download of {order.name} was stopped", param="model")

    async def stop(self, name: str) -> None:
        """Stop the download of this name, if there is one. What it has fetched stays, for the next."""
        if download := self.running.get(name):
            download.scope.cancel()
            await download.ended.wait()

    async def _run(self, download: Download) -> None:
        name = download.order.name
        try:
            with download.scope:
                download.error = await self._in_child(download)
            await self._catalog.rescan()
        finally:
            if download.scope.cancelled_caught:
                download.state = "stopped"
            else:
                download.state = "failed" if download.error else "finished"
            del self.running[name]
            download.begun.set()
            download.ended.set()
            self._changed()
        _log.info(f"download {download.state}", model=name, **({"cause": download.error} if download.error else {}))

    async def _in_child(self, download: Download) -> str:
        """Return why the download failed, or an empty string if it did not."""
        try:
            async with ChildProcess.spawn(DOWNLOADER, download.order) as child:
                return await self._follow(download, child)
        except OSError as error:
            return cannot_start(DOWNLOADER, error)

    async def _follow(self, download: Download, child: ChildProcess) -> str:
        while report := await child.receive_with(_decode):
            if isinstance(report, FetchEnded):
                return report.error
            download.progress[report.file] = report
            download.begun.set()
            self._changed()
        return "the process that downloads the model ended early"
