"""The encoder actor: owns the chunks that requests wait for, and the embeddings that are kept for later."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from cachetools import LRUCache

from actors.front.encoder_process import EncoderProcess
from runtime.errors import Fault, RequestError
from runtime.request.encoding import Encode
from runtime.request.media import Embeddings

# Callers that were served so long ago count as new.
_REMEMBERED_TURNS = 4096


@dataclass
class EncoderCounts:
    """In chunks. A hit is one that was kept, or that another request was already waiting for."""

    encoded: int = 0
    hits: int = 0
    seconds: float = 0.0


class Waiter(NamedTuple):
    """`place` orders the chunks of one request."""

    owner: str
    request: bytes
    place: tuple[int, int]


@dataclass
class _Wanted:
    task: Encode
    waiting: list[Waiter] = field(default_factory=list)
    done: anyio.Event = field(default_factory=anyio.Event)
    result: Embeddings | RequestError | None = None
    abandon: Callable[[], None] = lambda: None


class Encoder:
    """One chunk is encoded at a time. Owners take turns, and so do an owner's requests."""

    def __init__(self, process: EncoderProcess, budget: int) -> None:
        self.process, self.counts = process, EncoderCounts()
        self._kept: LRUCache[bytes, Embeddings] = LRUCache(budget, _size)
        self._wanted: dict[bytes, _Wanted] = {}
        self._last_turn: LRUCache[str | bytes, int] = LRUCache(_REMEMBERED_TURNS)
        self._arrived = anyio.Event()

    @property
    def kept_bytes(self) -> int:
        return int(self._kept.currsize)

    @property
    def requests_waiting(self) -> int:
        return len({waiter.request for wanted in self._wanted.values() for waiter in wanted.waiting})

    async def embeddings(self, key: bytes, task: Encode, waiter: Waiter) -> Embeddings:
        """Work that nobody waits for any more is stopped. Raises RequestError."""
        self.counts.hits += key in self._kept or key in self._wanted
        if kept := self._kept.get(key):
            return kept
        wanted = self._wanted.setdefault(key, _Wanted(task))
        wanted.waiting.append(waiter)
        self._arrived.set()
        try:
            await wanted.done.wait()
        finally:
            wanted.waiting.remove(waiter)
            if not wanted.waiting and not wanted.done.is_set():
                del self._wanted[key]
                wanted.abandon()
        if isinstance(result := wanted.result, RequestError):
            raise RequestError(f"`{task.media.part}`: {result.message}", param=task.media.part, fault=result.fault)
        assert result
        return result

    async def run(self, sharing_cores: Callable[[], contextlib.AbstractAsyncContextManager[None]]) -> None:
        turns = itertools.count()
        while True:
            await self._arrived.wait()
            async with sharing_cores():
                while self._wanted:
                    await self._encode(self._take_turn(next(turns)))
                self._arrived = anyio.Event()

    def _take_turn(self, turn: int) -> bytes:
        keys = {waiter: key for key, wanted in self._wanted.items() for waiter in wanted.waiting}
        owner, request, _ = min(keys, key=lambda w: [self._last_turn.get(name, -1) for name in (w.owner, w.request)])
        self._last_turn[owner] = self._last_turn[request] = turn
        return keys[min(waiter for waiter in keys if waiter.request == request)]

    async def _encode(self, key: bytes) -> None:
        wanted, began = self._wanted[key], anyio.current_time()

        def sent(abandon: Callable[[], None]) -> None:
            wanted.abandon = abandon
            if not wanted.waiting:
                abandon()

        try:
            answer = await self.process.call(wanted.task, sent)
            wanted.result = answer.embeddings or RequestError(
                f"encoding failed: {answer.problem}", fault=Fault.INTERNAL
            )
        except RequestError as error:
            wanted.result = error
        self.counts.seconds += anyio.current_time() - began
        if isinstance(wanted.result, Embeddings):
            self.counts.encoded += 1
            if _size(wanted.result) <= self._kept.maxsize:
                self._kept[key] = wanted.result
        if wanted.waiting:
            del self._wanted[key]
        wanted.done.set()


def _size(embeddings: Embeddings) -> int:
    return len(embeddings.rows) + len(embeddings.offsets) + len(embeddings.strides)
