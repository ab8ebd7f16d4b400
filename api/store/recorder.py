"""The recorder carries replies that may outlive their request, and writes them to the store as they go.

A reply's first event waits until it is on disk, and so does its last. Those between are written twice a second,
and never wait, except in a background response. That goes on in the next server, from what was written.
"""

import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING

import anyio
import structlog
from anyio.abc import TaskGroup
from cachetools import TTLCache

from api.dialects.responses.events import failed, last_frame
from api.dialects.responses.reply import ResponsesReply
from api.dialects.wire import Json
from api.store.jobs import StoredJob
from api.store.pending_streams import PendingStreams
from api.store.records import STREAM_SECONDS, Claim, Entry
from api.store.run import Run
from api.store.secret import CompactionSecrets
from api.store.store import Store
from api.store.unstored import UnstoredHistories
from runtime.errors import Fault, RequestError
from runtime.settings.responses import ResponseSettings
from runtime.settings.schema import Limits, Settings

if TYPE_CHECKING:
    from api.store.database import Database

FLUSH_SECONDS = 0.5
# While somebody streams a background response.
_PROMPT_FLUSH_SECONDS = 0.1
_SWEEP_SECONDS = 60
_NEIGHBOUR_SECONDS = 3600
_MOST_UNSAVED_BYTES = 64 << 20
_log = structlog.get_logger()


class Recorder:
    """It writes to `store`, and `stores` are those to look a reply up in.

    A server with a folder of its own also looks in the store that a release gave all of a user's servers. That file
    does not say which server wrote what, so it stays where it is, and empties as its responses expire.
    """

    _tasks: TaskGroup

    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings.server_dir, settings.responses)
        self.stores = [self.store]
        self._has_own_folder = settings.data_dir != settings.server_dir
        if self._has_own_folder and Store.exists_in(settings.data_dir):
            self.stores.append(Store(settings.data_dir, settings.responses))
        self.pending_streams = PendingStreams(settings.limits.max_queue)
        # What tells this server, and the next one in its place, from others that share the store.
        self.server = settings.config or f"{settings.http.host}:{settings.http.port}"
        self.stopping = False
        self.secrets = CompactionSecrets(settings)
        self.unstored = UnstoredHistories(_unstored_size(settings.limits))
        self._runs: dict[str, Run] = {}
        self._streams: dict[tuple[str, str], Run] = {}
        # Streams that have ended and are not on disk.
        self._unsaved: TTLCache[tuple[str, str], Run] = TTLCache(
            _MOST_UNSAVED_BYTES, STREAM_SECONDS, getsizeof=lambda run: run.length + 4096
        )
        self._flushing = False

    def set_limits(self, limits: Limits) -> None:
        self.pending_streams.most = limits.max_queue
        self.unstored.size = _unstored_size(limits)

    def open(self, tasks: TaskGroup) -> None:
        """`tasks` outlives every request."""
        self._tasks = tasks
        tasks.start_soon(self._sweep)
        if self._has_own_folder:
            # A longer --store-days must reach the neighbours before they go by the shorter one.
            self.store.note_retention()
            tasks.start_soon(self._sweep_neighbours)

    def start(
        self, run: Run, chunks: AsyncGenerator[bytes, None], holds: contextlib.ExitStack, *, disk: bool, required: bool
    ) -> None:
        """`holds` is closed when the reply has been generated. Unless storing is `required`, it goes on without."""
        entry = run.entry
        self._runs[entry.id or entry.key] = run
        if run.stream:
            if replaced := self._forget_stream(entry.owner, run.stream):
                replaced.detach(replaced.background)
            self._streams[entry.owner, run.stream] = run
        if self.stopping:
            run.suspend()
        self._tasks.start_soon(self._carry, run, chunks, holds, disk, required)

    async def claim(self, number: int, job: StoredJob) -> Claim | None:
        """Take over a background response that no server is running. Either `start` it, or release its entry."""
        claims: list[Claim | None] = []

        def claim(database: "Database") -> None:
            claims.append(database.claim(number, job, self.server))

        await self.store.write(claim, undo=lambda database: database.release(claims[0].entry) if claims[0] else None)
        return claims[0]

    def stop(self) -> None:
        """Leave the background responses to the next server. Waiting for them would only delay it."""
        self.stopping = True
        for run in self._runs.values():
            run.suspend()

    async def save(self, entry: Entry, response: Json, *, required: bool) -> Json:
        """Store a response that was not streamed. Return it, saying whether it is stored."""
        stored = response | {"store": True}
        try:
            await self._add(entry, lambda database: database.finish(entry, stored, b""))
        except RequestError:
            if required and not self.store.forbidden:
                raise
            return response
        return stored

    def response(self, owner: str, id: str) -> Run | None:
        run = self._runs.get(id)
        return run if run and run.entry.owner == owner and run.saved is not None else None

    def streams(self, owner: str) -> dict[str, Run]:
        held = (*self._unsaved.items(), *self._streams.items())
        return {name: run for (its_owner, name), run in held if its_owner == owner}

    async def delete_stream(self, owner: str, name: str) -> None:
        self.pending_streams.cancel(owner, name)
        if run := self._forget_stream(owner, name):
            run.cancel()
            await run.done.wait()
        for store in self.stores:
            await store.erase(lambda database: database.delete_stream(owner, name))

    async def close(self) -> None:
        """Once the engines have stopped, which ends every reply."""
        for run in list(self._runs.values()):
            await run.done.wait()
        for store in self.stores:
            with contextlib.suppress(RequestError):
                await store.close()

    def _forget_stream(self, owner: str, name: str) -> Run | None:
        if run := self._streams.pop((owner, name), None) or self._unsaved.pop((owner, name), None):
            run.stream = None
        return run

    async def _add(self, entry: Entry, work: Callable[["Database"], None]) -> None:
        await self.store.write(work, undo=lambda database: database.discard(entry))

    async def _carry(
        self, run: Run, chunks: AsyncGenerator[bytes, None], holds: contextlib.ExitStack, disk: bool, required: bool
    ) -> None:
        entry, last = run.entry, b""
        try:
            with holds:
                if disk and run.saved is None:
                    await self._begin(run, required)
                if run.saved is not None and not self._flushing:
                    self._flushing = True
                    self._tasks.start_soon(self._flush)
                run.started.set()
                await run.generate(chunks)
            if run.suspended:
                await self._leave(run)
            elif run.saved is not None:
                last = await self._finish(run, required)
        except RequestError as refusal:
            run.refusal = refusal
        except Exception:
            _log.exception("a stored reply failed")
            run.refusal = RequestError("Internal server error", fault=Fault.INTERNAL)
            self.store.post(lambda database: database.release(entry))
        run.end(last)
        del self._runs[entry.id or entry.key]
        if run.stream:
            del self._streams[entry.owner, run.stream]
            if run.saved is None and not run.refusal:
                # A ValueError says that it alone is over the limit.
                with contextlib.suppress(ValueError):
                    self._unsaved[entry.owner, run.stream] = run

    async def _begin(self, run: Run, required: bool) -> None:
        entry, reply = run.entry, run.reply
        response = reply.response | {"store": True} if isinstance(reply, ResponsesReply) else {}
        try:
            await self._add(entry, lambda database: database.begin(entry, response, self.server))
        except RequestError:
            if run.background or (required and not self.store.forbidden):
                raise
            return
        run.response, run.saved = response, 0
        if isinstance(reply, ResponsesReply):
            reply.mark_stored()

    async def _leave(self, run: Run) -> None:
        """If the last piece cannot be written, the next server generates it again. No reader has seen it."""
        entry = run.entry
        with contextlib.suppress(RequestError):
            await self._write_pieces({entry.key: run})
        self.store.post(lambda database: database.release(entry))

    async def _finish(self, run: Run, required: bool) -> bytes:
        """Return a response's last event, which it has kept back."""
        entry = run.entry
        last = run.reply.last if isinstance(run.reply, ResponsesReply) else {}
        if last and run.cancelled:
            last["response"]["status"] = "cancelled"
        response, events = last.get("response", {}), bytes(run.log) + last_frame(last)
        try:
            await self.store.write(lambda database: database.finish(entry, response, events))
        except RequestError as error:
            if run.resumable:
                self._fail_to_finish(run, error)
                return b""
            run.saved = None
            if required:
                self.store.post(lambda database: database.release(entry))
                last |= {"type": "response.failed", "response": failed(response, error)}
            else:
                self.store.post(lambda database: database.discard(entry))
                last = last and last | {"response": response | {"store": False}}
        run.response = last.get("response", {})
        return last_frame(last)

    def _fail_to_finish(self, run: Run, error: RequestError) -> None:
        """A background response goes on from what is saved once the disk works again. One that is too large fails."""
        entry = run.entry
        run.suspended = True

        def give_up(database: "Database") -> None:
            database.release(entry)
            if record := database.response(entry.owner, entry.id or ""):
                if run.cancelled:
                    database.cancel(record.number)
                elif error.fault is not Fault.UNAVAILABLE:
                    database.end_left_job(record.number, error)

        self.store.post(give_up)

    async def _flush(self) -> None:
        while True:
            awaited = any(run.awaits_saving for run in self._runs.values())
            await anyio.sleep(_PROMPT_FLUSH_SECONDS if awaited else FLUSH_SECONDS)
            runs = {run.entry.key: run for run in self._runs.values() if run.saved is not None and not run.suspended}
            if not runs:
                self._flushing = False
                return
            # What fails now is written with the next piece.
            with contextlib.suppress(RequestError):
                await self._write_pieces(runs)

    async def _write_pieces(self, runs: dict[str, Run]) -> None:
        pieces = {key: run.unsaved() for key, run in runs.items()}
        for key in await self.store.write(lambda database: database.append(pieces)):
            runs.pop(key).cancel()
        for key, run in runs.items():
            run.note_saved(pieces[key])

    async def _sweep(self) -> None:
        while self.store.enabled:
            await anyio.sleep(_SWEEP_SECONDS)
            with contextlib.suppress(RequestError):
                await self.store.sweep()
            for common in self.stores[1:]:
                # One server's small limits must not remove what another stored there.
                with contextlib.suppress(RequestError):
                    while await common.use(lambda database: database.sweep_expired(ResponseSettings().store_days)):
                        pass

    async def _sweep_neighbours(self) -> None:
        while True:
            await self.store.sweep_neighbours()
            await anyio.sleep(_NEIGHBOUR_SECONDS)


def _unstored_size(limits: Limits) -> int:
    return limits.max_body_memory // 2
