"""The conversations whose next turn is to be evaluated while the engine is idle.

Nobody waits for this work, so it is no request: it holds no model, uses no quota and is not replayed after a crash.
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import anyio
import structlog

from actors.front.engine.inflight import job_ids
from actors.protocol import Cancel, Command, Submit
from runtime.errors import RequestError
from runtime.request.job import Job
from runtime.request.next_turn import goes_on_from
from runtime.request.prompts import Message

_MOST_CONVERSATIONS = 32
# An agent whose tool takes no time is back by then, and its next turn is not rendered twice.
_PAUSE_SECONDS = 0.05
# After that the cache may have lost the conversation, and all of it would be evaluated for a turn that may never come.
_STALE_SECONDS = 300.0
_log = structlog.get_logger()


@dataclass(eq=False)
class ExpectedTurn:
    """A conversation that has just been answered. `make_job` renders its next turn, and may raise RequestError."""

    tenant: str
    messages: Sequence[Message]
    make_job: Callable[[], Awaitable[Job | None]] | None  # None once it has been called
    id: int | None = None  # of its job, once the engine has that
    answered: float = field(default_factory=time.monotonic)


class NextTurns:
    def __init__(self) -> None:
        self._expected: deque[ExpectedTurn] = deque(maxlen=_MOST_CONVERSATIONS)
        self._send: Callable[[Command], None] | None = None
        self._added: anyio.Event | None = None

    def expect(self, conversation: ExpectedTurn) -> None:
        self._expected.append(conversation)
        if self._added:
            self._added.set()

    def arrive(self, tenant: str, messages: Sequence[Message]) -> None:
        """A request is about to be submitted. If it is a turn that was expected, it takes that work over."""
        for expected in list(self._expected):
            if expected.tenant == tenant and goes_on_from(messages, expected.messages):
                self._drop(expected)

    def clear(self) -> None:
        """Drop them all, so that none refills a slot that is about to be erased, or displaces one that is restored."""
        for expected in list(self._expected):
            self._drop(expected)

    async def run(self, send: Callable[[Command], None], is_idle: Callable[[], bool]) -> None:
        """Serve one engine, until cancelled. Rendering waits for it to be idle too, since that takes a core."""
        self._send = send
        try:
            while True:
                self._added = anyio.Event()
                if not self._latest():
                    await self._added.wait()
                await anyio.sleep(_PAUSE_SECONDS)
                while is_idle() and (expected := self._latest()):
                    await self._start(expected, send)
        finally:
            self._send = self._added = None
            self._expected.clear()

    def _drop(self, expected: ExpectedTurn) -> None:
        self._expected.remove(expected)
        if self._send and expected.id is not None:
            self._send(Cancel(frozenset([expected.id])))

    def _latest(self) -> ExpectedTurn | None:
        """The conversation to render next, if there is one."""
        latest = next((expected for expected in reversed(self._expected) if expected.make_job), None)
        return latest if latest and time.monotonic() - latest.answered < _STALE_SECONDS else None

    async def _start(self, expected: ExpectedTurn, send: Callable[[Command], None]) -> None:
        assert expected.make_job
        make_job, expected.make_job = expected.make_job, None
        try:
            job = await make_job()
        except RequestError:
            # The conversation may have filled the context, or its template may refuse the reply.
            job = None
        except Exception:
            _log.exception("a next turn could not be prepared")
            job = None
        if expected not in self._expected:
            return
        if job is None:
            self._expected.remove(expected)
            return
        expected.id = next(job_ids)
        send(Submit(((expected.id, job),)))
