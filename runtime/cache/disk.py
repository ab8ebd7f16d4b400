"""The disk cache's folder. Everything here blocks, and other servers may be using the same folder."""

import contextlib
import os
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import structlog
import xxhash

from runtime.cache import files
from runtime.cache.disk_thread import note_progress
from runtime.cache.entry import Entry, PrefixKey
from runtime.cache.files import BadFile, Provenance

_ENTRY = ".kv"
_ON_TRIAL = ".trial"
_log = structlog.get_logger()


class CacheFile(NamedTuple):
    name: str
    key: PrefixKey
    size: int


class Listing(NamedTuple):
    """The names of all this model's files, and the contents of those that were not known."""

    names: frozenset[str]
    new: list[CacheFile]


class DiskFolder:
    """A problem with a file or with the disk is one log line and a miss, never an exception."""

    def __init__(self, path: Path, budget: int, provenance: Provenance) -> None:
        self.budget = budget
        self._path = path
        self._provenance = provenance
        self._prefix = xxhash.xxh3_64_hexdigest((provenance.model + provenance.layout).encode()) + "-"
        self._isolated: set[str] = set()

    def scan(self, known: Collection[str] = ()) -> Listing:
        names, new = {name for name in self._isolated if os.path.exists(self._isolated_path(name))}, []
        try:
            paths = list(self._path.glob(f"{self._prefix}*{_ENTRY}"))
        except OSError as error:
            _log.warning("cannot read the disk cache", folder=str(self._path), reason=str(error))
            paths = []
        for path in paths:
            note_progress()
            if path.name not in known:
                try:
                    with path.open("rb") as file:
                        header = files.read_header(file)
                        self._check(header.provenance)
                        new.append(CacheFile(path.name, header.key(), file.seek(0, os.SEEK_END)))
                except (BadFile, OSError) as error:
                    self._discard(path, error)
                    continue
            names.add(path.name)
        return Listing(frozenset(names), new)

    def write(self, entries: Sequence[Entry], replaces: Collection[str] = ()) -> list[CacheFile]:
        """Write as many of the entries as fit the budget, the last first. The folder is counted once for them all."""
        room, chosen, written = self.budget, [], []
        for entry in reversed(entries):
            pieces = files.encode(entry, self._provenance)
            if (size := sum(piece.nbytes for piece in pieces)) <= room:
                room -= size
                chosen.append((CacheFile(self._prefix + secrets.token_hex(8) + _ENTRY, entry.key, size), pieces))
        if not chosen:
            return []
        try:
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock():
                for old in replaces:
                    (self._path / old).unlink(missing_ok=True)
                self._shrink(room)
                for file, pieces in reversed(chosen):
                    files.write(self._path / file.name, pieces)
                    written.append(file)
        except OSError as error:
            _log.warning("cannot write to the disk cache", folder=str(self._path), reason=str(error))
        return written

    def read(self, name: str) -> Entry | None:
        """The file has another name until `end_isolation`, so an engine that it crashes is the last to read it."""
        path = self._isolated_path(name)
        try:
            if name not in self._isolated:
                self._rename(self._path / name, path)
                self._isolated.add(name)
            os.utime(path)
            with path.open("rb") as file:
                entry, provenance = files.read(file)
            self._check(provenance)
        except (BadFile, OSError) as error:
            self._isolated.discard(name)
            self._discard(path, error)
            return None
        return entry

    def end_isolation(self, name: str) -> None:
        self._isolated.discard(name)
        with contextlib.suppress(OSError):
            self._rename(self._isolated_path(name), self._path / name)

    def enforce_budget(self) -> None:
        """For a start with a smaller budget than the last."""
        with contextlib.suppress(OSError):
            if self._path.is_dir():
                with self._lock():
                    self._shrink(self.budget)

    def _lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self._path / "lock", timeout=30, mode=0o600)

    def _isolated_path(self, name: str) -> Path:
        return (self._path / name).with_suffix(_ON_TRIAL)

    def _rename(self, path: Path, target: Path) -> None:
        """Under the lock, or another server that is counting the folder could miss the file."""
        if not path.exists():  # The lock would make a folder that has been cleared anew, with the wrong permissions.
            raise FileNotFoundError(path)
        with self._lock():
            path.rename(target)

    def _shrink(self, limit: int) -> None:
        """Delete the least recently used files, of any model. Under the lock, an unfinished one has no writer."""
        found = []
        for path in self._path.iterdir():
            note_progress()
            with contextlib.suppress(FileNotFoundError):
                if path.suffix == files.UNFINISHED:
                    path.unlink()
                elif path.suffix in (_ENTRY, _ON_TRIAL):
                    status = path.stat()
                    found.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in found)
        for _, size, path in sorted(found):
            if total <= limit:
                break
            note_progress()
            path.unlink(missing_ok=True)
            total -= size

    def _check(self, provenance: Provenance) -> None:
        if provenance != self._provenance:
            raise BadFile("belongs to another model or other settings")

    def _discard(self, path: Path, error: Exception) -> None:
        if not isinstance(error, FileNotFoundError):
            _log.warning("ignoring a disk cache entry", file=str(path), reason=str(error))
            with contextlib.suppress(OSError):
                path.unlink()
