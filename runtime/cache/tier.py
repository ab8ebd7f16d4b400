"""Keeps one tier within its budget, by choosing which segments to evict."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterator

from runtime.cache.policy import BACKFILL_EPOCH
from runtime.cache.segments import Segment

# The level of a segment whose cells are in the pool too.
SPARE = -math.inf
# The account of all segments that are there for backfill jobs alone.
_BACKFILL = b"backfill"

_Rank = tuple[float, int, bool, int, Segment]


class Tier:
    """Evicts the segment with the lowest level first, and among equals the one furthest into its sequence.

    A turn gives its whole prefix one level, so a conversation loses its end first, and what remains is still of use.

    Spare segments are copies of cells that the pool still has. They are evicted before any other, and count towards no
    API key's share. The segments of backfill jobs are evicted next, whoever owns them.
    """

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.bytes = 0
        self._levels: dict[Segment, float] = {}
        self._spare: dict[Segment, None] = {}
        self._owned: Counter[bytes] = Counter()
        self._heaps: dict[bytes, list[_Rank]] = {}  # by account; `_least` corrects stale entries
        self._order = itertools.count()

    def __contains__(self, segment: Segment) -> bool:
        return segment in self._levels or segment in self._spare

    def __len__(self) -> int:
        return len(self._levels) + len(self._spare)

    def __iter__(self) -> Iterator[Segment]:
        return itertools.chain(self._levels, self._spare)

    @property
    def room(self) -> float:
        """The bytes that it could take in and lose nothing but spare segments and those of backfill jobs."""
        return self.budget - self._owned.total() + self._owned[_BACKFILL]

    def level(self, segment: Segment) -> float:
        return self._levels.get(segment, SPARE)

    def best_first(self) -> list[Segment]:
        """Return all segments but the spare ones, starting with the last to be evicted."""
        return [rank[-1] for rank in sorted(map(self._rank, self._levels), reverse=True)]

    def place(self, segment: Segment, level: float) -> None:
        """Add a segment, or move it to another level."""
        account = _account(segment.owner, level)
        if level >= self._levels.get(segment, math.inf) and account == self._account_of(segment):
            self._levels[segment] = level
            return
        self.discard(segment)
        self.bytes += segment.size
        if level == SPARE:
            self._spare[segment] = None
            return
        self._levels[segment] = level
        self._owned[account] += segment.size
        heap = self._heaps.setdefault(account, [])
        heapq.heappush(heap, self._rank(segment))
        if len(heap) > 2 * len(self._levels):
            heap[:] = sorted(self._rank(other) for other in self._levels if self._account_of(other) == account)

    def promote(self, segment: Segment, level: float) -> None:
        """If the tier has it, raise it to at least this level."""
        if segment in self and level > self.level(segment):
            self.place(segment, level)

    def discard(self, segment: Segment) -> None:
        if segment in self:
            self.bytes -= segment.size
        self._spare.pop(segment, None)
        if (level := self._levels.pop(segment, None)) is not None:
            account = _account(segment.owner, level)
            self._owned[account] -= segment.size
            if not self._owned[account]:
                del self._owned[account], self._heaps[account]

    def would_keep(self, owner: bytes, size: int, level: float, end: int) -> bool:
        """Whether a segment like this would stay if it were added, rather than be the next to leave."""
        if size > self.budget:
            return False
        if _account(owner, level) == _BACKFILL:
            fits = self._owned.total() + size <= self.budget
            return fits or (_BACKFILL in self._owned and self._least(_BACKFILL)[:2] < (level, -end))
        share = self.budget / len((self._owned.keys() - {_BACKFILL}) | {owner})
        if size <= self.room or self._owned[owner] + size <= share:
            return True
        over = (other for other, held in self._owned.items() if (held > share or other == owner) and other != _BACKFILL)
        return any(self._least(other)[:2] < (level, -end) for other in over)

    def overflow(self) -> Iterator[Segment]:
        """Evict and yield segments until the tier is within its budget.

        Nothing is taken from an API key that holds no more than an even share of the budget.
        """
        while self.bytes > self.budget:
            if self._spare:
                # The newest belongs to the sequence that will be the last to leave the pool.
                victim = next(reversed(self._spare))
            elif _BACKFILL in self._owned:
                victim = self._least(_BACKFILL)[-1]
            else:
                share = self.budget / len(self._owned)
                victim = min(self._least(owner) for owner, size in self._owned.items() if size > share)[-1]
            self.discard(victim)
            yield victim

    def _account_of(self, segment: Segment) -> bytes:
        return _account(segment.owner, self._levels[segment])

    def _least(self, account: bytes) -> _Rank:
        """Return the rank of the account's segment that is to be evicted first."""
        heap = self._heaps[account]
        while self._levels.get(segment := heap[0][-1]) != heap[0][0]:
            if segment in self._levels and self._account_of(segment) == account:
                heapq.heapreplace(heap, self._rank(segment))
            else:
                heapq.heappop(heap)
        return heap[0]

    def _rank(self, segment: Segment) -> _Rank:
        return self._levels[segment], -segment.end, not segment.checkpoint, next(self._order), segment


def _account(owner: bytes, level: float) -> bytes:
    """Return whose share a segment counts towards. Only a backfill job's can have a level so far below zero."""
    return _BACKFILL if level < BACKFILL_EPOCH / 2 else owner
