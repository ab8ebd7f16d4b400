"""Which segments one tier keeps."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterator

from runtime.cache.segments import Segment

# A segment's worth falls by a factor of e while the tier is offered this many times its budget. Age is counted in
# bytes because nothing has to leave a tier that is offered nothing, however long that lasts.
_HORIZON = 0.5
# What was seen once ages the rest more slowly, so that an agent outlasts a flood of passers-by.
_PASSING = 0.25

_Rank = tuple[float, int, bool, int, Segment]


class Tier:
    """The segment of least worth leaves first, and among equals the one furthest into its sequence.

    A turn refreshes its whole prefix, so a conversation is worn away from its end and what remains stays of use.
    """

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.bytes = 0
        self._levels: dict[Segment, float] = {}
        self._owned: Counter[bytes] = Counter()
        self._heaps: dict[bytes, list[_Rank]] = {}  # an entry may be stale, and is put right when it comes up
        self._order = itertools.count()
        self._clock = 0.0
        self._offered = 0.0

    def __contains__(self, segment: Segment) -> bool:
        return segment in self._levels

    def __len__(self) -> int:
        return len(self._levels)

    def __iter__(self) -> Iterator[Segment]:
        return iter(self._levels)

    def best_first(self) -> list[Segment]:
        return [rank[-1] for rank in sorted(map(self._rank, self._levels), reverse=True)]

    def tick(self) -> None:
        """Between two ticks, all that is added or refreshed is equally old."""
        self._clock += self._offered / (_HORIZON * max(self.budget, 1))
        self._offered = 0.0

    def add(self, segment: Segment, age: float = 0.0) -> None:
        self._levels[segment] = self._clock + math.log(segment.worth) - age
        self._owned[segment.owner] += segment.size
        self.bytes += segment.size
        self._offered += segment.size * (1 if segment.lasting else _PASSING)
        heap = self._heaps.setdefault(segment.owner, [])
        heapq.heappush(heap, self._rank(segment))
        if len(heap) > 2 * len(self._levels):
            heap[:] = sorted(self._rank(other) for other in self._levels if other.owner == segment.owner)

    def refresh(self, segment: Segment, worth: float = 0.0) -> None:
        """Make it new again, at its own worth or at a higher one."""
        if segment in self._levels:
            self._levels[segment] = max(self._levels[segment], self._clock + math.log(max(segment.worth, worth)))

    def discard(self, segment: Segment) -> None:
        if self._levels.pop(segment, None) is not None:
            self.bytes -= segment.size
            self._owned[segment.owner] -= segment.size
            if not self._owned[segment.owner]:
                del self._owned[segment.owner], self._heaps[segment.owner]

    def overflow(self) -> Iterator[Segment]:
        """Take out what is over the budget. Nothing is taken from a key that is within an even share of it."""
        while self.bytes > self.budget:
            share = self.budget / len(self._owned)
            victim = min(self._least(owner) for owner, size in self._owned.items() if size > share)[-1]
            self.discard(victim)
            yield victim

    def _least(self, owner: bytes) -> _Rank:
        heap = self._heaps[owner]
        while self._levels.get(segment := heap[0][-1]) != heap[0][0]:
            if segment in self._levels:
                heapq.heapreplace(heap, self._rank(segment))
            else:
                heapq.heappop(heap)
        return heap[0]

    def _rank(self, segment: Segment) -> _Rank:
        return self._levels[segment], -segment.end, not segment.checkpoint, next(self._order), segment
