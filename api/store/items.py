"""Histories in the database. They share the items that they begin with, so a turn adds only its own.

That holds whether a client names the previous response or sends the whole history again.
"""

import hashlib
import sqlite3
from collections.abc import Sequence

import msgspec

from api.dialects.wire import Json

_HISTORY = """
    WITH RECURSIVE history (number) AS (
        VALUES (?) UNION ALL SELECT parent FROM items JOIN history USING (number)
    )
    SELECT number, id, digest, length(body) FROM history JOIN items USING (number) ORDER BY number
"""
_PARENT_IF_UNUSED = """
    SELECT parent FROM items WHERE number = :item
        AND NOT EXISTS (SELECT 1 FROM items WHERE parent = :item)
        AND NOT EXISTS (SELECT 1 FROM records WHERE last_item = :item)
"""


class Place(msgspec.Struct, frozen=True):
    """An item of a history, whose `id` is unique in that history."""

    number: int
    id: str
    size: int


class ItemTree:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def extend(self, owner: str, last: int | None, items: Sequence[Json]) -> int | None:
        """Put `items` after the item `last`, and return the number of the new last one."""
        if last is None:
            digest = hashlib.sha256(owner.encode()).digest()
        else:
            (digest,) = self._sql("SELECT digest FROM items WHERE number = ?", [last]).fetchone()
        bodies = list(map(msgspec.json.encode, items))
        digests = [digest := hashlib.sha256(digest + body).digest() for body in bodies]
        known = len(items)
        while known:
            if found := self._sql("SELECT number FROM items WHERE digest = ?", [digests[known - 1]]).fetchone():
                (last,) = found
                break
            known -= 1
        for item, body, digest in zip(items[known:], bodies[known:], digests[known:], strict=True):
            id = given if isinstance(given := item.get("id"), str) and 0 < len(given) <= 256 else _own_id(digest)
            last = self._sql(
                "INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?)", [last, digest, owner, id, body]
            ).lastrowid
        return last

    def prune(self, last: int | None) -> None:
        """Remove the end of a history, as far back as nothing else uses it."""
        while unused := self._sql(_PARENT_IF_UNUSED, {"item": last}).fetchone():
            self._sql("DELETE FROM items WHERE number = ?", [last])
            (last,) = unused

    def history(self, last: int | None) -> list[Place]:
        # Some clients give all their items one id, and paging by it would never end.
        places: dict[str, Place] = {}
        for number, given, digest, size in self._sql(_HISTORY, [last]):
            id = _own_id(digest) if given in places else given
            places[id] = Place(number, id, size)
        return list(places.values())

    def find(self, owner: str, id: str) -> bytes | None:
        query = "SELECT body FROM items WHERE owner = ? AND id = ? ORDER BY number DESC LIMIT 1"
        found = self._sql(query, [owner, id]).fetchone()
        return bytes(found[0]) if found else None

    def read(self, place: Place) -> Json:
        (body,) = self._sql("SELECT body FROM items WHERE number = ?", [place.number]).fetchone()
        return msgspec.json.decode(body, type=Json)


def _own_id(digest: bytes) -> str:
    return f"item_{digest[:12].hex()}"
