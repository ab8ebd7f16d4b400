"""Stored files on the disk, which several servers may share. Everything here blocks, and is for one thread at a time.

    files.sqlite      a row for each file
    files/ID          its content
    files/incoming/   uploads that have not ended, each locked by the server that receives it

A file exists once it has both its content and its row. A crash can leave one without the other, which
`remove_leftovers` finds.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from api.files.records import SMALLEST_BYTES, Selection, StoredFile
from runtime import sqlite
from runtime.errors import RequestError

INDEX_NAME = "files.sqlite"
_TABLES = """
CREATE TABLE files (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    filename TEXT NOT NULL,
    content_type TEXT NOT NULL,
    purpose TEXT NOT NULL,
    size INTEGER NOT NULL,
    created REAL NOT NULL,
    expires REAL  -- null if it is kept until it is deleted
) WITHOUT ROWID;
CREATE INDEX files_by_owner ON files (owner, id, size, expires);
CREATE INDEX files_by_expiry ON files (expires) WHERE expires IS NOT NULL;
"""
FORMAT = sqlite.Format("stored files", b"swFI", (_TABLES,))
_VISIBLE = "owner = :owner AND (expires IS NULL OR expires > :now)"


class FileFolder:
    def __init__(self, folder: Path) -> None:
        self._connection = sqlite.connect(folder / INDEX_NAME, FORMAT)
        self._sql = self._connection.execute
        self._contents = folder / "files"
        self._incoming = self._contents / "incoming"

    def close(self) -> None:
        self._connection.close()

    def path_of(self, file: StoredFile) -> Path:
        return self._contents / file.id

    def find(self, owner: str, id: str) -> StoredFile | None:
        values = {"id": id, "owner": owner, "now": time.time()}
        row = self._sql(f"SELECT * FROM files WHERE id = :id AND {_VISIBLE}", values).fetchone()
        return _file(row) if row else None

    def select(self, owner: str, selection: Selection) -> list[StoredFile]:
        beyond, order = ("<", "DESC") if selection.newest_first else (">", "ASC")
        query = f"""
            SELECT * FROM files WHERE {_VISIBLE} AND id GLOB :prefix || '*'
            AND (:after IS NULL OR id {beyond} :after)
            AND (:purpose IS NULL OR purpose = :purpose)
            AND (:ids IS NULL OR id IN (SELECT value FROM json_each(:ids)))
            ORDER BY id {order} LIMIT :limit
        """
        ids = None if selection.ids is None else msgspec.json.encode(selection.ids).decode()
        values = msgspec.structs.asdict(selection) | {"owner": owner, "now": time.time(), "ids": ids}
        return list(map(_file, self._sql(query, values)))

    def used(self, owner: str) -> int:
        """Return the bytes that count against the owner's quota."""
        query = f"SELECT total(max(size, {SMALLEST_BYTES})) FROM files WHERE {_VISIBLE}"
        return int(self._sql(query, {"owner": owner, "now": time.time()}).fetchone()[0])

    def sizes(self) -> dict[str, int]:
        """Return the bytes of each owner that has any files, counted as for the quota."""
        return dict(self._sql(f"SELECT owner, sum(max(size, {SMALLEST_BYTES})) FROM files GROUP BY owner"))

    def begin_upload(self) -> BinaryIO:
        """Return an empty file to write, which is safe from `remove_leftovers` until it is closed."""
        self._make_folders()
        # The transaction keeps another server from finding the file before it is locked.
        with sqlite.transaction(self._connection):
            upload = open(self._incoming / secrets.token_hex(16), "xb", opener=_private)  # noqa: SIM115
            fcntl.flock(upload, fcntl.LOCK_EX)
        return upload

    def add(self, file: StoredFile, source: Path, quota: int | None) -> None:
        """Store the content of `source`, which the caller then removes. Nothing happens if the id is taken."""
        self._make_folders()
        with sqlite.transaction(self._connection):
            if self._sql("SELECT 1 FROM files WHERE id = ?", [file.id]).fetchone():
                return
            if quota is not None:
                check_quota(self.used(file.owner) + file.counted, quota)
            target = self.path_of(file)
            target.unlink(missing_ok=True)
            try:
                os.link(source, target)
            except OSError:
                # Not every file system has hard links.
                shutil.copy(source, target)
                flush_to_disk(target)
            flush_to_disk(self._contents)
            self._sql("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(file))

    def delete(self, files: Sequence[StoredFile]) -> None:
        """The content goes first, since on a full disk that is what makes room for the change to the index."""
        for file in files:
            self.path_of(file).unlink(missing_ok=True)
        with sqlite.transaction(self._connection):
            self._connection.executemany("DELETE FROM files WHERE id = ?", [(file.id,) for file in files])
        sqlite.empty_journal(self._connection)

    def delete_all(self, owner: str) -> None:
        self.delete(list(map(_file, self._sql("SELECT * FROM files WHERE owner = ?", [owner]))))

    def remove_expired(self) -> None:
        now = time.time()
        expired = self._sql("SELECT id FROM files WHERE expires <= ?", [now]).fetchall()
        for (id,) in expired:
            (self._contents / id).unlink(missing_ok=True)
        if expired:
            self._sql("DELETE FROM files WHERE expires <= ?", [now])
            sqlite.empty_journal(self._connection)

    def remove_leftovers(self) -> None:
        """Remove what servers left when they were killed in the middle of an upload or a deletion."""
        self._make_folders()
        with sqlite.transaction(self._connection):
            rows = {id for (id,) in self._sql("SELECT id FROM files")}
            contents = {entry.name for entry in os.scandir(self._contents) if entry.is_file()}
            for id in contents - rows:
                (self._contents / id).unlink(missing_ok=True)
            self._connection.executemany("DELETE FROM files WHERE id = ?", [(id,) for id in rows - contents])
            for path in self._incoming.glob("*"):
                with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as upload:
                    fcntl.flock(upload, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()

    def _make_folders(self) -> None:
        self._contents.mkdir(mode=0o700, exist_ok=True)
        self._incoming.mkdir(mode=0o700, exist_ok=True)


def check_quota(wanted: int, quota: int) -> None:
    if wanted > quota:
        message = f"This key's files would take over {quota} bytes; delete some, or raise --file-quota"
        raise RequestError(message, param="file")


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a folder's names, outlive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _file(row: tuple[object, ...]) -> StoredFile:
    return msgspec.convert(dict(zip(StoredFile.__struct_fields__, row, strict=True)), StoredFile)
