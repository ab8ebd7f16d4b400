"""The file of usage counts, which is users' data. Everything here blocks, and raises UsageFileError."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from actors.front.observer import Counts

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"swUS")
_LOCK_SECONDS = 2.0

_TABLE = """
CREATE TABLE usage (
    day TEXT, key TEXT, model TEXT,
    requests INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, generated_tokens INTEGER NOT NULL,
    PRIMARY KEY (day, key, model)
) WITHOUT ROWID"""
# Adding in the file itself lets several servers share it.
_ADD = """
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, key, model) DO UPDATE SET
    requests = requests + excluded.requests,
    prompt_tokens = prompt_tokens + excluded.prompt_tokens,
    cached_tokens = cached_tokens + excluded.cached_tokens,
    generated_tokens = generated_tokens + excluded.generated_tokens"""
_SELECT = """
SELECT * FROM usage
WHERE day BETWEEN :first AND :last AND (:key IS NULL OR key = :key) AND (:model IS NULL OR model = :model)"""


class UsageFileError(Exception):
    """The message is one line that names the file and the cause."""


class Row(NamedTuple):
    day: str
    key: str
    model: str


class Selection(NamedTuple):
    """The days are ISO dates, and both are included. None is every key, or every model."""

    first: str
    last: str
    key: str | None
    model: str | None

    def has(self, row: Row) -> bool:
        return self.first <= row.day <= self.last and self.key in (None, row.key) and self.model in (None, row.model)


def add(path: Path, counts: Mapping[Row, Counts]) -> None:
    """All of them or none."""
    with _transaction(path, writing=True) as database:
        if _is_new(database, path):
            database.execute(_TABLE)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        database.executemany(_ADD, [(*row, *added) for row, added in counts.items()])


def read(path: Path, selection: Selection) -> dict[Row, Counts]:
    with contextlib.suppress(OSError):  # opening it says what is wrong
        if not path.exists():
            return {}
    with _transaction(path, writing=False) as database:
        rows = [] if _is_new(database, path) else database.execute(_SELECT, selection._asdict())
        return {Row(*row[:3]): Counts(*row[3:]) for row in rows}


@contextlib.contextmanager
def _transaction(path: Path, *, writing: bool) -> Iterator[sqlite3.Connection]:
    try:
        if writing and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        with contextlib.closing(sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield database
            database.execute("COMMIT")
    except (OSError, sqlite3.Error) as error:
        raise UsageFileError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from error


def _is_new(database: sqlite3.Connection, path: Path) -> bool:
    """A file that is not of this format is left as it is."""
    if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
        return True
    application, version = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if application != _APPLICATION_ID:
        raise UsageFileError(f"{path} is not a file of slotwise's usage counts")
    if version != FORMAT_VERSION:
        raise UsageFileError(f"{path} has version {version}, and this slotwise reads version {FORMAT_VERSION}")
    return False
