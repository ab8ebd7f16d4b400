"""Copies from the pool into the store: the cells that the store lacks, and checkpoints."""

import time
from collections.abc import Callable, Iterable, Sequence

from runtime.cache import policy
from runtime.cache.disk import OVERHEAD
from runtime.cache.entry import WORTHWHILE, Blob, Checkpoint, PrefixKey, SavedSlot
from runtime.cache.segments import WHOLE, Block, block_size, blocks
from runtime.cache.sequence import SequenceView
from runtime.cache.store import BlockRetention, SegmentStore
from runtime.cache.tier import SPARE
from runtime.llama.context import Context

# The bytes that are saved with each cell: its token, its position, and the sequences that it belongs to.
_CELL_OVERHEAD = 24


class Archive:
    """Copying that is not urgent stops after `seconds`, and calls `wake` to be continued after the next batch."""

    def __init__(
        self,
        context: Context,
        store: SegmentStore,
        *,
        cell_bytes: int,
        max_checkpoints: int,
        seconds: float,
        wake: Callable[[], None],
    ) -> None:
        self.store, self.seconds, self.wake = store, seconds, wake
        self.copied_bytes = 0
        self.cell_bytes = cell_bytes
        self._context, self._max_checkpoints = context, max_checkpoints
        self._stateful = context.memory in ("window", "recurrent")
        self._block = block_size(context.n_cells)
        self._state_bytes = 0
        # The starts of the blocks that an unfinished `keep` or `back_up` has dealt with.
        self._kept: dict[SequenceView, set[int]] = {}
        self._backed_up: dict[SequenceView, set[int]] = {}

    @property
    def takes_checkpoints(self) -> bool:
        return self._stateful and self._max_checkpoints > 0 and self._state_bytes < self.store.ram.budget

    @property
    def checkpoint_tokens(self) -> int:
        """How many tokens' cells take as much room as a checkpoint."""
        return self._state_bytes // max(self.cell_bytes, 1)

    def path(self, key: PrefixKey) -> list[Block]:
        return blocks(key, self._block if self._context.saves_ranges else WHOLE)

    def start_over(self, sequence: SequenceView) -> None:
        """Abandon a copy of this sequence that has begun, because its cells have changed."""
        self._kept.pop(sequence, None)
        self._backed_up.pop(sequence, None)

    def note_use(self, key: PrefixKey) -> None:
        """Tell the store that a job has just used this sequence, which is still in the pool."""
        if path := self.path(key):
            self.store.use(path, key, self._worth(key))

    def level(self, key: PrefixKey) -> float:
        return self.store.retention(key, self._worth(key)).level

    def ram_would_keep(self, key: PrefixKey) -> bool:
        """Whether RAM would keep a segment of this sequence, if need be by evicting something of less worth."""
        return self.store.ram_would_keep(self._block * self.cell_bytes, key, self.level(key), len(key))

    def stored_size(self, length: int) -> int:
        """About how much of a tier's budget a sequence of this length takes, with its tokens and its last state."""
        entries = length // self._block + 2
        return length * (self.cell_bytes + _CELL_OVERHEAD) + entries * OVERHEAD + self._state_bytes

    def accepts(self, key: PrefixKey) -> bool:
        """Whether a tier is large enough for all of it."""
        return self.store.accepts(self._size(key), key)

    def keep(self, sequence: SequenceView, start: int, *, urgent: bool) -> bool:
        """Store the blocks that end after `start`, and the last block, because the pool is about to drop them.

        Return False if it must be called again later. An `urgent` call does not wait, and so may lose what the disk is
        not ready to take.
        """
        store, key = self.store, sequence.key()
        if not (path := self._storable(sequence)):
            return True
        blocks_to_keep = zip(path, store.retentions(path, key, self._worth(key)), strict=True)
        leaving = [(block, retention) for block, retention in blocks_to_keep if block.end > start or block is path[-1]]
        if not self._copy(sequence, leaving, self._kept.setdefault(sequence, set()), urgent=urgent):
            return False
        del self._kept[sequence]
        self._put_last_state(sequence, path)
        if key.reuse.lasting and store.may_write(key):
            store.write_path(path, key)
        store.drop_replaced((block for block, _ in leaving), key)
        return True

    def back_up(self, sequence: SequenceView, *, urgent: bool = False) -> bool:
        """Write a sequence to disk while it stays in the pool. Return False if it must be called again later."""
        store, key = self.store, sequence.key()
        if not store.has_disk or not (path := self._storable(sequence)):
            return True
        blocks_to_keep = zip(path, store.retentions(path, key, self._worth(key)), strict=True)
        writable = [
            (block, BlockRetention(SPARE, retention.sender)) for block, retention in blocks_to_keep if retention.sender
        ]
        if not self._copy(sequence, writable, self._backed_up.setdefault(sequence, set()), urgent=urgent):
            return False
        del self._backed_up[sequence]
        if store.may_write(key):
            self._put_last_state(sequence, path)
        store.write_path(path, key)
        store.drop_replaced((block for block, _ in writable), key)
        return True

    def checkpoint(self, sequence: SequenceView, *, junction: bool = False) -> None:
        """Store the sequence's window or recurrent state as it is now, so that later prompts can resume from here."""
        if self.takes_checkpoints and (path := self.path(key := sequence.key())) and path[-1].end == len(key):
            self._put_state(path, key, sequence.state, junction=junction)

    def export(self, sequence: SequenceView) -> SavedSlot:
        """Return a sequence as a saved slot, with the checkpoints that its next turn may need."""
        key = sequence.key()
        stored = [c for c in self.store.tree.checkpoints(self.path(key)) if c.junction or c.end >= key.anchor]
        checkpoints = tuple(Checkpoint(c.end, c.blob) for c in stored if c.blob is not None and c.end < len(key))
        return SavedSlot(key, sequence.save(), checkpoints)

    def take_checkpoints(self, entry: SavedSlot) -> None:
        """Put the checkpoints of a saved slot into the store."""
        for checkpoint in entry.checkpoints if self.takes_checkpoints else ():
            if path := self.path(entry.key.until(checkpoint.position)):
                worth = self._worth(entry.key)
                retention = self.store.retention(entry.key, worth)
                self.store.put(path[-1], checkpoint.state, entry.key, worth, retention, checkpoint=True)

    def _storable(self, sequence: SequenceView) -> list[Block]:
        """A sequence's path, or nothing if it is not to be stored."""
        key = sequence.key()
        path = self.path(key) if len(key) >= WORTHWHILE else []
        # The path leaves out an incomplete picture at the end. A copy of the whole sequence would then hold more cells
        # than its name stands for.
        return path if self._context.saves_ranges or (path and path[-1].end == len(key)) else []

    def _copy(
        self,
        sequence: SequenceView,
        blocks_to_keep: Iterable[tuple[Block, BlockRetention]],
        done: set[int],
        *,
        urgent: bool,
    ) -> bool:
        """Copy the blocks whose starts are not in `done`, and add them to it. Return whether all have been copied.

        A spare block goes straight to the disk, and any other to RAM first.
        """
        store, key = self.store, sequence.key()
        deadline, begun = time.perf_counter() + self.seconds, False
        for block, retention in blocks_to_keep:
            if block.start in done:
                continue
            spare, segment = retention.level == SPARE, store.find(block, retention)
            in_ranges = self._context.saves_ranges
            size = (block.end - block.start) * self.cell_bytes if in_ranges else self._context.state_size(sequence.id)
            for_ram = not spare and store.ram_would_keep(size, key, retention.level, block.end)
            if segment and segment.blob is not None:
                if not spare:
                    store.hold(segment, segment.blob, retention.level)
            elif not segment or (for_ram and segment.end == block.end):
                if not urgent and store.is_behind():
                    return False
                if not urgent and begun and time.perf_counter() > deadline:
                    store.version += 1
                    self.wake()
                    return False
                if for_ram or store.disk_would_take(size, retention, needed=spare or key.reuse.lasting):
                    saved = sequence.save_range(block.start, block.end) if in_ranges else sequence.save()
                    self.copied_bytes += saved.size
                    begun = True
                    store.put(block, saved, key, self._worth(key), retention)
            done.add(block.start)
        return True

    def _put_last_state(self, sequence: SequenceView, path: Sequence[Block]) -> None:
        if self._stateful and sequence.continuable and path[-1].end == len(sequence):
            self._put_state(path, sequence.key(), sequence.state)

    def _put_state(
        self, path: Sequence[Block], key: PrefixKey, save: Callable[[], Blob | None], *, junction: bool = False
    ) -> None:
        store, worth = self.store, self._worth(key)
        retention = store.retention(key, worth)
        if not (segment := store.find(path[-1], retention, checkpoint=True)) and (state := save()) is not None:
            self._state_bytes = max(self._state_bytes, state.size)
            self.copied_bytes += state.size
            segment = store.put(path[-1], state, key, worth, retention, checkpoint=True)
        if segment:
            segment.junction |= junction
        held = {checkpoint.end: checkpoint for checkpoint in store.tree.checkpoints(path)}
        needed = {end for end, checkpoint in held.items() if checkpoint.junction}
        surplus = policy.surplus_checkpoints(list(held), needed, self.checkpoint_tokens, self._max_checkpoints)
        store.forget(held[end] for end in surplus)

    def _worth(self, key: PrefixKey) -> float:
        return policy.worth(key.reuse, len(key), self._size(key))

    def _size(self, key: PrefixKey) -> int:
        return len(key) * self.cell_bytes + self._state_bytes
