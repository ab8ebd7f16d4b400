"""Request bodies as they arrive, and the one budget of memory that they share."""

import contextlib
import gc
from collections import Counter
from collections.abc import Callable

import anyio

from runtime.errors import Fault, RequestError
from runtime.settings.schema import Limits

# Large bodies leave a part of the budget to those of at most this size, which is a long prompt without pictures.
_SMALL_BYTES = 1 << 20
_SHARE_FOR_LARGE = 7 / 8
# The garbage collector is run each time bodies of this share of the budget have been let go.
_SHARE_UNCOLLECTED = 1 / 16
# A streamed body is handed on in chunks of this size, and its client waits while one is ready.
_CHUNK_BYTES = 256 << 10


class BodyBudget:
    """Counts a body's bytes from their arrival until its request ends, since what is decoded from them lives as long.

    Nothing is reserved for bytes that are only announced, and no body waits for room, because a client could then
    keep others out by never finishing. When the budget is full, unfinished bodies are refused to make room.
    """

    def __init__(self, limits: Limits) -> None:
        self.resize(limits)
        self._finished_bytes = 0
        self._unfinished_bytes = 0
        self._uncollected_bytes = 0
        # The bytes of each unfinished body, oldest first.
        self._unfinished: dict[Upload, int] = {}

    def resize(self, limits: Limits) -> None:
        self._size = max(limits.max_body_memory, 2 * limits.max_body_size)

    def take(self, upload: "Upload", count: int) -> None:
        """Count more bytes of an unfinished body. This may refuse it, or others."""
        self._unfinished[upload] = self._unfinished.get(upload, 0) + count
        self._unfinished_bytes += count
        expected = max(upload.expected, self._unfinished[upload])
        room = self._room_for(expected)
        if expected > room:
            upload.refuse(self._full())
        while self._unfinished_bytes > room and upload in self._unfinished:
            self._first_to_refuse().refuse(self._full())

    def finish(self, upload: "Upload") -> int:
        """Keep the body's bytes until `release` is called with the count that this returns."""
        count = self.forget(upload)
        self._finished_bytes += count
        return count

    def forget(self, upload: "Upload") -> int:
        count = self._unfinished.pop(upload, 0)
        self._unfinished_bytes -= count
        return count

    def keep(self, count: int, holds: contextlib.ExitStack) -> None:
        """Count bytes that are in memory already, until `holds` is closed. Raises RequestError if they do not fit."""
        fits = not count or count <= self._room_for(count)
        self._finished_bytes += count
        holds.callback(self.release, count)
        if not fits:
            raise self._full()

    def release(self, count: int) -> None:
        """A refused request's body is left in a cycle, through the frames of the error's traceback.

        Python collects those by the number of objects, whatever their size, so gigabytes would pile up first.
        """
        self._finished_bytes -= count
        self._uncollected_bytes += count
        if self._uncollected_bytes > self._size * _SHARE_UNCOLLECTED:
            self._uncollected_bytes = 0
            gc.collect()

    def _room_for(self, size: int) -> float:
        """What the finished bodies leave to one of this size."""
        return self._size * (1 if size <= _SMALL_BYTES else _SHARE_FOR_LARGE) - self._finished_bytes

    def _first_to_refuse(self) -> "Upload":
        """The oldest unfinished body of the key that has the most unfinished bytes."""
        by_owner: Counter[str | None] = Counter()
        for upload, count in self._unfinished.items():
            by_owner[upload.owner] += count
        [(owner, _)] = by_owner.most_common(1)
        return next(upload for upload in self._unfinished if upload.owner == owner)

    def _full(self) -> RequestError:
        message = f"Request bodies fill the {self._size} bytes of --max-body-memory; send the request again"
        return RequestError(message, fault=Fault.UNAVAILABLE)


class Upload:
    """One request's body. `announced` is its Content-Length, or 0.

    It has an `owner` once the request's key has been accepted. That is decided as soon as the headers are read, and
    only from then on does it count against the budget, so a client without a key cannot push others' bodies out.

    A route takes it whole with `read`, or a chunk at a time with `next_chunk`. Until `read` is called, only about one
    chunk is received ahead.
    """

    def __init__(self, budget: BodyBudget, limits: Limits, announced: int) -> None:
        self.owner: str | None = None
        self.complete = False
        self.budget = budget
        self._limits = limits
        self._announced = announced
        self._wanted_whole = False
        self._data: bytearray | None = bytearray()
        self._kept_bytes = 0
        self._refusal: RequestError | None = None
        self._waiting: list[anyio.Event] = []

    @property
    def expected(self) -> int:
        """The bytes that it is known to need in memory."""
        return self._announced if self._wanted_whole else 0

    def accept(self, owner: str) -> None:
        self.owner = owner
        self._count(len(self._data or b""))

    def add(self, chunk: bytes, *, last: bool) -> None:
        self.complete = last
        if self._data is None:
            return
        self._data += chunk
        if self._wanted_whole and len(self._data) > self._limits.max_body_size:
            self.refuse(self._too_big())
        else:
            self._count(len(chunk))
            self._wake()

    async def wait_for_room(self) -> None:
        """Return when more of the body may be read from the socket."""
        while self._has_chunk() and not (self._wanted_whole or self.complete):
            await self._change()

    async def read(self, holds: contextlib.ExitStack) -> bytes:
        """Wait for the whole body, which can be read once.

        It then counts until `holds` is closed, since a reply in the background outlives its request.
        """
        self._wanted_whole = True
        self._wake()
        if max(self._announced, len(self._data or b"")) > self._limits.max_body_size:
            self.refuse(self._too_big())
        await self._wait_until(lambda: self.complete)
        assert self._data is not None
        data, self._data = bytes(self._data), None
        holds.callback(self.budget.release, self._kept_bytes)
        self._kept_bytes = 0
        return data

    async def next_chunk(self) -> bytes:
        """Return more of a body of any size, or nothing at its end. Each chunk has --body-timeout to arrive."""
        await self._wait_until(lambda: self.complete or self._has_chunk())
        assert self._data is not None
        chunk, self._data = bytes(self._data), bytearray()
        self.budget.forget(self)
        self._wake()
        return chunk

    def refuse(self, refusal: RequestError) -> None:
        self._refusal = refusal
        self.discard()

    def discard(self) -> None:
        """Drop what has not been read, and whatever is still to come."""
        if self._data is not None:
            self.close()

    def close(self) -> None:
        self._data = None
        self.budget.forget(self)
        self.budget.release(self._kept_bytes)
        self._kept_bytes = 0
        self._wake()

    def _has_chunk(self) -> bool:
        return self._data is not None and len(self._data) >= _CHUNK_BYTES

    async def _wait_until(self, arrived: Callable[[], bool]) -> None:
        """Raises the body's refusal, if it gets one first."""
        if not arrived():
            with anyio.move_on_after(self._limits.body_timeout):
                while not (arrived() or self._refusal):
                    await self._change()
        if not (arrived() or self._refusal):
            message = f"The request's body did not arrive within {self._limits.body_timeout:g} s; raise --body-timeout"
            self.refuse(RequestError(message, fault=Fault.TIMEOUT))
        if self._refusal:
            raise self._refusal

    async def _change(self) -> None:
        self._waiting.append(changed := anyio.Event())
        await changed.wait()

    def _wake(self) -> None:
        while self._waiting:
            self._waiting.pop().set()

    def _count(self, count: int) -> None:
        if self.owner is None:
            return
        if count:
            self.budget.take(self, count)
        if self.complete:
            self._kept_bytes += self.budget.finish(self)

    def _too_big(self) -> RequestError:
        # Not status 413, and not "exceeds the limit": agents take both for a full context and drop their history.
        return RequestError(f"The request's body is over {self._limits.max_body_size} bytes; raise --max-body-size")
