"""How much goes into a batch: the size of a prefill's chunk, and each prompt's share of it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runtime.scheduling.costs import CostModel
from runtime.scheduling.state import BatchLimits, DeviceProfile

# With nobody reading, a step still ends this often, so that arrivals and cancellations are seen.
UNWATCHED_SECONDS = 1.0
# However long it is, a prompt gets a turn once later arrivals have been given this many tokens.
_MOST_PASSED = 2048
# Arrivals and cancellations wait for a chunk, so one that is larger than efficiency needs lasts at most so many pauses.
_MOST_PAUSES = 4
# All that a call takes longer than expected adds to one pause, so early tokens are made to last this much longer.
OVERRUN = 1.2
# On a slow model, the pause between two decodes is as long as this many of them.
_DECODES_APART = 8
# Estimates are rough, so the usual way is left only for one that promises to be this many times as fast.
_CLEAR_GAIN = 1.25


class Prefill(NamedTuple):
    """A prompt with `left` tokens to go, `ready` of which may be evaluated in this step.

    `passed` counts the tokens that later arrivals were given since it last had a turn. `rank` is its caller's.
    """

    held: int
    left: int
    ready: int
    passed: int = 0
    rank: tuple[int, ...] = ()


def unwatched_chunk(costs: CostModel, depth: int, limits: BatchLimits) -> int:
    """The size of a chunk while nobody is reading a stream."""
    whole = range(limits.n_ubatch, limits.n_batch + 1, limits.n_ubatch)
    return max(_largest_within(UNWATCHED_SECONDS, whole, costs, depth), limits.n_ubatch, limits.efficient_chunk)


def covered_chunk(costs: CostModel, depth: int, limits: BatchLimits) -> int:
    """The size of a chunk during which readers are sent tokens that were generated early.

    Its length then adds nothing to their pauses (as in Andes, arXiv 2404.16283), so it is always an efficient one.
    """
    tiles = range(limits.device.tile, limits.n_ubatch + 1, limits.device.tile)
    whole = range(limits.n_ubatch, limits.n_batch + 1, limits.n_ubatch)
    return max(
        limits.efficient_chunk,
        _largest_within(_MOST_PAUSES * limits.pause, tiles, costs, depth),
        _largest_within(limits.pause, whole, costs, depth),
    )


def pausing_chunk(costs: CostModel, depth: int, limits: BatchLimits) -> int:
    """The size of a chunk that readers have to wait for: as many tiles as fit the pause target, and at least one."""
    tiles = range(limits.device.tile, limits.n_batch + 1, limits.device.tile)
    size = _largest_within(limits.pause, tiles, costs, depth) or min(limits.device.tile, limits.n_batch)
    # Where most of a call's cost is fixed, as for uploading experts, a small chunk costs each token far more.
    large = limits.efficient_chunk
    if size < large and 0 < 2 * costs.seconds(large, depth) / large < costs.cautious_seconds(size, depth) / size:
        return large
    return size


def _largest_within(seconds: float, sizes: range, costs: CostModel, depth: int) -> int:
    """The last of the sizes that are expected to end in time, or 0 if none is."""
    in_time = itertools.takewhile(lambda size: 0 < costs.seconds(size, depth + size / 2) <= seconds, sizes)
    return max(in_time, default=0)


def fitted_chunk(size: int, ready: int, costs: CostModel, depth: int, limits: BatchLimits) -> int:
    """Adjust a chunk's size to the `ready` tokens that all prompts have for it."""
    # Less than a tile costs nearly as much as one, so it is not left over for another call.
    if size < ready < 2 * limits.device.tile:
        size = min(ready, limits.n_batch)
    return limits.host_tokens if upload_is_wasteful(min(size, ready), costs, depth, limits) else size


def upload_is_wasteful(tokens: int, costs: CostModel, depth: int, limits: BatchLimits) -> bool:
    """Whether several calls that leave the weights in RAM would evaluate these tokens sooner than one that does not."""
    # A size that is ruled out is not timed again, and a whole physical batch must not be lost to a few slow calls.
    if not 0 < limits.host_tokens < tokens < limits.n_ubatch:
        return False
    in_pieces = costs.cautious_seconds(limits.host_tokens, depth) * tokens / limits.host_tokens
    # Estimates take a call's cost to grow with its size, but an upload costs at least what the smallest one does.
    uploading = max(costs.cautious_seconds(size, depth) for size in (tokens, limits.host_tokens + 1))
    return _CLEAR_GAIN * in_pieces < uploading


def covering_steps(chunk_seconds: float, tile_seconds: float, decode_seconds: float, limits: BatchLimits) -> int:
    """How many decodes run for one chunk. Readers get their tokens evenly over the time of all these calls.

    On a model so slow that one tile overruns the pause target, decodes that kept the target would take much of the
    prompt's time. The pause is then longer, though never longer than the tile would make it.
    """
    pause = max(limits.pause, min(_DECODES_APART * decode_seconds, tile_seconds))
    return max(math.ceil(OVERRUN * chunk_seconds / pause), 1)


def prefill_order(prompts: Mapping[int, Prefill]) -> list[int]:
    """Within a rank the shortest first, for the earliest first tokens, but before them any overtaken too often."""
    return sorted(prompts, key=lambda slot: ((prompt := prompts[slot]).rank, prompt.passed < _MOST_PASSED, prompt.left))


def plan_prefill(prompts: Mapping[int, Prefill], budget: int, device: DeviceProfile) -> dict[int, int]:
    """How many tokens each prompt puts into the call.

    Where less than a tile is slow, what a prompt leaves for later is a whole tile if it can be.
    """
    plan: dict[int, int] = {}
    tile = device.tile
    for slot in prefill_order(prompts):
        ready = prompts[slot].ready
        share = min(ready, budget)
        if device.tiled_share < 1 and 0 < ready - share < tile <= ready - tile:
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


def passes(held: Sequence[int], sizes: Sequence[int]) -> list[tuple[int, float]]:
    """Return the tokens and the depth of each pass over the weights in a call to a model with a recurrent state.

    libllama makes one pass for the sequences of each size. The longest sequences come last.
    """
    by_size: dict[int, list[int]] = {}
    for cells, size in zip(held, sizes, strict=True):
        by_size.setdefault(size, []).append(cells)
    return [(size * len(cells), attended(cells, [size] * len(cells))) for size, cells in sorted(by_size.items())]


def plan_whole(lengths: Mapping[int, int], budget: int) -> list[int]:
    """The slots whose tokens all go into a call: in the order given, as many as fit the budget, and at least one."""
    plan: list[int] = []
    for slot, length in lengths.items():
        if plan and length > budget:
            break
        plan.append(slot)
        budget -= length
    return plan
