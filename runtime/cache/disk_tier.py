"""The disk tier as the scheduler's thread sees it. One thread changes the folder, and another reads it."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future

import structlog

from runtime.cache import policy
from runtime.cache.deletions import Deletions
from runtime.cache.disk import Changes, DiskFolder, FolderScan, SegmentContent
from runtime.cache.disk_thread import DiskThread
from runtime.cache.entry import Blob
from runtime.cache.folders import file_name
from runtime.cache.segments import Segment
from runtime.cache.tier import Tier

# The most bytes that may wait to be written. The last segment that is let in may exceed it.
BUFFER = 256 << 20
# The assumed speed of reading, in bytes a second. It is optimistic, because a disk that seems slow would never be read,
# and so never be timed.
_FIRST_RATE = 1e9
_TIMED_READ = 4 << 20
_LISTING_SECONDS = 1.0
_HOUR = 3600.0
_log = structlog.get_logger()


class WriteAllowance:
    """Limits writing to `most` bytes in any hour."""

    def __init__(self, most: float) -> None:
        self.total = self._spent = 0
        self._most = most
        self._writes: deque[tuple[float, int]] = deque()

    def allows(self, size: int, now: float, *, needed: bool) -> bool:
        """Whether `size` more bytes may be written now.

        Half of the allowance is reserved for `needed` writes, so that prompts that are seen only once cannot use it
        all.
        """
        while self._writes and self._writes[0][0] <= now - _HOUR:
            self._spent -= self._writes.popleft()[1]
        return self._spent + size <= self._most / (1 if needed else 2)

    def spend(self, size: int, now: float) -> None:
        self._spent += size
        self.total += size
        if self._most < math.inf:
            self._writes.append((now, size))


class DiskTier(Tier):
    """The segments on disk. One counts against the budget from the moment that it is queued for writing.

    The store sets three callbacks. `released` is called with each segment that has been written or removed. `found` is
    called with the segment of a file that another server wrote, and returns the store's own segment for it.
    `noticed_deletions` is called when `deletions` has changed. That copy may be out of date, so the writer checks
    again.
    """

    def __init__(self, folder: DiskFolder, timeout: float, wake: Callable[[], None]) -> None:
        super().__init__(0)  # until the folder has been listed
        self.allowance, self.rate = WriteAllowance(math.inf), _FIRST_RATE
        self.stalled = False
        self.buffered = self.stalls = self.refused_bytes = 0
        self.released: Callable[[Segment], None] = lambda _: None
        self.found: Callable[[Segment], Segment] = lambda segment: segment
        self.deletions = Deletions()
        self.noticed_deletions: Callable[[], None] = lambda: None
        self._folder, self._writer, self._reader = folder, DiskThread(timeout, wake), DiskThread(timeout, wake)
        self._changes = Changes()
        self._sent: deque[tuple[Changes, Future[list[Segment]]]] = deque()
        self._listing: tuple[dict[str, Segment], Future[FolderScan]] | None = None
        self._listed_at = -math.inf
        # A listing would take these for another server's files, even if they have been deleted since.
        self._written_during_listing: set[str] = set()
        # The disk's own clock. It moves once for each turn, so that all of a turn's segments are equally old.
        self._now = self._pending_age = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._sent or self._listing or self.stalled)

    def admits(self, size: int, *, needed: bool) -> bool:
        """Whether a segment of this size may be written: not if the disk is behind, or its allowance is spent."""
        if size > self.budget or self.stalled or self.buffered >= BUFFER:
            return False
        allowed = self.allowance.allows(size, time.monotonic(), needed=needed)
        self.refused_bytes += 0 if allowed else size
        return allowed

    def write(self, segment: Segment, *, needed: bool) -> None:
        """Queue a segment for writing, unless the disk does not admit it or is full of segments of more worth."""
        if segment in self or segment.blob is None or segment.sender is None:
            return
        if not self.admits(segment.size, needed=needed):
            return
        self.place(segment, self._level(segment))
        self._pending_age += policy.ageing(segment.size, self.budget, lasting=segment.lasting)
        segment.file = file_name(segment.name, segment.sender.tag)
        self._changes.written[segment] = SegmentContent(segment.blob, segment.sender)
        if self._listing:
            self._written_during_listing.add(segment.file)
        self.buffered += segment.size
        self._shrink()
        if segment in self:
            self.allowance.spend(segment.size, time.monotonic())

    def use(self, segments: Iterable[Segment]) -> None:
        self._now, self._pending_age = self._now + self._pending_age, 0.0
        for segment in segments:
            if segment in self:
                self.promote(segment, self._level(segment))
                self._changes.used.append(segment.file)

    def delete(self, segment: Segment) -> None:
        if segment in self:
            self.discard(segment)
            self._remove(segment, self._changes.superseded)

    def commit(self) -> None:
        """Hand the changes so far to the writer's thread."""
        if (changes := self._changes) != Changes():
            self._changes = Changes()
            self._sent.append((changes, self._writer.submit(lambda: self._folder.apply(changes))))

    def read(self, segment: Segment) -> Future[Blob | None]:
        file = segment.file

        def read() -> Blob | None:
            began = time.perf_counter()
            blob = self._folder.read(file)
            if blob is not None and blob.size >= _TIMED_READ:
                self.rate = 0.8 * self.rate + 0.2 * blob.size / (time.perf_counter() - began)
            return blob

        return self._reader.submit(read)

    def look(self) -> bool:
        """Have the folder listed, unless it just was, for what other servers did. Return whether that is under way."""
        if not (self._listing or self.stalled) and time.monotonic() - self._listed_at > _LISTING_SECONDS:
            filed = {segment.file: segment for segment in self if segment.filed}
            leaving = (name for changes, _ in self._sent for name in changes.evicted + changes.superseded)
            known = {*(segment.file for segment in self), *leaving}
            held = self.bytes - self.buffered
            self._listing = filed, self._reader.submit(lambda: self._folder.scan(known, held))
        return self._listing is not None and not self.stalled

    def catch_up(self) -> None:
        """Block until the folder has been listed as it is now."""
        self.wait()
        self._listed_at = -math.inf
        self.look()
        self.wait()

    def poll(self) -> bool:
        """Take in the threads' work, and notice a disk that hangs or is back. Return whether anything changed."""
        changed = self.stalled != (self._writer.stalled or self._reader.stalled)
        if changed:
            self.stalled = not self.stalled
            self.stalls += self.stalled
            if self.stalled:
                _log.error("the disk cache does not answer (--disk-timeout); going on without it")
            else:
                _log.info("the disk cache answers again")
        while self._sent and self._sent[0][1].done():
            changes, future = self._sent.popleft()
            self._take_written(changes, set(future.result()))
            changed = True
        if self._listing and self._listing[1].done():
            filed, listing = self._listing
            self._listing = None
            self._listed_at = time.monotonic()
            self._take_listing(filed, listing.result())
            changed = True
        return changed

    def wait(self) -> None:
        """Block until nothing is under way, or the disk has stalled."""
        self.commit()
        while not self.stalled and (self._sent or self._listing):
            if self._listing:
                self._reader.wait(self._listing[1])
            else:
                self._writer.wait(self._sent[0][1])
            self.poll()

    def _take_written(self, changes: Changes, written: set[Segment]) -> None:
        for segment in changes.written:
            self.buffered -= segment.size
            if segment not in written:
                self.discard(segment)
            segment.filed = segment in self
            self.released(segment)

    def _take_listing(self, filed: dict[str, Segment], listing: FolderScan) -> None:
        self.budget = listing.budget
        vanished = set() if listing.names is None else filed.keys() - listing.names
        for name in vanished:
            if (segment := filed[name]).file == name:
                self.discard(segment)
                segment.filed = False
                self.released(segment)
        own, self._written_during_listing = self._written_during_listing, set()
        for new, age in listing.new:
            if new.file in own:
                continue
            if (segment := self.found(new)) not in self:
                segment.filed, segment.file, segment.sender = True, new.file, segment.sender or new.sender
                self.place(segment, self._level(segment) - math.log1p(max(age, 0) / _HOUR))
            elif segment.file < new.file:
                # Two servers have written it, each for a job of its own. Both choose the same copy to go.
                self._changes.superseded.append(new.file)
        self._shrink()
        if listing.deletions != self.deletions:
            self.deletions = listing.deletions
            self.noticed_deletions()
        self.commit()

    def _level(self, segment: Segment) -> float:
        return self._now + math.log(segment.worth)

    def _shrink(self) -> None:
        for victim in self.overflow():
            self._remove(victim, self._changes.evicted)

    def _remove(self, segment: Segment, names: list[str]) -> None:
        if self._changes.written.pop(segment, None) is None:
            names.append(segment.file)
        else:
            self.buffered -= segment.size
        segment.filed = False
        self.released(segment)
