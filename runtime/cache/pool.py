"""The KV pool: who holds its cells, and how idle sequences leave it. It changes a sequence only by asking its slot."""

import time
from collections.abc import Callable, Collection, Container, Iterable, Sequence

from runtime.cache.entry import WORTHWHILE, Checkpoint, PrefixKey, checkpoint_bytes
from runtime.cache.policy import IdleSlot, count_cells, least_useful, recency
from runtime.cache.sequence import KeepCheckpoints, Move, Rewind, SequenceView
from runtime.cache.store import Store
from runtime.llama.context import Context


class Pool:
    """`evicted` has the conversation of each slot that lost its cells and has not been used since.

    `owners` says whose conversation each slot holds, or held until it was evicted.
    """

    def __init__(
        self,
        context: Context,
        store: Store,
        sequences: Sequence[SequenceView],
        send: Callable[[int, Move], None],
        max_checkpoints: int,
    ) -> None:
        self.sequences, self._send = sequences, send
        self.evicted: dict[int, PrefixKey] = {}
        self.owners: dict[int, str] = {}
        self._last_used = [0.0] * len(sequences)
        self.running: set[SequenceView] = set()
        self.store = store
        self.memory = context.memory
        self.needs_checkpoints = context.memory in ("window", "recurrent")
        # In a split pool each sequence has cells of its own, and a recurrent model has none.
        self.shares_cells = context.unified and context.memory != "none" and not context.model.recurrent
        self.n_cells = context.n_cells
        self.context = context
        self._max_checkpoints = max_checkpoints

    def idle(self, busy: Container[int]) -> dict[int, IdleSlot]:
        return {s.id: IdleSlot(s.key(), self._last_used[s.id]) for s in self.sequences if s.id not in busy}

    def move(self, sequence: SequenceView, *moves: Move) -> None:
        """Raises LoadFailed. The sequences' checkpoints stay counted, and within the RAM budget."""
        self.evicted.pop(sequence.id, None)
        try:
            for move in moves:
                self._send(sequence.id, move)
        finally:
            if self.needs_checkpoints:
                self._fit_checkpoints(0)

    def retire(self, sequence: SequenceView, *, keep: bool) -> None:
        """Its job has ended."""
        self._last_used[sequence.id] = time.monotonic()
        if not keep:
            self.clear(sequence)
        elif self.context.pays_for_idle_cells:
            self.evict(sequence, urgent=True)

    def cells_used(self, sequences: Iterable[SequenceView] | None = None) -> int:
        return count_cells(span for s in (self.sequences if sequences is None else sequences) for span in s.spans())

    def keep(self, sequence: SequenceView, *, kept: int = 0, urgent: bool = False) -> bool:
        """Copy a sequence to the store if cutting it to `kept` tokens loses much. False: try again later."""
        key = sequence.key()
        if len(sequence) - kept < WORTHWHILE or self.store.covers(key):
            return True
        size = self.context.state_size(sequence.id) + len(key.tokens) + checkpoint_bytes(sequence.checkpoints)
        if not self.store.accepts(size):
            return True
        if self.store.reserve(size, urgent=urgent):
            self.store.put(sequence.export())
            return True
        return urgent or self.store.stalled

    def evict(self, sequence: SequenceView, *, urgent: bool = False) -> bool:
        """Move a sequence to the store. False: try again later."""
        if not self.keep(sequence, urgent=urgent):
            return False
        if len(key := sequence.key()):
            self.clear(sequence)
            self.evicted[sequence.id] = key
        return True

    def clear(self, sequence: SequenceView) -> None:
        self.move(sequence, Rewind(0))

    def make_room(self, cells: int) -> bool:
        """Evict idle sequences until this many cells are free, if that is enough."""
        while self.shares_cells and self.cells_used() + cells > self.n_cells:
            if (victim := self.next_victim()) is None:
                return False
            self.evict(victim, urgent=True)
        return True

    def write_out(self) -> None:
        """Block until the disk has as much of the pool and of RAM as fits it, the most recent first."""
        if self.store.has_disk:
            self.running.clear()
            while (victim := self.next_victim()) is not None:
                if not self.evict(victim):
                    self.store.wait_for_disk()
            self.store.flush()

    def next_victim(self, spared: Collection[SequenceView] = ()) -> SequenceView | None:
        idle = (s for s in self.sequences if len(s) and s not in self.running and s not in spared)
        return min(idle, key=lambda sequence: recency(sequence.key(), self._last_used[sequence.id]), default=None)

    def checkpoint(self, sequence: SequenceView) -> None:
        """Let later requests fork from the sequence as it is now."""
        if not self.needs_checkpoints or not len(sequence) or not self._max_checkpoints:
            return
        if sequence.checkpoints and sequence.checkpoints[-1].position == len(sequence):
            return
        while len(sequence.checkpoints) >= self._max_checkpoints:
            self._thin(sequence)
        size = self.context.state_size(sequence.id, partial=True)
        if self._fit_checkpoints(size) and (state := sequence.state_at(len(sequence))) is not None:
            self.move(sequence, KeepCheckpoints((*sequence.checkpoints, Checkpoint(len(sequence), state))))

    def _fit_checkpoints(self, extra: int) -> bool:
        """Live checkpoints get at most half of the RAM budget, taken from whichever sequence has the most."""
        allowance = self.store.ram_budget / 2 - extra
        if allowance < 0:
            self.store.track_live(self._live())
            return False
        while checkpoint_bytes(self._live()) > allowance:
            self._thin(max(self.sequences, key=lambda sequence: len(sequence.checkpoints)))
        self.store.track_live(self._live())
        return self.store.reserve(extra, urgent=True)

    def _live(self) -> set[Checkpoint]:
        return {checkpoint for sequence in self.sequences for checkpoint in sequence.checkpoints}

    def _thin(self, sequence: SequenceView) -> None:
        dropped = least_useful([checkpoint.position for checkpoint in sequence.checkpoints])
        self._send(sequence.id, KeepCheckpoints(tuple(c for c in sequence.checkpoints if c.position != dropped)))
