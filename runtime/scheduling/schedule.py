"""The order of work, as a pure function. Where a job's cells come from is up to `runtime.cache.admission`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from runtime.cache.policy import IdleSlot, choose_slot
from runtime.request.job import Share
from runtime.scheduling.batches import next_batch
from runtime.scheduling.plan import Batch, BatchKind, EngineState, StepPlan
from runtime.scheduling.queue import JobQueue
from runtime.scheduling.shares import PROMPT_TOKEN, Turns
from runtime.scheduling.state import RUNNING, WAITING_FOR_CELLS, JobState, ScheduledJob


def is_backfill_turn(queue: JobQueue, active: Iterable[ScheduledJob]) -> bool:
    """Whether there are backfill jobs, and no others. The jobs that have slots are always of one rank."""
    if queue.ordinary:
        return False
    first = next(iter(active), None)
    return first.job.share.backfill if first else bool(queue.backfill)


def schedule(state: EngineState) -> StepPlan:
    if state.active and state.active[0].job.share.backfill and not state.backfill:
        return StepPlan(set_aside=state.active)
    if state.pool_full:
        return _make_room(state)
    if state.queue:
        if state.free and (start := _assign_slots(state)):
            return StepPlan(start=start)
        if preempted := _job_to_preempt(state):
            return StepPlan(preempt=preempted)
    if not (waiting := [job for job in state.active if job.state in WAITING_FOR_CELLS]):
        return StepPlan(batch=next_batch(state))
    running = [job for job in state.active if job.state in RUNNING]
    turns = Turns(state.accounts, (job.job.share for job in running))
    waiting.sort(key=lambda job: turns.rank(job.job.share))
    short = [job.job.share for job in waiting if job.short_of_cells]
    if short and (parked := _pick_victim(turns, short[:1], running)):
        return StepPlan(park=parked)
    if state.crowded and (running or state.protecting):
        # Cells only come free when a job ends or a protection expires. A job that is admitted before that would be
        # parked again at once, unless it outranks a running one.
        waiting = [job for job in waiting if _pick_victim(turns, [job.job.share], running)]
    return StepPlan(admit=waiting, batch=next_batch(state))


def repeats(plan: StepPlan, batch: Batch, n_active: int) -> bool:
    """Whether the plan is to evaluate one token of each of the batch's replies, and no other job has a slot."""
    planned = plan.batch
    if not planned or planned.kind is not BatchKind.DECODE:
        return False
    return planned.tokens == len(planned.items) == len(batch.items) == n_active


def charge(state: EngineState, batch: Batch) -> None:
    """Add the tokens of a batch that has run to its callers' accounts."""
    price = 1.0 if batch.kind is BatchKind.DECODE else PROMPT_TOKEN
    tokens: dict[Share, float] = {}
    for item in batch.items:
        share = item.job.job.share
        tokens[share] = tokens.get(share, 0.0) + price * (item.count + item.drafted)
    waiting = [job.job.share for job in state.active if job.state in WAITING_FOR_CELLS]
    limited: set[str] = set()
    if state.queue:
        waiting += _wanting_any_slot(state.queue)
        if capped := [share for share in state.queue if share.max_running]:
            turns = Turns(state.accounts, (job.job.share for job in state.active))
            limited = {share.owner for share in capped if turns.at_limit(share)}
    state.accounts.charge(tokens, waiting, limited)


def _make_room(state: EngineState) -> StepPlan:
    """Free cells in a full pool: evict an idle sequence, or else park the newest job of the most served caller."""
    if state.evictable is not None:
        return StepPlan(evict=state.evictable)
    running = [job for job in state.active if job.state in RUNNING]
    assert len(running) > 1 or state.protecting, "a job that runs alone fits the pool"
    turns = Turns(state.accounts, (job.job.share for job in running))
    return StepPlan(park=max(reversed(running), key=lambda job: turns.rank(job.job.share)), crowded=True)


def _assign_slots(state: EngineState) -> list[tuple[ScheduledJob, int]]:
    """Give free slots to queued jobs. Callers take turns, and each caller's jobs go in order of arrival.

    A job that asks for a particular slot does not hold up others while that slot is busy.
    """
    free, start = dict(state.free), []
    turns = Turns(state.accounts, (job.job.share for job in state.active))

    def can_start(job: ScheduledJob) -> bool:
        if job.job.id_slot >= 0:
            return job.job.id_slot % state.n_slots in free
        return any(not idle.protected for idle in free.values()) or _own_slot(job, free) is not None

    startable = {share: filter(can_start, jobs.values()) for share, jobs in state.queue.items()}
    heads = {share: job for share, jobs in startable.items() if (job := next(jobs, None))}
    while free and heads:
        share = min(heads, key=lambda share: (turns.rank(share), heads[share].id))
        job = heads.pop(share)
        if turns.at_limit(share):
            continue
        if can_start(job):
            slot = job.job.id_slot % state.n_slots if job.job.id_slot >= 0 else _best_slot(job, free)
            del free[slot]
            start.append((job, slot))
            turns.hold(share)
        if following := next(startable[share], None):
            heads[share] = following
    return start


def _best_slot(job: ScheduledJob, free: Mapping[int, IdleSlot]) -> int:
    if (own := _own_slot(job, free)) is not None:
        return own
    return choose_slot({slot: idle for slot, idle in free.items() if not idle.protected}, job.prompt)


def _own_slot(job: ScheduledJob, free: Mapping[int, IdleSlot]) -> int | None:
    """For a next turn, return the slot that holds its conversation. The job may take it even if it is protected."""
    if job.job.purpose != "next_turn":
        return None
    follows = job.job.follows
    ours = {slot: idle.key for slot, idle in free.items() if len(idle.key) and idle.key.tenant == job.prompt.tenant}
    for slot, held in ours.items():
        if held.tokens.startswith(follows) and 4 * held.anchor <= len(follows):
            return slot
    # A job that was set aside has left the start of its prompt.
    begun = (slot for slot, held in ours.items() if job.prompt.tokens.startswith(held.tokens))
    return max(begun, key=lambda slot: len(ours[slot]), default=None)


def _job_to_preempt(state: EngineState) -> ScheduledJob | None:
    if len(state.queue) == 1 and all(job.job.share in state.queue for job in state.active):
        return None
    turns = Turns(state.accounts, (job.job.share for job in state.active))
    candidates = [job for job in state.active if job.slot not in state.kept]
    return _pick_victim(turns, _wanting_any_slot(state.queue), candidates, slots=True)


def _wanting_any_slot(queue: Mapping[Share, Mapping[int, ScheduledJob]]) -> Iterator[Share]:
    """Yield the callers who have a queued job that does not ask for a particular slot."""
    return (share for share, jobs in queue.items() if any(job.job.id_slot < 0 for job in jobs.values()))


def _pick_victim(
    turns: Turns, waiters: Iterable[Share], holders: Sequence[ScheduledJob], *, slots: bool = False
) -> ScheduledJob | None:
    """Pick the job to park, or with `slots` the job to preempt. Return None if none has to give way.

    Only a job whose caller is outranked by a waiting one qualifies. Prefer the caller who has been served most, then
    the job with the fewest cells, and then the newest.
    """
    in_turn = sorted(waiters, key=turns.rank)
    first = next((share for share in in_turn if not (slots and turns.at_limit(share))), None)
    # A job is compared with the first waiter of all, and with the first waiter of its own owner.
    first_by_owner = {share.owner: share for share in reversed(in_turn)}

    def cells(job: ScheduledJob) -> int:
        return job.held if job.state in RUNNING else 0

    def gives_way(job: ScheduledJob) -> bool:
        if job.job.embed or job.state in (JobState.STARTING, JobState.LOADING, JobState.BLOCKED):
            return False
        if job.state in RUNNING and job.held < job.protected:
            return False
        share = job.job.share
        rivals = first, first_by_owner.get(share.owner)
        return any(rival and turns.outranks(rival, share, cells(job)) for rival in rivals)

    outranked = filter(gives_way, reversed(holders))
    return max(outranked, key=lambda job: (turns.rank(job.job.share), -cells(job)), default=None)
