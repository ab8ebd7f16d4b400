"""Which drafts go into a batch. Whatever its source, a draft is judged by its odds and by what it costs."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from runtime.scheduling.batching import attended, passes
from runtime.scheduling.costs import CostModel
from runtime.scheduling.state import Rollback

# A draft must promise this much more than none: the probs and the costs are both estimates.
_MARGIN = 1.05
# The chance of being wrong that a lone reply's guess may have when costs are not consulted. A further token in a decode
# seldom costs more than half of the first. If a wrong one means loading a recurrent state, it costs far more.
_FIXED_RISK, _FIXED_RISK_WITH_COPY = 0.5, 0.2
# The device waits while guesses are planned. Costs are uneven, so the search goes on for so many lengths past the best.
_LOOK_PAST = 3


class Decode(NamedTuple):
    """A running reply: `pending` tokens must be evaluated, and draft token i would be kept with chance `probs[i]`.

    Its draft may be padded to `room` tokens.
    """

    held: int
    pending: int
    probs: Sequence[float] = ()
    room: int = 0


def plan_drafts(
    replies: Mapping[int, Decode], costs: CostModel, room: int, rollback: Rollback | None = None, *, level: bool = False
) -> dict[int, int]:
    """How many draft tokens each reply adds, at most `room` in all, for the most expected tokens a second.

    A reply may get more than it has guesses, so that all have the same number of tokens in the batch. With
    `level`, all drafts are equally long.
    """
    guesses = sorted(((probs, slot) for slot, reply in replies.items() for probs in reply.probs), reverse=True)[:room]
    held = [reply.held for reply in replies.values()]
    sizes = {slot: reply.pending for slot, reply in replies.items()}
    tokens, expected, undoing = sum(sizes.values()), float(len(replies)), {}
    # Every draft is judged against the batch without one, which is therefore timed first.
    if not guesses or not costs.is_sure(tokens):
        return {}
    plain = costs.seconds(tokens, attended(held, list(sizes.values())))
    least_rate = _MARGIN * expected / plain
    best_rate, best = least_rate, 0
    for count, (probs, slot) in enumerate(guesses, 1):
        sizes[slot] += 1
        expected += probs
        if rollback:
            undoing[slot] = _undoing_seconds(replies[slot], sizes[slot] - replies[slot].pending, costs, rollback)
        seconds = costs.seconds(tokens + count, attended(held, list(sizes.values())))
        rate = expected / (seconds + costs.aftermath + sum(undoing.values()))
        if rate > best_rate:
            best_rate, best = rate, count
    plan: dict[int, int] = {}
    for _, slot in guesses[:best]:
        plan[slot] = plan.get(slot, 0) + 1
    if level and plan:
        # What is left may no longer pay, or pay less than drafts for all.
        plan = level_drafts(plan)
        best_rate = _rate(replies, dict.fromkeys(replies, 0) | plan, costs, rollback)
        if best_rate <= least_rate:
            best_rate, plan = least_rate, {}
    for equal in _equal_runs(replies, room):
        rate = _rate(replies, equal, costs, rollback)
        # Otherwise a reply whose guesses are a shade likelier could take every place, and leave the others crawling.
        if best and all(count <= len(replies[slot].probs) for slot, count in equal.items()) and any(equal.values()):
            rate *= _MARGIN
        if rate > best_rate:
            best_rate, plan = rate, equal
    return {slot: count for slot, count in plan.items() if count}


def _equal_runs(replies: Mapping[int, Decode], room: int) -> Iterator[dict[int, int]]:
    """The plans that give several replies one number of tokens. Only then does each attend to its own cells alone."""
    if len(replies) == 1:
        return
    shortest = max(reply.pending for reply in replies.values())
    longest = min(reply.pending + max(reply.room, len(reply.probs)) for reply in replies.values())
    useful = max(reply.pending + len(reply.probs) for reply in replies.values())
    for size in range(shortest, min(longest, useful) + 1):
        plan = {slot: size - reply.pending for slot, reply in replies.items()}
        if sum(plan.values()) > room:
            return
        yield plan


def plan_guesses(
    replies: Mapping[int, Decode],
    guessing: Collection[int],
    costs: CostModel,
    guess_seconds: Callable[[int], float],
    rollback: Rollback | None = None,
) -> int:
    """How many tokens it pays to guess for the slots in `guessing`, whose `probs` are the odds of those guesses.

    The other replies have their drafts already.
    """
    if not costs.is_sure(sum(reply.pending for reply in replies.values())):
        return 0

    lengths = range(1, max(len(replies[slot].probs) for slot in guessing) + 1)
    if len(guessing) == len(replies):
        without = _rate(replies, dict.fromkeys(replies, 0), costs, rollback)
    else:
        unguessed = {slot: reply._replace(probs=()) if slot in guessing else reply for slot, reply in replies.items()}
        without = max(_best_rate(unguessed, length, costs, rollback) for length in (0, *lengths))
    best, best_rate = 0, 0.0
    for length in lengths:
        rate = _best_rate(replies, length, costs, rollback, guess_seconds(length))
        if rate > best_rate:
            best, best_rate = length, rate
        elif length - best >= _LOOK_PAST:
            break
    return best if best_rate > _MARGIN * without else 0


def _best_rate(
    replies: Mapping[int, Decode], length: int, costs: CostModel, rollback: Rollback | None, before: float = 0.0
) -> float:
    """With drafts of at most `length` tokens, the shorter of which are padded if that is better."""
    plan = {slot: min(length, len(reply.probs)) for slot, reply in replies.items()}
    rate = _rate(replies, plan, costs, rollback, before)
    if min(plan.values()) < length <= min(max(reply.room, len(reply.probs)) for reply in replies.values()):
        return max(rate, _rate(replies, dict.fromkeys(replies, length), costs, rollback, before))
    return rate


def fixed_length(replies: Collection[Decode], rollback: Rollback | None = None) -> int:
    """A length for all drafts in a batch that depends only on their odds.

    The more replies share a pass over the weights, the less a draft can save, and the surer it must be.
    """

    def length(reply: Decode) -> int:
        free = len(reply.probs) if rollback is None else rollback.undoable - reply.pending
        risks = (_FIXED_RISK if place < free else _FIXED_RISK_WITH_COPY for place in itertools.count())
        sure = (1 - probs <= risk / len(replies) for probs, risk in zip(reply.probs, risks, strict=False))
        return sum(itertools.takewhile(bool, sure))

    return min(map(length, replies))


def level_drafts(plan: Mapping[int, int]) -> dict[int, int]:
    """Cut a plan to drafts of one length, keeping as many tokens as that allows.

    With a recurrent state, or a window whose cells are scarce or split, libllama divides a call wherever one
    sequence's tokens end. Each part is another pass over the weights. Worse, the later part of a divided draft may
    overwrite the window's edge, which is needed again if the draft is wrong.
    """
    length = max(plan.values(), key=lambda length: length * sum(count >= length for count in plan.values()))
    return {slot: length for slot, count in plan.items() if count >= length}


def _rate(
    replies: Mapping[int, Decode],
    plan: Mapping[int, int],
    costs: CostModel,
    rollback: Rollback | None,
    before: float = 0.0,
) -> float:
    """The expected tokens a second of a decode with these drafts, which take the seconds `before` to guess."""
    sizes = [reply.pending + plan[slot] for slot, reply in replies.items()]
    held = [reply.held for reply in replies.values()]
    if rollback and min(sizes) < max(sizes):
        seconds = sum(itertools.starmap(costs.seconds, passes(held, sizes)))
    else:
        seconds = _pass_seconds(held, sizes, costs)
    if any(plan.values()):
        seconds += costs.aftermath
    if rollback:
        seconds += sum(_undoing_seconds(reply, plan[slot], costs, rollback) for slot, reply in replies.items())
    return sum(1 + sum(reply.probs[: plan[slot]]) for slot, reply in replies.items()) / (before + seconds)


def _pass_seconds(held: Sequence[int], sizes: Sequence[int], costs: CostModel) -> float:
    tokens, depth = sum(sizes), attended(held, sizes)
    seconds = costs.seconds(tokens, depth)
    # A GPU's costs level off where no line through the smaller sizes says so. Only trying the next size finds that out.
    if len(sizes) > 1 and min(sizes) > 1 and not costs.is_sure(tokens) and costs.is_sure(tokens - len(sizes)):
        return min(seconds, (seconds + costs.seconds(tokens - len(sizes), depth)) / 2)
    return seconds


def _undoing_seconds(reply: Decode, drafted: int, costs: CostModel, rollback: Rollback) -> float:
    """The state is saved. If any of the draft is wrong, it is loaded, and what was right is evaluated again."""
    if not drafted or reply.pending + drafted <= rollback.undoable:
        return 0.0
    again = rollback.copy_seconds + costs.seconds(reply.pending + drafted // 2, reply.held)
    all_right = reply.probs[drafted - 1] if drafted <= len(reply.probs) else 0.0
    return rollback.copy_seconds + (1 - all_right) * again
