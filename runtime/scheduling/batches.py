"""The next batch: its adapters, its kind and its jobs."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from runtime.scheduling import batching
from runtime.scheduling.costs import CostModel
from runtime.scheduling.drafts import Decode, fixed_length, plan_drafts
from runtime.scheduling.plan import Batch, BatchItem, BatchKind, EngineState
from runtime.scheduling.shares import prefill_ranks
from runtime.scheduling.state import BatchLimits, JobState, ScheduledJob
from runtime.speculation.drafting import is_seeded

# Probabilities that one batch may report. Every stream waits while they are gathered.
_SCORED_AT_ONCE = 8192


def next_batch(state: EngineState) -> Batch | None:
    jobs = [job for job in state.active if job.state is JobState.DECODE or job.state is JobState.PREFILL]
    if not jobs:
        return None
    ready: dict[BatchKind, list[ScheduledJob]] = {}
    for job in _of_one_adapter_set(jobs, state) if state.adapters else jobs:
        ready.setdefault(BatchKind.DECODE if job.state is JobState.DECODE else _prompt_kind(job), []).append(job)
    # The kinds take turns: the next after the last one that ran, or else the first again.
    kind = min([kind for kind in ready if kind > state.last] or ready)
    return _BUILDERS[kind](kind, ready[kind], state)


def _of_one_adapter_set(jobs: list[ScheduledJob], state: EngineState) -> list[ScheduledJob]:
    """Return the jobs of the adapter set whose turn it is.

    Adapters apply to a whole batch, and changing them takes time. So the sets take turns, the longest waiting first.
    """
    sets, chosen = dict.fromkeys(job.job.adapters for job in jobs), state.adapters[-1]
    if state.turn_over or chosen not in sets:
        order = {adapters: place for place, adapters in enumerate(state.adapters)}
        chosen = min(sets, key=lambda adapters: order.get(adapters, -1))
    return [job for job in jobs if job.job.adapters == chosen]


def _prompt_kind(job: ScheduledJob) -> BatchKind:
    if job.job.embed:
        return BatchKind.EMBED
    return BatchKind.SCORE if job.job.unscored and not job.generated else BatchKind.PREFILL


def _prompts(jobs: list[ScheduledJob], state: EngineState) -> dict[int, batching.Prefill]:
    """Describe each job's prompt, and how many of its tokens may go into the next call.

    A call stops at a checkpoint's mark, before the last token, which is left to a decode, and at either end of a
    picture or a clip, since it holds either tokens or embeddings.
    """
    ranks, prompts = prefill_ranks(state.accounts, {job.job.share for job in jobs}), {}
    for job in jobs:
        stops = [*job.marks, job.held + job.pending - 1, *((job.chunk.start, job.chunk.end) if job.chunk else ())]
        ready = min(stop for stop in stops if stop > job.held) - job.held
        prompts[job.slot] = batching.Prefill(job.held, job.pending - 1, ready, job.passed, ranks[job.job.share])
    return prompts


def _prefill(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    """A chunk of the prompts, or an early decode if readers do not yet have enough tokens to last through it."""
    costs, limits = state.costs[kind], state.limits
    if state.backfill:
        are_guesses = all(job.job.purpose == "next_turn" for job in jobs)
        return _chunk(kind, jobs, state, _next_turn_chunk if are_guesses else _backfill_chunk)
    decoding = [job for job in state.active if job.state is JobState.DECODE]
    if not any(job.job.stream and job.generated for job in decoding):
        return _chunk(kind, jobs, state, batching.unwatched_chunk)
    # Replies with other adapters cannot run in this turn, and another kind of batch would use up their early tokens.
    if state.last is not BatchKind.DECODE or any(job.job.adapters != jobs[0].job.adapters for job in decoding):
        return _chunk(kind, jobs, state, batching.pausing_chunk)
    chunk, decode = _chunk(kind, jobs, state, batching.covered_chunk), _decode(BatchKind.DECODE, decoding, state)
    chunk_seconds = costs.cautious_seconds(chunk.tokens, chunk.depth)
    decode_seconds = state.costs[BatchKind.DECODE].seconds(decode.tokens, decode.depth)
    tile_seconds = costs.cautious_seconds(limits.device.tile, chunk.depth)
    steps = batching.covering_steps(chunk_seconds, tile_seconds, decode_seconds, limits)
    gap = decode_seconds + batching.OVERRUN * chunk_seconds / steps
    return replace(decode, early=True, gap=gap) if state.ahead + 1 < steps else replace(chunk, gap=gap)


def _backfill_chunk(costs: CostModel, depth: int, limits: BatchLimits) -> int:
    """A request that arrives has to wait for the chunk, so it is no larger than efficiency needs."""
    return limits.efficient_chunk


def _next_turn_chunk(costs: CostModel, depth: int, limits: BatchLimits) -> int:
    """An efficient chunk takes seconds on a slow device, and nobody has asked for these tokens."""
    return min(batching.pausing_chunk(costs, depth, limits), limits.efficient_chunk)


def _chunk(
    kind: BatchKind, jobs: list[ScheduledJob], state: EngineState, size: Callable[[CostModel, int, BatchLimits], int]
) -> Batch:
    """Return a batch of prompt tokens. `size` gives the number of tokens to aim for."""
    costs, limits = state.costs[kind], state.limits
    scoring = kind is BatchKind.SCORE
    prompts = _prompts(jobs, state)
    slot = batching.prefill_order(prompts)[0]
    first = next(job for job in jobs if job.slot == slot)
    jobs = [first] if first.at_media else [job for job in jobs if not job.at_media]
    ready = sum(prompts[job.slot].ready for job in jobs)
    budget = batching.fitted_chunk(size(costs, first.held, limits), ready, costs, first.held, limits)
    if first.chunk and first.at_media and not first.chunk.causal:
        budget = first.chunk.cells
    if scoring:
        budget = min(budget, limits.n_outputs, _SCORED_AT_ONCE // max(job.job.params.n_probs or 1 for job in jobs))
    counts = batching.plan_prefill({job.slot: prompts[job.slot] for job in jobs}, budget, limits.device)
    items = [BatchItem(job, count, outputs=count if scoring else 0) for job in jobs if (count := counts.get(job.slot))]
    return _batch(kind, items, batching.passed_after(prompts, counts))


def _decode(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    limits = state.limits
    drafts: dict[int, int] = {}
    passed: dict[int, int] = {}
    # A sliding window can only take back what one physical batch added.
    most = limits.n_ubatch
    pending = sum(job.pending for job in jobs)
    if batching.upload_is_wasteful(max(pending, limits.host_tokens + 1), state.costs[BatchKind.PREFILL], 0, limits):
        most = min(most, limits.host_tokens)
        jobs, passed = _longest_waiting(jobs, most)
    if any(job.draft.tokens for job in jobs):
        drafts = _drafts(jobs, most, state)
    items = []
    for job in jobs:
        drafted = drafts.get(job.slot, 0)
        items.append(BatchItem(job, job.pending, drafted, outputs=1 + drafted))
    batch = _batch(kind, items, passed)
    if limits.rollback and len({item.count + item.drafted for item in items}) > 1:
        batch = replace(batch, divided=True)
    if not (drafts and limits.rollback and limits.rollback.undoable > 1):
        return batch
    # Drafts go last. A later physical batch may move a recurrent state, and libllama leaves its snapshots behind.
    return replace(batch, items=sorted(batch.items, key=lambda item: item.drafted))


def _drafts(jobs: list[ScheduledJob], most: int, state: EngineState) -> dict[int, int]:
    """How many draft tokens each reply adds to a decode of at most so many tokens."""
    limits = state.limits
    if limits.level_drafts and any(job.pending > 1 for job in jobs):
        return {}
    replies = {job.slot: Decode(job.held, job.pending, job.draft.probs, job.draft_room) for job in jobs}
    seeded = all(is_seeded(job.job.params) for job in jobs)
    if seeded and limits.host_tokens:
        most = min(most, limits.host_tokens)
    room = max(min(most - sum(job.pending for job in jobs), limits.n_outputs - len(jobs)), 0)
    if seeded:
        length = min(fixed_length(replies.values(), limits.rollback), room // len(jobs))
        return dict.fromkeys(replies, length) if length else {}
    return plan_drafts(replies, state.costs[BatchKind.DECODE], room, limits.rollback, level=limits.level_drafts)


def _longest_waiting(jobs: list[ScheduledJob], budget: int) -> tuple[list[ScheduledJob], dict[int, int]]:
    """The replies that go into a decode of `budget` tokens, and each reply's `passed` once that has run."""
    pending = {job.slot: job.pending for job in sorted(jobs, key=lambda job: -job.passed)}
    slots = set(batching.plan_whole(pending, budget))
    tokens = sum(pending[slot] for slot in slots)
    passed = {job.slot: 0 if job.slot in slots else job.passed + tokens for job in jobs}
    return [job for job in jobs if job.slot in slots], passed


def _embed(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    budget = min(state.limits.n_ubatch, state.limits.device.embedding_tokens)
    slots = batching.plan_whole({job.slot: job.pending for job in jobs}, budget)
    return _batch(kind, [BatchItem(job, job.pending, 0, job.pending) for job in jobs if job.slot in slots], {})


def _batch(kind: BatchKind, items: list[BatchItem], passed: Mapping[int, int]) -> Batch:
    # A split pool and a recurrent state only batch sequences that come in the order of their ids.
    items.sort(key=lambda item: item.job.slot)
    sizes = [item.count + item.drafted for item in items]
    return Batch(kind, items, sum(sizes), batching.attended([item.job.held for item in items], sizes), passed)


_BUILDERS: dict[BatchKind, Callable[[BatchKind, list[ScheduledJob], EngineState], Batch]] = {
    BatchKind.PREFILL: _prefill,
    BatchKind.SCORE: _prefill,
    BatchKind.DECODE: _decode,
    BatchKind.EMBED: _embed,
}
