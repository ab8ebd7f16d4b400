"""Gives a job its cells, filled with as much of its prompt as the pool, RAM or the disk holds."""

import dataclasses
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from runtime.cache.entry import WORTHWHILE, PrefixKey
from runtime.cache.loading import Interrupted, Loading
from runtime.cache.next_turns import NextTurnLedger
from runtime.cache.policy import checkpoint_marks, clip, common_prefix, count_cells
from runtime.cache.pool import Pool
from runtime.cache.routes import CacheMatch, Route, common_with, find_route
from runtime.cache.sequence import Adopt, LoadFailed, SequenceView
from runtime.request.events import CacheReport
from runtime.request.job import Job
from runtime.request.media import whole_chunks

# Cells left free for each running reply, so that an admission is not followed at once by a parking.
_HEADROOM = 16
# With this many tokens to evaluate, it pays to wait for a listing of the disk cache, where another server may have
# stored them.
_WORTH_LISTING_DISK = 256
# A job waits for another to evaluate their common prefix only if that saves enough tokens. On a CPU this many already
# take longer than the extra call to libllama that the waiting causes.
_WORTH_WAITING_ON_CPU = 8


class WaitCause(Enum):
    """Why an allocation has not been met yet. Only ROOM holds up the allocations behind it."""

    ROOM = auto()  # the pool has too few free cells
    LEADER = auto()  # another job, its leader, is evaluating or loading a prefix that it can then share
    STORE = auto()  # the disk is being listed, or cells that it will replace are being saved
    LOADING = auto()  # it has its cells, and they are being filled


@dataclass(eq=False)
class Allocation:
    """A job's need for `sequence` to hold `wanted`: all its tokens but the last, whose logits it samples from."""

    sequence: SequenceView
    wanted: PrefixKey
    job: Job
    may_reuse: bool  # whether it may take cached tokens
    marks: set[int] = field(default_factory=set)  # the lengths at which its prefill stops for a checkpoint
    junctions: set[int] = field(default_factory=set)  # the marks at which other prompts diverge from this one
    met: bool = False  # whether it has been given its cells, which may still be loading
    cached: int = 0  # how many of its tokens were cached
    from_memory: int = 0  # those of them that were in the pool or in RAM
    listed_disk: bool = False  # whether it has had its one chance to wait for a listing of the disk
    load_cells: bool = True  # false after an interrupted loading, so that it makes do with what the pool has
    loading: tuple[CacheMatch, Loading] | None = None
    sources: CacheReport | None = None  # where its tokens had come from when a loading was interrupted
    last_wait: tuple[WaitCause, int] | None = None  # why it had to wait, and the count of changes at that time
    leader: tuple["Allocation", int] | None = field(default=None, repr=False)  # and the length of the common prefix

    def is_heading_for(self, position: int) -> bool:
        """Whether it has its cells, and is still loading or has yet to evaluate the tokens up to `position`."""
        return self.met and (bool(self.loading) or len(self.sequence) < position)


class Admission:
    def __init__(self, pool: Pool, prefill_seconds: Callable[[int, float], float]) -> None:
        """`prefill_seconds` estimates a prefill from its tokens and its depth."""
        self._pool, self._store, self._prefill_seconds = pool, pool.store, prefill_seconds
        shares_freely = pool.context.can_share and not pool.needs_checkpoints
        self._worth_waiting = _WORTH_WAITING_ON_CPU if shares_freely and not pool.context.model.devices else WORTHWHILE
        self.next_turns = NextTurnLedger()
        self._changes = 0
        self._allocations: list[Allocation] = []

    def open(self, sequence: SequenceView, job: Job, wanted: PrefixKey) -> Allocation:
        """Register a job's need for cells. `meet` then tries to give them, and `release` ends the allocation."""
        has_generated = len(wanted) >= len(job.tokens)
        # Every token of an input to embed, or of a prompt to score, needs an output, and cached cells give none.
        needs_all_outputs = job.embed or job.unscored
        may_reuse = has_generated or (job.params.cache_prompt and not needs_all_outputs)
        if job.purpose == "next_turn" and (rewritten := self._pool.as_rewritten(wanted)):
            wanted = rewritten
        elif len(wanted) >= WORTHWHILE and not job.embed and self._pool.arrive(wanted):
            wanted = _as_returned(wanted)
        if job.suspect:
            # The job was running when the engine crashed more than once, and its stored cells may be the cause.
            path = self._pool.path(wanted)
            self._store.forget([*self._store.cover(path, 0).segments, *self._store.checkpoints(path)])
        self._allocations.append(Allocation(sequence, wanted, job, may_reuse))
        return self._allocations[-1]

    def release(self, allocation: Allocation) -> None:
        self._allocations.remove(allocation)
        if allocation.met and not allocation.loading:
            self._store.age(len(allocation.sequence) - allocation.from_memory, allocation.wanted.reuse)
            if allocation.job.purpose == "next_turn":
                self.next_turns.note_evaluated(allocation.job, allocation.cached, len(allocation.sequence))
        self._reset(allocation)

    def meet(self, allocation: Allocation) -> CacheReport | WaitCause:
        """Try to give an allocation its cells. Return what it got from the cache, or why it must wait.

        One that waits is tried again only after something that it waits for has changed.
        """
        if allocation.leader:
            leader, common = allocation.leader
            if leader.is_heading_for(common):
                return WaitCause.LEADER
        if allocation.last_wait:
            reason, changes_then = allocation.last_wait
            if changes_then == self._changes + self._store.version:
                return reason
        allocation.leader = allocation.last_wait = None
        version = self._store.version
        outcome = self._meet(allocation)
        if outcome in (WaitCause.ROOM, WaitCause.STORE):
            allocation.last_wait = outcome, self._changes + version
        return outcome

    def mark_fork(self, allocation: Allocation, later: PrefixKey) -> None:
        """Have the prefill take a checkpoint where `later`, a prompt that is still queued, diverges from this one."""
        wanted = allocation.wanted
        if self._pool.archive.takes_checkpoints and later.tenant == wanted.tenant:
            common = whole_chunks(wanted.tokens, common_prefix(wanted.tokens, later.tokens))
            if common - len(allocation.sequence) >= WORTHWHILE:
                allocation.marks.add(common)
                allocation.junctions.add(common)

    def _meet(self, allocation: Allocation) -> CacheReport | WaitCause:
        while True:
            try:
                return self._continue_loading(allocation) if allocation.loading else self._begin_loading(allocation)
            except Interrupted:
                assert allocation.loading
                allocation.sources = _sources(allocation, *allocation.loading)
                allocation.load_cells = False
                self._reset(allocation)
            except LoadFailed:
                self._reset(allocation)
                # A sliding window has a pool of its own, and only a failed load shows that this is full.
                if self._pool.memory != "window" or not self._pool.shares_cells:
                    allocation.may_reuse = False
                elif (victim := self._pool.next_victim()) is not None:
                    self._pool.evict(victim, urgent=True)
                elif self._pool.running or self._pool.protected:
                    return WaitCause.ROOM
                else:
                    allocation.may_reuse = False

    def _begin_loading(self, allocation: Allocation) -> CacheReport | WaitCause:
        """Find where the cached tokens are, make room, save what the slot would lose, and start to load."""
        pool, sequence, wanted = self._pool, allocation.sequence, allocation.wanted
        match = CacheMatch(Route(sequence))
        if allocation.may_reuse:
            match = find_route(pool, sequence, wanted, self._seconds_to_evaluate, load_cells=allocation.load_cells)
            if self._finds_leader(allocation, match.route):
                return WaitCause.LEADER
            if (
                not allocation.listed_disk
                and len(wanted) - match.route.length >= _WORTH_LISTING_DISK
                and self._store.look()
            ):
                return WaitCause.STORE
            allocation.listed_disk = True
        if not self._has_room(allocation, match.route):
            return WaitCause.ROOM
        self._store.expect(match.route.stored, wanted.reuse)
        # The first `own` tokens of what the slot holds now stay, and the others are overwritten.
        own = common_with(sequence, wanted) if allocation.may_reuse else 0
        if wanted.reuse.backfill and not sequence.key().reuse.backfill:
            # Cells that a backfill job takes over are evicted as readily as its own, so they count as lost.
            own = 0
        overwritten = len(sequence) - own
        # The same conversation overwrites at most the last reply, often its reasoning, which is not worth saving.
        same_conversation = 0 < sequence.key().anchor <= own
        must_save = not same_conversation and overwritten >= WORTHWHILE
        if allocation.job.purpose == "next_turn" and overwritten >= WORTHWHILE:
            # The client may yet send the reply back as it was written.
            must_save |= pool.archive.stored_size(overwritten) <= self._store.ram.room
        if not self._clear_room(allocation, match.route):
            return WaitCause.STORE
        if must_save and not pool.keep(sequence, min(own, match.route.kept)):
            return WaitCause.STORE
        pool.owners[sequence.id] = allocation.job.share.owner
        allocation.loading = match, Loading(pool, sequence, wanted, match.route)
        allocation.met = True
        pool.running.add(sequence)
        self._changes += 1
        return self._continue_loading(allocation)

    def _continue_loading(self, allocation: Allocation) -> CacheReport | WaitCause:
        assert allocation.loading
        match, loading = allocation.loading
        wanted, boundaries = allocation.wanted, allocation.job.boundaries
        # Idle sequences are trimmed now, while there is time to wait for the disk, and not once the pool is full.
        if not (loading.advance() and self._pool.make_room(self._promised())):
            return WaitCause.LOADING
        report = (allocation.sources or _sources(allocation, match, loading)).within(match.route.length)
        allocation.loading = None
        allocation.from_memory = report.tokens - report.disk
        allocation.cached = report.tokens
        if allocation.job.purpose == "reply":
            self.next_turns.note_request(wanted, report.tokens)
        if report.disk > len(wanted) / 2:
            # The conversation has had earlier turns, though this engine has not seen them.
            self._pool.move(allocation.sequence, Adopt(_as_returned(wanted)))
        if self._pool.archive.takes_checkpoints:
            self._mark_checkpoints(allocation, match.common)
        if not 0 < match.common < min(match.length, len(wanted)):
            return report
        # The prompt diverges from what is cached. The report says at which token, and in which message.
        message = min(bisect_right(boundaries, match.common), len(boundaries) - 1) if boundaries else None
        return CacheReport(report.own, report.shared, report.ram, report.disk, match.common, message)

    def _reset(self, allocation: Allocation) -> None:
        allocation.loading, allocation.met = None, False
        self._changes += 1
        self._pool.running.discard(allocation.sequence)

    def _mark_checkpoints(self, allocation: Allocation, forks_at: int) -> None:
        """Choose where the prefill stops for checkpoints. The prompt agrees with the cache up to `forks_at`."""
        job, held, archive = allocation.job, len(allocation.sequence), self._pool.archive
        allocation.junctions.update(job.boundaries[:1])
        # This prompt diverged from a cached one here and found no checkpoint. The next to do so will find one.
        if forks_at - held >= WORTHWHILE:
            allocation.junctions.add(forks_at)
        marks = checkpoint_marks(held, len(job.tokens), job.boundaries, archive.checkpoint_tokens)
        # Another question about the same picture diverges right after it.
        marks |= allocation.junctions | {chunk.end for chunk in job.media[-1:]}
        allocation.marks |= {whole_chunks(allocation.wanted.tokens, min(m, len(allocation.wanted))) for m in marks}
        if held in allocation.marks:
            archive.checkpoint(allocation.sequence, junction=held in allocation.junctions)

    def _seconds_to_evaluate(self, start: int, end: int) -> float:
        return self._prefill_seconds(end - start, (start + end) / 2)

    def _finds_leader(self, allocation: Allocation, route: Route) -> bool:
        """Look for a job that will soon hold more of this prompt than `route` gives, and return whether there is one.

        Only a job that has its cells can be a leader, so no two jobs wait for each other.
        """
        best, furthest = None, 0
        for other in self._allocations:
            if other.met and other.wanted.tenant == allocation.wanted.tenant:
                common = common_prefix(other.wanted.tokens, allocation.wanted.tokens)
                # What the other is loading can then be shared instead of being loaded twice.
                cached = route.kept if other.loading and self._pool.in_ranges else route.length
                gains = common - cached >= self._worth_waiting or cached < common == len(allocation.wanted)
                if gains and common > furthest and other.is_heading_for(common):
                    best, furthest = other, common
        if best and self._pool.needs_checkpoints:
            best.marks.add(furthest)
            best.junctions.add(furthest)
        allocation.leader = (best, furthest) if best else None
        return best is not None

    def _promised(self) -> int:
        """Return how many cells the admitted jobs have yet to fill, with their headroom."""
        return sum(max(len(c.wanted) - len(c.sequence), 0) + _HEADROOM for c in self._allocations if c.met)

    def _has_room(self, allocation: Allocation, route: Route) -> bool:
        """Whether the allocation would fit if every idle sequence that may be evicted were gone."""
        staying = self._pool.running | self._pool.protected
        if not self._pool.shares_cells or not staying:
            return True
        return self._cells_needed(allocation, route, list(staying)) <= self._pool.n_cells

    def _clear_room(self, allocation: Allocation, route: Route) -> bool:
        """Evict idle sequences until a sequence that can only be copied whole fits. False means: try again later."""
        pool, spared = self._pool, [allocation.sequence, route.source]
        others = [other for other in pool.sequences if other is not allocation.sequence]
        while pool.shares_cells and not pool.in_ranges and self._cells_needed(allocation, route, others) > pool.n_cells:
            if (victim := pool.next_victim(spared)) is None:
                break
            if not pool.evict(victim):
                return False
        return True

    def _cells_needed(self, allocation: Allocation, route: Route, beside: Sequence[SequenceView]) -> int:
        """Return how many cells would be in use with this allocation met, and the sequences `beside` it kept."""
        kept = route.kept if self._pool.context.can_share or route.source is allocation.sequence else 0
        spans = [*(span for other in beside for span in other.spans()), *clip(route.source.spans(), kept)]
        return count_cells(spans) + self._promised() + len(allocation.wanted) - kept + _HEADROOM


def _as_returned(key: PrefixKey) -> PrefixKey:
    return dataclasses.replace(key, reuse=key.reuse._replace(returned=True))


def _sources(allocation: Allocation, match: CacheMatch, loading: Loading) -> CacheReport:
    own = match.route.kept if match.route.source is allocation.sequence else 0
    return CacheReport(own, match.route.kept - own, loading.from_ram, loading.from_disk)
