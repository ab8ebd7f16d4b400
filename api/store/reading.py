"""Reading a key's replies, whether this server is generating them, another one is, or they have ended."""

import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

import anyio

from api import context
from api.dialects.responses import events
from api.dialects.wire import Json
from api.store.recorder import FLUSH_SECONDS, Recorder
from api.store.records import Record
from api.store.run import Run
from runtime.errors import RequestError

if TYPE_CHECKING:
    from api.store.database import Database

Found = Run | Record


def current_reader() -> "Reader":
    return Reader(context.current().recorder, context.key().owner)


class Reader:
    def __init__(self, recorder: Recorder, owner: str) -> None:
        self._recorder, self._store, self._owner = recorder, recorder.store, owner

    async def record(self, id: str) -> Record | None:
        return await self._store.use(lambda database: database.response(self._owner, id))

    async def response(self, id: str) -> Found | None:
        return self._recorder.response(self._owner, id) or await self.record(id)

    async def stream(self, name: str) -> Found | None:
        if run := self._recorder.streams(self._owner).get(name):
            return run
        records = await self._store.use(lambda database: database.streams(self._owner, [name]))
        return records[0] if records else None

    async def streams(self, names: Sequence[str]) -> dict[str, Found]:
        """Those with these names, or with one of them and then `::` and a model's."""
        records = await self._store.use(lambda database: database.streams(self._owner, names, with_models=True))
        found: dict[str, Found] = {record.stream or "": record for record in records or ()}
        wanted = set(names)
        for name, run in self._recorder.streams(self._owner).items():
            if name in wanted or any(name[:at] in wanted for at in range(len(name)) if name.startswith("::", at)):
                found[name] = run
        return found

    async def current(self, found: Found) -> Json:
        """The response as it stands."""
        if found.running or found.ended:
            return found.response
        assert isinstance(found, Record)
        number = found.number
        log = await self._store.use(lambda database: database.events(number))
        return await anyio.to_thread.run_sync(events.interrupted, found.response, log or b"")

    async def cancel(self, found: Found) -> Found:
        """Return it once it has stopped. Another server sees the wish when it next writes."""
        if isinstance(found, Run):
            found.cancel()
            await found.done.wait()
            return found
        record = found
        if record.running:
            await self._store.use(lambda database: database.cancel(found.number))
        with anyio.move_on_after(10 * FLUSH_SECONDS):
            while record.running:
                await anyio.sleep(FLUSH_SECONDS / 5)
                record = await self._store.use(lambda database: database.record(found.number)) or record
        return record

    def bytes_from(self, found: Found, offset: int) -> AsyncIterator[bytes]:
        return self._stream(found, self._log(found, offset), -1)

    def events_after(self, found: Found, number: int) -> AsyncIterator[bytes]:
        return self._stream(found, events.after(number, self._log(found, 0)), number)

    def _stream(self, found: Found, pieces: AsyncIterator[bytes], after: int) -> AsyncIterator[bytes]:
        """The current request is a reader until it ends."""
        if isinstance(found, Run):
            context.current().holds.enter_context(found.reader())
            return pieces
        return self._completed(found, pieces, after)

    async def _completed(self, record: Record, pieces: AsyncIterator[bytes], after: int) -> AsyncIterator[bytes]:
        async for piece in pieces:
            yield piece
        yield await self._missing_end(record, after)

    async def _log(self, found: Found, offset: int) -> AsyncIterator[bytes]:
        """An empty piece says that nothing has happened for a while."""
        if isinstance(found, Run):
            async for piece in found.follow(offset):
                yield piece
            return
        with contextlib.suppress(RequestError):
            while news := await self._store.use(functools.partial(_news, found.number, offset)):
                running, piece = news
                yield piece
                if not running:
                    break
                offset += len(piece)
                await anyio.sleep(FLUSH_SECONDS)

    async def _missing_end(self, found: Record, after: int) -> bytes:
        """What the log lacks if the reply was interrupted or deleted, or was not streamed.

        A client may have had events, up to the number `after`, that were never written.
        """
        if found.ended and found.length:
            return b""
        record, log = found, b""
        with contextlib.suppress(RequestError):
            record, log = await self._store.use(functools.partial(_whole, found.number)) or (found, b"")
        if record.ended and record.length:
            return b""
        if not record.response:
            return record.interruption
        first = b"" if log or record.length or after >= 0 else events.opening(record.response)
        if record.ended:
            return first + events.ending(record.response, 1) if after < 1 else b""
        response = await anyio.to_thread.run_sync(events.interrupted, record.response, log)
        return first + events.ending(response, max(events.count(log), after + 1, 1))


def _news(number: int, offset: int, database: "Database") -> tuple[bool, bytes] | None:
    record = database.record(number)
    return (record.running, database.events(number, offset)) if record else None


def _whole(number: int, database: "Database") -> tuple[Record, bytes] | None:
    record = database.record(number)
    return (record, b"" if record.ended else database.events(number)) if record else None
