"""Giving a request its cells, with as much of its prompt in them as any tier holds."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from runtime.cache.disk import CacheFile
from runtime.cache.entry import WORTHWHILE, Entry, Label
from runtime.cache.policy import checkpoint_marks, clip, common_prefix, count_cells, reusable
from runtime.cache.pool import Pool
from runtime.cache.sequence import KvSequence, LoadFailed
from runtime.cache.store import StoredMatch
from runtime.engine.costs import CostModel
from runtime.request.events import CacheReport
from runtime.request.job import Job

# Cells left free for each running reply, so that an admission is not followed at once by a parking.
_HEADROOM = 16
# A copy within memory, or over a GPU's bus.
_RAM_RATE = 4e9


class Wait(Enum):
    """Why a claim is not met yet. Only ROOM holds up the claims behind it."""

    ROOM = auto()
    LEADER = auto()
    DISK = auto()


@dataclass(eq=False)
class Claim:
    """A request's need for `sequence` to hold `wanted`: all its tokens but the last, whose logits it samples from.

    Prefill stops at each of the `marks`, for a checkpoint or for another claim to fork.
    """

    sequence: KvSequence
    wanted: Label
    boundaries: Sequence[int]
    reuse: bool
    marks: set[int]
    met: bool = False
    fetch: tuple[StoredMatch, CacheFile, Future[Entry | None]] | None = None
    follows: tuple["Claim", int] | None = field(default=None, repr=False)


class _Live(NamedTuple):
    usable: int
    own: bool
    common: int
    sequence: KvSequence


class Admission:
    def __init__(self, pool: Pool, costs: CostModel) -> None:
        self._pool, self._store, self._costs = pool, pool.store, costs
        self._claims: list[Claim] = []
        self._on_trial: list[CacheFile] = []

    def claim(self, sequence: KvSequence, job: Job, tokens: "array[int]") -> Claim:
        """`tokens` is the job's whole context now."""
        wanted = Label.of(job, tokens[:-1])
        marks = checkpoint_marks(len(job.tokens), job.boundaries) if self._pool.needs_checkpoints else set()
        resumed = len(wanted) >= len(job.tokens)
        claim = Claim(sequence, wanted, job.boundaries, (job.params.cache_prompt or resumed) and not job.embed, marks)
        self._claims.append(claim)
        return claim

    def release(self, claim: Claim) -> None:
        self._claims.remove(claim)
        self._pool.running.discard(claim.sequence)
        if claim.fetch:
            self._store.acquit(claim.fetch[1])

    def note_decoded(self) -> None:
        """What was restored has been attended to, and the engine still stands."""
        while self._on_trial:
            self._store.acquit(self._on_trial.pop())

    def meet(self, claim: Claim) -> CacheReport | Wait:
        if claim.fetch and not claim.fetch[2].done():
            return Wait.DISK
        if claim.follows and self._still_behind(*claim.follows):
            return Wait.LEADER
        while True:
            try:
                return self._try(claim)
            except LoadFailed:
                # A window has a pool of its own, whose room is only found out by trying.
                if self._pool.memory != "window" or not self._pool.shares_cells:
                    claim.reuse = False
                elif (victim := self._pool.next_victim()) is not None:
                    self._pool.evict(victim, urgent=True)
                elif self._pool.running:
                    return Wait.ROOM
                else:
                    claim.reuse = False
            finally:
                self._pool.account()

    def _try(self, claim: Claim) -> CacheReport | Wait:
        sequence = claim.sequence
        live = self._live_matches(claim)
        donor = max(live, key=lambda match: (match.usable, match.own))
        stored, closest = self._stored_match(claim, donor)
        # A claim that has read a file follows nobody, since others may be waiting for it.
        if not claim.fetch and (self._being_read(stored) or self._finds_leader(claim, (stored or donor).usable)):
            return Wait.LEADER
        if not self._has_room(claim, donor):
            return Wait.ROOM
        entry = self._entry(claim, stored) if stored else None
        if stored and not entry:
            return Wait.DISK if claim.fetch else self._try(claim)

        own = next(match for match in live if match.own)
        # A next turn drops at most the last reply, often its reasoning, and that is not worth a copy of everything.
        continues = 0 < sequence.anchor <= own.common
        if not continues and not self._pool.keep(sequence, kept=own.common):
            return Wait.ROOM
        if not self._clear_room(claim, donor, entry):
            return Wait.ROOM
        common, length = max(closest, *((match.common, len(match.sequence)) for match in live))
        own_tokens, shared = (donor.usable, 0) if donor.own else (0, donor.usable)
        ram = disk = 0
        if stored and entry:
            restored = stored.usable - donor.usable
            ram, disk = (0, restored) if claim.fetch else (restored, 0)
            self._restore(claim, stored, entry)
        else:
            sequence.fork(donor.sequence, donor.usable)
        self._begin(claim, common)
        if not claim.reuse or not 0 < common < min(length, len(claim.wanted)):
            return CacheReport(own_tokens, shared, ram, disk)
        message = min(bisect_right(claim.boundaries, common), len(claim.boundaries) - 1) if claim.boundaries else None
        return CacheReport(own_tokens, shared, ram, disk, common, message)

    def _live_matches(self, claim: Claim) -> list[_Live]:
        matches, context = [], self._pool.context
        for sequence in self._pool.sequences if claim.reuse else [claim.sequence]:
            held = sequence.label()
            ours = claim.reuse and held.tenant == claim.wanted.tenant
            common = common_prefix(held.tokens, claim.wanted.tokens) if ours else 0
            own = sequence is claim.sequence
            usable = reusable(self._pool.memory, held, common)
            if usable and not own and not context.can_share:
                # Then a fork copies the whole sequence out and in again.
                copying = 2 * context.state_size(sequence.id) / _RAM_RATE
                usable = usable if self._pays(0, usable, copying) else 0
            matches.append(_Live(usable, own, common, sequence))
        return matches

    def _stored_match(self, claim: Claim, donor: _Live) -> tuple[StoredMatch | None, tuple[int, int]]:
        """The stored entry to restore, if that fits and is cheaper than evaluating what it adds to the donor."""
        if not claim.reuse:
            return None, (0, 0)
        match, closest = self._store.lookup(claim.wanted)
        if claim.fetch:
            match = claim.fetch[0]
        if not match:
            return None, closest
        loading = match.stored.size / (_RAM_RATE if match.stored.entry else self._store.disk_rate)
        # All of an entry is loaded before it is cut.
        occupied = self._pool.cells_used(self._pool.running) if self._pool.shares_cells else 0
        fits = occupied + len(match.stored.label) <= self._pool.context.n_cells_per_sequence
        return (match if fits and self._pays(donor.usable, match.usable, loading) else None), closest

    def _pays(self, start: int, end: int, seconds: float) -> bool:
        """Whether evaluating these positions would take longer. Before any has been timed, it is taken to."""
        return end - start >= WORTHWHILE and not 0 < self._costs.seconds(end - start, (start + end) / 2) < seconds

    def _entry(self, claim: Claim, match: StoredMatch) -> Entry | None:
        """None while it is being read, and once it has turned out to be unreadable."""
        stored = match.stored
        if not claim.fetch:
            if stored.file and not stored.entry:
                claim.fetch = match, stored.file, self._store.fetch(stored)
            return stored.entry
        if entry := claim.fetch[2].result():
            return entry
        self._store.forget(stored)
        claim.fetch = None
        return None

    def _finds_leader(self, claim: Claim, cached: int) -> bool:
        """Whether an earlier claim is about to evaluate more of this one's prompt than is cached."""
        best, furthest = None, cached
        for other in self._claims if claim.reuse else ():
            if other is claim or other.wanted.tenant != claim.wanted.tenant:
                continue
            if other.met or self._claims.index(other) < self._claims.index(claim):
                common = common_prefix(other.wanted.tokens, claim.wanted.tokens)
                if common > furthest and self._still_behind(other, common):
                    best, furthest = other, common
        claim.follows = None
        if best and (furthest - cached >= WORTHWHILE or furthest == len(claim.wanted)):
            if self._pool.needs_checkpoints:
                best.marks.add(furthest)
            claim.follows = best, furthest
        return claim.follows is not None

    def _being_read(self, match: StoredMatch | None) -> bool:
        return match is not None and any(c.fetch and c.fetch[0].stored is match.stored for c in self._claims)

    def _still_behind(self, leader: Claim, position: int) -> bool:
        return leader in self._claims and (not leader.met or len(leader.sequence) < position)

    def _promised(self) -> int:
        """Cells that running requests have yet to fill."""
        return sum(max(len(c.wanted) - len(c.sequence), 0) + _HEADROOM for c in self._claims if c.met)

    def _has_room(self, claim: Claim, donor: _Live) -> bool:
        if not self._pool.shares_cells or not self._pool.running:
            return True
        spans = [span for sequence in self._pool.running for span in sequence.spans()]
        held = count_cells([*spans, *clip(donor.sequence.spans(), donor.usable)])
        return held + self._promised() + len(claim.wanted) - donor.usable + _HEADROOM <= self._pool.n_cells

    def _clear_room(self, claim: Claim, donor: _Live, entry: Entry | None) -> bool:
        """Evict idle sequences now, while there is time to wait for the disk."""
        if not self._pool.shares_cells:
            return True
        spared = [claim.sequence] if entry else [claim.sequence, donor.sequence]
        needed = len(claim.wanted) + _HEADROOM + self._promised()
        needed, reused = (max(needed, len(entry.label)), 0) if entry else (needed - donor.usable, donor.usable)
        while True:
            spans = [span for other in self._pool.sequences if other is not claim.sequence for span in other.spans()]
            if count_cells([*spans, *clip(donor.sequence.spans(), reused)]) + needed <= self._pool.n_cells:
                return True
            if (victim := self._pool.next_victim(spared)) is None:
                return True
            if not self._pool.evict(victim):
                return False

    def _restore(self, claim: Claim, match: StoredMatch, entry: Entry) -> None:
        sequence = claim.sequence
        sequence.restore(entry, match.usable)
        match.stored.touch()
        # Restored cells are new ones. Those that another sequence holds as well are given back.
        others = [other for other in self._live_matches(claim) if not other.own]
        if self._pool.shares_cells and self._pool.context.can_share and others:
            twin = max(others, key=lambda other: other.common)
            if twin.common >= WORTHWHILE:
                sequence.merge_prefix(twin.sequence, min(twin.common, len(sequence)))

    def _begin(self, claim: Claim, forks_at: int) -> None:
        sequence = claim.sequence
        sequence.adopt(claim.wanted)
        claim.met = True
        self._pool.running.add(sequence)
        if claim.fetch:
            self._on_trial.append(claim.fetch[1])
            claim.fetch = None
        # Prompts have parted here once, with no checkpoint to serve them.
        if self._pool.needs_checkpoints and forks_at - len(sequence) >= WORTHWHILE:
            claim.marks.add(forks_at)
        if len(sequence) in claim.marks:
            self._pool.checkpoint(sequence)
