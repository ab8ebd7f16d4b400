"""How much goes into a batch: the size of a prefill's chunk, each prompt's share of it, and the drafts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runtime.scheduling.costs import CostModel
from runtime.scheduling.state import BatchLimits

# With nobody reading, a step still ends this often, so that arrivals and cancellations are seen.
UNWATCHED_SECONDS = 1.0
# However long it is, a prompt gets a turn once later arrivals have been given this many tokens.
_MOST_PASSED = 2048
# A draft must promise this much more than none: the probs and the costs are both estimates.
_DRAFT_MARGIN = 1.05


class Prefill(NamedTuple):
    """A prompt with `left` tokens to go, `ready` of which may be evaluated in this step.

    `passed` counts the tokens that later arrivals were given since it last had a turn. `rank` is its caller's.
    """

    held: int
    left: int
    ready: int
    passed: int = 0
    rank: tuple[int, ...] = ()


class Decode(NamedTuple):
    """A running reply: `pending` tokens must be evaluated, and draft token i would be kept with chance `probs[i]`."""

    held: int
    pending: int
    probs: Sequence[float] = ()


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


def plan_drafts(replies: Mapping[int, Decode], costs: CostModel, room: int) -> dict[int, int]:
    """How many draft tokens each reply adds, at most `room` in all, for the most expected tokens a second."""
    guesses = sorted(((probs, slot) for slot, reply in replies.items() for probs in reply.probs), reverse=True)[:room]
    held = [reply.held for reply in replies.values()]
    sizes = {slot: reply.pending for slot, reply in replies.items()}
    tokens, expected = sum(sizes.values()), float(len(replies))
    # Every draft is judged against the batch without one, which is therefore timed first.
    if not guesses or not costs.is_sure(tokens):
        return {}
    plain = costs.seconds(tokens, attended(held, list(sizes.values())))
    best_rate, best = _DRAFT_MARGIN * expected / plain, 0
    for count, (probs, slot) in enumerate(guesses, 1):
        sizes[slot] += 1
        expected += probs
        rate = expected / costs.seconds(tokens + count, attended(held, list(sizes.values())))
        if rate > best_rate:
            best_rate, best = rate, count
    plan: dict[int, int] = {}
    for _, slot in guesses[:best]:
        plan[slot] = plan.get(slot, 0) + 1
    return plan


def level_drafts(plan: Mapping[int, int], replies: Mapping[int, Decode]) -> dict[int, int]:
    """Cut a plan to drafts of one length, keeping as many tokens as that allows.

    When a window's cells are scarce or split, libllama divides a call wherever one sequence's tokens end. The later
    part of a divided draft may overwrite the window's edge, which is needed again if the draft is wrong.
    """
    if not plan or any(reply.pending > 1 for reply in replies.values()):
        return {}
    length = max(plan.values(), key=lambda length: length * sum(count >= length for count in plan.values()))
    return {slot: length for slot, count in plan.items() if count >= length}


def plan_embeddings(lengths: Mapping[int, int], budget: int) -> list[int]:
    """Whole inputs, in the order given, until the budget is spent. The first always goes."""
    plan: list[int] = []
    for slot, length in lengths.items():
        if plan and length > budget:
            break
        plan.append(slot)
        budget -= length
    return plan
