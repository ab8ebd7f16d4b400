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
    """One way to get a prompt's first `length` tokens from the cache.

    The first `kept` come from the cells of `source`, and the rest from `segments`. A window or recurrent state comes
    from `checkpoint`, or else is the one that `source` has now.
    """

    source: SequenceView
    kept: int = 0
    length: int = 0
    segments: Sequence[Segment] = ()
    checkpoint: Segment | None = None

    @property
    def stored(self) -> list[Segment]:
        return [*self.segments, *filter(None, [self.checkpoint])]


class CacheMatch(NamedTuple):
    """The cheapest route, and what explains a miss.

    The cached sequence that is most like the prompt has `length` tokens, and agrees with it for the first `common`.
    """

    route: Route
    common: int = 0
    length: int = 0


def common_with(sequence: SequenceView, wanted: PrefixKey) -> int:
    held = sequence.key()
    return common_prefix(held.tokens, wanted.tokens) if held.tenant == wanted.tenant else 0


def find_route(
    pool: Pool, target: SequenceView, wanted: PrefixKey, evaluating: Callable[[int, int], float], *, load_cells: bool
) -> CacheMatch:
    """Choose how to fill `target` with as much of `wanted` as is quicker to load than to evaluate.

    `evaluating` estimates the seconds to evaluate the tokens between two positions, and returns 0 until a prefill has
    been timed. Without `load_cells`, only checkpoints are taken from the store.
    """
    store, context = pool.store, pool.context
    # The pool's sequences, those with the longest common prefix first. Among equals the target wins.
    live = sorted(((common_with(s, wanted), s is target, s.id) for s in pool.sequences), reverse=True)
    have, _, source_id = live[0]
    source = pool.sequences[source_id]
    path = pool.path(wanted) if store.tree.named else []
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
        if pool.in_ranges:
            routes.append(Route(source, have, length, segments, end))
        else:
            # A memory that is saved whole cannot be put together from two places.
            routes.append(Route(target, 0, length, segments, end))

    def seconds(route: Route) -> float:
        copies = route.kept and route.source is not target and not context.can_share
        return store.load_seconds(route.stored) + (2 * context.state_size(route.source.id) / RAM_RATE if copies else 0)

    # From short to long: a longer route wins, unless evaluating its extra tokens is quicker than loading them.
    best = routes[0]
    for route in sorted(routes, key=lambda route: (route.length, route.source is not target, bool(route.checkpoint))):
        free = not route.segments and (route.source is target or context.can_share)
        if route.length - best.length >= (1 if free else WORTHWHILE):
            extra_loading = seconds(route) - seconds(best)
            evaluating_is_quicker = 0 < evaluating(best.length, route.length) < extra_loading
            if not evaluating_is_quicker:
                best = route
    in_pool = ((common, len(pool.sequences[id])) for common, _, id in live)
    most_common, its_length = max((cover.end, cover.goes_on), *in_pool)
    return CacheMatch(best, most_common, its_length)
