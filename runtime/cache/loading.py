"""Fills a sequence from the cache, a little in each step, while a thread reads ahead from the disk."""

import dataclasses
import time
from collections import deque
from concurrent.futures import Future

from runtime.cache.entry import Blob, PrefixKey
from runtime.cache.pool import Pool
from runtime.cache.routes import Route
from runtime.cache.segments import Segment
from runtime.cache.sequence import Adopt, Append, Restore, Rewind, SequenceView
from runtime.cache.tier import SPARE

_READ_AHEAD = 128 << 20


class Interrupted(Exception):
    """A segment is gone, or has no room. The sequence keeps the cells that it has got so far."""


class Loading:
    """Carries out a `Route`. The constructor and `advance` raise LoadFailed if libllama refuses the cells.

    `from_ram` and `from_disk` count the tokens that have been loaded so far.
    """

    def __init__(self, pool: Pool, sequence: SequenceView, wanted: PrefixKey, route: Route) -> None:
        self.from_ram = self.from_disk = 0
        self._pool, self._sequence, self._wanted, self._route = pool, sequence, wanted, route
        self._left = deque(route.stored)
        self._reads: dict[Segment, Future[Blob | None]] = {}
        self._state = None
        self._done = False
        if not route.kept:
            pool.move(sequence, Rewind(0))
        elif route.source is not sequence:
            self._state = None if route.checkpoint else route.source.state()
            pool.move(sequence, route.source.fork(route.kept))
        elif route.segments:
            pool.move(sequence, Rewind(route.kept))
        # Until the last move the sequence may still hold another job's tokens. With no sender they stay off the disk.
        pool.move(sequence, Adopt(dataclasses.replace(wanted, sender=None)))

    def advance(self) -> bool:
        """Load for one slice of time, and return whether all is loaded. Raises Interrupted.

        If more is left, the scheduler is woken when the loading can go on.
        """
        pool, deadline = self._pool, time.perf_counter() + self._pool.copying_seconds
        if self._done:
            return True
        while self._left:
            self._read_ahead()
            segment = self._left[0]
            reading = self._reads.get(segment)
            if reading and not (reading.done() or pool.store.stalled):
                return False
            if not self._make_room(segment):
                return False
            self._take(segment, self._blob(segment, self._reads.pop(segment, None)), from_disk=bool(reading))
            self._left.popleft()
            if self._left and time.perf_counter() > deadline:
                pool.wake()
                return False
        pool.move(self._sequence, Rewind(self._route.length, self._state), Adopt(self._wanted))
        self._done = True
        return True

    def _read_ahead(self) -> None:
        disk, size = self._pool.store.disk, 0
        if disk is None or self._left[0] in self._reads or self._left[0].blob is not None:
            return
        for segment in self._left:
            if segment.blob is None and segment.filed and not disk.stalled:
                self._reads[segment] = self._reads.get(segment) or disk.read(segment)
                if (size := size + segment.size) > _READ_AHEAD:
                    break

    def _make_room(self, segment: Segment) -> bool:
        """Free enough cells for the whole segment, even if only its start is wanted. False means: try again later."""
        pool = self._pool
        if segment.checkpoint or pool.free_cells() >= segment.cells:
            return True
        cells = int(min(self._route.length - len(self._sequence), pool.stride))
        return pool.make_room(max(cells, segment.cells), spared=[self._sequence])

    def _blob(self, segment: Segment, reading: Future[Blob | None] | None) -> Blob:
        store, blob = self._pool.store, segment.blob
        if reading and reading.done():
            if (blob := reading.result()) is None:
                store.forget([segment])
            else:
                store.hold(segment, blob, store.sure_level(self._wanted.reuse) if segment.checkpoint else SPARE)
        if blob is None:
            raise Interrupted
        return blob

    def _take(self, segment: Segment, blob: Blob, *, from_disk: bool) -> None:
        if segment.checkpoint:
            self._state = blob
            return
        pool, sequence = self._pool, self._sequence
        start, end = len(sequence), min(segment.end, self._route.length)
        if pool.free_cells() < segment.cells:
            raise Interrupted
        tokens = self._wanted.tokens[4 * start : 4 * end]
        pool.move(sequence, Append(tokens, blob) if pool.in_ranges else Restore(segment.tokens, blob))
        # A backfill job's cells may leave the pool without being stored again.
        if end == segment.end and not self._wanted.reuse.backfill:
            pool.store.mark_spare([segment])
        if from_disk:
            self.from_disk += end - start
        else:
            self.from_ram += end - start
