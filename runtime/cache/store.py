"""The two tiers below the pool, under one tree of segments."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from runtime.cache import policy
from runtime.cache.disk import OVERHEAD
from runtime.cache.disk_tier import BUFFER, DiskTier
from runtime.cache.entry import WORTHWHILE, Blob, EndedTurn, PrefixKey, ReuseSigns
from runtime.cache.segments import Block, Cover, Segment, SegmentTree, name_of
from runtime.cache.tier import SPARE, Tier
from runtime.request.job import Sender

# A copy within memory, or over a GPU's bus.
RAM_RATE = 4e9
_BUDGET_SECONDS = 1.0


class BlockRetention(NamedTuple):
    """How a block is to be kept: its level in RAM (see `policy.level`), and the job that allows it on disk."""

    level: float
    sender: Sender | None


class SegmentStore:
    """Keeps segments in RAM and on disk. A segment is in the tree for as long as one of the two has it.

    Ages are measured by a clock that advances as the pool and RAM take in cells, and not with time. `version` changes
    whenever a job that waits for the store should try again. `ram_share`, if given, is called about once a second with
    the bytes that RAM holds, and returns RAM's new budget.
    """

    def __init__(
        self,
        ram_budget: float,
        disk: DiskTier | None,
        cell_bytes: int,
        pool_cells: int = 0,
        ram_share: Callable[[int], float] | None = None,
    ) -> None:
        self.tree = SegmentTree(cell_bytes)
        self.ram = Tier(ram_budget)
        self.disk = disk
        self.version = 0
        self._now = 0.0
        self._backfill_now = policy.BACKFILL_EPOCH
        self._ram_share = ram_share
        self._budgeted_at = time.monotonic()
        self._cell_bytes = max(cell_bytes, 1)
        self._memory_cells = pool_cells + ram_budget / self._cell_bytes
        self._unknown_worth = policy.worth(ReuseSigns(returned=True), 1, cell_bytes)
        self._unwritten: dict[Segment, None] = {}  # in RAM, and due to be on disk too
        if disk is not None:
            disk.released, disk.found, disk.noticed_deletions = self._release, self._found, self._replace_senders
            disk.catch_up()

    @property
    def busy(self) -> bool:
        return self.disk is not None and self.disk.busy

    @property
    def stalled(self) -> bool:
        return self.disk is not None and self.disk.stalled

    @property
    def has_disk(self) -> bool:
        return self.disk is not None and not self.disk.stalled

    def accepts(self, size: int, key: PrefixKey) -> bool:
        """Whether a tier is large enough for so many bytes of `key`."""
        return size < self.ram.budget or (self.disk is not None and self.may_write(key) and size < self.disk.budget)

    def may_write(self, key: PrefixKey) -> bool:
        return self.has_disk and self._sender(key) is not None

    def is_behind(self) -> bool:
        """Whether storing more would evict something from RAM before the disk is ready to take it."""
        if self.disk is None or self.stalled:
            return False
        return self.disk.buffered >= BUFFER / 2 and self.ram.bytes + BUFFER > self.ram.budget

    def look(self) -> bool:
        """Have the disk listed for what other servers have stored. Return whether the listing is still under way."""
        return self.disk is not None and self.disk.look()

    def cover(self, path: Sequence[Block], have: int) -> Cover:
        return self.tree.cover(path, have, self.readable)

    def checkpoints(self, path: Sequence[Block]) -> list[Segment]:
        return list(filter(self.readable, self.tree.checkpoints(path)))

    def readable(self, segment: Segment) -> bool:
        return segment.blob is not None or (segment.filed and not self.stalled)

    def load_seconds(self, segments: Iterable[Segment]) -> float:
        disk_rate = RAM_RATE if self.disk is None else self.disk.rate
        return sum(segment.size / (disk_rate if segment.blob is None else RAM_RATE) for segment in segments)

    def now(self, reuse: ReuseSigns) -> float:
        """Return the time by the cache's clock. Backfill jobs have their own clock, so that they age nothing else."""
        return self._backfill_now if reuse.backfill else self._now

    def age(self, cells: int, reuse: ReuseSigns) -> None:
        """Advance the clock for `cells` that have come into memory, by being evaluated or read from disk."""
        passed = policy.ageing(cells, self._memory_cells, lasting=reuse.lasting)
        if reuse.backfill:
            self._backfill_now += passed
        else:
            self._now += passed

    def retention(self, key: PrefixKey, worth: float) -> BlockRetention:
        return BlockRetention(policy.level(key.reuse, worth, self.now(key.reuse)), self._sender(key))

    def retentions(self, path: Sequence[Block], key: PrefixKey, worth: float) -> list[BlockRetention]:
        """Return the retention of each block of `key`.

        A stored conversation that branches off the path needs the blocks before the branch, so those are kept at least
        as well as it is.
        """
        retention = self.retention(key, worth)
        found = [retention]
        for block in reversed(path[1:]):
            for other in self.tree.children(block.parent):
                if self.ram.level(other) > retention.level or (other.sender and not retention.sender):
                    retention = BlockRetention(
                        max(retention.level, self.ram.level(other)), retention.sender or other.sender
                    )
            found.append(retention)
        return found[::-1]

    def ram_would_keep(self, size: int, key: PrefixKey, level: float, end: int) -> bool:
        return self.ram.would_keep(_owner(key), size, level, end)

    def disk_would_take(self, size: int, retention: BlockRetention, *, needed: bool) -> bool:
        return self.disk is not None and retention.sender is not None and self.disk.admits(size, needed=needed)

    def find(self, block: Block, retention: BlockRetention, *, checkpoint: bool = False) -> Segment | None:
        """Return the readable segment that has this block's cells, or with `checkpoint` the state at its end."""
        segment = self.tree.named.get(name_of(block, True)) if checkpoint else self.tree.holding(block)
        if not segment or not self.readable(segment):
            return None
        if segment.end == block.end:
            segment.sender = segment.sender or retention.sender
        # A segment that is longer than the block holds another job's tokens too. If those must stay off the disk, it is
        # of no use for a block that is to be written.
        return None if self.has_disk and retention.sender and not segment.sender else segment

    def put(
        self,
        block: Block,
        blob: Blob,
        key: PrefixKey,
        worth: float,
        retention: BlockRetention,
        *,
        checkpoint: bool = False,
    ) -> Segment | None:
        """Add a block's cells, or the state at its end. Return its segment, or None if no tier has kept it."""
        size = blob.size + len(block.tokens) + OVERHEAD
        segment = self._found(Segment(block, checkpoint, size, _owner(key), key.anchor, worth))
        segment.lasting |= key.reuse.lasting
        segment.sender = segment.sender or retention.sender
        segment.turn = key.reuse.turn
        self.hold(segment, blob, retention.level)
        return segment if segment.name in self.tree.named else None

    def hold(self, segment: Segment, blob: Blob, level: float) -> None:
        """Put a segment into RAM, or raise its level there. It is evicted at once if all else ranks higher."""
        if segment in self.ram:
            self.ram.promote(segment, level)
        elif self.tree.named.get(segment.name) is segment:
            segment.blob = blob
            self.ram.place(segment, level)
            self._shrink(needed=level == SPARE)

    def mark_spare(self, segments: Iterable[Segment]) -> None:
        """Let these be evicted from RAM first. The pool has their cells, and stores them again before it drops them."""
        for segment in segments:
            if segment in self.ram:
                self.ram.place(segment, SPARE)

    def use(self, path: Sequence[Block], key: PrefixKey, worth: float) -> None:
        """Update the worth and level of a path's segments, which a turn has just used and the pool still holds.

        A checkpoint that the next turn is unlikely to resume from is only worth the tokens since the checkpoint before
        it.
        """
        segments = [segment for block in path if (segment := self.tree.holding(block))]
        checkpoints, before = self.tree.checkpoints(path), 0
        for segment in segments:
            segment.worth, segment.anchor = worth, max(segment.anchor, key.anchor)
            segment.lasting |= key.reuse.lasting
        for checkpoint in checkpoints:
            resumes_here = checkpoint.junction or checkpoint.end >= key.anchor or checkpoint is checkpoints[-1]
            saving = policy.worth(key.reuse, checkpoint.end - before, checkpoint.size) * policy.EDITED
            checkpoint.worth = worth if resumes_here else min(saving, worth * policy.EDITED)
            before = checkpoint.end
            self.ram.promote(checkpoint, policy.level(key.reuse, checkpoint.worth, self.now(key.reuse)))
        sender = self._sender(key)
        for segment in segments + checkpoints:
            if segment.end <= path[-1].end:
                segment.sender, segment.turn = segment.sender or sender, key.reuse.turn
        self.mark_spare(segment for segment in segments if segment.end <= path[-1].end)
        for block in path:
            for _, branch in self._replaced(block, key):
                self.mark_spare(segment for segment in branch if not segment.checkpoint)
        if self.disk is not None:
            self.disk.use(segments + checkpoints)
            self._commit()

    def leave(self, turn: EndedTurn, fork: int) -> None:
        """Demote a turn's segments past `fork`, because its conversation has diverged from it there."""
        if turn.left:
            return
        turn.left = True
        for segment in self.tree.named.values():
            if segment.turn is turn and segment.end > fork:
                segment.worth *= policy.LEFT
                for tier in (self.ram, self.disk):
                    if tier is not None and segment in tier:
                        tier.place(segment, tier.level(segment) + math.log(policy.LEFT))

    def expect(self, segments: Iterable[Segment], reuse: ReuseSigns) -> None:
        """Promote segments that are about to be loaded, so that making room in the pool does not evict them."""
        for segment in segments:
            self.ram.promote(segment, self.sure_level(reuse))

    def sure_level(self, reuse: ReuseSigns) -> float:
        """The level of cells that are certain to be used."""
        return self.now(reuse) - math.log(self._cell_bytes)

    def drop_replaced(self, stored: Iterable[Block], key: PrefixKey) -> None:
        """Delete the segments of `key`'s earlier turns that these newly stored blocks make redundant."""
        if key.reuse.backfill:
            # Its blocks may leave at any time, so they replace nothing.
            return
        for block in stored:
            if kept := self.tree.holding(block):
                for old, branch in list(self._replaced(kept.block, key)):
                    if kept.sender or not old.filed:
                        self.forget(branch)

    def write_path(self, path: Sequence[Block], key: PrefixKey) -> None:
        """Have what RAM holds of a sequence written to disk, with the checkpoints that its next turn may need."""
        self.look()
        checkpoints = self.tree.checkpoints(path)
        last = checkpoints[-1:] if len(key) >= key.anchor else []  # a sequence that has lost its end has no last one
        resumable = [c for c in checkpoints if c.junction or c.end >= key.anchor or c in last]
        self.write_soon(segment for segment in (*map(self.tree.holding, path), *resumable) if segment)

    def write_soon(self, segments: Iterable[Segment]) -> None:
        if (disk := self.disk) is None:
            return
        self._unwritten |= dict.fromkeys(segment for segment in segments if segment in self.ram and segment not in disk)
        while self._unwritten and not self.stalled and disk.buffered < BUFFER / 2:
            del self._unwritten[segment := next(iter(self._unwritten))]
            disk.write(segment, needed=True)
        self._commit()

    def forget(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self.ram.discard(segment)
            if self.disk is not None:
                self.disk.delete(segment)
            self._release(segment)
        self._commit()

    def poll(self) -> None:
        if self._ram_share and time.monotonic() - self._budgeted_at > _BUDGET_SECONDS:
            self._budgeted_at = time.monotonic()
            self.ram.budget = self._ram_share(self.ram.bytes)
            self._shrink(needed=False)
        if self.disk is not None and self.disk.poll():
            self.version += 1
            self.write_soon(())

    def wait_for_disk(self, deadline: float = math.inf) -> None:
        """Block until all that is due has been written, the disk has stalled, or the deadline has passed."""
        while self.disk is not None and not self.stalled and (self.disk.busy or self._unwritten):
            self.write_soon(())
            self.disk.wait()
            if time.monotonic() > deadline:
                break
        self.version += 1

    def _shrink(self, *, needed: bool) -> None:
        """Move what RAM holds over its budget to the disk."""
        for victim in self.ram.overflow():
            if self.disk is not None:
                self.disk.write(victim, needed=needed or victim.lasting)
            self._release(victim)
        self._commit()

    def _replaced(self, block: Block, key: PrefixKey) -> Iterator[tuple[Segment, list[Segment]]]:
        """Yield the segments that a block makes redundant, each with all that depends on it.

        These are shorter copies of the block, and earlier replies that `key` does not repeat.
        """
        for old, fork in self.tree.near(block):
            if fork < block.end:
                short = old.end - fork < WORTHWHILE and old.end <= block.end and self.tree.is_leaf(old)
                if short or self._is_dropped_reply(old, fork, key):
                    yield old, self.tree.branch(old, fork)

    def _is_dropped_reply(self, old: Segment, fork: int, key: PrefixKey) -> bool:
        """Whether `old`, from `fork` on, holds only a reply that the client has not sent back in `key`."""
        latest = min(fork, key.anchor - 1)
        # A file has the anchor of the turn that wrote it, so only the rest of its branch tells of later ones.
        return 0 < old.anchor <= latest and all(segment.anchor <= latest for segment in self.tree.branch(old, fork))

    def _sender(self, key: PrefixKey) -> Sender | None:
        deleted = key.sender and self.disk is not None and self.disk.deletions.covers(key.sender)
        return None if deleted else key.sender

    def _replace_senders(self) -> None:
        """Keep the segments of deleted replies off the disk, unless another conversation needs them there."""
        assert self.disk is not None
        deleted = [s for s in self.tree.named.values() if s.sender and self.disk.deletions.covers(s.sender)]
        for segment in sorted(deleted, key=lambda segment: (segment.checkpoint, -segment.end)):
            segment.sender = next((other.sender for other in self.tree.continuations(segment) if other.sender), None)
        self.write_soon(segment for segment in reversed(deleted) if segment.lasting)

    def _commit(self) -> None:
        if self.disk is not None:
            self.disk.commit()

    def _found(self, segment: Segment) -> Segment:
        """Return the tree's segment of this name, after adding this one if there is none."""
        if segment.name not in self.tree.named:
            segment.worth = segment.worth or self._unknown_worth
            self.tree.add(segment)
        return self.tree.named[segment.name]

    def _release(self, segment: Segment) -> None:
        """Free a segment's bytes if RAM no longer keeps it, and remove it from the tree if the disk does not either."""
        if segment in self.ram:
            return
        self._unwritten.pop(segment, None)
        on_disk = self.disk is not None and segment in self.disk
        if segment.filed or not on_disk:
            segment.blob = None
        if not on_disk and self.tree.named.get(segment.name) is segment:
            self.tree.remove(segment)


def _owner(key: PrefixKey) -> bytes:
    """Return the hash of the API key's name under which a tier counts these segments."""
    return hashlib.blake2b(key.reuse.owner.encode(), digest_size=8).digest()
