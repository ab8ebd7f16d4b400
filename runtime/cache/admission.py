"""Giving a request its cells, with as much of its prompt in them as any tier holds."""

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
from runtime.cache.routes import Match, Route, common_with, find_route
from runtime.cache.sequence import Adopt, LoadFailed, SequenceView
from runtime.request.events import CacheReport
from runtime.request.job import Job
from runtime.request.media import whole_chunks

# Cells left free for each running reply, so that an admission is not followed at once by a parking.
_HEADROOM = 16
# With this many tokens to evaluate, it pays to wait and see whether another server has stored them.
_WORTH_A_LOOK = 256
# On a CPU, so many tokens take longer than the further call that waiting for another job to evaluate them adds.
_WORTH_WAITING_ON_CPU = 8


class Wait(Enum):
    """Why an allocation is not met yet. Only ROOM holds up the allocations behind it."""

    ROOM = auto()
    LEADER = auto()
    STORE = auto()
    LOADING = auto()  # it has its cells, and they are being filled


@dataclass(eq=False)
class Allocation:
    """A request's need for `sequence` to hold `wanted`: all its tokens but the last, whose logits it samples from.

    Prefill stops at each of the `marks` for a checkpoint. At the `junctions` among them other prompts part from it.
    """

    sequence: SequenceView
    wanted: PrefixKey
    job: Job
    reuse: bool
    marks: set[int] = field(default_factory=set)
    junctions: set[int] = field(default_factory=set)
    met: bool = False
    cached: int = 0  # the tokens that it found
    from_memory: int = 0  # those of them that were in the pool or in RAM
    looked: bool = False
    load_cells: bool = True
    loading: tuple[Match, Loading] | None = None
    sources: CacheReport | None = None  # of what it had got when a loading was interrupted
    refusal: tuple[Wait, int] | None = None  # and the count of changes when it was given
    follows: tuple["Allocation", int] | None = field(default=None, repr=False)

    def is_heading_for(self, position: int) -> bool:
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
        # Every token of an input, or of a prompt that is scored, needs an output of its own.
        reuse = len(wanted) >= len(job.tokens) or (job.params.cache_prompt and not job.embed and not job.unscored)
        if job.purpose == "next_turn" and (rewritten := self._pool.as_rewritten(wanted)):
            wanted = rewritten
        elif len(wanted) >= WORTHWHILE and not job.embed and self._pool.arrive(wanted):
            wanted = _returned(wanted)
        if job.suspect:
            # It may be what was stored that crashes the engine.
            path = self._pool.path(wanted)
            self._store.forget([*self._store.cover(path, 0).segments, *self._store.checkpoints(path)])
        self._allocations.append(Allocation(sequence, wanted, job, reuse))
        return self._allocations[-1]

    def release(self, allocation: Allocation) -> None:
        self._allocations.remove(allocation)
        if allocation.met and not allocation.loading:
            self._store.age(len(allocation.sequence) - allocation.from_memory, allocation.wanted.prospect)
            if allocation.job.purpose == "next_turn":
                self.next_turns.note_evaluated(allocation.job, allocation.cached, len(allocation.sequence))
        self._give_up(allocation)

    def meet(self, allocation: Allocation) -> CacheReport | Wait:
        """An allocation that must wait is looked at again only once something that it waits for has changed."""
        if allocation.follows and Allocation.is_heading_for(*allocation.follows):
            return Wait.LEADER
        if allocation.refusal and allocation.refusal[1] == self._changes + self._store.version:
            return allocation.refusal[0]
        allocation.follows = allocation.refusal = None
        version = self._store.version
        outcome = self._meet(allocation)
        if outcome in (Wait.ROOM, Wait.STORE):
            allocation.refusal = outcome, self._changes + version
        return outcome

    def mark_fork(self, allocation: Allocation, later: PrefixKey) -> None:
        """Have prefill take a checkpoint where a prompt that has no slot yet will part from this one."""
        wanted = allocation.wanted
        if self._pool.archive.takes_checkpoints and later.tenant == wanted.tenant:
            common = whole_chunks(wanted.tokens, common_prefix(wanted.tokens, later.tokens))
            if common - len(allocation.sequence) >= WORTHWHILE:
                allocation.marks.add(common)
                allocation.junctions.add(common)

    def _meet(self, allocation: Allocation) -> CacheReport | Wait:
        while True:
            try:
                return self._load(allocation) if allocation.loading else self._try(allocation)
            except Interrupted:
                assert allocation.loading
                allocation.sources, allocation.load_cells = _sources(allocation, *allocation.loading), False
                self._give_up(allocation)
            except LoadFailed:
                self._give_up(allocation)
                # A window has a pool of its own, whose room is only found out by trying.
                if self._pool.memory != "window" or not self._pool.shares_cells:
                    allocation.reuse = False
                elif (victim := self._pool.next_victim()) is not None:
                    self._pool.evict(victim, urgent=True)
                elif self._pool.running or self._pool.protected:
                    return Wait.ROOM
                else:
                    allocation.reuse = False

    def _try(self, allocation: Allocation) -> CacheReport | Wait:
        pool, sequence, wanted = self._pool, allocation.sequence, allocation.wanted
        match = Match(Route(sequence))
        if allocation.reuse:
            match = find_route(pool, sequence, wanted, self._evaluating, load_cells=allocation.load_cells)
            if self._finds_leader(allocation, match.route):
                return Wait.LEADER
            if not allocation.looked and len(wanted) - match.route.length >= _WORTH_A_LOOK and self._store.look():
                return Wait.STORE
            allocation.looked = True
        if not self._has_room(allocation, match.route):
            return Wait.ROOM
        self._store.expect(match.route.stored, wanted.prospect)
        # A next turn drops at most the last reply, often its reasoning, and that is not worth keeping.
        own = common_with(sequence, wanted) if allocation.reuse else 0
        if wanted.prospect.flex and not sequence.key().prospect.flex:
            # The cells that it takes over will rank as low as its own.
            own = 0
        loses = not 0 < sequence.key().anchor <= own and len(sequence) - own >= WORTHWHILE
        if allocation.job.purpose == "next_turn" and len(sequence) - own >= WORTHWHILE:
            # The client may yet send the reply back as it was written.
            loses |= pool.archive.stored_size(len(sequence) - own) <= self._store.ram.room
        if not self._clear_room(allocation, match.route):
            return Wait.STORE
        if loses and not pool.keep(sequence, min(own, match.route.kept)):
            return Wait.STORE
        pool.owners[sequence.id] = allocation.job.share.owner
        allocation.loading = match, Loading(pool, sequence, wanted, match.route)
        allocation.met = True
        pool.running.add(sequence)
        self._changes += 1
        return self._load(allocation)

    def _load(self, allocation: Allocation) -> CacheReport | Wait:
        assert allocation.loading
        (match, loading), wanted, boundaries = allocation.loading, allocation.wanted, allocation.job.boundaries
        # Idle sequences give way now, while there is time to wait for the disk.
        if not (loading.advance() and self._pool.make_room(self._promised())):
            return Wait.LOADING
        report = (allocation.sources or _sources(allocation, match, loading)).within(match.route.length)
        allocation.loading, allocation.from_memory = None, report.tokens - report.disk
        allocation.cached = report.tokens
        if allocation.job.purpose == "reply":
            self.next_turns.note_request(wanted, report.tokens)
        if report.disk > len(wanted) / 2:
            # Its earlier turns were another engine's.
            self._pool.move(allocation.sequence, Adopt(_returned(wanted)))
        if self._pool.archive.takes_checkpoints:
            self._mark(allocation, match.common)
        if not 0 < match.common < min(match.length, len(wanted)):
            return report
        message = min(bisect_right(boundaries, match.common), len(boundaries) - 1) if boundaries else None
        return CacheReport(report.own, report.shared, report.ram, report.disk, match.common, message)

    def _give_up(self, allocation: Allocation) -> None:
        allocation.loading, allocation.met = None, False
        self._changes += 1
        self._pool.running.discard(allocation.sequence)

    def _mark(self, allocation: Allocation, forks_at: int) -> None:
        job, held, archive = allocation.job, len(allocation.sequence), self._pool.archive
        allocation.junctions.update(job.boundaries[:1])
        # Prompts have parted here once, with no checkpoint to serve them.
        if forks_at - held >= WORTHWHILE:
            allocation.junctions.add(forks_at)
        marks = checkpoint_marks(held, len(job.tokens), job.boundaries, archive.checkpoint_tokens)
        # Another question about the same picture leaves the prompt right after it.
        marks |= allocation.junctions | {chunk.end for chunk in job.media[-1:]}
        allocation.marks |= {whole_chunks(allocation.wanted.tokens, min(m, len(allocation.wanted))) for m in marks}
        if held in allocation.marks:
            archive.checkpoint(allocation.sequence, junction=held in allocation.junctions)

    def _evaluating(self, start: int, end: int) -> float:
        return self._prefill_seconds(end - start, (start + end) / 2)

    def _finds_leader(self, allocation: Allocation, route: Route) -> bool:
        """Whether another is about to have more of this one's prompt than it would get now.

        Only one that has its cells can lead, so no two wait for each other.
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
        allocation.follows = (best, furthest) if best else None
        return best is not None

    def _promised(self) -> int:
        """Cells that running requests have yet to fill."""
        return sum(max(len(c.wanted) - len(c.sequence), 0) + _HEADROOM for c in self._allocations if c.met)

    def _has_room(self, allocation: Allocation, route: Route) -> bool:
        staying = self._pool.running | self._pool.protected
        if not self._pool.shares_cells or not staying:
            return True
        return self._needs(allocation, route, list(staying)) <= self._pool.n_cells

    def _clear_room(self, allocation: Allocation, route: Route) -> bool:
        """Where sequences are copied whole, the room for one is needed before its loading begins."""
        pool, spared = self._pool, [allocation.sequence, route.source]
        others = [other for other in pool.sequences if other is not allocation.sequence]
        while pool.shares_cells and not pool.in_ranges and self._needs(allocation, route, others) > pool.n_cells:
            if (victim := pool.next_victim(spared)) is None:
                break
            if not pool.evict(victim):
                return False
        return True

    def _needs(self, allocation: Allocation, route: Route, beside: Sequence[SequenceView]) -> int:
        """The cells that would be in use."""
        kept = route.kept if self._pool.context.can_share or route.source is allocation.sequence else 0
        spans = [*(span for other in beside for span in other.spans()), *clip(route.source.spans(), kept)]
        return count_cells(spans) + self._promised() + len(allocation.wanted) - kept + _HEADROOM


def _returned(key: PrefixKey) -> PrefixKey:
    return dataclasses.replace(key, prospect=key.prospect._replace(returned=True))


def _sources(allocation: Allocation, match: Match, loading: Loading) -> CacheReport:
    own = match.route.kept * (match.route.source is allocation.sequence)
    return CacheReport(own, match.route.kept - own, loading.from_ram, loading.from_disk)
