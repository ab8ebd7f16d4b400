"""The list of all batches, which several servers may share. Its calls block, and are for one thread at a time."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from api.batches.records import Batch, Dialect
from runtime import sqlite
from runtime.errors import RequestError

_TABLES = """
CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    dialect TEXT NOT NULL,
    size INTEGER NOT NULL,
    created REAL NOT NULL,
    ended REAL,
    batch BLOB NOT NULL  -- the whole Batch, as JSON
);
CREATE INDEX batches_by_owner ON batches (owner, dialect, id);
CREATE INDEX batches_by_end ON batches (ended, created);
"""
FORMAT = sqlite.Format("batches", b"swBA", (_TABLES,))
MOST_UNFINISHED = 1000
_decode = msgspec.json.Decoder(Batch).decode


class Catalog:
    def __init__(self, path: Path) -> None:
        self._connection = sqlite.connect(path, FORMAT)
        # A batch that has been accepted must outlive a power cut.
        self._connection.execute("PRAGMA synchronous = FULL")
        self._sql = self._connection.execute

    def close(self) -> None:
        self._connection.close()

    def add(self, batch: Batch, quota: int) -> None:
        """A batch keeps its input even if the file is deleted, so the inputs of a key's batches have a quota too."""
        with sqlite.transaction(self._connection):
            query = "SELECT count(*), total(size) FROM batches WHERE ended IS NULL AND owner = ?"
            count, size = self._sql(query, [batch.owner]).fetchone()
            if count >= MOST_UNFINISHED:
                raise RequestError(f"This key has {MOST_UNFINISHED} unfinished batches; wait for one, or cancel one")
            if size + batch.size > quota:
                problem = f"This key's unfinished batches would take over {quota} bytes"
                raise RequestError(f"{problem}; wait for one, cancel one, or raise --file-quota")
            row = batch.id, batch.owner, batch.dialect, batch.size, batch.created, msgspec.json.encode(batch)
            self._sql("INSERT INTO batches VALUES (?, ?, ?, ?, ?, NULL, ?)", row)

    def find(self, id: str) -> Batch | None:
        return next(iter(self._select("WHERE id = ?", id)), None)

    def update(self, id: str, change: Callable[[Batch], Batch]) -> Batch | None:
        """Apply a change to the batch as it stands, whatever another server has just done to it."""
        with sqlite.transaction(self._connection):
            before = self.find(id)
            after = change(before) if before else None
            if after and after != before:
                values = after.ended, msgspec.json.encode(after), id
                self._sql("UPDATE batches SET ended = ?, batch = ? WHERE id = ?", values)
        return after

    def unfinished(self) -> list[Batch]:
        """Oldest first."""
        return self._select("WHERE ended IS NULL ORDER BY created")

    def older(self, owner: str, dialect: Dialect, than: str | None, limit: int) -> list[Batch]:
        """Newest first. Without an id to start from, these are the newest of all."""
        condition = "owner = ?1 AND dialect = ?2 AND (?3 IS NULL OR id < ?3)"
        return self._select(f"WHERE {condition} ORDER BY id DESC LIMIT ?4", owner, dialect, than, limit)

    def newer(self, owner: str, dialect: Dialect, than: str, limit: int) -> list[Batch]:
        """Oldest first."""
        condition = "owner = ? AND dialect = ? AND id > ?"
        return self._select(f"WHERE {condition} ORDER BY id LIMIT ?", owner, dialect, than, limit)

    def overview(self, owner: str | None, limit: int) -> list[Batch]:
        """The batches of one owner or of all. The unfinished come first, and then the newest."""
        order = "ended IS NOT NULL, created DESC"
        return self._select(f"WHERE ?1 IS NULL OR owner = ?1 ORDER BY {order} LIMIT ?2", owner, limit)

    def owned_by(self, owner: str) -> list[Batch]:
        return self._select("WHERE owner = ?", owner)

    def sizes(self) -> dict[str, int]:
        """Return the bytes of unfinished batches' inputs, for each owner that has any batch."""
        query = "SELECT owner, sum(CASE WHEN ended IS NULL THEN size ELSE 0 END) FROM batches GROUP BY owner"
        return dict(self._sql(query))

    def delete(self, id: str) -> None:
        self._sql("DELETE FROM batches WHERE id = ?", [id])
        sqlite.empty_journal(self._connection)

    def delete_ended_before(self, when: float) -> None:
        if self._sql("DELETE FROM batches WHERE ended < ?", [when]).rowcount:
            sqlite.empty_journal(self._connection)

    def _select(self, clauses: str, *values: object) -> list[Batch]:
        return [_decode(data) for (data,) in self._sql(f"SELECT batch FROM batches {clauses}", values)]
