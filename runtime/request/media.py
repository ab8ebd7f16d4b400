"""Pictures and audio on their way from a request to the engine.

In a prompt, a chunk of encoder output is a run of placeholder ids, one for each cell. The cache matches these as it
matches text. They are negative, and a sequence's ids alone tell its positions and where it can be cut.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Literal

import numpy as np
from msgspec import Struct

Modality = Literal["image", "audio"]

_PLACEHOLDER, _NO_POSITION, _CONTINUES = 1 << 31, 1 << 30, 1 << 29


class Media(Struct, frozen=True):
    """A file as the client sent it. `part` names its place in the request, for errors."""

    modality: Modality
    data: bytes
    part: str


# A part of a message.
Piece = str | Media


class Attachment(Struct, frozen=True):
    """A file that stands before the character `offset` of a message's text."""

    offset: int
    media: Media


class MediaChunk(Struct, frozen=True):
    """What the encoder makes in one piece: a picture, a tile of one, or a stretch of audio.

    `key` is a cryptographic hash of all that its embeddings and their positions depend on, and of the tenant. It fills
    `cells` places of the prompt from `start`. The cells of a chunk that is not `causal` all attend to each other.
    """

    key: bytes
    start: int
    cells: int
    causal: bool = True

    @property
    def end(self) -> int:
        return self.start + self.cells


class Embeddings(Struct, frozen=True):
    """A chunk's rows, as packed float32.

    With M-RoPE a cell has four coordinates. Those of a chunk that begins at position p are `offsets + p * strides`,
    each packed as int32[4][cells] in the order in which libllama takes them. Other models leave both empty.
    """

    rows: bytes
    offsets: bytes = b""
    strides: bytes = b""


# Gives the embeddings for a chunk's key, or raises RequestError.
MediaSource = Callable[[bytes], Awaitable[Embeddings]]


def placeholders(key: bytes, cells: int, positions: int) -> list[int]:
    """A chunk's ids. With M-RoPE it takes fewer `positions` than cells."""
    assert 0 < positions <= cells
    ids = np.frombuffer(hashlib.shake_128(key).digest(4 * cells), "<u4") % _CONTINUES | np.uint32(_PLACEHOLDER)
    ids[positions:] |= _NO_POSITION
    ids[:-1] |= _CONTINUES
    listed: list[int] = ids.view(np.int32).tolist()
    return listed


def positionless(tokens: bytes) -> int:
    """How many of these packed tokens take a cell and no position."""
    return int(np.count_nonzero(np.frombuffer(tokens, np.uint32) >= _PLACEHOLDER | _NO_POSITION))


def has_placeholders(tokens: bytes) -> bool:
    return bool(np.frombuffer(tokens, np.int32).min(initial=0) < 0)


def leading_text(tokens: bytes) -> bytes:
    """The tokens before the first placeholder."""
    places = np.flatnonzero(np.frombuffer(tokens, np.int32) < 0)
    return tokens[: 4 * places[0]] if len(places) else tokens


def whole_chunks(tokens: bytes, length: int, step: int = -1) -> int:
    """The nearest length, going down or up from this one, that does not end inside a chunk."""
    ids, inside = memoryview(tokens).cast("I"), _PLACEHOLDER | _CONTINUES
    while length and ids[length - 1] & inside == inside:
        length += step
    return length
