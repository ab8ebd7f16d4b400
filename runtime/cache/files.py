"""The file that holds a saved slot, and writing any of the cache's files safely.

Format 1, little-endian: the magic, a u32 version, a u32 header length, the header's XXH3-64 as a u64, the header as
msgpack, then the blobs that it lists: the sequence's state, and one for each checkpoint.

Format 2 is the same, and its tokens may be the placeholders of `runtime.request.media`. A sequence of text alone is
written as format 1, which every release reads.
"""

import contextlib
import fcntl
import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import numpy as np
import xxhash

from runtime.cache.disk_thread import note_progress
from runtime.cache.entry import Blob, Checkpoint, PrefixKey, SavedSlot
from runtime.request.media import has_placeholders

TEXT_VERSION, VERSION = 1, 2
# A saved slot's name cannot start with a dot, so none is taken for an unfinished file.
UNFINISHED_PREFIX, UNFINISHED = ".", ".part"
_BLOCK = 16 << 20
_MAGIC = b"SLOTWISE"
_PREAMBLE = struct.Struct("<8sIIQ")
_Count = Annotated[int, msgspec.Meta(ge=0)]


class BadFile(Exception):
    """The message completes "the file ..."."""


class Provenance(msgspec.Struct, frozen=True):
    """What made a state. libllama would load another model's without complaint.

    `model` identifies the weights. `layout` covers whatever else shapes the state's bytes or their meaning.
    """

    model: str
    layout: str


class SavedSlotHeader(msgspec.Struct, frozen=True):
    provenance: Provenance
    tenant: str
    tokens: bytes
    checkpoints: tuple[_Count, ...]
    hint: str
    anchor: _Count
    sizes: tuple[_Count, ...]
    checksum: int

    def key(self) -> PrefixKey:
        return PrefixKey(self.tenant, self.tokens, self.hint, self.anchor)


def encode(entry: SavedSlot, provenance: Provenance) -> list[memoryview]:
    """The file's contents, in pieces that copy none of the entry."""
    key = entry.key
    blobs = [entry.state, *(checkpoint.state for checkpoint in entry.checkpoints)]
    sizes = tuple(blob.size for blob in blobs)
    positions = tuple(checkpoint.position for checkpoint in entry.checkpoints)
    header = msgspec.msgpack.encode(
        SavedSlotHeader(provenance, key.tenant, key.tokens, positions, key.hint, key.anchor, sizes, checksum(blobs))
    )
    version = VERSION if has_placeholders(key.tokens) else TEXT_VERSION
    preamble = _PREAMBLE.pack(_MAGIC, version, len(header), xxhash.xxh3_64_intdigest(header))
    return [memoryview(preamble + header), *(blob.data for blob in blobs)]


def write(path: Path, pieces: Iterable[memoryview], *, durable: bool = False) -> None:
    """Readers see the whole file or none, and only its owner may read it."""
    descriptor, temporary = tempfile.mkstemp(UNFINISHED, UNFINISHED_PREFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            with contextlib.suppress(OSError):  # not every file system has locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            for block in _blocks(pieces):
                file.write(block)
                file.flush()
                if durable:
                    os.fsync(descriptor)
            note_progress()
            os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Delete what killed writers left behind. A living one holds a lock on its file."""
    for path in folder.glob(f"{UNFINISHED_PREFIX}*{UNFINISHED}"):
        with contextlib.suppress(OSError), path.open("rb+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def read_header(file: BinaryIO) -> SavedSlotHeader:
    """Raises BadFile. Every size is checked against the file's own before anything is allocated for it."""
    left = file.seek(0, os.SEEK_END) - _PREAMBLE.size
    file.seek(0)
    if left < 0 or not (preamble := file.read(_PREAMBLE.size)).startswith(_MAGIC):
        raise BadFile("was not saved by slotwise")
    _, version, length, expected = _PREAMBLE.unpack(preamble)
    if not TEXT_VERSION <= version <= VERSION:
        raise BadFile(f"has format {version}, and this release reads formats up to {VERSION}")
    if length > left or xxhash.xxh3_64_intdigest(data := file.read(length)) != expected:
        raise BadFile("has a damaged header")
    try:
        header = msgspec.msgpack.decode(data, type=SavedSlotHeader)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadFile(f"has a damaged header ({error})") from error
    if len(header.tokens) % 4 or len(header.sizes) != len(header.checkpoints) + 1:
        raise BadFile("has a damaged header")
    if max(header.checkpoints, default=0) > len(header.key()):
        raise BadFile("has a checkpoint past its last token")
    if sum(header.sizes) != left - length:
        raise BadFile("is truncated or has been added to")
    return header


def read(file: BinaryIO) -> tuple[SavedSlot, Provenance]:
    """Raises BadFile."""
    header = read_header(file)
    state, *states = read_blobs(file, header.sizes, header.checksum)
    return SavedSlot(header.key(), state, tuple(map(Checkpoint, header.checkpoints, states))), header.provenance


def read_blobs(file: BinaryIO, sizes: Iterable[int], expected: int) -> list[Blob]:
    """Raises BadFile."""
    blobs = [np.zeros(size, np.uint8) for size in sizes]
    for block in _blocks(blob.data for blob in blobs):
        file.readinto(block)  # type: ignore[attr-defined]
    if checksum(blobs) != expected:
        raise BadFile("is damaged: its checksum does not match")
    return blobs


def checksum(blobs: Iterable[Blob]) -> int:
    digest = xxhash.xxh3_64()
    for block in _blocks(blob.data for blob in blobs):
        digest.update(block)
    return digest.intdigest()


def _blocks(pieces: Iterable[memoryview]) -> Iterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), _BLOCK):
            note_progress()
            yield piece[start : start + _BLOCK]
