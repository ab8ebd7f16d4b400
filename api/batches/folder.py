"""An unfinished batch's folder, which several servers may share. Everything here blocks.

    input.jsonl     the requests
    lines.sqlite    which lines are pending, and the results of the others
    lock            what each server is working on

Answering a line moves it from `pending` to `results` in one transaction, so it has one result whatever is killed when.
Servers take their work by locking bytes of `lock`, which the system releases when a process dies. Byte 0 is shared by
all that answer lines, and exclusive for one that indexes or finishes. Every further byte is a block of lines, but
for one far beyond them, which is shared by the idle servers that have found no block to take.
"""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from api.batches import results
from api.batches.records import Batch, Tally
from runtime import sqlite

_TABLES = """
CREATE TABLE pending (
    number INTEGER PRIMARY KEY,
    custom_id TEXT NOT NULL UNIQUE,
    start INTEGER NOT NULL,  -- in input.jsonl
    size INTEGER NOT NULL,
    model TEXT NOT NULL,  -- empty unless the batch's server offered that name
    block INTEGER,  -- from 1
    place INTEGER  -- in its block
);
CREATE INDEX pending_in_order ON pending (model, block, place);
CREATE TABLE results (number INTEGER PRIMARY KEY, succeeded INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE tally (tally BLOB NOT NULL);  -- one row: a Tally, as JSON
INSERT INTO tally VALUES ('{}');
-- Empty once the lines have their places.
CREATE TABLE fingerprints (model TEXT NOT NULL, fingerprint BLOB NOT NULL, number INTEGER NOT NULL);
CREATE INDEX fingerprints_in_order ON fingerprints (model, fingerprint, number);
"""
FORMAT = sqlite.Format("lines of a batch", b"swBL", (_TABLES,))
_IDLE_BYTE = 1 << 30
_ALL_RESULTS = """
    SELECT number, succeeded, data, NULL FROM results
    UNION ALL SELECT number, 0, NULL, custom_id FROM pending
    ORDER BY number
"""


class Line(NamedTuple):
    number: int
    custom_id: str
    start: int
    size: int
    model: str
    block: int


class BatchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.input = path / "input.jsonl"
        self.output = path / "output.jsonl"
        self.errors = path / "errors.jsonl"
        self._lines = path / "lines.sqlite"
        self._lock = path / "lock"

    def create(self) -> None:
        for folder in (self.path.parent.parent, self.path.parent, self.path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock.touch(0o600)

    def exists(self) -> bool:
        return self._lock.exists() and self.input.exists()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def lock(self, holds: contextlib.ExitStack, *, exclusive: bool) -> int | None:
        """Lock byte 0 until `holds` is closed. Return the file's descriptor, or None if another server is in the way.

        Closing any descriptor releases all of a process's locks on the file, so a server opens it once at a time.
        """
        descriptor = os.open(self._lock, os.O_RDWR)
        holds.callback(os.close, descriptor)
        return descriptor if _try_lock(descriptor, 0, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) else None

    def new_lines(self) -> sqlite3.Connection:
        """Start afresh, whatever an interrupted indexing has left."""
        for path in self.path.glob(f"{self._lines.name}*"):
            path.unlink()
        return sqlite.connect(self._lines, FORMAT)

    def open_lines(self) -> sqlite3.Connection:
        """Raises FileNotFoundError where `sqlite.connect` would make an empty file."""
        self._lines.stat()
        return sqlite.connect(self._lines, FORMAT)


class Lines:
    """An indexed batch's lines, for a server that holds the folder's lock. Any thread may call."""

    def __init__(self, folder: BatchFolder, lock: int, holds: contextlib.ExitStack) -> None:
        self._folder = folder
        self._lock = lock
        self._connection = holds.enter_context(contextlib.closing(folder.open_lines()))
        self._sql = self._connection.execute
        self._mutex = threading.Lock()
        self._claimed: set[int] = set()

    def tally(self) -> Tally:
        with self._mutex:
            return read_tally(self._connection)

    def claim(self, models: Collection[str]) -> list[Line]:
        """Return the pending lines of the first block that has one of these models, and that no server has claimed."""
        following = "SELECT min(block) FROM pending WHERE model = ? AND block > ?"
        in_block = f"SELECT {', '.join(Line._fields)} FROM pending WHERE model = ? AND block = ? ORDER BY place"
        with self._mutex:
            for model in models:
                block = 0
                while block := self._sql(following, [model, block]).fetchone()[0]:
                    if block in self._claimed or not _try_lock(self._lock, block, fcntl.LOCK_EX):
                        continue
                    # Another server may have answered the last of them just before it let go.
                    if lines := [Line(*row) for row in self._sql(in_block, [model, block])]:
                        self._claimed.add(block)
                        return lines
        return []

    def ask_for_lines(self, idle: bool) -> None:
        """Tell the other servers whether this one would answer the lines that they have claimed."""
        if idle:
            _try_lock(self._lock, _IDLE_BYTE, fcntl.LOCK_SH)
        else:
            fcntl.lockf(self._lock, fcntl.LOCK_UN, 1, _IDLE_BYTE)

    def are_asked_for(self) -> bool:
        """Whether another server has asked for lines. This withdraws this server's own request."""
        nobody_asks = _try_lock(self._lock, _IDLE_BYTE, fcntl.LOCK_EX)
        self.ask_for_lines(False)
        return not nobody_asks

    def read(self, line: Line) -> bytes:
        with self._folder.input.open("rb") as file:
            file.seek(line.start)
            return file.read(line.size)

    def record(self, line: Line, result: results.Result) -> Tally:
        """Give a line its result, and return the batch's tally. A block stays claimed until the folder is unlocked."""
        with self._mutex, sqlite.transaction(self._connection):
            if self._sql("DELETE FROM pending WHERE number = ?", [line.number]).rowcount:
                add_result(self._connection, line.number, result)
            return read_tally(self._connection)

    def write_output(self, batch: Batch, check_cancelled: Callable[[], None]) -> None:
        """Write every line's result, in the order of the input."""
        with self._mutex, _new_file(self._folder.output) as write_output, _new_file(self._folder.errors) as write_error:
            for number, succeeded, data, custom_id in self._sql(_ALL_RESULTS):
                check_cancelled()
                write = write_output if succeeded or not batch.error_file_id else write_error
                write((data or results.unanswered(batch, number, custom_id)) + b"\n")


def read_tally(connection: sqlite3.Connection) -> Tally:
    return msgspec.json.decode(connection.execute("SELECT tally FROM tally").fetchone()[0], type=Tally)


def add_to_tally(connection: sqlite3.Connection, more: Tally) -> None:
    connection.execute("UPDATE tally SET tally = ?", [msgspec.json.encode(read_tally(connection) + more)])


def add_result(connection: sqlite3.Connection, number: int, result: results.Result) -> None:
    connection.execute("INSERT INTO results VALUES (?, ?, ?)", [number, result.tally.succeeded, result.data])
    add_to_tally(connection, result.tally + Tally(result_bytes=len(result.data)))


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[Callable[[bytes], int]]:
    """The file of an earlier try may already be linked into the file store, so it is not written over."""
    path.unlink(missing_ok=True)
    path.touch(0o600)
    with path.open("wb") as file:
        yield file.write


def _try_lock(descriptor: int, byte: int, kind: int) -> bool:
    try:
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True
