"""How every SQLite file is opened, versioned and written. Several servers may share one. Everything here blocks."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_JOURNAL_BYTES = 4 << 20
_RETRY_SECONDS = 0.01


class Format(NamedTuple):
    """A kind of file. Its version is the number of its `migrations`.

    These are SQL scripts: the first creates version 1, and each later one brings a file to the next version. A script
    that has been released is never changed. `contents` completes "a file of slotwise's ...", and `tag` is four bytes by
    which a file of another kind is recognised.
    """

    contents: str
    tag: bytes
    migrations: tuple[str, ...]


def connect(path: Path, format: Format, *, timeout: float = 60) -> sqlite3.Connection:
    """Open a file, after creating it for this user alone or bringing it up to the format's version.

    Raises OSError or sqlite3.Error. A file of another kind or a later version is left as it is. The connection is for
    one thread at a time, and commits each statement that is not in a `transaction`. It waits `timeout` seconds for
    another server's lock.
    """
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    connection = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
    try:
        if _version(connection, format) < len(format.migrations):
            _migrate(connection, format)
        _use_write_ahead_log(connection, timeout)
        # A commit then outlives the process without waiting for the device, and a power cut corrupts nothing.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute(f"PRAGMA journal_size_limit = {_JOURNAL_BYTES}")
    except BaseException:
        connection.close()
        raise
    return connection


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Write all of the block or none of it. No other connection writes meanwhile."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def erasure(connection: sqlite3.Connection) -> Iterator[None]:
    """A transaction that deletes text for good, from the write-ahead log too. If it raises, nothing is deleted."""
    # On a full disk it is this that fails, since the file grows to take in the log. Afterwards it only shrinks.
    empty_journal(connection)
    with transaction(connection):
        yield
    # Should the disk fail even so, the deletion stands, and the log is emptied the next time.
    with contextlib.suppress(sqlite3.OperationalError):
        empty_journal(connection)


def empty_journal(connection: sqlite3.Connection) -> None:
    """Empty the write-ahead log, which still has the text of what was deleted. A reader can prevent that."""
    (milliseconds,) = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute("PRAGMA busy_timeout = 100")
    try:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {milliseconds}")


def _version(connection: sqlite3.Connection, format: Format) -> int:
    """Return the file's version, which is 0 if it is new."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, tables = connection.execute(query).fetchone()
    latest = len(format.migrations)
    if (tables and not version) or (version and application != int.from_bytes(format.tag)):
        raise sqlite3.DatabaseError(f"it is not a file of slotwise's {format.contents}")
    if version > latest:
        raise sqlite3.DatabaseError(f"a later release wrote it: it has version {version}, and this one reads {latest}")
    return int(version)


def _migrate(connection: sqlite3.Connection, format: Format) -> None:
    if not _version(connection, format):
        # The file then shrinks when rows are deleted. This cannot be chosen once there is a table.
        connection.execute("PRAGMA auto_vacuum = FULL")
    with transaction(connection):
        # Asked again, since another server may have done it meanwhile.
        for script in format.migrations[_version(connection, format) :]:
            for statement in _statements(script):
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {int.from_bytes(format.tag)}")
        connection.execute(f"PRAGMA user_version = {len(format.migrations)}")


def _statements(script: str) -> Iterator[str]:
    """Split a script, because `executescript` would commit the transaction before it begins."""
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement


def _use_write_ahead_log(connection: sqlite3.Connection, timeout: float) -> None:
    """SQLite does not wait for a lock in this statement, so it fails when two servers create a file together."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)
