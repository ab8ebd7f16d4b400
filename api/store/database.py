"""The SQLite file of stored replies, which several servers may share. Its calls block, and are for one thread."""

import contextlib
import fcntl
import functools
import itertools
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from api.dialects.responses import events
from api.dialects.wire import Json
from api.store.conversations import Conversations
from api.store.items import ItemTree, Place
from api.store.job_table import StoredJobTable
from api.store.jobs import LeftJob, StoredJob
from api.store.pages import EVENT_END, PAGE_BYTES, page_at, pages
from api.store.records import STREAM_SECONDS, Claim, Entry, Piece, Record
from runtime import sqlite
from runtime.errors import Fault, RequestError
from runtime.settings.responses import ResponseSettings

# Files of version 1 were released without a tag.
FORMAT = sqlite.Format("stored responses", bytes(4), (Path(__file__).with_name("schema.sql").read_text(),))
# So that no request waits for a month of responses to be removed.
_REMOVED_AT_ONCE = 32
_RECORD = """
    SELECT id, stream, created, ended, interruption,
        (SELECT ifnull(max(stop), 0) FROM chunks WHERE record = number),
        EXISTS (SELECT 1 FROM jobs WHERE record = number)
    FROM records WHERE number = ?
"""


class Database:
    """A running reply's server holds a lock on one byte of a second file, which the system drops when a process dies.

    So an interrupted reply is recognised without writing anything, and never mistaken for one of another server.
    `evicted` counts the replies that this server has removed before their time, for lack of room.
    """

    def __init__(self, path: Path, settings: ResponseSettings) -> None:
        self._lifetime, self._budget = settings.store_days * 86400, settings.store_size << 20
        self._running: dict[str, int] = {}
        self.evicted = 0
        with contextlib.ExitStack() as opened:
            self._connection = sqlite.connect(path, FORMAT)
            opened.callback(self._connection.close)
            self._locks = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, self._locks)
            self._sql, self.items = self._connection.execute, ItemTree(self._connection)
            self.jobs = StoredJobTable(self._connection)
            self.close = opened.pop_all().close

    @functools.cached_property
    def conversations(self) -> Conversations:
        return Conversations(self._connection, self._budget)

    def begin(self, entry: Entry, response: Json, server: str = "") -> None:
        with self._addition():
            number = self._insert(entry, response)
            if entry.job:
                self.jobs.add(number, entry.owner, server, entry.job)

    def append(self, pieces: Mapping[str, Piece]) -> list[str]:
        """Add to the events of running replies. Return those that were cancelled or deleted."""
        wanted = "SELECT owner FROM records WHERE number = ? AND NOT cancelled"
        unwanted = []
        with self._transaction():
            for key, piece in pieces.items():
                if (number := self._running.get(key)) is None:
                    continue
                if not (found := self._sql(wanted, [number]).fetchone()):
                    unwanted.append(key)
                    continue
                if piece.events:
                    self._write_events(number, found[0], piece.start, piece.events)
                if piece.job:
                    self.jobs.replace(number, piece.job)
                if piece.deltas:
                    self.jobs.add_deltas(number, found[0], piece.first_delta, piece.deltas)
        return unwanted

    def finish(self, entry: Entry, response: Json, log: bytes) -> None:
        """The whole reply. It need not have begun."""
        with self._addition():
            number = self._running.get(entry.key) or self._insert(entry, response)
            if found := self._sql("SELECT last_item FROM records WHERE number = ?", [number]).fetchone():
                last = self.items.extend(entry.owner, found[0], response.get("output", ()))
                update = "UPDATE records SET ended = ?, last_item = ?, response = ? WHERE number = ?"
                self._sql(update, [time.time(), last, _packed(response), number])
                self._write_events(number, entry.owner, 0, log)
                self.jobs.remove(number)
        self.release(entry)

    def release(self, entry: Entry) -> None:
        """The reply no longer runs. Unless it has finished or has a job, it reads as interrupted."""
        if number := self._running.pop(entry.key, None):
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, number)

    def left_jobs(self) -> list[LeftJob]:
        return [job for job in self.jobs.unfinished() if not self._is_running(job.number)]

    def claim(self, number: int, job: StoredJob, server: str) -> Claim | None:
        """Take over a job that was left. Return None if it has ended, or another server has it."""
        with self._transaction():
            if not (entry := self._lock_left_job(number, job)):
                return None
            self.jobs.move(number, server)
            return Claim(entry, self.stored_response(number) or {}, self.events(number), self.jobs.deltas(number))

    def end_left_job(self, number: int, error: RequestError) -> None:
        """End it with the output that it has, unless a server is running it."""
        with self._transaction():
            if not (entry := self._lock_left_job(number, None)):
                return
        try:
            begun = self.stored_response(number) or {}
            log = self.events(number) or events.opening(begun)
            response = events.failed(events.interrupted(begun, log), error)
            if error.fault is Fault.CANCELLED:
                response["status"] = "cancelled"
            self.finish(entry, response, log + events.ending(response, log.count(EVENT_END)))
        finally:
            self.release(entry)

    def discard(self, entry: Entry) -> None:
        """Remove whatever was written of a reply whose client has been told that it is not stored."""
        begun = self._running.get(entry.key)
        self.release(entry)
        with self._transaction():
            query = "SELECT number FROM records WHERE number = ? OR id = ?"
            for (number,) in self._sql(query, [begun, entry.id]).fetchall():
                self._remove(number)

    def response(self, owner: str, id: str) -> Record | None:
        found = self._sql("SELECT number FROM records WHERE id = ? AND owner = ?", [id, owner]).fetchone()
        record = found and self.record(found[0])
        return record if record and (record.running or record.created > time.time() - self._lifetime) else None

    def streams(self, owner: str, names: Sequence[str], *, with_models: bool = False) -> list[Record]:
        """`with_models` also finds NAME::MODEL."""
        query = "SELECT number FROM records WHERE owner = ?1 AND stream = ?2"
        if with_models:
            query += (
                " UNION SELECT number FROM records WHERE owner = ?1 AND stream >= ?2 || '::' AND stream < ?2 || ':;'"
            )
        numbers = {number for name in names for (number,) in self._sql(query, [owner, name])}
        records, since = filter(None, map(self.record, numbers)), time.time() - STREAM_SECONDS
        return [record for record in records if record.running or (record.ended or record.created) > since]

    def record(self, number: int) -> Record | None:
        # In this order, since a server ends a reply before it lets go of the lock.
        running = self._is_running(number)
        if not (row := self._sql(_RECORD, [number]).fetchone()):
            return None
        id, stream, created, ended, interruption, length, has_job = row
        return Record(
            number=number,
            id=id,
            stream=stream,
            created=created,
            ended=ended,
            running=bool(running or has_job) and ended is None,
            length=length,
            interruption=interruption,
        )

    def stored_response(self, number: int) -> Json | None:
        return msgspec.json.decode(data, type=Json) if (data := self._response_json(number)) else None

    def outline(self, number: int) -> Json | None:
        """A response without its output, which may be megabytes and is not decoded."""
        if not (data := self._response_json(number)):
            return None
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        return {name: [] if name == "output" else msgspec.json.decode(raw) for name, raw in fields.items()}

    def events(self, number: int) -> bytes:
        chunks = self._sql("SELECT data FROM chunks WHERE record = ? ORDER BY start", [number])
        return b"".join(zlib.decompress(data) for (data,) in chunks)

    def page(self, number: int, offset: int) -> bytes:
        """Up to a page of a reply's events, from the byte `offset` on."""
        query = "SELECT start, data FROM chunks WHERE record = ? AND start <= ? ORDER BY start DESC LIMIT 1"
        if not (found := self._sql(query, [number, offset]).fetchone()):
            return b""
        start, data = found[0], zlib.decompress(found[1])
        if len(data) > PAGE_BYTES:
            # The format allows a chunk of any size. Split once, it is not unpacked again for every page.
            with contextlib.suppress(sqlite3.OperationalError):
                self._split_chunks(number)
        return page_at(data, offset - start)

    @contextlib.contextmanager
    def history(self, number: int) -> Iterator[tuple[list[Place], int]]:
        """A response's items, and how many of them are input. No other server can remove them from under the block."""
        with self._connection:
            self._sql("BEGIN")
            found = self._sql("SELECT last_item, inputs FROM records WHERE number = ?", [number]).fetchone()
            if not found:
                raise RequestError("The response has just been deleted", fault=Fault.NOT_FOUND)
            yield self.items.history(found[0]), found[1]

    def cancel(self, number: int) -> None:
        self._sql("UPDATE records SET cancelled = 1 WHERE number = ?", [number])
        self.end_left_job(number, RequestError("the request was cancelled", fault=Fault.CANCELLED))

    def delete(self, number: int) -> None:
        with sqlite.erasure(self._connection):
            self._remove(number)

    def delete_stream(self, owner: str, name: str) -> None:
        """A response that was streamed under this name stays, and is cancelled if it still runs."""
        if not self._sql("SELECT 1 FROM records WHERE owner = ? AND stream = ?", [owner, name]).fetchone():
            return
        with sqlite.erasure(self._connection):
            self._sql("DELETE FROM records WHERE owner = ? AND stream = ? AND id IS NULL", [owner, name])
            self._sql("UPDATE records SET stream = NULL, cancelled = 1 WHERE owner = ? AND stream = ?", [owner, name])

    def is_empty(self) -> bool:
        return not self._sql("SELECT 1 FROM records LIMIT 1").fetchone()

    def sweep(self) -> bool:
        """Remove a few replies that have expired or are over the budget, and return whether there were any."""
        evicted = 0
        with self._transaction():
            expired = self._expire(self._lifetime)
            while not expired and evicted < _REMOVED_AT_ONCE and self._size() > self._budget and self._evict():
                evicted += 1
        self.evicted += evicted
        if not (expired or evicted):
            sqlite.empty_journal(self._connection)
        return bool(expired or evicted)

    def sweep_expired(self, days: float) -> bool:
        """Remove a few replies that are older than both `days` and the lifetime. Return whether there were any."""
        with self._transaction():
            expired = self._expire(max(self._lifetime, days * 86400))
        if not expired:
            sqlite.empty_journal(self._connection)
        return expired

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        before = len(self._running)
        try:
            with sqlite.transaction(self._connection):
                yield
        except BaseException:
            # The number of a record that was rolled back is given out again.
            if len(self._running) > before:
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, self._running.popitem()[1])
            raise

    @contextlib.contextmanager
    def _addition(self) -> Iterator[None]:
        """A transaction that makes room for what it adds. What was over the budget before is left to `sweep`."""
        evicted = 0
        with self._transaction():
            before = self._size()
            yield
            too_large = RequestError(
                f"The response does not fit into --store-size, {self._budget >> 20} MiB", param="store"
            )
            if self._size() - before > self._budget:
                raise too_large
            while self._size() > max(self._budget, before):
                if self._expire(self._lifetime):
                    continue
                if not self._evict():
                    raise too_large
                evicted += 1
        self.evicted += evicted

    def _insert(self, entry: Entry, response: Json) -> int:
        self._sql("INSERT OR IGNORE INTO owners VALUES (?, 0)", [entry.owner])
        self._sql("UPDATE records SET stream = NULL WHERE owner = ? AND stream = ?", [entry.owner, entry.stream])
        last = self.items.extend(entry.owner, None, entry.items)
        values = entry.owner, entry.id, entry.stream, time.time(), last, len(entry.items), entry.interruption
        insert = "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, NULL, 0, ?, ?, ?, ?)"
        number = self._sql(insert, [*values, _packed(response)]).lastrowid
        assert number
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, number)
        self._running[entry.key] = number
        return number

    def _lock_left_job(self, number: int, job: StoredJob | None) -> Entry | None:
        """Call this in a transaction, so that the job cannot end between being found and being locked."""
        query = "SELECT jobs.owner, id, stream FROM jobs JOIN records ON number = record WHERE record = ?"
        found = self._sql(query, [number]).fetchone()
        if not found or self._is_running(number):
            return None
        # This waits only for a server that is looking whether it runs. Whoever would take it needs the transaction.
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, number)
        owner, id, stream = found
        entry = Entry(owner=owner, id=id, stream=stream, job=job)
        self._running[entry.key] = number
        return entry

    def _write_events(self, number: int, owner: str, start: int, data: bytes) -> None:
        self._sql("DELETE FROM chunks WHERE record = ? AND start >= ?", [number, start])
        for page in pages(data):
            values = number, start, start + len(page), owner, zlib.compress(page, 1)
            self._sql("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", values)
            start += len(page)

    def _split_chunks(self, number: int) -> None:
        with self._transaction():
            if found := self._sql("SELECT owner FROM records WHERE number = ?", [number]).fetchone():
                self._write_events(number, found[0], 0, self.events(number))

    def _response_json(self, number: int) -> bytes | None:
        found = self._sql("SELECT response FROM records WHERE number = ?", [number]).fetchone()
        return zlib.decompress(found[0]) if found else None

    def _is_running(self, number: int) -> bool:
        # A process's own lock would not stand in its way.
        if number in self._running.values():
            return True
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, number)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, number)
        return False

    def _remove(self, number: int) -> None:
        if found := self._sql("SELECT last_item FROM records WHERE number = ?", [number]).fetchone():
            self._sql("DELETE FROM records WHERE number = ?", [number])
            self.items.prune(found[0])

    def _idle(self, query: str, *values: object) -> Iterator[int]:
        with contextlib.closing(self._sql(query, values)) as rows:
            yield from (number for (number,) in rows if not self._is_running(number))

    def _expire(self, lifetime: float) -> bool:
        query = """
            SELECT number FROM records WHERE created < ?1 UNION ALL
            SELECT number FROM records INDEXED BY plain_streams
            WHERE id IS NULL AND created < ?2 AND ifnull(ended, 0) < ?2
        """
        now = time.time()
        expired = list(itertools.islice(self._idle(query, now - lifetime, now - STREAM_SECONDS), _REMOVED_AT_ONCE))
        for number in expired:
            self._remove(number)
        return bool(expired)

    def _size(self) -> int:
        return int(self._sql("SELECT total(size) FROM owners").fetchone()[0])

    def _evict(self) -> bool:
        """Remove one reply, unless all are running.

        The owner that holds the most loses its oldest, so that one busy key does not push out everybody's.
        """
        owners = self._sql("SELECT owner FROM owners ORDER BY size DESC").fetchall()
        query = """
            SELECT number FROM records WHERE owner = ? AND number NOT IN (SELECT record FROM jobs) ORDER BY created
        """
        oldest = next((number for (owner,) in owners for number in self._idle(query, owner)), None)
        if oldest is not None:
            self._remove(oldest)
        return oldest is not None


def _packed(response: Json) -> bytes:
    return zlib.compress(msgspec.json.encode(response), 1)
