"""Which slots hold which cells of the KV pool."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct

from runtime.status import SlotStatus, Span


class PoolSegment(Struct, frozen=True):
    """Positions `start` to `end`, stored once and held by each of `slots`."""

    start: int
    end: int
    slots: list[int]


def segments(slots: Iterable[SlotStatus]) -> list[PoolSegment]:
    """Cut the slots' sequences wherever the set of holders changes. Ordered by position."""
    by_origin: defaultdict[int, list[tuple[int, Span]]] = defaultdict(list)
    for slot in slots:
        for span in slot.spans:
            by_origin[span.origin].append((slot.id, span))

    pieces = []
    for spans in by_origin.values():
        edges = sorted({edge for _, span in spans for edge in (span.start, span.end)})
        for start, end in pairwise(edges):
            if holders := sorted({slot for slot, span in spans if span.start <= start < span.end}):
                pieces.append((holders, start, end))

    joined: list[PoolSegment] = []
    for holders, start, end in sorted(pieces):
        if joined and (joined[-1].slots, joined[-1].end) == (holders, start):
            start = joined.pop().start
        joined.append(PoolSegment(start, end, holders))
    return sorted(joined, key=lambda segment: segment.start)
