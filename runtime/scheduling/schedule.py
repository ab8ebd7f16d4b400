"""The order of work, as a pure function. Where a job's cells come from is up to `runtime.cache.admission`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto

from msgspec import Struct

from runtime.cache.policy import IdleSlot, choose_slot
from runtime.scheduling import batching
from runtime.scheduling.costs import CostModel
from runtime.scheduling.state import RUNNING, WAITING_FOR_CELLS, BatchLimits, DeviceProfile, JobState, ScheduledJob

# Probabilities that one batch may report. Every stream waits while they are gathered.
_SCORED_AT_ONCE = 8192


class BatchKind(IntEnum):
    """The kinds take turns in this order. libllama is much slower on a batch that mixes them."""

    PREFILL = auto()
    SCORE = auto()  # a prefill with logits for every token
    DECODE = auto()
    EMBED = auto()


class BatchItem(Struct, frozen=True):
    """A job's next `count` pending tokens and then `drafted` of its draft. The last `outputs` get a row of output."""

    job: ScheduledJob
    count: int
    drafted: int = 0
    outputs: int = 0


class Batch(Struct, frozen=True):
    """`depth` is the number of cells that each token attends to. `passed` has the prompts' new counts, by slot."""

    kind: BatchKind
    items: Sequence[BatchItem]
    tokens: int
    depth: float
    passed: Mapping[int, int]


class EngineState(Struct, frozen=True, kw_only=True):
    """`queue` and `active`, the jobs that have a slot, are oldest first. `free` has the slots that may be given out.

    `pool_full` says that the last batch found no room, and `evictable` is then the idle slot that would lose least.
    `crowded` says that a job was parked, and no cells have come free since.
    """

    queue: Iterable[ScheduledJob]
    active: Sequence[ScheduledJob]
    free: Mapping[int, IdleSlot]
    n_slots: int
    limits: BatchLimits
    costs: Mapping[BatchKind, CostModel]
    last: BatchKind = BatchKind.EMBED
    pool_full: bool = False
    evictable: int | None = None
    crowded: bool = False


class Plan(Struct, frozen=True, kw_only=True):
    """The batch runs only if nothing else in the plan changes anything; otherwise the engine plans again.

    The jobs in `admit` are given cells in this order, until one finds no room.
    """

    evict: int | None = None
    park: ScheduledJob | None = None
    start: Sequence[tuple[ScheduledJob, int]] = ()
    admit: Sequence[ScheduledJob] = ()
    batch: Batch | None = None


def cost_models(device: DeviceProfile) -> dict[BatchKind, CostModel]:
    return {kind: CostModel(device, hopeful=kind is BatchKind.DECODE) for kind in BatchKind}


def schedule(state: EngineState) -> Plan:
    if state.pool_full:
        return _make_room(state)
    if state.free and (start := _assign_slots(state)):
        return Plan(start=start)
    # Cells only come free when a job ends. Letting one in before that would only park it again.
    admit = [] if state.crowded else [job for job in state.active if job.state in WAITING_FOR_CELLS]
    return Plan(admit=admit, batch=_next_batch(state))


def _make_room(state: EngineState) -> Plan:
    if state.evictable is not None:
        return Plan(evict=state.evictable)
    *older, youngest = (job for job in state.active if job.state in RUNNING)
    assert older, "a job that runs alone fits the pool"
    return Plan(park=youngest)


def _assign_slots(state: EngineState) -> list[tuple[ScheduledJob, int]]:
    """In order of arrival. A job that waits for a certain slot holds up nobody."""
    free, start = dict(state.free), []
    for job in state.queue:
        if not free:
            break
        slot = job.job.id_slot % state.n_slots if job.job.id_slot >= 0 else choose_slot(free, job.prompt)
        if free.pop(slot, None):
            start.append((job, slot))
    return start


def _next_batch(state: EngineState) -> Batch | None:
    ready: dict[BatchKind, list[ScheduledJob]] = {}
    if replies := [job for job in state.active if job.state is JobState.DECODE]:
        ready[BatchKind.DECODE] = replies
    for job in state.active:
        if job.state is JobState.PREFILL:
            scored = job.job.unscored and not job.generated
            kind = BatchKind.EMBED if job.job.embed else BatchKind.SCORE if scored else BatchKind.PREFILL
            ready.setdefault(kind, []).append(job)
    if not ready:
        return None
    kind = min([kind for kind in ready if kind > state.last] or ready)
    return _BUILDERS[kind](kind, ready[kind], state)


def _prefill(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    """A prompt's last token is left to a decode."""
    limits, scoring = state.limits, kind is BatchKind.SCORE
    prompts = {}
    for job in jobs:
        ready = min((mark - job.held for mark in job.marks if mark > job.held), default=job.pending)
        prompts[job.slot] = batching.Prefill(job.held, job.pending - 1, min(ready, job.pending - 1), job.passed)
    reading = any(job.job.stream and job.generated and job.state is JobState.DECODE for job in state.active)
    budget = batching.chunk_size(
        state.costs[kind], prompts[batching.prefill_order(prompts)[0]], limits, reading=reading
    )
    if scoring:
        budget = min(budget, limits.n_outputs, _SCORED_AT_ONCE // max(job.job.params.n_probs or 1 for job in jobs))
    counts = batching.plan_prefill(prompts, budget, limits.device.tile)
    items = [BatchItem(job, count, 0, count * scoring) for job in jobs if (count := counts.get(job.slot))]
    return _batch(kind, items, batching.passed_after(prompts, counts))


def _decode(kind: BatchKind, jobs: list[ScheduledJob], state: EngineState) -> Batch:
    limits, drafts = state.limits, {}
    if any(job.draft.tokens for job in jobs):
        replies = {job.slot: batching.Decode(job.held, job.pending, job.draft.probs) for job in jobs}
        # A sliding window can only take back what one physical batch added.
        room = min(limits.n_ubatch - sum(job.pending for job in jobs), limits.n_outputs - len(jobs))
        drafts = batching.plan_drafts(replies, state.costs[kind], max(room, 0))
        drafts = batching.level_drafts(drafts, replies) if limits.level_drafts else drafts
    return _batch(kind, [BatchItem(job, job.pending, (n := drafts.get(job.slot, 0)), 1 + n) for job in jobs], {})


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
