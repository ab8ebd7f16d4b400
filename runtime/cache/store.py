"""The two tiers below the pool, under one index. The disk is only ever touched in the worker thread."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from runtime.cache.disk import CacheFile, DiskFolder, Listing
from runtime.cache.entry import WORTHWHILE, Checkpoint, Entry, PrefixKey, checkpoint_bytes
from runtime.cache.index import PrefixIndex
from runtime.cache.policy import recency, reusable, supersedes
from runtime.status import MemoryKind

T = TypeVar("T")

# Above this share of the RAM budget the oldest entries are copied to disk, so that they can later leave at once.
_WRITE_AHEAD = 0.75
# Hopeful, because only a read can correct it.
_FIRST_DISK_RATE = 1e9
_TIMED_READ = 16 << 20


class Worker(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Future[T]:
        """Do the work in another thread, in order, and wake the scheduler afterwards."""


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

    An entry too large for it passes straight to disk, one at a time.
    """

    def __init__(self, memory: MemoryKind, ram_budget: float, disk: DiskFolder | None, worker: Worker) -> None:
        self.ram_budget = ram_budget
        self.disk_rate = _FIRST_DISK_RATE
        self._memory: MemoryKind = memory
        self._disk, self._worker = disk, worker
        self._index: PrefixIndex[Stored] = PrefixIndex()
        self._in_ram: dict[Stored, Entry] = {}
        self._on_disk: dict[str, Stored] = {}
        self._holders: Counter[Checkpoint] = Counter()
        self._live: set[Checkpoint] = set()
        self._writing: tuple[Stored, Future[tuple[CacheFile | None, Listing]]] | None = None
        self.ram_bytes = self.disk_bytes = 0
        if disk:
            disk.enforce_budget()
            self._reconcile(disk.scan())

    @property
    def counts(self) -> tuple[int, int]:
        return len(self._in_ram), len(self._on_disk)

    @property
    def has_disk(self) -> bool:
        return self._disk is not None

    def lookup(self, prompt: PrefixKey) -> tuple[StoredMatch | None, tuple[int, int]]:
        """The entry with the most to reuse; and the longest common prefix of any, with that entry's length."""
        best, closest = None, (0, 0)
        for stored, common in self._index.matches(prompt):
            closest = closest if closest[0] else (common, len(stored.key))
            usable = reusable(self._memory, stored.key, common)
            if usable and (not best or _merit(stored, usable) > _merit(*best)):
                best = StoredMatch(stored, usable)
            if best and (common < best.usable or (common == best.usable and best.stored.entry)):
                break
        return best, closest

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
            return not self._writing
        while self.ram_bytes + size > self.ram_budget:
            victim = self._oldest(s for s in self._in_ram if not (self._writing and self._writing[0] is s))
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
            if not (self._writing and self._writing[0] is old):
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
        disk, file = self._disk, stored.file
        assert disk
        assert file

        def read() -> Entry | None:
            began = time.perf_counter()
            entry = disk.read(file.name)
            if entry and file.size >= _TIMED_READ:
                self.disk_rate = (self.disk_rate + file.size / (time.perf_counter() - began)) / 2
            return entry

        return self._worker(read)

    def end_isolation(self, file: CacheFile) -> None:
        if disk := self._disk:
            self._worker(lambda: disk.end_isolation(file.name))

    def forget(self, stored: Stored) -> None:
        self._leave_ram(stored)
        self._leave_disk(stored)

    def track_live(self, checkpoints: set[Checkpoint]) -> None:
        """Say which checkpoints the sequences in the pool hold now."""
        self._count(checkpoints - self._live, 1)
        self._count(self._live - checkpoints, -1)
        self._live = checkpoints

    def poll(self) -> None:
        """Take in a write that has finished, and start the next."""
        if not self._writing or not self._writing[1].done():
            return
        (stored, future), self._writing = self._writing, None
        file, listing = future.result()
        stored.written = True
        if file and stored.entry:
            self._enter_disk(stored, file)
        if stored not in self._in_ram:
            self._leave_ram(stored)
        self._reconcile(listing)
        self._write_ahead()

    def settle(self) -> None:
        """Block until no write is under way."""
        while self._writing:
            self._writing[1].result()
            self.poll()

    def flush(self) -> None:
        """Block until the disk has the most recent entries that fit it."""
        self.settle()
        room, chosen = self._disk.budget if self._disk else 0, []
        for stored in sorted(self._in_ram, key=lambda s: recency(s.key, s.last_used), reverse=True):
            if stored.size <= room:
                room -= stored.size
                chosen.append(stored)
        for stored in reversed(chosen):
            if not stored.file:
                self._write(stored)
                self.settle()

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
        if self._disk and not self._writing and self.ram_bytes > self.ram_budget * _WRITE_AHEAD:
            waiting = [stored for stored in self._in_ram if not stored.written]
            unwritten = sum(stored.size for stored in waiting) + checkpoint_bytes(self._live)
            if unwritten > self.ram_budget * _WRITE_AHEAD and (oldest := self._oldest(waiting)):
                self._write(oldest)

    def _write(self, stored: Stored) -> None:
        disk, entry = self._disk, stored.entry
        if self._writing or not disk or not entry:
            return
        replaces = [old.file.name for old in self._superseded_by(stored) if old.file]
        known = set(self._on_disk)

        def write() -> tuple[CacheFile | None, Listing]:
            return disk.write(entry, replaces), disk.scan(known)

        self._writing = stored, self._worker(write)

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
