"""How much goes into a batch: the size of a prefill's chunk, and each prompt's share of it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runtime.scheduling.costs import CostModel
from runtime.scheduling.state import BatchLimits

# With nobody reading, a step still ends this often, so that arrivals and cancellations are seen.
UNWATCHED_SECONDS = 1.0
# However long it is, a prompt gets a turn once later arrivals have been given this many tokens.
_MOST_PASSED = 2048
# Arrivals and cancellations wait for a joined chunk, so it takes at most this many times the pause target.
_MOST_JOINED = 4


class Prefill(NamedTuple):
    """A prompt with `left` tokens to go, `ready` of which may be evaluated in this step.

    `passed` counts the tokens that later arrivals were given since it last had a turn. `rank` is its caller's.
    """

    held: int
    left: int
    ready: int
    passed: int = 0
    rank: tuple[int, ...] = ()


def chunk_size(costs: CostModel, first: Prefill, limits: BatchLimits, *, reading: bool) -> int:
    """While somebody is reading a stream, the largest chunk that ends within the pause target."""
    depth, tile, pause = first.held, limits.device.tile, limits.pause
    if not reading:
        whole = range(limits.n_ubatch, limits.n_batch + 1, limits.n_ubatch)
        return max((size for size in whole if 0 < costs.seconds(size, depth) <= UNWATCHED_SECONDS), default=whole[0])
    size = tile
    while size + tile <= limits.n_batch and 0 < costs.seconds(size + tile, depth + size / 2) <= pause:
        size += tile
    # Less than a tile costs nearly as much as one. It is left over, or planned, only to avoid a far longer pause.
    if size < first.ready < 2 * tile and costs.seconds(first.ready, depth) <= 2 * pause:
        size = first.ready
    while size > 4 and costs.seconds(size, depth) > 4 * pause:
        size //= 2
    return min(size, limits.n_batch)


def joined_chunks(costs: CostModel, first: Prefill, size: int, limits: BatchLimits) -> int:
    """How many chunks of `size` to evaluate in one call, which costs less for each token.

    The decodes that would have run between them run first, and their tokens are sent evenly during the call (as in
    Andes, arXiv 2404.16283). So readers see the same pauses, and no token comes later.
    """
    counts = range(2, min(_MOST_JOINED, limits.n_ubatch // size, math.ceil(first.ready / size)) + 1)
    longest = _MOST_JOINED * limits.pause
    return max((n for n in counts if 0 < costs.seconds(n * size, first.held + n * size / 2) <= longest), default=1)


def prefill_order(prompts: Mapping[int, Prefill]) -> list[int]:
    """Within a rank the shortest first, for the earliest first tokens, but before them any overtaken too often."""
    return sorted(prompts, key=lambda slot: ((prompt := prompts[slot]).rank, prompt.passed < _MOST_PASSED, prompt.left))


def plan_prefill(prompts: Mapping[int, Prefill], budget: int, tile: int) -> dict[int, int]:
    """How many tokens each prompt puts into the call. What one leaves for later is a whole tile if it can be."""
    plan: dict[int, int] = {}
    for slot in prefill_order(prompts):
        ready = prompts[slot].ready
        share = min(ready, budget)
        if 0 < ready - share < tile <= ready - tile:
            share = ready - tile
        # A sliver of one more prompt would make the whole call attend to that prompt's cells as well.
        if share and (not plan or share >= min(ready, tile)):
            plan[slot] = share
            budget -= share
    return plan


def passed_after(prompts: Mapping[int, Prefill], plan: Mapping[int, int]) -> dict[int, int]:
    """Each prompt's `passed` once the plan has run. They are given oldest first."""
    passed, later = {}, sum(plan.values())
    for slot, prompt in prompts.items():
        later -= plan.get(slot, 0)
        passed[slot] = 0 if slot in plan else prompt.passed + later
    return passed


def attended(held: Sequence[int], sizes: Sequence[int]) -> float:
    """A call's depth. libllama keeps sequences apart only where they all have the same number of tokens in it."""
    total = sum(held) + sum(sizes) / 2
    return total / len(held) if min(sizes) == max(sizes) else total


def plan_embeddings(lengths: Mapping[int, int], budget: int) -> list[int]:
    """Whole inputs, in the order given, until the budget is spent. The first always goes."""
    plan: list[int] = []
    for slot, length in lengths.items():
        if plan and length > budget:
            break
        plan.append(slot)
        budget -= length
    return plan
