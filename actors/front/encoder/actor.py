"""The encoder actor: owns the chunks that requests wait for, and the embeddings that are kept for later.

`run` handles the messages. A second task does the encoding, so that they are handled meanwhile: it asks the actor for
one chunk after another, and reports each result.
"""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

import anyio
from cachetools import LRUCache
from msgspec import Struct

from actors.front.encoder.process import EncoderProcess
from actors.front.inbox import Inbox
from runtime.errors import Fault, RequestError
from runtime.request.encoding import Encode
from runtime.request.media import Embeddings

# Within its block the engines leave the encoder its share of the cores.
SharingCores = Callable[[], contextlib.AbstractAsyncContextManager[None]]
_Result = Embeddings | RequestError

# Callers that were served so long ago count as new.
_REMEMBERED_TURNS = 4096


@dataclass
class EncoderCounts:
    """In chunks. A hit is one that was kept, or that another request was already waiting for."""

    encoded: int = 0
    hits: int = 0
    seconds: float = 0.0


class Requester(NamedTuple):
    """Who needs a chunk. `place` orders the chunks of one request."""

    owner: str
    request: bytes
    place: tuple[int, int]


class _Want(Struct, frozen=True, eq=False):
    key: bytes
    task: Encode
    requester: Requester
    reply: "anyio.Future[_Result]"


@dataclass
class _Chunk:
    """A chunk that waits for its turn or is being encoded."""

    key: bytes
    task: Encode
    wants: list[_Want] = field(default_factory=list)
    abandon: Callable[[], None] | None = None  # once it has been sent to the process


class _Withdraw(Struct, frozen=True):
    """The request was cancelled. It may have been answered in the meantime."""

    want: _Want


class _NextChunk(Struct, frozen=True):
    """The reply is None if no chunk is wanted."""

    reply: "anyio.Future[_Chunk | None]"


class _Sent(Struct, frozen=True):
    """The process has the chunk, and `abandon` asks it to stop."""

    chunk: _Chunk
    abandon: Callable[[], None]


class _Encoded(Struct, frozen=True):
    chunk: _Chunk
    result: _Result
    seconds: float


class _EncodingEnded(Struct, frozen=True):
    """The encoding task has ended, and the engines have their cores back."""


_Message = _Want | _Withdraw | _NextChunk | _Sent | _Encoded | _EncodingEnded


class Encoder:
    """One chunk is encoded at a time. Owners take turns, and so do an owner's requests."""

    def __init__(self, process: EncoderProcess, budget: int) -> None:
        self.process = process
        self.counts = EncoderCounts()
        self._inbox: Inbox[_Message] = Inbox()
        self._kept: LRUCache[bytes, Embeddings] = LRUCache(budget, _size)
        self._wanted: dict[bytes, _Chunk] = {}
        self._turns = itertools.count()
        self._last_turn: LRUCache[str | bytes, int] = LRUCache(_REMEMBERED_TURNS)
        self._encoding = False

    @property
    def kept_bytes(self) -> int:
        return int(self._kept.currsize)

    @property
    def requests_waiting(self) -> int:
        return len({want.requester.request for chunk in self._wanted.values() for want in chunk.wants})

    async def embeddings(self, key: bytes, task: Encode, requester: Requester) -> Embeddings:
        """Return a chunk's embeddings, or raise RequestError. Work that nobody waits for any more is stopped."""
        want = _Want(key, task, requester, anyio.Future())
        self._inbox.post(want)
        try:
            result = await want.reply
        except BaseException:
            self._inbox.post(_Withdraw(want))
            raise
        if isinstance(result, RequestError):
            raise RequestError(f"`{task.media.part}`: {result.message}", param=task.media.part, fault=result.fault)
        return result

    async def run(self, sharing_cores: SharingCores) -> None:
        """Handle messages until this is cancelled."""
        async with anyio.create_task_group() as tasks:
            while True:
                for message in await self._inbox.take():
                    self._receive(message)
                if self._wanted and not self._encoding:
                    self._encoding = True
                    tasks.start_soon(_encode_chunks, self.process, sharing_cores, self._inbox)

    def _receive(self, message: _Message) -> None:
        match message:
            case _Want():
                self._add(message)
            case _Withdraw(want):
                self._withdraw(want)
            case _NextChunk(reply):
                reply.return_value = self._take_turn() if self._wanted else None
            case _Sent(chunk, abandon):
                chunk.abandon = abandon
                if not chunk.wants:
                    abandon()
            case _Encoded(chunk, result, seconds):
                self.counts.seconds += seconds
                self._finish(chunk, result)
            case _EncodingEnded():
                self._encoding = False
            case _:
                assert_never(message)

    def _add(self, want: _Want) -> None:
        if want.key in self._kept or want.key in self._wanted:
            self.counts.hits += 1
        if kept := self._kept.get(want.key):
            want.reply.return_value = kept
        else:
            chunk = self._wanted.setdefault(want.key, _Chunk(want.key, want.task))
            chunk.wants.append(want)

    def _withdraw(self, want: _Want) -> None:
        chunk = self._wanted.get(want.key)
        if not chunk or want not in chunk.wants:
            return
        chunk.wants.remove(want)
        if not chunk.wants:
            del self._wanted[want.key]
            if chunk.abandon:
                chunk.abandon()

    def _take_turn(self) -> _Chunk:
        """Pick the next chunk to encode.

        It is the first chunk of the request that was served longest ago, among those of the owner who was served
        longest ago.
        """

        def last_served(requester: Requester) -> tuple[int, int]:
            return self._last_turn.get(requester.owner, -1), self._last_turn.get(requester.request, -1)

        chunks = {want.requester: chunk for chunk in self._wanted.values() for want in chunk.wants}
        owner, request, _ = min(chunks, key=last_served)
        turn = next(self._turns)
        self._last_turn[owner] = turn
        self._last_turn[request] = turn
        return chunks[min(requester for requester in chunks if requester.request == request)]

    def _finish(self, chunk: _Chunk, result: _Result) -> None:
        if isinstance(result, Embeddings):
            self.counts.encoded += 1
            if _size(result) <= self._kept.maxsize:
                self._kept[chunk.key] = result
        # An abandoned chunk has left the table, where a later request may have put another under the same key.
        if chunk.wants:
            del self._wanted[chunk.key]
        for want in chunk.wants:
            want.reply.return_value = result


async def _encode_chunks(process: EncoderProcess, sharing_cores: SharingCores, actor: Inbox[_Message]) -> None:
    """Encode what the actor hands out, until it has no more."""
    async with sharing_cores():
        while True:
            reply: anyio.Future[_Chunk | None] = anyio.Future()
            actor.post(_NextChunk(reply))
            chunk = await reply
            if not chunk:
                break
            began = anyio.current_time()
            result = await _encode(process, chunk, actor)
            actor.post(_Encoded(chunk, result, anyio.current_time() - began))
    actor.post(_EncodingEnded())


async def _encode(process: EncoderProcess, chunk: _Chunk, actor: Inbox[_Message]) -> _Result:
    try:
        answer = await process.call(chunk.task, lambda abandon: actor.post(_Sent(chunk, abandon)))
    except RequestError as error:
        return error
    return answer.embeddings or RequestError(f"encoding failed: {answer.problem}", fault=Fault.INTERNAL)


def _size(embeddings: Embeddings) -> int:
    return len(embeddings.rows) + len(embeddings.offsets) + len(embeddings.strides)
