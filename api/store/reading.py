"""Reading a key's replies, whether this server is generating them, another one is, or they have ended."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

import anyio

from api.dialects.responses import events
from api.dialects.wire import Json
from api.store.pages import EVENT_END, KEEP_ALIVE, skip_events
from api.store.recorder import FLUSH_SECONDS, Recorder
from api.store.records import Record
from api.store.run import Run
from runtime.errors import Fault, RequestError

if TYPE_CHECKING:
    from api.store.database import Database

Found = Run | Record


class Reader:
    """It serves one request. `store` is the one in which it has found its record, and `own_store` is written to.

    `charge` counts bytes that were read in one piece against --max-body-memory, until the request ends. A request of a
    few bytes can make the server hold megabytes of them. It raises RequestError if they do not fit.
    """

    def __init__(
        self, recorder: Recorder, owner: str, holds: contextlib.ExitStack, charge: Callable[[int], None]
    ) -> None:
        self.stores = recorder.stores
        self._holds = holds
        self.store = self.own_store = recorder.store
        self.secrets = recorder.secrets
        self.charge = charge
        self._recorder = recorder
        self.owner = owner
        self._postponed = False  # whether this server stops before the reply that it is streaming has ended

    async def record(self, id: str) -> Record | None:
        return await self._find(lambda database: database.response(self.owner, id))

    async def response(self, id: str) -> Found | None:
        return self._recorder.response(self.owner, id) or await self.record(id)

    async def stream(self, name: str) -> Found | None:
        if run := self._recorder.streams(self.owner).get(name):
            return run
        return await self._find(lambda database: next(iter(database.streams(self.owner, [name])), None))

    async def streams(self, names: Sequence[str]) -> dict[str, Found]:
        """Those with these names, or with one of them and then `::` and a model's."""
        found: dict[str, Found] = {}
        for store in reversed(self.stores):
            records = await store.use(lambda database: database.streams(self.owner, names, with_models=True))
            found |= {record.stream or "": record for record in records or ()}
        wanted = set(names)
        for name, run in self._recorder.streams(self.owner).items():
            if name in wanted or any(name[:at] in wanted for at in range(len(name)) if name.startswith("::", at)):
                found[name] = run
        return found

    async def current(self, found: Found) -> Json:
        """The response as it stands."""
        if isinstance(found, Run):
            return found.response
        response, _ = await self._stored_response(found)
        return response

    async def cancel(self, found: Found) -> Found:
        """Return it once it has stopped. Another server sees the wish when it next writes."""
        if isinstance(found, Run):
            found.cancel()
            await found.done.wait()
            return found
        record = found
        if record.running:
            await self.store.use(lambda database: database.cancel(found.number))
        with anyio.move_on_after(10 * FLUSH_SECONDS):
            while record.running:
                await anyio.sleep(FLUSH_SECONDS / 5)
                record = await self.store.use(lambda database: database.record(found.number)) or record
        return record

    def bytes_from(self, found: Found, offset: int) -> AsyncIterator[bytes]:
        if isinstance(found, Run):
            return self._following(found, offset)
        return self._completed(found, self._log(found, offset), after=-1)

    def events_after(self, found: Found, number: int) -> AsyncIterator[bytes]:
        if isinstance(found, Run):
            return skip_events(number + 1, self._following(found, 0))
        return self._completed(found, skip_events(number + 1, self._log(found, 0)), after=number)

    def _following(self, run: Run, offset: int) -> AsyncIterator[bytes]:
        """The request is one of the run's readers until it ends."""
        self._holds.enter_context(run.reader())
        return run.follow(offset)

    async def _find(self, look_up: Callable[["Database"], Record | None]) -> Record | None:
        for store in self.stores:
            if record := await store.use(look_up):
                self.store = store
                return record
        return None

    async def _stored_response(self, record: Record) -> tuple[Json, int]:
        """Return the response and, if it was interrupted, how many of its events were written."""
        # One reader at a time, since an interrupted response is rebuilt from its whole log.
        async with self.store.rebuilding:
            stored = await self.store.use(functools.partial(_response_and_log, record))
            if stored is None:
                raise RequestError("The response has just been deleted", fault=Fault.NOT_FOUND)
            response, log = stored
            if log is None:
                return response, 0
            return await anyio.to_thread.run_sync(events.interrupted, response, log), log.count(EVENT_END)

    async def _completed(self, record: Record, pages: AsyncIterator[bytes], after: int) -> AsyncIterator[bytes]:
        """The pages, and then what they lack if the reply was interrupted, was deleted, or was not streamed."""
        next_number = after + 1
        outline: Json = {"id": record.id}
        try:
            outline = await self.store.use(lambda database: database.outline(record.number)) or outline
            async for page in pages:
                if page != KEEP_ALIVE:
                    next_number += page.count(EVENT_END)
                yield page
            if self._postponed:
                # The readers of a named stream count its bytes.
                end = b"" if record.stream else events.postponed(next_number - 1)
            else:
                end = await self._missing_end(record, after)
            self.charge(len(end))
        except RequestError as error:
            end = events.ending(events.failed(outline, error), next_number) if record.id else record.interruption
        yield end

    async def _log(self, record: Record, offset: int) -> AsyncIterator[bytes]:
        """An empty page says that nothing has happened for a while."""
        while news := await self.store.use(functools.partial(_news, record.number, offset)):
            record, page = news
            yield page
            offset += len(page)
            if offset >= record.length:
                self._postponed = record.running and self._recorder.stopping
                if self._postponed or not record.running:
                    return
                await anyio.sleep(FLUSH_SECONDS)
        raise RequestError("The reply has been deleted", fault=Fault.NOT_FOUND)

    async def _missing_end(self, found: Record, after: int) -> bytes:
        """A client may have had events, up to the number `after`, that were never written."""
        record = found
        if found.running:
            record = await self.store.use(lambda database: database.record(found.number)) or found
        if record.ended and record.length:
            return b""
        if not record.id:
            return record.interruption
        response, written = await self._stored_response(record)
        first = b"" if record.length or after >= 0 else events.opening(response)
        if record.ended:
            return first + events.ending(response, 1) if after < 1 else b""
        return first + events.ending(response, max(written, after + 1, 1))


def _news(number: int, offset: int, database: "Database") -> tuple[Record, bytes] | None:
    record = database.record(number)
    return (record, database.page(number, offset)) if record else None


def _response_and_log(record: Record, database: "Database") -> tuple[Json, bytes | None] | None:
    """The log comes only with a response that was interrupted."""
    latest = database.record(record.number)
    response = database.stored_response(record.number)
    if latest is None or response is None:
        return None
    return response, None if latest.running or latest.ended else database.events(record.number)
