"""Where a prompt's cached tokens are to come from: the pool first, and the store for what the pool lacks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runtime.cache.entry import WORTHWHILE, PrefixKey
from runtime.cache.policy import common_prefix
from runtime.cache.pool import Pool
from runtime.cache.segments import Segment
from runtime.cache.sequence import SequenceView
from runtime.cache.store import RAM_RATE


class Route(NamedTuple):
    """`length` tokens: the first `kept` from the cells of `source`, and the rest from `segments`.

    A window or recurrent state comes from `checkpoint`, or else is the one that `source` has now.
    """

    source: SequenceView
    kept: int = 0
    length: int = 0
    segments: Sequence[Segment] = ()
    checkpoint: Segment | None = None

    @property
    def stored(self) -> list[Segment]:
        return [*self.segments, *filter(None, [self.checkpoint])]


class Match(NamedTuple):
    """`route` is the cheapest. The best of the cache agrees with the prompt for `common` of its `length` tokens."""

    route: Route
    common: int = 0
    length: int = 0


def common_with(sequence: SequenceView, wanted: PrefixKey) -> int:
    held = sequence.key()
    return common_prefix(held.tokens, wanted.tokens) if held.tenant == wanted.tenant else 0


def find_route(
    pool: Pool, target: SequenceView, wanted: PrefixKey, evaluating: Callable[[int, int], float], *, load_cells: bool
) -> Match:
    """`evaluating` estimates the seconds for the tokens between two places, and is 0 until any have been timed."""
    store, context = pool.store, pool.context
    live = sorted(((common_with(s, wanted), s is target, s.id) for s in pool.sequences), reverse=True)
    have, source = live[0][0], pool.sequences[live[0][2]]
    path = pool.path(wanted) if store.tree.named else []
    # A memory that is saved whole cannot be put together from two places.
    cover = store.cover(path if load_cells else [], have)
    checkpoints = store.checkpoints(path) if pool.needs_checkpoints else []

    routes = [Route(target)]
    for common, _, id in (live[0], *(match for match in live[1:] if match[0])):
        holder = pool.sequences[id]
        if common and (not pool.needs_checkpoints or (common == len(holder) and holder.continuable)):
            routes.append(Route(holder, common, common))
        elif last := next((c for c in reversed(checkpoints) if c.end <= common), None):
            routes.append(Route(holder, last.end, last.end, (), last))
    end = next((c for c in reversed(checkpoints) if c.end <= cover.end), None)
    length = (end.end if end else 0) if pool.needs_checkpoints else cover.end
    if length > have and pool.fits(cover.segments[-1]):
        segments = [segment for segment in cover.segments if segment.block.start < length]
        routes.append(Route(*((source, have) if pool.in_ranges else (target, 0)), length, segments, end))

    def seconds(route: Route) -> float:
        copies = route.kept and route.source is not target and not context.can_share
        return store.load_seconds(route.stored) + (2 * context.state_size(route.source.id) / RAM_RATE if copies else 0)

    best = routes[0]
    for route in sorted(routes, key=lambda route: (route.length, route.source is not target, bool(route.checkpoint))):
        free = not route.segments and (route.source is target or context.can_share)
        if route.length - best.length >= (1 if free else WORTHWHILE):
            dearer = seconds(route) - seconds(best)
            best = best if 0 < evaluating(best.length, route.length) < dearer else route
    return Match(best, *max((cover.end, cover.goes_on), *((common, len(pool.sequences[id])) for common, _, id in live)))
