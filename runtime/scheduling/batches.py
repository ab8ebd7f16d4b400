"""The next batch: its adapters, its kind and its jobs."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from runtime.scheduling import batching
from runtime.scheduling.drafts import Decode, level_drafts, plan_drafts
from runtime.scheduling.plan import Batch, BatchItem, BatchKind, EngineState
from runtime.scheduling.shares import prefill_ranks
from runtime.scheduling.state import JobState, ScheduledJob

# Probabilities that one batch may report. Every stream waits while they are gathered.
_SCORED_AT_ONCE = 8192


def next_batch(state: EngineState) -> Batch | None:
    jobs = [job for job in state.active if job.state is JobState.DECODE or job.state is JobState.PREFILL]
    if not jobs:
        return None
    ready: dict[BatchKind, list[ScheduledJob]] = {}
    for job in _of_one_adapter_set(jobs, state) if state.adapters else jobs:
        ready.setdefault(BatchKind.DECODE if job.state is JobState.DECODE else _prompt_kind(job), []).append(job)
    kind = min([kind for kind in ready if kind > state.last] or ready)
    return _BUILDERS[kind](kind, ready[kind], state)


def _of_one_adapter_set(jobs: list[ScheduledJob], state: EngineState) -> list[ScheduledJob]:
    """Adapters apply to a whole batch, and a change takes time. So the sets take turns, the longest waiting first."""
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
    """A prompt's last token is left to a decode. A call holds tokens or one chunk's embeddings."""
    ranks, prompts = prefill_ranks(state.accounts, {job.job.share for job in jobs}), {}
    for job in jobs:
        stops = [*job.marks, job.held + job.pending - 1, *((job.chunk.start, job.chunk.end) if job.chunk else ())]
        ready = min(stop for stop in stops if stop > job.held) - job.held
        prompts[job.slot] = batching.Prefill(job.held, job.pending - 1, ready, job.passed, ranks[job.job.share])
    return prompts


def _prefill(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    limits, scoring, prompts = state.limits, kind is BatchKind.SCORE, _prompts(jobs, state)
    slot = batching.prefill_order(prompts)[0]
    first = next(job for job in jobs if job.slot == slot)
    decoding = [job for job in state.active if job.state is JobState.DECODE]
    reading = any(job.job.stream and job.generated for job in decoding)
    budget = batching.chunk_size(state.costs[kind], prompts[slot], limits, reading=reading)
    # Replies with other adapters cannot run ahead in this turn.
    if reading and state.last is BatchKind.DECODE and all(job.job.adapters == first.job.adapters for job in decoding):
        joined = 1 if scoring else batching.joined_chunks(state.costs[kind], prompts[slot], budget, limits)
        if state.ahead + 1 < joined:
            return replace(_decode(BatchKind.DECODE, decoding, state), early=True)
        budget *= joined
    if first.chunk and first.at_media:
        jobs, budget = [first], budget if first.chunk.causal else first.chunk.cells
    else:
        jobs = [job for job in jobs if not job.at_media]
    if scoring:
        budget = min(budget, limits.n_outputs, _SCORED_AT_ONCE // max(job.job.params.n_probs or 1 for job in jobs))
    counts = batching.plan_prefill({job.slot: prompts[job.slot] for job in jobs}, budget, limits.device.tile)
    items = [BatchItem(job, count, 0, count * scoring) for job in jobs if (count := counts.get(job.slot))]
    return _batch(kind, items, batching.passed_after(prompts, counts))


def _decode(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    limits, drafts = state.limits, {}
    if any(job.draft.tokens for job in jobs):
        replies = {job.slot: Decode(job.held, job.pending, job.draft.probs) for job in jobs}
        # A sliding window can only take back what one physical batch added.
        room = min(limits.n_ubatch - sum(job.pending for job in jobs), limits.n_outputs - len(jobs))
        drafts = plan_drafts(replies, state.costs[kind], max(room, 0), limits.rollback)
        drafts = level_drafts(drafts, replies) if limits.level_drafts else drafts
    batch = _batch(kind, [BatchItem(job, job.pending, (n := drafts.get(job.slot, 0)), 1 + n) for job in jobs], {})
    if not (drafts and limits.rollback and limits.rollback.undoable > 1):
        return batch
    # Drafts go last. A later physical batch may move a recurrent state, and libllama leaves its snapshots behind.
    return replace(batch, items=sorted(batch.items, key=lambda item: item.drafted))


def _embed(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    budget = min(state.limits.n_ubatch, state.limits.device.embedding_tokens)
    slots = batching.plan_embeddings({job.slot: job.pending for job in jobs}, budget)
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
