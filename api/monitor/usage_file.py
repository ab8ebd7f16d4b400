"""The file of usage counts, which is users' data. Everything here blocks, and raises UsageFileError."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from actors.front.engine.observer import Counts
from runtime import sqlite

_LOCK_SECONDS = 2.0

_TABLE = """
CREATE TABLE usage (
    day TEXT, key TEXT, model TEXT,
    requests INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, generated_tokens INTEGER NOT NULL,
    PRIMARY KEY (day, key, model)
) WITHOUT ROWID"""
FORMAT = sqlite.Format("usage counts", b"swUS", (_TABLE,))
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


class UsageSelection(NamedTuple):
    """The days are ISO dates, and both are included. None is every key, or every model."""

    first: str
    last: str
    key: str | None
    model: str | None

    def has(self, row: Row) -> bool:
        return self.first <= row.day <= self.last and self.key in (None, row.key) and self.model in (None, row.model)


EVERYTHING = UsageSelection("0", "9", None, None)


class Writer:
    """Replies wait for its writes, so it keeps the file open. It is for one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def add(self, counts: Mapping[Row, Counts]) -> None:
        """All of them or none."""
        with _explained(self._path):
            # The operator may delete the file to start again.
            if not self._path.exists():
                self.close()
            try:
                self._database = self._database or _connect(self._path)
                with sqlite.transaction(self._database):
                    self._database.executemany(_ADD, [(*row, *added) for row, added in counts.items()])
            except sqlite3.Error:
                self.close()
                raise

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None


def read(path: Path, selection: UsageSelection) -> dict[Row, Counts]:
    with contextlib.suppress(OSError):  # opening it says what is wrong
        if not path.exists():
            return {}
    with _explained(path), contextlib.closing(_connect(path)) as database:
        return {Row(*row[:3]): Counts(*row[3:]) for row in database.execute(_SELECT, selection._asdict())}


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite.connect(path, FORMAT, timeout=_LOCK_SECONDS)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise UsageFileError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from error
