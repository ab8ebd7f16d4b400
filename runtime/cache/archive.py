"""Copying from the pool into the store: the cells that it lacks, and checkpoints."""

import time
from collections.abc import Callable, Iterable, Sequence

from runtime.cache import policy
from runtime.cache.disk import OVERHEAD
from runtime.cache.entry import WORTHWHILE, Blob, Checkpoint, Entry, PrefixKey
from runtime.cache.segments import WHOLE, Block, block_size, blocks
from runtime.cache.sequence import SequenceView
from runtime.cache.store import Claim, Store
from runtime.cache.tier import SPARE
from runtime.llama.context import Context

# A saved cell's token, its position, and the sequences that it belongs to.
_BESIDE_A_CELL = 24


class Archive:
    """Work that can wait stops after `seconds`, and calls `wake` to be continued after the next batch."""

    def __init__(
        self,
        context: Context,
        store: Store,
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
        """Its cells have changed, so a copy that had begun cannot go on."""
        self._kept.pop(sequence, None)
        self._backed_up.pop(sequence, None)

    def note_use(self, key: PrefixKey) -> None:
        """The pool has this sequence, which a job has just used."""
        if path := self.path(key):
            self.store.use(path, key, self._worth(key))

    def level(self, key: PrefixKey) -> float:
        return self.store.claim(key, self._worth(key)).level

    def ram_would_keep(self, key: PrefixKey) -> bool:
        """Whether RAM would keep a segment of this sequence, which it does at the cost of something worse."""
        return self.store.ram_would_keep(self._block * self.cell_bytes, key, self.level(key), len(key))

    def stored_size(self, length: int) -> int:
        """About how much of a tier's budget a sequence of this length takes, with its tokens and its last state."""
        entries = length // self._block + 2
        return length * (self.cell_bytes + _BESIDE_A_CELL) + entries * OVERHEAD + self._state_bytes

    def accepts(self, key: PrefixKey) -> bool:
        """Whether a tier is large enough for all of it."""
        return self.store.accepts(self._size(key), key)

    def keep(self, sequence: SequenceView, start: int, *, urgent: bool) -> bool:
        """Store a sequence's last block, and the others that end after `start`, since the pool is about to lose them.

        False: call again later. An urgent caller cannot, and may lose what the disk is not ready for.
        """
        store, key = self.store, sequence.key()
        if not (path := self._storable(sequence)):
            return True
        claimed = zip(path, store.claims(path, key, self._worth(key)), strict=True)
        leaving = [(block, claim) for block, claim in claimed if block.end > start or block is path[-1]]
        if not self._copy(sequence, leaving, self._kept.setdefault(sequence, set()), urgent=urgent):
            return False
        del self._kept[sequence]
        self._put_last_state(sequence, path)
        if key.prospect.lasting and store.may_write(key):
            store.write_path(path, key)
        store.drop_replaced((block for block, _ in leaving), key)
        return True

    def back_up(self, sequence: SequenceView, *, urgent: bool = False) -> bool:
        """Write a sequence to disk, though it stays in the pool. The answer is as from `keep`."""
        store, key = self.store, sequence.key()
        if not store.has_disk or not (path := self._storable(sequence)):
            return True
        claimed = zip(path, store.claims(path, key, self._worth(key)), strict=True)
        writable = [(block, Claim(SPARE, claim.sender)) for block, claim in claimed if claim.sender]
        if not self._copy(sequence, writable, self._backed_up.setdefault(sequence, set()), urgent=urgent):
            return False
        del self._backed_up[sequence]
        if store.may_write(key):
            self._put_last_state(sequence, path)
        store.write_path(path, key)
        store.drop_replaced((block for block, _ in writable), key)
        return True

    def checkpoint(self, sequence: SequenceView, *, junction: bool = False) -> None:
        """Let later requests go on from the sequence as it is now."""
        if self.takes_checkpoints and (path := self.path(key := sequence.key())) and path[-1].end == len(key):
            self._put_state(path, key, sequence.state, junction=junction)

    def export(self, sequence: SequenceView) -> Entry:
        """With the checkpoints that its next turn may need."""
        key = sequence.key()
        stored = [c for c in self.store.tree.checkpoints(self.path(key)) if c.junction or c.end >= key.anchor]
        checkpoints = tuple(Checkpoint(c.end, c.blob) for c in stored if c.blob is not None and c.end < len(key))
        return Entry(key, sequence.save(), checkpoints)

    def take_checkpoints(self, entry: Entry) -> None:
        for checkpoint in entry.checkpoints if self.takes_checkpoints else ():
            if path := self.path(entry.key.until(checkpoint.position)):
                worth = self._worth(entry.key)
                claim = self.store.claim(entry.key, worth)
                self.store.put(path[-1], checkpoint.state, entry.key, worth, claim, checkpoint=True)

    def _storable(self, sequence: SequenceView) -> list[Block]:
        """A sequence's path, or nothing if it is not to be stored."""
        key = sequence.key()
        path = self.path(key) if len(key) >= WORTHWHILE else []
        # Without the rest of its last picture, a whole copy would hold more than its name says.
        return path if self._context.saves_ranges or (path and path[-1].end == len(key)) else []

    def _copy(
        self, sequence: SequenceView, claimed: Iterable[tuple[Block, Claim]], done: set[int], *, urgent: bool
    ) -> bool:
        """Return whether all blocks are `done`. Those that are spare go to the disk, and the others to RAM first."""
        store, key = self.store, sequence.key()
        deadline, begun = time.perf_counter() + self.seconds, False
        for block, claim in claimed:
            if block.start in done:
                continue
            spare, segment = claim.level == SPARE, store.find(block, claim)
            in_ranges = self._context.saves_ranges
            size = (block.end - block.start) * self.cell_bytes if in_ranges else self._context.state_size(sequence.id)
            for_ram = not spare and store.ram_would_keep(size, key, claim.level, block.end)
            if segment and segment.blob is not None:
                if not spare:
                    store.hold(segment, segment.blob, claim.level)
            elif not segment or (for_ram and segment.end == block.end):
                if not urgent and store.is_behind():
                    return False
                if not urgent and begun and time.perf_counter() > deadline:
                    store.version += 1
                    self.wake()
                    return False
                if for_ram or store.disk_would_take(size, claim, needed=spare or key.prospect.lasting):
                    saved = sequence.save_range(block.start, block.end) if in_ranges else sequence.save()
                    self.copied_bytes, begun = self.copied_bytes + saved.size, True
                    store.put(block, saved, key, self._worth(key), claim)
            done.add(block.start)
        return True

    def _put_last_state(self, sequence: SequenceView, path: Sequence[Block]) -> None:
        if self._stateful and sequence.continuable and path[-1].end == len(sequence):
            self._put_state(path, sequence.key(), sequence.state)

    def _put_state(
        self, path: Sequence[Block], key: PrefixKey, save: Callable[[], Blob | None], *, junction: bool = False
    ) -> None:
        store, worth = self.store, self._worth(key)
        claim = store.claim(key, worth)
        if not (segment := store.find(path[-1], claim, checkpoint=True)) and (state := save()) is not None:
            self._state_bytes, self.copied_bytes = max(self._state_bytes, state.size), self.copied_bytes + state.size
            segment = store.put(path[-1], state, key, worth, claim, checkpoint=True)
        if segment:
            segment.junction |= junction
        held = {checkpoint.end: checkpoint for checkpoint in store.tree.checkpoints(path)}
        needed = {end for end, checkpoint in held.items() if checkpoint.junction}
        surplus = policy.surplus_checkpoints(list(held), needed, self.checkpoint_tokens, self._max_checkpoints)
        store.forget(held[end] for end in surplus)

    def _worth(self, key: PrefixKey) -> float:
        return policy.worth(key.prospect, len(key), self._size(key))

    def _size(self, key: PrefixKey) -> int:
        return len(key) * self.cell_bytes + self._state_bytes
