"""The conversations in the database. These calls block, and are for the store's thread."""

import contextlib
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from api.dialects.responses.listing import PageQuery, conversation_not_found, listed, page
from api.dialects.wire import Json, encode, new_id
from runtime import sqlite
from runtime.errors import Fault, RequestError

# An item's id goes into a URL's path.
_ID = re.compile(r"[\w-]{1,256}")
_SINCE_RESTART = """
    FROM conversation_items WHERE conversation = ?1
    AND number >= (SELECT ifnull(max(number), 0) FROM conversation_items WHERE conversation = ?1 AND restarts)
"""


class Conversations:
    """Each owner's conversations may take `budget` bytes. Past that, additions are refused and nothing is removed.

    Another owner's conversation is not found, so that nobody learns that it exists.
    """

    def __init__(self, connection: sqlite3.Connection, budget: int) -> None:
        self._connection = connection
        self._sql = connection.execute
        self._budget = budget
        connection.executescript(Path(__file__).with_name("conversations.sql").read_text())

    def create(self, owner: str, id: str, metadata: Json, items: Sequence[Json]) -> Json:
        with sqlite.transaction(self._connection):
            values = owner, id, int(time.time()), encode(metadata)
            self._sql("INSERT INTO conversations VALUES (NULL, ?, ?, ?, ?)", values)
            self._insert(owner, id, items)
            self._check_size(owner)
            return self.describe(owner, id)

    def describe(self, owner: str, id: str) -> Json:
        query = "SELECT id, created, metadata FROM conversations WHERE id = ? AND owner = ?"
        if not (row := self._sql(query, [id, owner]).fetchone()):
            raise conversation_not_found(id)
        return _described(*row)

    def update(self, owner: str, id: str, metadata: Json) -> Json:
        self._sql("UPDATE conversations SET metadata = ? WHERE id = ? AND owner = ?", [encode(metadata), id, owner])
        return self.describe(owner, id)

    def delete(self, owner: str, id: str) -> None:
        with sqlite.erasure(self._connection):
            self._sql("DELETE FROM conversations WHERE number = ?", [self._number(owner, id)])

    def sizes(self) -> dict[str, int]:
        """Return the bytes of each owner that has any conversations."""
        return dict(self._sql("SELECT owner, size FROM conversation_owners WHERE size > 0"))

    def ids(self, owner: str) -> list[str]:
        return [id for (id,) in self._sql("SELECT id FROM conversations WHERE owner = ?", [owner])]

    def owned_page(self, owner: str, query: PageQuery) -> Json:
        rows = self._rows("conversations", "id, created, metadata", "owner", owner, query).fetchall()
        return page([_described(*row) for row in rows[: query.limit]], more=len(rows) > query.limit)

    def add(self, owner: str, id: str, items: Sequence[Json]) -> list[Json]:
        """Return the items as they are listed, each with an id that is unique in the conversation."""
        with sqlite.transaction(self._connection):
            added = self._insert(owner, id, items)
            self._check_size(owner)
        return added

    def add_turn(
        self, owner: str, id: str, response_id: str, items: Sequence[Json], restart: Json | None, seen: Sequence[str]
    ) -> list[Json]:
        """Add a response's input and output. Its size was checked when it began, so a finished reply is never lost.

        `restart` is the one of the items that stands for all before it, if there is one. It is left out unless the
        items that it would hide are still those with the ids `seen`, which are the ones that it was written from.
        """
        with sqlite.transaction(self._connection):
            # A server that was killed just after this step leaves the response to be finished once more.
            self._sql("DELETE FROM conversation_items WHERE response = ?", [response_id])
            if restart and self._context_ids(owner, id) != list(seen):
                items = [item for item in items if item is not restart]
            return self._insert(owner, id, items, response_id, restart)

    def context(self, owner: str, id: str, take: Callable[[int], None]) -> list[Json]:
        """Return the items that a new response follows. `take` is told their size before they are read."""
        with self._connection:
            self._sql("BEGIN")
            number = self._number(owner, id)
            self._check_size(owner)
            take(int(self._sql(f"SELECT total(length(body)) {_SINCE_RESTART}", [number]).fetchone()[0]))
            rows = self._sql(f"SELECT body {_SINCE_RESTART} ORDER BY number", [number])
            return [msgspec.json.decode(body) for (body,) in rows]

    def items_page(self, owner: str, id: str, query: PageQuery, room: int) -> Json:
        """The page ends early once its items have taken `room` bytes."""
        items: list[Json] = []
        number = self._number(owner, id)
        with contextlib.closing(self._rows("conversation_items", "id, body", "conversation", number, query)) as rows:
            for item_id, body in rows:
                if len(items) == query.limit or room <= 0:
                    return page(items, more=True)
                items.append(listed(msgspec.json.decode(body), item_id))
                room -= len(body)
        return page(items, more=False)

    def item(self, owner: str, id: str, item_id: str) -> Json:
        query = "SELECT body FROM conversation_items WHERE id = ? AND conversation = ?"
        if not (row := self._sql(query, [item_id, self._number(owner, id)]).fetchone()):
            raise _item_not_found(item_id)
        return listed(msgspec.json.decode(row[0]), item_id)

    def find_item(self, owner: str, item_id: str) -> bytes | None:
        query = "SELECT body FROM conversation_items WHERE id = ? AND owner = ? ORDER BY number DESC LIMIT 1"
        row = self._sql(query, [item_id, owner]).fetchone()
        return bytes(row[0]) if row else None

    def delete_items(self, owner: str, id: str, item_ids: Sequence[str]) -> None:
        with sqlite.erasure(self._connection):
            number = self._number(owner, id)
            for item_id in item_ids:
                query = "DELETE FROM conversation_items WHERE id = ? AND conversation = ?"
                if not self._sql(query, [item_id, number]).rowcount:
                    raise _item_not_found(item_id)

    def _context_ids(self, owner: str, id: str) -> list[str]:
        rows = self._sql(f"SELECT id {_SINCE_RESTART} ORDER BY number", [self._number(owner, id)])
        return [item_id for (item_id,) in rows]

    def _number(self, owner: str, id: str) -> int:
        query = "SELECT number FROM conversations WHERE id = ? AND owner = ?"
        if not (row := self._sql(query, [id, owner]).fetchone()):
            raise conversation_not_found(id)
        return int(row[0])

    def _insert(
        self, owner: str, id: str, items: Sequence[Json], response_id: str | None = None, restart: Json | None = None
    ) -> list[Json]:
        number = self._number(owner, id)
        added = []
        for item in items:
            item_id = self._free_id(number, item)
            values = number, owner, item_id, response_id, item is restart, encode(item | {"id": item_id})
            self._sql("INSERT INTO conversation_items VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
            added.append(listed(item, item_id))
        return added

    def _free_id(self, number: int, item: Json) -> str:
        """The item's own id, unless it has none or the conversation has it already."""
        given = item.get("id")
        taken = "SELECT 1 FROM conversation_items WHERE id = ? AND conversation = ?"
        if isinstance(given, str) and _ID.fullmatch(given) and not self._sql(taken, [given, number]).fetchone():
            return given
        return new_id("msg_" if item.get("type") in (None, "message") else "item_")

    def _check_size(self, owner: str) -> None:
        (size,) = self._sql("SELECT size FROM conversation_owners WHERE owner = ?", [owner]).fetchone()
        if size > self._budget:
            raise RequestError(
                f"This key's conversations fill --store-size, {self._budget >> 20} MiB. "
                "Delete some, which GET /v1/conversations lists.",
                param="conversation",
            )

    def _rows(self, table: str, columns: str, parent: str, value: object, query: PageQuery) -> sqlite3.Cursor:
        """Return the page's rows and one more, of those whose column `parent` has that value."""
        condition, values = f"{parent} = ?", [value]
        if query.after:
            find = f"SELECT number FROM {table} WHERE {condition} AND id = ?"
            if not (after := self._sql(find, [value, query.after]).fetchone()):
                raise RequestError(f"The list has no entry '{query.after:.128}'", param="after")
            condition += " AND number > ?" if query.order == "asc" else " AND number < ?"
            values.append(after[0])
        select = f"SELECT {columns} FROM {table} WHERE {condition} ORDER BY number {query.order} LIMIT ?"
        return self._sql(select, [*values, query.limit + 1])


def _described(id: str, created: int, metadata: bytes) -> Json:
    return {"id": id, "object": "conversation", "created_at": created, "metadata": msgspec.json.decode(metadata)}


def _item_not_found(id: str) -> RequestError:
    return RequestError(f"Item with id '{id:.128}' not found in the conversation.", fault=Fault.NOT_FOUND)
