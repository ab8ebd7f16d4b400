"""Giving a request its cells, with as much of its prompt in them as any tier holds."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from runtime.cache.disk import CacheFile
from runtime.cache.entry import WORTHWHILE, Entry, PrefixKey
from runtime.cache.policy import checkpoint_marks, clip, common_prefix, count_cells, reusable
from runtime.cache.pool import Pool
from runtime.cache.sequence import Adopt, LoadFailed, Merge, Restore, Rewind, SequenceView
from runtime.cache.store import StoredMatch
from runtime.request.events import CacheReport
from runtime.request.job import Job
from runtime.request.media import whole_chunks

# Cells left free for each running reply, so that an admission is not followed at once by a parking.
_HEADROOM = 16
# A copy within memory, or over a GPU's bus.
_RAM_RATE = 4e9


class Wait(Enum):
    """Why an allocation is not met yet. Only ROOM holds up the allocations behind it."""

    ROOM = auto()
    LEADER = auto()
    DISK = auto()


@dataclass(eq=False)
class Allocation:
    """A request's need for `sequence` to hold `wanted`: all its tokens but the last, whose logits it samples from.

    Prefill stops at each of the `marks`, for a checkpoint or for another allocation to fork.
    """

    sequence: SequenceView
    wanted: PrefixKey
    boundaries: Sequence[int]
    reuse: bool
    marks: set[int]
    met: bool = False
    refusal: tuple[Wait, int] | None = None  # and the count of changes when it was given
    fetch: tuple[StoredMatch, CacheFile, Future[Entry | None]] | None = None
    follows: tuple["Allocation", int] | None = field(default=None, repr=False)


class _Live(NamedTuple):
    usable: int
    own: bool
    common: int
    sequence: SequenceView


class Admission:
    def __init__(self, pool: Pool, prefill_seconds: Callable[[int, float], float]) -> None:
        """`prefill_seconds` estimates a prefill from its tokens and its depth."""
        self._pool, self._store, self._prefill_seconds = pool, pool.store, prefill_seconds
        self._changes = 0
        self._allocations: list[Allocation] = []
        self._isolated: list[CacheFile] = []

    def open(self, sequence: SequenceView, job: Job, wanted: PrefixKey) -> Allocation:
        marks = checkpoint_marks(len(job.tokens), job.boundaries) if self._pool.needs_checkpoints else set()
        if marks and job.media:
            # Another question about the same picture leaves the prompt there.
            marks = {whole_chunks(job.prompt, mark) for mark in marks} - {0} | {job.media[-1].end}
        # Every token of an input, or of a prompt that is scored, needs an output of its own.
        reuse = len(wanted) >= len(job.tokens) or (job.params.cache_prompt and not job.embed and not job.unscored)
        self._allocations.append(Allocation(sequence, wanted, job.boundaries, reuse, marks))
        return self._allocations[-1]

    def release(self, allocation: Allocation) -> None:
        self._allocations.remove(allocation)
        self._changes += 1
        self._pool.running.discard(allocation.sequence)
        if allocation.fetch:
            self._store.end_isolation(allocation.fetch[1])

    def note_decoded(self) -> None:
        """What was restored has been attended to, and the engine still stands."""
        while self._isolated:
            self._store.end_isolation(self._isolated.pop())

    def meet(self, allocation: Allocation) -> CacheReport | Wait:
        """An allocation that must wait is looked at again only once something that it waits for has changed."""
        if allocation.fetch and not allocation.fetch[2].done():
            if not self._store.stalled:
                return Wait.DISK
            self._store.end_isolation(allocation.fetch[1])
            allocation.fetch = None
        if allocation.follows and self._still_behind(*allocation.follows):
            return Wait.LEADER
        if allocation.refusal and allocation.refusal[1] == self._changes + self._store.version:
            return allocation.refusal[0]
        allocation.follows = allocation.refusal = None
        outcome = self._meet(allocation)
        if isinstance(outcome, Wait) and outcome is not Wait.DISK and not allocation.follows:
            allocation.refusal = outcome, self._changes + self._store.version
        return outcome

    def _meet(self, allocation: Allocation) -> CacheReport | Wait:
        while True:
            try:
                return self._try(allocation)
            except LoadFailed:
                # A window has a pool of its own, whose room is only found out by trying.
                if self._pool.memory != "window" or not self._pool.shares_cells:
                    allocation.reuse = False
                elif (victim := self._pool.next_victim()) is not None:
                    self._pool.evict(victim, urgent=True)
                elif self._pool.running:
                    return Wait.ROOM
                else:
                    allocation.reuse = False

    def _try(self, allocation: Allocation) -> CacheReport | Wait:
        sequence = allocation.sequence
        live = self._live_matches(allocation)
        donor = max(live, key=lambda match: (match.usable, match.own))
        stored, closest = self._stored_match(allocation, donor)
        # An allocation that has read a file follows nobody, since others may be waiting for it.
        if not allocation.fetch and (
            self._being_read(stored) or self._finds_leader(allocation, (stored or donor).usable)
        ):
            return Wait.LEADER
        if not self._has_room(allocation, donor):
            return Wait.ROOM
        entry = self._entry(allocation, stored) if stored else None
        if stored and not entry:
            return Wait.DISK if allocation.fetch else self._try(allocation)

        own = next(match for match in live if match.own)
        # A next turn drops at most the last reply, often its reasoning, and that is not worth a copy of everything.
        continues = 0 < sequence.key().anchor <= own.common
        if not continues and not self._pool.keep(sequence, kept=own.common):
            return Wait.ROOM
        if not self._clear_room(allocation, donor, entry):
            return Wait.ROOM
        common, length = max(closest, *((match.common, len(match.sequence)) for match in live))
        own_tokens, shared = (donor.usable, 0) if donor.own else (0, donor.usable)
        ram = disk = 0
        if stored and entry:
            restored = stored.usable - donor.usable
            ram, disk = (0, restored) if allocation.fetch else (restored, 0)
            self._restore(allocation, stored, entry)
        elif donor.own or not donor.usable:
            self._pool.move(sequence, Rewind(donor.usable))
        else:
            self._pool.move(sequence, donor.sequence.fork(donor.usable))
        self._begin(allocation, common)
        if not allocation.reuse or not 0 < common < min(length, len(allocation.wanted)):
            return CacheReport(own_tokens, shared, ram, disk)
        message = (
            min(bisect_right(allocation.boundaries, common), len(allocation.boundaries) - 1)
            if allocation.boundaries
            else None
        )
        return CacheReport(own_tokens, shared, ram, disk, common, message)

    def _live_matches(self, allocation: Allocation) -> list[_Live]:
        matches, context = [], self._pool.context
        for sequence in self._pool.sequences if allocation.reuse else [allocation.sequence]:
            held = sequence.key()
            ours = allocation.reuse and held.tenant == allocation.wanted.tenant
            common = common_prefix(held.tokens, allocation.wanted.tokens) if ours else 0
            own = sequence is allocation.sequence
            usable = reusable(self._pool.memory, held, common)
            if usable and not own and not context.can_share:
                # Then a fork copies the whole sequence out and in again.
                copying = 2 * context.state_size(sequence.id) / _RAM_RATE
                usable = usable if self._pays(0, usable, copying) else 0
            matches.append(_Live(usable, own, common, sequence))
        return matches

    def _stored_match(self, allocation: Allocation, donor: _Live) -> tuple[StoredMatch | None, tuple[int, int]]:
        """The stored entry to restore, if that fits and is cheaper than evaluating what it adds to the donor."""
        if not allocation.reuse:
            return None, (0, 0)
        match, closest = self._store.lookup(allocation.wanted)
        if allocation.fetch:
            match = allocation.fetch[0]
        if not match:
            return None, closest
        loading = match.stored.size / (_RAM_RATE if match.stored.entry else self._store.disk_rate)
        # All of an entry is loaded before it is cut.
        occupied = self._pool.cells_used(self._pool.running) if self._pool.shares_cells else 0
        fits = occupied + len(match.stored.key) <= self._pool.context.n_cells_per_sequence
        return (match if fits and self._pays(donor.usable, match.usable, loading) else None), closest

    def _pays(self, start: int, end: int, seconds: float) -> bool:
        """Whether evaluating these positions would take longer. Before any has been timed, it is taken to."""
        return end - start >= WORTHWHILE and not 0 < self._prefill_seconds(end - start, (start + end) / 2) < seconds

    def _entry(self, allocation: Allocation, match: StoredMatch) -> Entry | None:
        """None while it is being read, and once it has turned out to be unreadable."""
        stored = match.stored
        if not allocation.fetch:
            if stored.file and not stored.entry:
                allocation.fetch = match, stored.file, self._store.fetch(stored)
            return stored.entry
        if entry := allocation.fetch[2].result():
            return entry
        self._store.forget(stored)
        self._changes += 1
        allocation.fetch = None
        return None

    def _finds_leader(self, allocation: Allocation, cached: int) -> bool:
        """Whether an earlier allocation is about to evaluate more of this one's prompt than is cached."""
        best, furthest = None, cached
        for other in self._allocations if allocation.reuse else ():
            if other is allocation or other.wanted.tenant != allocation.wanted.tenant:
                continue
            if other.met or self._allocations.index(other) < self._allocations.index(allocation):
                common = common_prefix(other.wanted.tokens, allocation.wanted.tokens)
                if common > furthest and self._still_behind(other, common):
                    best, furthest = other, common
        allocation.follows = None
        if best and (furthest - cached >= WORTHWHILE or furthest == len(allocation.wanted)):
            if self._pool.needs_checkpoints:
                best.marks.add(furthest)
            allocation.follows = best, furthest
        return allocation.follows is not None

    def _being_read(self, match: StoredMatch | None) -> bool:
        return match is not None and any(c.fetch and c.fetch[0].stored is match.stored for c in self._allocations)

    def _still_behind(self, leader: Allocation, position: int) -> bool:
        return leader in self._allocations and (not leader.met or len(leader.sequence) < position)

    def _promised(self) -> int:
        """Cells that running requests have yet to fill."""
        return sum(max(len(c.wanted) - len(c.sequence), 0) + _HEADROOM for c in self._allocations if c.met)

    def _has_room(self, allocation: Allocation, donor: _Live) -> bool:
        if not self._pool.shares_cells or not self._pool.running:
            return True
        spans = [span for sequence in self._pool.running for span in sequence.spans()]
        held = count_cells([*spans, *clip(donor.sequence.spans(), donor.usable)])
        return held + self._promised() + len(allocation.wanted) - donor.usable + _HEADROOM <= self._pool.n_cells

    def _clear_room(self, allocation: Allocation, donor: _Live, entry: Entry | None) -> bool:
        """Evict idle sequences now, while there is time to wait for the disk."""
        if not self._pool.shares_cells:
            return True
        spared = [allocation.sequence] if entry else [allocation.sequence, donor.sequence]
        needed = len(allocation.wanted) + _HEADROOM + self._promised()
        needed, reused = (max(needed, len(entry.key)), 0) if entry else (needed - donor.usable, donor.usable)
        while True:
            spans = [
                span for other in self._pool.sequences if other is not allocation.sequence for span in other.spans()
            ]
            if count_cells([*spans, *clip(donor.sequence.spans(), reused)]) + needed <= self._pool.n_cells:
                return True
            if (victim := self._pool.next_victim(spared)) is None:
                return True
            if not self._pool.evict(victim):
                return False

    def _restore(self, allocation: Allocation, match: StoredMatch, entry: Entry) -> None:
        sequence = allocation.sequence
        self._pool.move(sequence, Restore(entry, match.usable))
        match.stored.touch()
        # Restored cells are new ones. Those that another sequence holds as well are given back.
        others = [other for other in self._live_matches(allocation) if not other.own]
        if self._pool.shares_cells and self._pool.context.can_share and others:
            twin = max(others, key=lambda other: other.common)
            if twin.common >= WORTHWHILE:
                spans = clip(twin.sequence.spans(), min(twin.common, len(sequence)))
                self._pool.move(sequence, Merge(twin.sequence.id, tuple(spans)))

    def _begin(self, allocation: Allocation, forks_at: int) -> None:
        sequence = allocation.sequence
        self._pool.move(sequence, Adopt(allocation.wanted))
        self._changes += 1
        allocation.met = True
        self._pool.running.add(sequence)
        if allocation.fetch:
            self._isolated.append(allocation.fetch[1])
            allocation.fetch = None
        # Prompts have parted here once, with no checkpoint to serve them.
        if self._pool.needs_checkpoints and forks_at - len(sequence) >= WORTHWHILE:
            allocation.marks.add(forks_at)
        if len(sequence) in allocation.marks:
            self._pool.checkpoint(sequence)
