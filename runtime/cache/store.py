"""The two tiers below the pool, under one index. The disk is only ever touched in its own thread."""

import time
from collections import Counter
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from runtime.cache.disk import CacheFile, DiskFolder, Listing
from runtime.cache.disk_thread import DiskThread
from runtime.cache.entry import WORTHWHILE, Checkpoint, Entry, PrefixKey, checkpoint_bytes
from runtime.cache.index import PrefixIndex
from runtime.cache.policy import recency, reusable, supersedes
from runtime.status import MemoryKind

# Above this share of the RAM budget the oldest entries are copied to disk, so that they can later leave at once.
_WRITE_AHEAD = 0.75
# Hopeful, because only a read can correct it.
_FIRST_DISK_RATE = 1e9
_TIMED_READ = 16 << 20
_log = structlog.get_logger()


@dataclass(eq=False, slots=True)
class Stored:
    """A sequence in RAM, on disk, or both. `written` stays set whatever became of the file: two entries that do
    not fit the disk together would otherwise replace each other for ever.
    """

    key: PrefixKey
    size: int
    last_used: float = 0.0
    entry: Entry | None = None
    file: CacheFile | None = None
    written: bool = False

    def touch(self) -> None:
        self.last_used = time.monotonic()


class StoredMatch(NamedTuple):
    stored: Stored
    usable: int


class Store:
    """The RAM budget covers entries, those being written included, and the checkpoints of live sequences.

    An entry too large for it passes straight to disk, one at a time. While the disk is `stalled`, the store does
    without it. `version` changes whenever waiting for the disk may have come to an end.
    """

    def __init__(self, memory: MemoryKind, ram_budget: float, disk: DiskFolder | None, thread: DiskThread) -> None:
        self.ram_budget = ram_budget
        self.disk_rate = _FIRST_DISK_RATE
        self._memory: MemoryKind = memory
        self._folder, self._thread = disk, thread
        self._index: PrefixIndex[Stored] = PrefixIndex()
        self._in_ram: dict[Stored, Entry] = {}
        self._on_disk: dict[str, Stored] = {}
        self._holders: Counter[Checkpoint] = Counter()
        self._live: set[Checkpoint] = set()
        self._writing: Stored | None = None
        self._pending: Future[tuple[list[CacheFile], Listing]] | None = None
        self.ram_bytes = self.disk_bytes = self.stalls = self.version = 0
        self.stalled = self._closing = False
        if disk:
            thread.submit(disk.enforce_budget)
            self._pending = thread.submit(lambda: ([], disk.scan()))
            self.wait_for_disk()

    @property
    def busy(self) -> bool:
        return self._pending is not None or self.stalled

    @property
    def counts(self) -> tuple[int, int]:
        return len(self._in_ram), len(self._on_disk)

    @property
    def has_disk(self) -> bool:
        return self._disk is not None

    @property
    def _disk(self) -> DiskFolder | None:
        return None if self.stalled else self._folder

    def lookup(self, prompt: PrefixKey) -> tuple[StoredMatch | None, tuple[int, int]]:
        """The entry with the most to reuse; and the longest common prefix of any, with that entry's length."""
        best, closest = None, (0, 0)
        for stored, common in self._index.matches(prompt):
            closest = closest if closest[0] else (common, len(stored.key))
            usable = reusable(self._memory, stored.key, common)
            if usable and (stored.entry or not self.stalled) and (not best or _merit(stored, usable) > _merit(*best)):
                best = StoredMatch(stored, usable)
            if best and (common < best.usable or (common == best.usable and best.stored.entry)):
                break
        return best, closest

    def find(self, key: PrefixKey) -> Generator[None, None, Entry | None]:
        """The entry with exactly these tokens, if a tier has it. Yields while it is being read."""
        stored = next((s for s, common in self._index.matches(key) if common == len(key) == len(s.key)), None)
        if not stored or stored.entry or not (file := stored.file) or self.stalled:
            return stored.entry if stored else None
        reading = self.fetch(stored)
        while not (reading.done() or self.stalled):
            yield
        self.end_isolation(file)
        return reading.result() if reading.done() else None

    def covers(self, key: PrefixKey) -> bool:
        match, _ = self.lookup(key)
        return match is not None and len(key) - match.usable < WORTHWHILE

    def accepts(self, size: int) -> bool:
        return self._fits_ram(size) or (self._disk is not None and size < self._disk.budget)

    def reserve(self, size: int, *, urgent: bool) -> bool:
        """Make room for `size` more bytes. False: not until the disk has caught up.

        An urgent caller cannot wait, so entries that have not reached the disk yet are lost for it.
        """
        if not self._fits_ram(size):
            return not self._pending
        while self.ram_bytes + size > self.ram_budget:
            victim = self._oldest(s for s in self._in_ram if s is not self._writing)
            if victim is None:
                return False
            if not urgent and self._needs_writing(victim):
                self._write(victim)
                return False
            self._leave_ram(victim)
        return True

    def put(self, entry: Entry) -> None:
        """Call after `reserve`."""
        stored = Stored(entry.key, entry.size, time.monotonic(), entry)
        for old in self._superseded_by(stored):
            if old is not self._writing:
                self._leave_ram(old)
        self._index.add(stored.key, stored)
        if self._fits_ram(entry.size):
            self._in_ram[stored] = entry
            self.ram_bytes += entry.size - checkpoint_bytes(entry.checkpoints)
            self._count(entry.checkpoints, 1)
            self._write_ahead()
        else:
            self._write(stored)

    def fetch(self, stored: Stored) -> Future[Entry | None]:
        """Read an entry that is only on disk. Follow it with `end_isolation` or `forget`."""
        disk, file = self._folder, stored.file
        assert disk
        assert file

        def read() -> Entry | None:
            began = time.perf_counter()
            entry = disk.read(file.name)
            if entry and file.size >= _TIMED_READ:
                self.disk_rate = (self.disk_rate + file.size / (time.perf_counter() - began)) / 2
            return entry

        return self._thread.submit(read)

    def end_isolation(self, file: CacheFile) -> None:
        if disk := self._folder:
            self._thread.submit(lambda: disk.end_isolation(file.name))

    def forget(self, stored: Stored) -> None:
        self._leave_ram(stored)
        self._leave_disk(stored)

    def track_live(self, checkpoints: set[Checkpoint]) -> None:
        """Say which checkpoints the sequences in the pool hold now."""
        self._count(checkpoints - self._live, 1)
        self._count(self._live - checkpoints, -1)
        self._live = checkpoints

    def poll(self) -> None:
        """Take in a write that has finished and start the next, and notice a disk that hangs or is back."""
        if self.stalled != self._thread.stalled:
            self.stalled = not self.stalled
            self.stalls += self.stalled
            self.version += 1
            if self.stalled:
                _log.error("the disk cache does not answer (--disk-timeout); going on without it")
            else:
                _log.info("the disk cache answers again")
        if not self._pending or not self._pending.done():
            return
        (written, listing), stored = self._pending.result(), self._writing
        self._pending = self._writing = None
        self.version += 1
        if stored:
            stored.written = True
            if written and stored.entry:
                self._enter_disk(stored, *written)
            if stored not in self._in_ram:
                self._leave_ram(stored)
        self._reconcile(listing)
        self._write_ahead()

    def wait_for_disk(self) -> None:
        """Block until no write is under way, or the disk has stalled."""
        while self._pending and not self.stalled:
            self._thread.wait(self._pending)
            self.poll()

    def flush(self) -> None:
        """For a shutdown: block until the disk has the most recent entries that fit it."""
        self._closing = True
        self.wait_for_disk()
        if not (disk := self._disk):
            return
        room, chosen = disk.budget, []
        for stored in sorted(self._in_ram, key=lambda s: recency(s.key, s.last_used), reverse=True):
            if stored.size <= room:
                room -= stored.size
                chosen += [] if stored.file else [stored]
        entries = [self._in_ram[stored] for stored in reversed(chosen)]
        replaces = [old.file.name for stored in chosen for old in self._superseded_by(stored) if old.file]
        self._thread.wait(self._thread.submit(lambda: disk.write(entries, replaces)))

    def _fits_ram(self, size: int) -> bool:
        return size + checkpoint_bytes(self._live) <= self.ram_budget

    def _needs_writing(self, stored: Stored) -> bool:
        return self._disk is not None and stored.entry is not None and not stored.written

    @staticmethod
    def _oldest(candidates: Iterable[Stored]) -> Stored | None:
        return min(candidates, key=lambda stored: recency(stored.key, stored.last_used), default=None)

    def _superseded_by(self, new: Stored) -> list[Stored]:
        return [
            old
            for old, common in self._index.matches(new.key)
            if old is not new and supersedes(new.key, old.key, reusable(self._memory, new.key, common))
        ]

    def _write_ahead(self) -> None:
        if self._disk and not (self._pending or self._closing) and self.ram_bytes > self.ram_budget * _WRITE_AHEAD:
            waiting = [stored for stored in self._in_ram if not stored.written]
            unwritten = sum(stored.size for stored in waiting) + checkpoint_bytes(self._live)
            if unwritten > self.ram_budget * _WRITE_AHEAD and (oldest := self._oldest(waiting)):
                self._write(oldest)

    def _write(self, stored: Stored) -> None:
        disk, entry = self._disk, stored.entry
        if self._pending or not disk or not entry:
            return
        replaces = [old.file.name for old in self._superseded_by(stored) if old.file]
        known = set(self._on_disk)
        self._writing = stored
        self._pending = self._thread.submit(lambda: (disk.write([entry], replaces), disk.scan(known)))

    def _reconcile(self, listing: Listing) -> None:
        """Follow what the budget, or another server, has done to the folder."""
        for name in self._on_disk.keys() - listing.names:
            self._leave_disk(self._on_disk[name])
        for file in listing.new:
            if file.name not in self._on_disk:
                stored = Stored(file.key, file.size, written=True)
                self._index.add(stored.key, stored)
                self._enter_disk(stored, file)

    def _enter_disk(self, stored: Stored, file: CacheFile) -> None:
        stored.file = file
        self._on_disk[file.name] = stored
        self.disk_bytes += file.size

    def _leave_disk(self, stored: Stored) -> None:
        if file := stored.file:
            del self._on_disk[file.name]
            self.disk_bytes -= file.size
            stored.file = None
            if not stored.entry:
                self._index.remove(stored.key, stored)

    def _leave_ram(self, stored: Stored) -> None:
        if entry := self._in_ram.pop(stored, None):
            self.ram_bytes -= entry.size - checkpoint_bytes(entry.checkpoints)
            self._count(entry.checkpoints, -1)
        if stored.entry:
            stored.entry = None
            if not stored.file:
                self._index.remove(stored.key, stored)

    def _count(self, checkpoints: Iterable[Checkpoint], change: int) -> None:
        """A checkpoint's bytes count once, for as long as anything holds it."""
        for checkpoint in checkpoints:
            before = self._holders[checkpoint]
            self._holders[checkpoint] += change
            self.ram_bytes += checkpoint.state.size * (bool(before + change) - bool(before))
            if not before + change:
                del self._holders[checkpoint]


def _merit(stored: Stored, usable: int) -> tuple[int, bool, int]:
    return usable, stored.entry is not None, -stored.size
