"""The KV pool: who holds its cells, and how idle sequences leave it. It changes a sequence only by asking its slot."""

import math
import time
from collections.abc import Callable, Collection, Container, Iterable, Sequence

from runtime.cache.archive import Archive
from runtime.cache.conversations import ConversationTracker
from runtime.cache.disk_tier import BUFFER
from runtime.cache.entry import WORTHWHILE, PrefixKey
from runtime.cache.policy import IdleSlot, common_prefix, count_cells, is_in_use, recency
from runtime.cache.segments import Block, Segment
from runtime.cache.sequence import Adopt, Move, Rewind, SequenceView
from runtime.cache.store import RAM_RATE
from runtime.llama.context import Context

# An agent whose tool is quick is back by then, and two turns are written as one.
_BACKUP_SECONDS = 1.0
# Cells change places between the pool and RAM this share of RAM at a time. RAM then never holds both the sequence that
# comes and the one that goes, and the choice of what goes is made again as RAM fills.
_STRIDE = 1 / 64
# For writing the cache out, which a shutdown or the next model waits for.
_WRITE_OUT_SECONDS = 60.0


class Pool:
    """`evicted` has the conversation of each slot that lost some or all of its cells and has not been used since.

    `owners` says whose conversation each slot holds, or held until it was evicted. While backfill jobs have their turn,
    the idle sequences that are `protected` stay where they are.
    """

    def __init__(
        self, context: Context, archive: Archive, sequences: Sequence[SequenceView], send: Callable[[int, Move], None]
    ) -> None:
        self.sequences, self._send = sequences, send
        self.evicted: dict[int, PrefixKey] = {}
        self.owners: dict[int, str] = {}
        self.running: set[SequenceView] = set()
        self.protected: set[SequenceView] = set()
        self._backfill_turn = False
        self.context, self.archive, self.store = context, archive, archive.store
        self._conversations = ConversationTracker()
        self.wake, self.copying_seconds, self.in_ranges = archive.wake, archive.seconds, context.saves_ranges
        self.memory, self.n_cells = context.memory, context.n_cells
        self.needs_checkpoints = context.memory in ("window", "recurrent")
        # In a split pool each sequence has cells of its own, and a recurrent model has none.
        self.shares_cells = context.unified and context.memory != "none" and not context.model.recurrent
        self.stride = _STRIDE * self.store.ram.budget / max(archive.cell_bytes, 1) or math.inf
        self._last_used = [0.0] * len(sequences)
        self._backups: dict[SequenceView, float] = {}

    @property
    def busy(self) -> bool:
        return bool(self._backups) or self.store.busy

    def path(self, key: PrefixKey) -> list[Block]:
        return self.archive.path(key)

    def idle(self, busy: Container[int]) -> dict[int, IdleSlot]:
        free = (sequence for sequence in self.sequences if sequence.id not in busy)
        return {s.id: IdleSlot(s.key(), self._last_used[s.id], s in self.protected) for s in free}

    def begin_turn(self, busy: Container[int], *, backfill: bool) -> None:
        """Take note of which rank of jobs is served next. `busy` has the slots that have a job."""
        if backfill or self._backfill_turn:
            self._backfill_turn = backfill
            protected = self._to_protect(busy) if backfill else set()
            if protected != self.protected:
                self.protected = protected
                # Jobs that have found no room look again.
                self.store.version += 1

    def move(self, sequence: SequenceView, *moves: Move) -> None:
        """Raises LoadFailed."""
        self.evicted.pop(sequence.id, None)
        self.archive.start_over(sequence)
        for move in moves:
            self._send(sequence.id, move)

    def arrive(self, prompt: PrefixKey) -> bool:
        """Take note of a job's prompt. Return whether it goes on from an earlier turn."""
        if prompt.reuse.backfill:
            return False
        arrival = self._conversations.arrival(prompt)
        if arrival.leaves:
            self.store.leave(arrival.leaves, arrival.fork)
        return arrival.returned

    def as_rewritten(self, prompt: PrefixKey) -> PrefixKey | None:
        """If a next turn's prompt differs from an earlier turn only in the reply, give it that turn's reuse signs."""
        return self._conversations.as_rewritten(prompt)

    def retire(self, sequence: SequenceView, *, keep: bool, calls_tool: bool = False) -> None:
        """Its job has ended."""
        self._last_used[sequence.id] = now = time.monotonic()
        key = sequence.key()
        if not keep:
            self.clear(sequence)
        elif len(key) >= WORTHWHILE and not key.reuse.backfill:
            if not key.reuse.turn:  # or else its job has only rewritten an earlier turn, or never began
                key = self._conversations.note(key, self.store.now(key.reuse), calls_tool=calls_tool)
                self._send(sequence.id, Adopt(key))
            self.archive.note_use(key)
            if key.reuse.lasting and self.store.may_write(key):
                self._backups.setdefault(sequence, now + _BACKUP_SECONDS)

    def back_up(self) -> None:
        """Do a slice of the copying that nobody waits for.

        A conversation that is likely to go on is written to disk, so that it outlives the process. Where idle cells
        slow the running jobs down, they leave for a tier that can hold them.
        """
        if self.context.pays_for_idle_cells and self.running:
            idle = (s for s in self._idle() if self.archive.accepts(s.key()) or len(s) < WORTHWHILE)
            if (sequence := next(idle, None)) is not None:
                self._move_out(sequence, urgent=False)
                return
        for sequence, due in self._backups.items():
            # Copying a sequence whole would pause the streams.
            if due <= time.monotonic() and (self.in_ranges or not self.running):
                self._finish_backup(sequence, urgent=False)
                return

    def cells_used(self, sequences: Iterable[SequenceView] | None = None) -> int:
        return count_cells(span for s in (self.sequences if sequences is None else sequences) for span in s.spans())

    def fits(self, segment: Segment) -> bool:
        """Whether there can be room to load it."""
        occupied = self.cells_used(self.running | self.protected) if self.shares_cells else 0
        return self.in_ranges or occupied + segment.end <= self.context.n_cells_per_sequence

    def keep(self, sequence: SequenceView, start: int = 0, *, urgent: bool = False) -> bool:
        """Store a sequence whose slot is wanted, but for the first `start` cells, which stay. False: try later."""
        return self._is_abandoned(sequence) or self._store(sequence, start, urgent=urgent)

    def evict(self, sequence: SequenceView, *, urgent: bool = False) -> bool:
        """Move all of a sequence to the store. False: try again later."""
        if not self._is_abandoned(sequence):
            return self._move_out(sequence, urgent=urgent)
        self._cut(sequence, 0)
        return True

    def trim(self, sequence: SequenceView, cells: int = 1, *, urgent: bool = False) -> bool:
        """Move the segments at a sequence's end to the store, until so many cells are free or it is gone."""
        shared = self._held_by_others(sequence)
        starts = (block.start for block in self.path(sequence.key()))
        length = max((start for start in starts if start <= len(sequence) - cells), default=0)
        if length <= shared:
            return self.evict(sequence, urgent=urgent)
        if not (self._is_abandoned(sequence) or self.archive.keep(sequence, length, urgent=urgent)):
            return False
        self._cut(sequence, length)
        return True

    def clear(self, sequence: SequenceView) -> None:
        self._backups.pop(sequence, None)
        self.move(sequence, Rewind(0))

    def free_cells(self) -> float:
        return self.n_cells - self.cells_used() if self.shares_cells else math.inf

    def make_room(self, cells: int, spared: Collection[SequenceView] = (), *, urgent: bool = False) -> bool:
        """Trim idle sequences until this many cells are free, or none is left. False: try again later."""
        deadline, begun = time.perf_counter() + self.copying_seconds, False
        while (short := cells - self.free_cells()) > 0 and (victim := self.next_victim(spared)) is not None:
            if begun and not urgent and time.perf_counter() > deadline:
                self.wake()
                return False
            if not self.trim(victim, math.ceil(min(short, self.stride)), urgent=urgent):
                return False
            begun = True
        return True

    def write_out(self) -> None:
        """Block until the disk has the best of the pool and of RAM. That goes first, in case the process is killed."""
        store, disk = self.store, self.store.disk
        if disk is None or store.stalled:
            return
        deadline = time.monotonic() + _WRITE_OUT_SECONDS
        disk.catch_up()
        levels: dict[SequenceView | Segment, float] = {s: self.archive.level(s.key()) for s in self.sequences}
        levels |= {segment: store.ram.level(segment) for segment in store.ram.best_first() if segment.sender}
        room: float = disk.budget
        written: list[SequenceView] = []
        for item in sorted(levels, key=lambda item: -levels[item]):
            if isinstance(item, Segment):
                store.write_soon([item])
                room -= item.size
            else:
                while time.monotonic() < deadline and not self.archive.back_up(item):
                    if store.is_behind():
                        store.wait_for_disk(deadline)
                room -= (self.cells_used([*written, item]) - self.cells_used(written)) * self.archive.cell_bytes
                written.append(item)
            if room <= 0 or time.monotonic() > deadline:
                break
            if disk.buffered >= BUFFER / 2:
                store.wait_for_disk(deadline)
        store.wait_for_disk(deadline)

    def next_victim(self, spared: Collection[SequenceView] = ()) -> SequenceView | None:
        """If RAM is full of better things than some idle sequence, that is the least of all memory and goes first."""
        idle = [sequence for sequence in self._idle() if sequence not in spared]
        idle = [sequence for sequence in idle if sequence.key().reuse.backfill] or idle
        if worst := [sequence for sequence in idle if not self.archive.ram_would_keep(sequence.key())]:
            return min(worst, key=lambda sequence: (self.archive.level(sequence.key()), self._last_used[sequence.id]))
        return min(idle, key=lambda sequence: recency(sequence.key(), self._last_used[sequence.id]), default=None)

    def _idle(self) -> list[SequenceView]:
        taken = self.running | self.protected
        return [sequence for sequence in self.sequences if len(sequence) and sequence not in taken]

    def _to_protect(self, busy: Container[int]) -> set[SequenceView]:
        """The sequences that are in use, except those that RAM has room for, and can give back at once."""
        now, room, protected = time.monotonic(), self.store.ram.room, set()
        idle = [sequence for sequence in self.sequences if sequence not in self.running]
        # Those whose slots have just been given away are on their way to RAM already.
        for sequence in sorted(idle, key=lambda sequence: sequence.id not in busy):
            if is_in_use(sequence.key(), now - self._last_used[sequence.id]):
                size = self.archive.stored_size(len(sequence))
                if sequence.id in busy or (size <= room and self._copies_quickly(sequence)):
                    room -= size
                else:
                    protected.add(sequence)
        return protected

    def _copies_quickly(self, sequence: SequenceView) -> bool:
        return self.archive.stored_size(len(sequence)) / RAM_RATE <= self.copying_seconds

    def _is_abandoned(self, sequence: SequenceView) -> bool:
        """Whether a backfill job's cells are given up unsaved, since another job would have to wait for the copy."""
        return sequence.key().reuse.backfill and not self._backfill_turn and not self._copies_quickly(sequence)

    def _store(self, sequence: SequenceView, start: int, *, urgent: bool) -> bool:
        if sequence in self._backups and not self._finish_backup(sequence, urgent=urgent):
            return False
        return self.archive.keep(sequence, max(start, self._held_by_others(sequence)), urgent=urgent)

    def _move_out(self, sequence: SequenceView, *, urgent: bool) -> bool:
        if not self._store(sequence, 0, urgent=urgent):
            return False
        self._backups.pop(sequence, None)
        self._cut(sequence, 0)
        return True

    def _cut(self, sequence: SequenceView, length: int) -> None:
        if len(sequence):
            key = self.evicted.get(sequence.id, sequence.key())
            self.move(sequence, Rewind(length))
            self.evicted[sequence.id] = key

    def _finish_backup(self, sequence: SequenceView, *, urgent: bool) -> bool:
        if sequence.key().reuse.lasting and not self.archive.back_up(sequence, urgent=urgent):
            return False
        del self._backups[sequence]
        return True

    def _held_by_others(self, sequence: SequenceView) -> int:
        """How many of its first tokens another sequence has too. A reply does not count, since it may be dropped.

        Nor does a backfill job's sequence, except for another such.
        """
        key, others = sequence.key(), (other.key() for other in self.sequences if other is not sequence and len(other))
        holders = (
            other for other in others if other.tenant == key.tenant and other.reuse.backfill <= key.reuse.backfill
        )
        return max((min(common_prefix(key.tokens, other.tokens), other.anchor) for other in holders), default=0)
