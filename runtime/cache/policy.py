"""The cache's decisions: what is reusable, which slot a request gets, where checkpoints go."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from runtime.cache.entry import WORTHWHILE, PrefixKey
from runtime.request.media import whole_chunks
from runtime.status import MemoryKind, Span

# A client that names its conversation is likely to come back, so its cache counts as this much more recent.
_HINT_SECONDS = 60.0
_CHECKPOINTED_MESSAGES = 3
_CHECKPOINT_STRIDE = 8192


def common_prefix(first: bytes, second: bytes) -> int:
    """How many tokens two packed sequences begin with. A part of a picture is of no use, and does not count."""
    count = min(len(first), len(second)) // 4
    if not count or first[:4] != second[:4]:
        return 0
    differs = np.frombuffer(first, np.int32, count) != np.frombuffer(second, np.int32, count)
    at = int(differs.argmax())
    return whole_chunks(first, at if differs[at] else count)


def reusable(memory: MemoryKind, held: PrefixKey, common: int) -> int:
    """How much of a common prefix can be continued from.

    A window or a recurrent state that is cut anywhere else gives wrong logits, and libllama does not say so.
    """
    if memory == "attention" or common == len(held):
        return common
    return max((position for position in held.checkpoints if position <= common), default=0)


def supersedes(new: PrefixKey, old: PrefixKey, usable: int) -> bool:
    """Whether `new`, which can serve `usable` tokens of `old`, is the same sequence again or a later turn of it."""
    return len(old) - usable < WORTHWHILE or 0 < old.anchor <= usable < new.anchor


def checkpoint_marks(length: int, boundaries: Sequence[int]) -> set[int]:
    """Where later prompts are likely to leave this one: after the system prompt, and around the last messages."""
    strides = range(_CHECKPOINT_STRIDE, length, _CHECKPOINT_STRIDE)
    marks = {*boundaries[:1], *boundaries[-_CHECKPOINTED_MESSAGES:], *strides, length - 1}
    return {mark for mark in marks if 0 < mark < length}


def least_useful(positions: Sequence[int]) -> int:
    """The checkpoint to give up: the one that saves the fewest tokens over the one before it.

    Later prompts mostly leave a sequence near its end, so a saving counts for less the further back it lies.
    """
    end = positions[-1] + _CHECKPOINT_STRIDE
    return min(pairwise([0, *positions]), key=lambda pair: (pair[1] - pair[0]) / (end - pair[1]) ** 2)[1]


def recency(key: PrefixKey, last_used: float) -> float:
    """What has the lowest value is evicted first."""
    return last_used + (_HINT_SECONDS if key.hint else 0)


class IdleSlot(NamedTuple):
    key: PrefixKey
    last_used: float


def choose_slot(idle: Mapping[int, IdleSlot], prompt: PrefixKey) -> int:
    """Any slot's prefix can be shared, so the choice is about what the slot would lose."""

    def merit(slot: int) -> tuple[int, float]:
        held, last_used = idle[slot]
        if not len(held):
            return 2, 0
        ours = held.tenant == prompt.tenant
        common = common_prefix(held.tokens, prompt.tokens) if ours else 0
        named = ours and bool(prompt.hint) and held.hint == prompt.hint
        # One name covers an agent's side requests too, and those must not displace its conversation.
        if common and common >= min(held.anchor, len(held) // 2 if named else len(held)):
            return 3, common
        return (1, common) if named else (0, -recency(held, last_used))

    return max(idle, key=merit)


def clip(spans: Iterable[Span], end: int) -> list[Span]:
    return [Span(span.origin, span.start, min(span.end, end)) for span in spans if span.start < end]


def count_cells(spans: Iterable[Span]) -> int:
    """Cells that several sequences share count once. Spans of one origin all start at the same position."""
    lengths: dict[int, int] = {}
    for span in spans:
        lengths[span.origin] = max(lengths.get(span.origin, 0), span.end - span.start)
    return sum(lengths.values())
