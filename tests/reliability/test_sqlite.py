"""The one way in which SQLite files are opened and versioned."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.sqlite import Format, connect

FIRST = """
CREATE TABLE notes (text TEXT);  -- a comment; with a semicolon
CREATE TRIGGER signed AFTER INSERT ON notes BEGIN UPDATE notes SET text = text || ';'; END;
-- The end.
"""
NOTES = Format("notes", b"test", (FIRST,))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "data" / "notes.sqlite"
    query(path, NOTES, "INSERT INTO notes VALUES ('kept')")
    return path


def query(path, format, sql):
    with contextlib.closing(connect(path, format)) as connection:
        return connection.execute(sql).fetchall()


def test_a_new_file_is_private_and_shrinks(path):
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert query(path, NOTES, "SELECT * FROM pragma_journal_mode, pragma_auto_vacuum") == [("wal", 1)]


def test_an_earlier_version_is_migrated_once_and_keeps_its_rows(path):
    later = NOTES._replace(migrations=(FIRST, "ALTER TABLE notes ADD stars DEFAULT 3"))
    for _ in range(2):
        assert query(path, later, "SELECT * FROM notes, pragma_user_version") == [("kept;", 3, 2)]


def test_a_migration_that_fails_changes_nothing(path):
    with pytest.raises(sqlite3.OperationalError, match="absent"):
        connect(path, NOTES._replace(migrations=(FIRST, "DELETE FROM notes; DROP TABLE absent;")))
    assert query(path, NOTES, "SELECT * FROM notes") == [("kept;",)]


@pytest.mark.parametrize(
    ("format", "cause"),
    [(Format("lists", b"list", (FIRST,)), "not a file of slotwise's lists"), (NOTES._replace(migrations=()), "later")],
)
def test_another_kind_or_a_later_version_is_left_alone(path, format, cause):
    before = path.read_bytes()
    with pytest.raises(sqlite3.DatabaseError, match=cause):
        connect(path, format)
    assert path.read_bytes() == before


def test_servers_that_start_together_create_one_file(tmp_path):
    together = threading.Barrier(4)

    def start(path):
        together.wait()
        query(path, NOTES, "INSERT INTO notes VALUES ('')")

    with ThreadPoolExecutor(4) as threads:
        for path in (tmp_path / f"{number}.sqlite" for number in range(10)):
            list(threads.map(start, [path] * 4))
            assert query(path, NOTES, "SELECT count(*) FROM notes") == [(4,)]
