"""A reply that is being generated, as a log of bytes which any number of readers follow from any place."""

import contextlib
import math
import time
from collections.abc import AsyncGenerator, Iterator
from typing import Literal, cast

import anyio
from msgspec.structs import replace

from api.dialects.base import Reply
from api.dialects.responses.compaction import CompactingReply
from api.dialects.responses.events import postponed
from api.dialects.responses.reply import ResponsesReply
from api.dialects.wire import Json
from api.store.jobs import StoredJob
from api.store.pages import EVENT_END, page_at
from api.store.records import Claim, Entry, Piece
from runtime.errors import Fault, RequestError


class Run:
    """It is cancelled when its last reader leaves, unless it is `detached`.

    `saved` counts the bytes of `log` that are on disk, and is None if the reply is not being written there.

    A `resumable` run can be `suspended`, and the next server then goes on from what is on disk. That server would
    sample other tokens, so readers get only what has been saved.
    """

    def __init__(self, entry: Entry, reply: Reply, ping_interval: float, *, background: bool) -> None:
        self.entry, self.reply, self.background = entry, reply, background
        self.stream = entry.stream
        self.response: Json = {}
        self.log = bytearray()
        self.saved: int | None = None
        self.created = time.time()
        self.ended: float | None = None
        self.refusal: RequestError | None = None
        self.started, self.done = anyio.Event(), anyio.Event()
        self.cancelled = False
        self.resumable = entry.job is not None
        self.suspended = False
        self._saved_deltas = 0
        self._wish: Literal["cancel", "suspend"] | None = None
        self._detached = False
        self._generating = False
        self._patience = ping_interval if ping_interval > 0 else math.inf
        self._readers = 0
        self._changed = anyio.Event()
        self._scope = anyio.CancelScope()

    @property
    def running(self) -> bool:
        return self.ended is None

    @property
    def length(self) -> int:
        return len(self.log)

    @property
    def awaits_saving(self) -> bool:
        """Whether a reader is kept waiting until the next piece is on disk."""
        return self.resumable and self._readers > 0

    def take_up(self, claim: Claim) -> None:
        self.response = claim.response
        self.log += claim.log
        self.saved = len(claim.log)
        self._saved_deltas = len(claim.deltas)

    def unsaved(self) -> Piece:
        start = self.saved or 0
        if not self.resumable:
            return Piece(start, bytes(self.log[start:]))
        assert isinstance(self.reply, ResponsesReply)
        # The events that close a reply are saved only with its end, or the next server would repeat them.
        if self.reply.last:
            return Piece(start, b"")
        deltas = self.reply.deltas[self._saved_deltas :]
        return Piece(start, bytes(self.log[start:]), self._saved_deltas, deltas, self._unsaved_job())

    def _unsaved_job(self) -> StoredJob | None:
        """Return the job that follows a summary, while the store still has the summary's."""
        stored = self.entry.job
        if stored and stored.summarises and isinstance(self.reply, CompactingReply) and self.reply.answering:
            return stored.after_summary(*self.reply.answering)
        return None

    def note_saved(self, piece: Piece) -> None:
        if self.saved is not None:
            self.saved = max(self.saved, piece.start + len(piece.events))
            self._saved_deltas = max(self._saved_deltas, piece.first_delta + len(piece.deltas))
            if piece.job and self.running:
                self.entry = replace(self.entry, job=piece.job)
            if self.resumable and piece.events:
                self._wake_readers()

    async def generate(self, chunks: AsyncGenerator[bytes, None]) -> None:
        self._generating = True
        async with contextlib.aclosing(chunks):
            with self._scope:
                async for chunk in chunks:
                    self._append(chunk)
        self._generating = False
        if self._scope.cancelled_caught and self._wish == "suspend":
            self.suspended = not cast(ResponsesReply, self.reply).last
        elif self._scope.cancelled_caught:
            self.cancelled = True
            self._append(self.reply.error(RequestError("the request was cancelled", fault=Fault.CANCELLED)))

    def end(self, last: bytes) -> None:
        self.ended = time.time()
        self._append(last)
        # A run may be kept for its log, and only that counts towards the limit.
        self.entry = replace(self.entry, items=(), job=None)
        del self.reply
        self.started.set()
        self.done.set()

    def cancel(self) -> None:
        self._wish = "cancel"
        self._scope.cancel()

    def suspend(self) -> None:
        if self.resumable and not self._wish:
            self._wish = "suspend"
            self._scope.cancel()

    def detach(self, detached: bool) -> None:
        self._detached = detached
        self._cancel_if_unwanted()

    @contextlib.contextmanager
    def reader(self) -> Iterator[None]:
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            self._cancel_if_unwanted()

    async def follow(self, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Heartbeats go into the log, since readers count them, but only while somebody waits for one."""
        # A reply's headers leave with its first bytes.
        patience = 0.0
        while self.running or offset < self._readable:
            if offset < self._readable:
                page = page_at(self.log, offset)[: self._readable - offset]
                offset += len(page)
                yield page
            else:
                with anyio.move_on_after(patience):
                    await self._changed.wait()
                if offset == self.length and self._generating:
                    self._append(self.reply.heartbeat())
            patience = self._patience
        # The readers of a named stream count its bytes.
        if self.suspended and not self.entry.stream:
            yield postponed(self.log.count(EVENT_END, 0, offset) - 1)

    @property
    def _readable(self) -> int:
        if self.resumable and (self.running or self.suspended):
            return self.saved or 0
        return self.length

    def _append(self, data: bytes) -> None:
        if data:
            self.log += data
        if (data and not self.resumable) or not self.running:
            self._wake_readers()

    def _wake_readers(self) -> None:
        changed, self._changed = self._changed, anyio.Event()
        changed.set()

    def _cancel_if_unwanted(self) -> None:
        if not self._readers and not self._detached:
            self.cancel()
