"""The jobs of unfinished background responses in the database. The caller makes the transactions."""

import sqlite3
import zlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from api.store.jobs import JOB_FORMAT, LeftJob, StoredJob
from runtime.errors import RequestError
from runtime.request.events import Delta

_UNFINISHED = """
    SELECT number, id, jobs.owner, server, model, cancelled FROM jobs JOIN records ON number = record ORDER BY record
"""


class StoredJobTable:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute
        if not self._sql("SELECT 1 FROM sqlite_master WHERE name = 'jobs'").fetchone():
            schema = Path(__file__).with_name("schema_jobs.sql").read_text()
            connection.executescript(f"BEGIN IMMEDIATE; {schema} COMMIT")

    def add(self, number: int, owner: str, server: str, job: StoredJob) -> None:
        data = zlib.compress(msgspec.msgpack.encode(job), 1)
        self._sql("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", [number, owner, server, job.model, JOB_FORMAT, data])

    def replace(self, number: int, job: StoredJob) -> None:
        """The earlier job's tokens go with it. An UPDATE would not count the change of size."""
        for owner, server in self._sql("SELECT owner, server FROM jobs WHERE record = ?", [number]).fetchall():
            self.remove(number)
            self.add(number, owner, server, job)

    def add_deltas(self, number: int, owner: str, start: int, deltas: Sequence[Delta]) -> None:
        # A write that was given up on may have landed after all.
        self._sql("DELETE FROM job_tokens WHERE record = ? AND start >= ?", [number, start])
        self._sql("INSERT INTO job_tokens VALUES (?, ?, ?, ?)", [number, start, owner, msgspec.msgpack.encode(deltas)])

    def move(self, number: int, server: str) -> None:
        self._sql("UPDATE jobs SET server = ? WHERE record = ?", [server, number])

    def remove(self, number: int) -> None:
        self._sql("DELETE FROM jobs WHERE record = ?", [number])

    def unfinished(self) -> list[LeftJob]:
        """Oldest first, and with those that a server is running."""
        return [LeftJob(*row) for row in self._sql(_UNFINISHED)]

    def read(self, number: int) -> StoredJob | None:
        if not (found := self._sql("SELECT format, data FROM jobs WHERE record = ?", [number]).fetchone()):
            return None
        version, data = found
        if version > JOB_FORMAT:
            raise RequestError(f"a later release stored it, in format {version}; this one reads {JOB_FORMAT}")
        return msgspec.msgpack.decode(zlib.decompress(data), type=StoredJob)

    def deltas(self, number: int) -> list[Delta]:
        rows = self._sql("SELECT data FROM job_tokens WHERE record = ? ORDER BY start", [number])
        return [delta for (data,) in rows for delta in msgspec.msgpack.decode(data, type=list[Delta])]
