"""The disk cache's folders: one for each model of each server, with a file for each segment.

Everything here blocks, and other servers may be using the same folder. A file is the length of its header as a u32,
the header's XXH3-64 as a u64, the header as msgpack, and the blob.
"""

import contextlib
import fcntl
import os
import secrets
import struct
import time
from collections.abc import Container, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
import structlog
import xxhash

from runtime.cache import deletions, files
from runtime.cache.budgets import DiskBudget, disk_space
from runtime.cache.deletions import Deletions
from runtime.cache.disk_thread import note_progress
from runtime.cache.entry import Blob
from runtime.cache.files import BadFile, Provenance
from runtime.cache.folders import LABEL, LEASE, SEGMENT, age_out, file_name, folder_name
from runtime.cache.segments import Block, Segment
from runtime.request.job import Sender

# What a file takes beyond its tokens and its blob, at most.
OVERHEAD = 128
_PREAMBLE = struct.Struct("<IQ")
_AGEING_SECONDS = 3600
# A file system's clock is coarse, so a folder that has just changed may change again under the same time.
_SETTLED_SECONDS = 2
_Count = Annotated[int, msgspec.Meta(ge=0)]
_log = structlog.get_logger()


class _Header(msgspec.Struct, frozen=True, array_like=True):
    block: Block
    checkpoint: bool
    junction: bool
    owner: bytes
    anchor: _Count
    sender: Sender
    size: _Count
    checksum: int


class FolderScan(NamedTuple):
    """What a scan of the folder found."""

    names: set[str] | None  # of all files, or None if the folder has not changed since the last listing
    new: list[tuple[Segment, float]]  # the segments that were not known, each with its age in seconds
    budget: int  # the largest of the servers that use the folder
    deletions: Deletions


class SegmentContent(NamedTuple):
    blob: Blob
    sender: Sender


class Changes(msgspec.Struct):
    """Changes to the folder's files. They are applied in the order of these fields.

    Evicting first keeps the folder within its budget. A superseded file goes only after its replacement has been
    written, so that a kill in between loses neither.
    """

    evicted: list[str] = []
    written: dict[Segment, SegmentContent] = {}
    superseded: list[str] = []
    used: list[str] = []


class DiskFolder:
    """A problem with a file or with the disk is one log line and a miss, never an exception."""

    def __init__(
        self, root: Path, budget: DiskBudget, provenance: Provenance, label: str, server_dir: str = ""
    ) -> None:
        identity = msgspec.msgpack.encode([provenance, os.fsencode(server_dir)])
        self._budget, self.path = budget, root / folder_name(identity)
        self._seed, self._label = xxhash.xxh3_64_intdigest(identity), label
        self._lease_path = self.path / f"{secrets.token_hex(8)}{LEASE}"
        self._lease: BinaryIO | None = None
        self._listed_at: int | None = None
        self._usable = True
        self._aged_at = -float(_AGEING_SECONDS)

    def scan(self, known: Container[str], held: int) -> FolderScan:
        """List the folder, and read the headers of new files. `held` is the size of the files that are `known`."""
        try:
            return self._scan(known, held)
        except OSError as error:
            if self._usable:
                _log.warning("cannot write to the disk cache", folder=str(self.path), reason=str(error))
            self._usable, self._listed_at = False, None
            return FolderScan(set(), [], 0, Deletions())

    def apply(self, changes: Changes) -> list[Segment]:
        """Return the segments that were written."""
        written: dict[Segment, str] = {}
        self._delete(changes.evicted)
        try:
            self._open()
            for segment, content in changes.written.items():
                if name := self._write(segment, content):
                    written[segment] = name
        except OSError as error:
            _log.warning("cannot write to the disk cache", folder=str(self.path), reason=str(error))
        self._delete(changes.superseded)
        # All get the same time, so that after a restart no segment looks older than those that follow it.
        now = time.time_ns()
        for name in [*changes.used, *written.values()]:
            note_progress()
            with contextlib.suppress(OSError):
                os.utime(self.path / name, ns=(now, now))
        return list(written)

    def read(self, name: str) -> Blob | None:
        try:
            with (self.path / name).open("rb") as file:
                header, _ = self._header(file, name)
                return files.read_blobs(file, [header.size], header.checksum)[0]
        except (BadFile, OSError) as error:
            self._discard(name, error)
            return None

    def _scan(self, known: Container[str], held: int) -> FolderScan:
        self._open()
        deleted, changed = deletions.read(self.path.parent), self.path.stat().st_mtime_ns
        names: set[str] | None = None
        new = []
        if changed != self._listed_at:
            names = set()
            for entry in os.scandir(self.path):
                note_progress()
                if entry.name in known:
                    names.add(entry.name)
                elif entry.name.endswith(SEGMENT) and (found := self._identify(entry.name)):
                    names.add(entry.name)
                    new.append(found)
            self._listed_at = changed if time.time() - changed / 1e9 > _SETTLED_SECONDS else None
        room = disk_space(self.path).free + held + sum(segment.size for segment, _ in new)
        budget = max(budget.within(room) for budget in (self._budget, *self._leases()))
        self._usable = True
        return FolderScan(names, sorted(new, key=lambda found: found[0].end), budget, deleted)

    def _write(self, segment: Segment, content: SegmentContent) -> str | None:
        """Return the file's name, or None if the sender's reply has been deleted."""
        name, pieces = file_name(segment.name, content.sender.tag), self._encode(segment, content)
        can_be_deleted = bool(content.sender.tag)
        with deletions.unchanging(self.path.parent) if can_be_deleted else nullcontext(Deletions()) as deleted:
            if deleted.covers(content.sender):
                return None
            files.write(self.path / name, pieces)
        return name

    def _open(self) -> None:
        """Make the folder, again if it has been cleared, and tell other servers of this one's budget."""
        if time.monotonic() - self._aged_at > _AGEING_SECONDS:
            self._aged_at = time.monotonic()
            age_out(self.path.parent)
        if not self._lease_path.exists():
            for folder in (self.path.parent, self.path):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write(self.path / LABEL, [memoryview(os.fsencode(self._label))])
            files.write(self._lease_path, [memoryview(msgspec.json.encode(self._budget))])
            self._lease = self._lease_path.open("rb")
            fcntl.flock(self._lease, fcntl.LOCK_SH)

    def _leases(self) -> Iterable[DiskBudget]:
        """The budgets of the other servers that are running."""
        for path in set(self.path.glob(f"*{LEASE}")) - {self._lease_path}:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), path.open("rb+") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    yield msgspec.json.decode(file.read(), type=DiskBudget)

    def _identify(self, name: str) -> tuple[Segment, float] | None:
        try:
            with (self.path / name).open("rb") as file:
                return self._header(file, name)[1], time.time() - os.fstat(file.fileno()).st_mtime
        except (BadFile, OSError) as error:
            self._discard(name, error)
            return None

    def _encode(self, segment: Segment, content: SegmentContent) -> list[memoryview]:
        blob = content.blob
        facts = segment.block, segment.checkpoint, segment.junction, segment.owner, segment.anchor, content.sender
        header = msgspec.msgpack.encode(_Header(*facts, blob.size, files.checksum([blob])))
        return [
            memoryview(_PREAMBLE.pack(len(header), xxhash.xxh3_64_intdigest(header, self._seed)) + header),
            blob.data,
        ]

    def _header(self, file: BinaryIO, name: str) -> tuple[_Header, Segment]:
        left = os.fstat(file.fileno()).st_size - _PREAMBLE.size
        length, checksum = _PREAMBLE.unpack(file.read(_PREAMBLE.size)) if left > 0 else (0, 0)
        if length > left or xxhash.xxh3_64_intdigest(data := file.read(length), self._seed) != checksum:
            raise BadFile("has a damaged header, or belongs to another model")
        header = msgspec.msgpack.decode(data, type=_Header)
        size = header.size + len(header.block.tokens) + OVERHEAD
        segment = Segment(header.block, header.checkpoint, size, header.owner, header.anchor, 0, header.junction)
        segment.sender, segment.file = header.sender, file_name(segment.name, header.sender.tag)
        if header.size != left - length or segment.file != name:
            raise BadFile("is truncated, or has been renamed")
        return header, segment

    def _delete(self, names: Sequence[str]) -> None:
        for name in names:
            note_progress()
            with contextlib.suppress(OSError):
                (self.path / name).unlink()

    def _discard(self, name: str, error: Exception) -> None:
        if not isinstance(error, FileNotFoundError):
            _log.warning("ignoring a disk cache entry", file=str(self.path / name), reason=str(error))
            self._delete([name])
