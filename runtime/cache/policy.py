"""The cache's decisions: what is worth keeping, which slot a request gets, and where checkpoints go.

Eviction rests on three figures. `chance` is how likely a conversation is to go on. `worth` is the evaluation that a
byte of it is then expected to save. `level` combines that with its age, and the lowest level is evicted first.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from runtime.cache.entry import WORTHWHILE, PrefixKey, ReuseSigns
from runtime.request.media import whole_chunks
from runtime.status import Span

# The chance that a conversation goes on.
_AFTER_CALL = 0.95  # if its reply ended with a tool call
_ASKED = 0.8  # if its client asked for it to be cached
_RETURNED = 0.5  # if it has had more than one turn
_SEEN_ONCE = 0.05  # otherwise
# The chance that it goes on from an earlier place than its last turn.
EDITED = 0.1
# What remains of the chance for a branch that its conversation has left.
LEFT = 0.01
# A segment's worth falls by a factor of e while a memory takes in this many times its size. Age is counted that way
# because nothing has to leave a memory that takes in nothing, however long that lasts.
_HORIZON = 0.5
# Prompts that are seen only once advance the clock more slowly, so that many of them do not evict an agent's
# conversation.
_SEEN_ONCE_AGEING = 0.25
# In the pool, a sequence that is e times as likely to go on counts as this many seconds more recent. So does one whose
# client has named its conversation.
_POOL_SECONDS = 60.0
# For how long backfill jobs leave an idle sequence alone: a first turn, and a conversation that is likely to go on.
_PROTECTED_FIRST_SECONDS, _PROTECTED_SECONDS = 60.0, 300.0
# Backfill work is timed by a clock that starts this far back, which puts all that it caches below everything else.
BACKFILL_EPOCH = -1e9
_CHECKPOINTED_MESSAGES = 3
_LATEST_CHECKPOINTS = 5
# The share of a matching prefix that may lie past its last checkpoint, and so has to be evaluated again.
_LOSS = 0.02
# Prefill stops for a checkpoint, and would be slower in smaller pieces than this.
_LEAST_STRIDE, _MOST_STRIDE = 512, 8192


def common_prefix(first: bytes, second: bytes) -> int:
    """Return the length of two packed sequences' common prefix. A picture counts only if all of it is common."""
    count = min(len(first), len(second)) // 4
    if not count or first[:4] != second[:4]:
        return 0
    differs = np.frombuffer(first, np.int32, count) != np.frombuffer(second, np.int32, count)
    at = int(differs.argmax())
    return whole_chunks(first, at if differs[at] else count)


def chance(reuse: ReuseSigns) -> float:
    """Return the probability that a conversation will have another turn."""
    turn = reuse.turn
    if reuse.calls_tool:
        probability = _AFTER_CALL
    elif reuse.asked:
        probability = _ASKED
    elif reuse.returned:
        probability = _RETURNED
    else:
        # A first turn is judged by how many other first turns have lately had a second.
        probability = _SEEN_ONCE + (_RETURNED - _SEEN_ONCE) * (turn.return_rate if turn else 0)
    return probability * LEFT if turn and turn.left else probability


def worth(reuse: ReuseSigns, tokens: int, size: int) -> float:
    """The tokens of evaluation that a byte is expected to save."""
    return chance(reuse) * max(tokens, 1) / max(size, 1)


def ageing(added: float, size: float, *, lasting: bool) -> float:
    """How far the clock of a memory of this size advances when it takes in so much."""
    return added * (1 if lasting else _SEEN_ONCE_AGEING) / (_HORIZON * max(size, 1))


def level(reuse: ReuseSigns, worth: float, now: float) -> float:
    """Return the priority of staying in a tier: the logarithm of the worth, plus the time of the last use.

    A conversation whose turns are far apart takes up room for longer for each hit, so it counts as older by that gap.
    """
    if not (turn := reuse.turn):
        return math.log(worth) + now
    return math.log(worth) + turn.ended - (min(turn.gaps) if len(turn.gaps) > 1 else 0)


def recency(key: PrefixKey, last_used: float) -> float:
    """Return the priority of staying in the pool: the time of the last use, adjusted by the chance of another."""
    if key.reuse.backfill:
        return BACKFILL_EPOCH + last_used
    return last_used + _POOL_SECONDS * (math.log(chance(key.reuse)) + bool(key.hint))


def is_in_use(key: PrefixKey, idle_seconds: float) -> bool:
    """Whether somebody may be about to go on from an idle sequence, and would wait if it had to be brought back."""
    if key.reuse.backfill or len(key) < WORTHWHILE:
        return False
    return idle_seconds < (_PROTECTED_SECONDS if key.reuse.lasting else _PROTECTED_FIRST_SECONDS)


def spacing(position: int, checkpoint_tokens: int) -> float:
    """How far apart checkpoints may be. They are never so close that they take more room than the cells between."""
    return max(_LOSS * position, min(checkpoint_tokens, _MOST_STRIDE), WORTHWHILE)


def checkpoint_marks(held: int, length: int, boundaries: Sequence[int], checkpoint_tokens: int) -> set[int]:
    """Return the lengths at which to take checkpoints, while a prompt is evaluated from `held` up to `length`.

    They are where later prompts are likely to diverge: at the `boundaries` of the last few messages, at some earlier
    boundaries, and at even strides within long messages.
    """
    marks = {*boundaries[-_CHECKPOINTED_MESSAGES:], length - 1}
    last = held
    stops = [*(boundary for boundary in boundaries if held < boundary < length), length]
    for stop, following in zip(stops, [*stops[1:], length], strict=True):
        stride = _stride(last, checkpoint_tokens)
        while last + stride < stop:
            last += stride
            marks.add(last)
            stride = _stride(last, checkpoint_tokens)
        # A checkpoint is due before the following boundary, and this one is a better place than mid-message.
        if following - last > stride and stop - last >= min(checkpoint_tokens, _MOST_STRIDE):
            last = stop
            marks.add(last)
    return {mark for mark in marks if held <= mark < length} - {0}


def _stride(position: int, checkpoint_tokens: int) -> int:
    return max(int(spacing(position, checkpoint_tokens)), _LEAST_STRIDE)


def surplus_checkpoints(
    positions: Sequence[int], needed: Container[int], checkpoint_tokens: int, most: int
) -> set[int]:
    """Return the positions of the checkpoints that a conversation can do without.

    These are the ones whose neighbours are close enough to each other, except for the latest and the `needed`. If more
    than `most` remain besides the last, those that save the least are dropped too.
    """
    kept = [0]
    for index, position in enumerate(positions):
        latest = index >= len(positions) - _LATEST_CHECKPOINTS
        if latest or position in needed or positions[index + 1] - kept[-1] > spacing(position, checkpoint_tokens):
            kept.append(position)
    while len(kept) > most + 2:
        # Later prompts mostly diverge near the end, so a saving counts for less the further back it lies.
        end = kept[-1] + _MOST_STRIDE
        savings = {i: (kept[i] - kept[i - 1]) / (end - kept[i]) ** 2 for i in range(1, len(kept) - 1)}
        del kept[min(savings, key=savings.__getitem__)]
    return set(positions) - set(kept)


class IdleSlot(NamedTuple):
    key: PrefixKey
    last_used: float
    protected: bool = False  # from the backfill jobs, whose turn it is


def choose_slot(idle: Mapping[int, IdleSlot], prompt: PrefixKey) -> int:
    """Choose the idle slot for a prompt.

    A prefix can be shared from any slot, so what matters is what the chosen slot would lose. Best is the slot whose
    conversation the prompt continues, then an empty one, then one whose conversation has the same name, and then the
    least recently used.
    """

    def merit(slot: int) -> tuple[int, float]:
        held, last_used, _ = idle[slot]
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
