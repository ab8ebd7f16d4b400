"""The cache-file reader. Only BadFile may be raised, and what it accepts is fit for the cache to use.

Chance never matches a checksum, so `mutate` computes both anew for most of the files that it damages.
"""

import contextlib
import io
import struct
from array import array
from random import Random

import msgspec
import numpy as np
import xxhash

from runtime.cache import files
from runtime.cache.entry import Checkpoint, PrefixKey, SavedSlot
from tests.compat.fuzz.mutation import graft, splice

PREAMBLE = struct.Struct("<8sIIQ")
KEYS = [*files.SavedSlotHeader.__struct_fields__, *files.Provenance.__struct_fields__, "other"]
VALUES = [None, True, -1, 0, 1, 4, 7, 40, 2**31, 2**63, 2**64 - 1, 0.5, "", "é", b"", b"\xff" * 4, b"abc", [], [0], {}]
FRAGMENTS = [bytes([code]) for code in (0x81, 0x91, *range(0xC0, 0xE0))] + [b"\xff\xff\xff\xff", b"\xd6\xff"]


def seeds() -> list[bytes]:
    state = np.arange(40, dtype=np.uint8)
    entries = (
        SavedSlot(
            PrefixKey("tenant", array("i", range(8)).tobytes(), "hint", 7),
            state,
            tuple(Checkpoint(position, state[:4]) for position in positions),
        )
        for positions in ((), (2, 6))
    )
    return [b"".join(files.encode(entry, files.Provenance("model", "layout"))) for entry in entries]


def mutate(data: bytes, rng: Random) -> bytes:
    if len(data) < PREAMBLE.size or rng.random() < 0.1:
        return splice(data, FRAGMENTS, rng)
    magic, version, length, _ = PREAMBLE.unpack_from(data)
    header, blobs = data[PREAMBLE.size :][:length], data[PREAMBLE.size :][length:]
    if rng.random() < 0.2:
        blobs = splice(blobs, FRAGMENTS, rng)
    with contextlib.suppress(ValueError, TypeError, RecursionError, OverflowError, msgspec.MsgspecError):
        fields = msgspec.msgpack.decode(header, type=dict)
        fields["checksum"] = xxhash.xxh3_64_intdigest(blobs)
        graft(fields, KEYS, lambda _: rng.choice(VALUES), rng)
        if rng.random() < 0.7:
            sizes = [1] * len(fields.get("checkpoints", ()))
            fields["sizes"] = [len(blobs) - len(sizes), *sizes]
        header = msgspec.msgpack.encode(fields)
    if rng.random() < 0.3:
        header = splice(header, FRAGMENTS, rng)
    return PREAMBLE.pack(magic, version, len(header), xxhash.xxh3_64_intdigest(header)) + header + blobs


def run(data: bytes) -> bool:
    try:
        entry, provenance = files.read(io.BytesIO(data))
    except files.BadFile:
        return False
    key = entry.key
    assert len(array("i", key.tokens)) == len(key)
    assert all(checkpoint.position <= len(key) for checkpoint in entry.checkpoints)
    again, _ = files.read(io.BytesIO(b"".join(files.encode(entry, provenance))))
    assert (again.key, again.state.size, len(again.checkpoints)) == (key, entry.state.size, len(entry.checkpoints))
    return True
