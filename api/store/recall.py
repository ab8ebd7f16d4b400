"""The stored items that one request takes in, within the room that its body leaves."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec

from api.dialects.responses.listing import conversation_not_found
from api.dialects.responses.sealing import Seal
from api.dialects.wire import Json
from api.store.reading import Reader
from api.store.records import Record
from runtime.errors import RequestError

if TYPE_CHECKING:
    from api.store.conversations import Conversations
    from api.store.database import Database

_PREVIOUS = "previous_response_id"


class Recall:
    """`size` counts the bytes that it has handed out, which may be at most `room`."""

    def __init__(self, reader: Reader, room: int) -> None:
        self.enabled = reader.store.enabled
        self.size = 0
        self._reader = reader
        self._room = room

    async def items(self, ids: Sequence[str]) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for store in self._reader.stores:
            if missing := [id for id in ids if id not in found]:
                found |= await store.use(functools.partial(self._find, missing)) or {}
        return found

    async def history(self, id: str) -> list[Json] | None:
        if not (record := await self._reader.record(id)):
            return None
        return await self._reader.store.use(functools.partial(self._history, record))

    async def conversation(self, id: str) -> list[Json]:
        owner = self._reader.owner
        items = await self._reader.own_store.use(lambda database: database.conversations.context(owner, id, self._take))
        if items is None:
            raise conversation_not_found(id)
        return items

    async def add_turn(
        self, id: str, response_id: str, items: Sequence[Json], restart: Json | None, seen: Sequence[str]
    ) -> None:
        def add(conversations: "Conversations") -> list[Json]:
            return conversations.add_turn(self._reader.owner, id, response_id, items, restart, seen)

        await add_items(self._reader, id, add)

    async def seal(self) -> Seal:
        owner = self._reader.owner
        return Seal(await self._reader.secrets.for_owner(owner), owner)

    def _find(self, ids: Sequence[str], database: "Database") -> dict[str, Json]:
        """An id that is named several times takes its room each time."""
        owner, found = self._reader.owner, {}
        for id in ids:
            if body := database.items.find(owner, id) or database.conversations.find_item(owner, id):
                self._take(len(body))
                found[id] = msgspec.json.decode(body)
        return found

    def _history(self, previous: Record, database: "Database") -> list[Json]:
        if previous.running:
            raise RequestError("The previous response is still running: wait for it, or cancel it", param=_PREVIOUS)
        if not previous.ended or (database.outline(previous.number) or {}).get("status") == "failed":
            raise RequestError("The previous response failed: send its request again", param=_PREVIOUS)
        with database.history(previous.number) as (places, _):
            self._take(sum(place.size for place in places))
            return list(map(database.items.read, places))

    def _take(self, size: int) -> None:
        self.size += size
        if self.size > self._room:
            message = "With its stored items the request is over --max-body-size"
            raise RequestError(f"{message}; raise that, or start a new conversation", param="input")


async def add_items(reader: Reader, id: str, add: Callable[["Conversations"], list[Json]]) -> list[Json]:
    """Add to a conversation. What a hanging disk takes too late is removed, since the client sends it again."""
    added: list[Json] = []

    def undo(database: "Database") -> None:
        database.conversations.delete_items(reader.owner, id, [item["id"] for item in added])

    await reader.own_store.write(lambda database: added.extend(add(database.conversations)), undo)
    return added
