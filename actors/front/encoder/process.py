"""Keeps a model's encoder process running. When it dies, only the call that is at fault fails."""

import functools
import itertools
import math
import socket
from collections.abc import Callable

import anyio
import msgspec
import structlog
from anyio.abc import TaskStatus

from actors.front.child import ChildProcess, Exit, keep_running
from actors.protocol import LoadError, LoadModel
from runtime.children.launch import ENCODER
from runtime.errors import Fault, RequestError
from runtime.request.encoding import (
    Abandon,
    Encode,
    EncoderAnswer,
    EncoderCall,
    EncoderReady,
    LayOut,
    LimitCores,
    ProjectorInfo,
)

_Report = EncoderReady | LoadError | EncoderAnswer
_decode: Callable[[bytes], _Report] = msgspec.msgpack.Decoder(_Report).decode
_ATTEMPTS = 3
_START_SECONDS = 600.0
_log = structlog.get_logger()


class _Pending:
    """A call that has been sent. If the process dies, `fate` says how, and `alone` whether this call did it."""

    def __init__(self) -> None:
        self.done = anyio.Event()
        self.answer: EncoderAnswer | None = None
        self.fate = ""
        self.alone = False


class EncoderProcess:
    def __init__(self, name: str, load: LoadModel, forks: socket.socket) -> None:
        self.restarts = 0
        self._name = name
        self._load = load
        self._forks = forks
        self._timeout = load.settings.media.mmproj_timeout
        self._child: ChildProcess | None = None
        self._ids = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._retrying = anyio.Lock()
        self._cores: int | None = None
        self._refusal = ""
        self._changed = anyio.Event()
        self._watch = anyio.CancelScope()

    async def call(
        self, task: LayOut | Encode, sent: Callable[[Callable[[], None]], None] = lambda _: None
    ) -> EncoderAnswer:
        """Have the process do a task, and return its answer or raise RequestError.

        A call is tried again if the process died and the call is not known to be the cause. Each time that it has been
        sent, `sent` is given a function that asks the process to abandon it.
        """
        call = await self._attempt(task, sent)
        for _ in range(1, _ATTEMPTS):
            if not call.answer and not call.alone:
                async with self._retrying:
                    call = await self._attempt(task, sent)
        if not call.answer:
            raise RequestError(f"the encoder {call.fate}", fault=Fault.INTERNAL)
        return call.answer

    def confine(self, cores: int | None) -> None:
        if self._child and cores != self._cores:
            self._cores = cores
            self._child.send(LimitCores(cores))

    async def run(self, task_status: TaskStatus[ProjectorInfo]) -> None:
        """Raises StartupError if the first process does not start, and ModelChanged if a later one finds new files."""
        attend = functools.partial(self._attend, task_status)
        try:
            await keep_running(ENCODER, lambda: self._load, self._forks, attend, self._recover)
        finally:
            self._refuse("the model is shutting down")

    async def _attempt(self, task: LayOut | Encode, sent: Callable[[Callable[[], None]], None]) -> _Pending:
        while not (child := self._child) or self._watch.cancel_called:
            if self._refusal:
                raise RequestError(self._refusal, fault=Fault.UNAVAILABLE)
            await self._changed.wait()
        id = next(self._ids)
        self._pending[id] = call = _Pending()
        child.send(EncoderCall(id, task))
        sent(functools.partial(self._abandon, id))
        with anyio.move_on_after(self._timeout):
            await call.done.wait()
        if not call.done.is_set():
            del self._pending[id]
            call.fate, call.alone = f"took over {self._timeout:g} s (--mmproj-timeout)", True
            self._watch.cancel()
        return call

    def _abandon(self, id: int) -> None:
        if self._child and id in self._pending:
            self._child.send(Abandon(id))

    async def _attend(self, task_status: TaskStatus[ProjectorInfo], child: ChildProcess) -> Exit:
        """Handle one process's reports until it ends or hangs."""
        status = anyio.TASK_STATUS_IGNORED if self.restarts else task_status
        error = None
        try:
            with anyio.move_on_after(_START_SECONDS) as self._watch:
                while not error and (report := await child.receive_with(_decode)):
                    error = self._take(report, child, status)
        finally:
            was_ready = self._child is not None
            self._child = None
            self._end_calls(child.fate(), blame=not (self._watch.cancel_called or child.was_killed))
        return Exit(error or LoadError(f"the encoder for {self._load.settings.media.mmproj} {child.fate()}"), was_ready)

    def _recover(self, cause: str, deaths: int) -> None:
        if deaths > 1:
            # It is never given up: text is still served, and the memory that it lacks may come free.
            self._refuse(f"the encoder cannot start: {cause}")
        self.restarts += 1
        _log.error("restarting the encoder", model=self._name, cause=cause)

    def _take(self, report: _Report, child: ChildProcess, status: TaskStatus[ProjectorInfo]) -> LoadError | None:
        match report:
            case EncoderAnswer(id) if call := self._pending.pop(id, None):
                call.answer = report
                call.done.set()
            case EncoderReady(info):
                self._watch.deadline = math.inf
                self._child = child
                self._cores = None
                self._refusal = ""
                self._notify()
                status.started(info)
            case LoadError():
                return report
        return None

    def _end_calls(self, fate: str, *, blame: bool) -> None:
        # The newest first, since a layout that came during a long encode should not wait for that to be done again.
        for call in reversed(self._pending.values()):
            call.fate, call.alone = fate, blame and len(self._pending) == 1
            call.done.set()
        self._pending = {}

    def _refuse(self, message: str) -> None:
        self._refusal = message
        self._notify()

    def _notify(self) -> None:
        changed, self._changed = self._changed, anyio.Event()
        changed.set()
