"""The tree of stored segments, in which every token stands once.

A sequence is divided into blocks at the same places whoever stores it. A segment is named by the hash of its parent's
name and its own tokens, so its name stands for its whole prefix, in any process.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from runtime.cache.entry import Blob, EndedTurn, PrefixKey
from runtime.cache.policy import common_prefix
from runtime.request.job import Sender
from runtime.request.media import whole_chunks

# A turn stores its conversation's last, unfinished block again, and each block costs a file and some calls.
BLOCK = 128
# For a memory that can only be saved whole: a sequence is one block.
WHOLE = 2**31
_LARGEST_BLOCK = 512
_BLOCKS_IN_POOL = 1536
_NEIGHBOURS = 4
_tokens = attrgetter("tokens")


class Block(NamedTuple):
    """Packed tokens that stand at `start`, after the prefix named `parent`."""

    parent: bytes
    start: int
    tokens: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.tokens) // 4

    def name(self, kind: bytes = b"") -> bytes:
        return hashlib.blake2b(self.parent + self.tokens, digest_size=16, person=kind).digest()

    def until(self, end: int) -> "Block":
        return self._replace(tokens=self.tokens[: 4 * (end - self.start)])


def block_size(pool_cells: int) -> int:
    """libllama scans the whole pool three times to copy any range of it, so a large pool is copied in larger blocks."""
    size = BLOCK
    while size < _LARGEST_BLOCK and pool_cells > size * _BLOCKS_IN_POOL:
        size *= 2
    return size


def blocks(key: PrefixKey, size: int = BLOCK) -> list[Block]:
    """Divide a key's tokens into blocks of `size`. This list is called its path.

    A block that would end inside a picture is extended to the picture's end. An incomplete last picture is left out.
    """
    path, start, length = [], 0, whole_chunks(key.tokens, len(key))
    parent = hashlib.blake2b(key.tenant.encode(), digest_size=16, person=b"tenant").digest()
    while start < length:
        end = whole_chunks(key.tokens, min(start + size, length), step=1)
        block = Block(parent, start, key.tokens[4 * start : 4 * end])
        path.append(block)
        if end < length:
            parent = block.name()
        start = end
    return path


@dataclass(eq=False, slots=True)
class Segment:
    """The stored cells of one block, or as a `checkpoint` the window or recurrent state at the block's end."""

    block: Block
    checkpoint: bool
    size: int
    owner: bytes  # a hash that stands for the API key whose share it counts towards
    anchor: int  # the `PrefixKey.anchor` of the latest turn that used it
    worth: float  # the `policy.worth` that this turn gave it
    junction: bool = False  # whether it is a checkpoint at which conversations diverge
    lasting: bool = False  # whether a conversation that is likely to go on has used it
    sender: Sender | None = None  # a job that sent or generated all its tokens; without one it stays off the disk
    turn: EndedTurn | None = None  # the last turn to use it
    file: str = ""  # its file's name, while the disk tier has it
    blob: Blob | None = None  # its bytes, while it is in RAM or on its way to disk
    filed: bool = False  # whether its file has been written
    name: bytes = field(init=False)
    tokens: bytes = field(init=False)
    end: int = field(init=False)

    def __post_init__(self) -> None:
        self.name, self.tokens, self.end = name_of(self.block, self.checkpoint), self.block.tokens, self.block.end

    @property
    def cells(self) -> int:
        return self.end - self.block.start


def name_of(block: Block, checkpoint: bool) -> bytes:
    return block.name(b"checkpoint" if checkpoint else b"")


class Cover(NamedTuple):
    """The `segments` extend a prompt's cached prefix to `end` tokens.

    The stored sequence that the last of them belongs to is at least `goes_on` tokens long.
    """

    segments: list[Segment]
    end: int
    goes_on: int


class SegmentTree:
    """Finds segments by their prefix. A segment's parent may be missing, since its cells can be in the pool.

    `shared_bytes` is how much more room the same sequences would take if each were stored whole.
    """

    def __init__(self, cell_bytes: int) -> None:
        self.named: dict[bytes, Segment] = {}
        self.shared_bytes = 0
        self._children: dict[bytes, list[Segment]] = {}  # sorted, so that the best matches stand beside a block's place
        self._checkpoints: dict[bytes, list[Segment]] = {}
        self._cell_bytes = cell_bytes

    def add(self, segment: Segment) -> None:
        self.named[segment.name], parent = segment, segment.block.parent
        siblings = (self._checkpoints if segment.checkpoint else self._children).setdefault(parent, [])
        if siblings and not segment.checkpoint:
            self.shared_bytes += segment.block.start * self._cell_bytes
        siblings.insert(bisect_left(siblings, segment.tokens, key=_tokens), segment)

    def remove(self, segment: Segment) -> None:
        del self.named[segment.name]
        family, parent = self._checkpoints if segment.checkpoint else self._children, segment.block.parent
        siblings = family[parent]
        del siblings[bisect_left(siblings, segment.tokens, key=_tokens)]
        if not siblings:
            del family[parent]
        elif not segment.checkpoint:
            self.shared_bytes -= segment.block.start * self._cell_bytes

    def cover(self, path: Sequence[Block], have: int, usable: Callable[[Segment], bool]) -> Cover:
        """Return the usable segments that extend a prompt beyond its first `have` tokens."""
        found, goes_on = [], 0
        for block in path:
            if block.end <= have:
                continue
            matches = [(common, segment) for segment, common in self.near(block) if usable(segment)]
            if not matches:
                break
            common, segment = max(matches, key=lambda match: (match[0], match[1].blob is not None, -match[1].size))
            goes_on = segment.end if common >= have else goes_on
            if common > have:
                found.append(segment)
                have = common
            if common < block.end:
                break
        return Cover(found, have, goes_on)

    def holding(self, block: Block) -> Segment | None:
        """The segment that has all of a block's cells."""
        siblings = self._children.get(block.parent, ())
        at = bisect_left(siblings, block.tokens, key=_tokens)
        return siblings[at] if at < len(siblings) and siblings[at].tokens.startswith(block.tokens) else None

    def near(self, block: Block) -> Iterator[tuple[Segment, int]]:
        """The segments that are most like a block, each with the length to which it agrees."""
        siblings = self._children.get(block.parent, [])
        at = bisect_left(siblings, block.tokens, key=_tokens)
        for segment in siblings[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]:
            same = segment.tokens == block.tokens
            yield segment, block.end if same else block.start + common_prefix(segment.tokens, block.tokens)

    def checkpoints(self, path: Sequence[Block]) -> list[Segment]:
        """Those along a path, in order."""
        return [
            checkpoint
            for block in path
            for checkpoint in self._checkpoints.get(block.parent, ())
            if block.tokens.startswith(checkpoint.tokens)
        ]

    def continuations(self, segment: Segment) -> list[Segment]:
        """The nearest other segments whose sequences contain all of this one's."""
        if segment.checkpoint:
            return [cells] if (cells := self.holding(segment.block)) else []
        return self.children(segment.name)

    def children(self, name: bytes) -> list[Segment]:
        return self._children.get(name, [])

    def is_leaf(self, segment: Segment) -> bool:
        return segment.name not in self._children

    def branch(self, segment: Segment, fork: int) -> list[Segment]:
        """Return a segment, and every segment and checkpoint that depends on its tokens past `fork`."""
        found = [checkpoint for checkpoint in self.checkpoints([segment.block]) if checkpoint.end > fork]
        left = [segment]
        while left:
            found.append(last := left.pop())
            found += self._checkpoints.get(last.name, ())
            left += self._children.get(last.name, ())
        return found
