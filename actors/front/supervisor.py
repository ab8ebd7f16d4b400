"""The supervisor actor: keeps one model's engine running, and its requests alive when the engine is not."""

import itertools
import math
from collections.abc import Callable
from typing import assert_never

import anyio
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from actors.front.inflight import InflightRequest, InflightTable
from actors.front.observer import Observer
from actors.front.process import EngineProcess
from actors.protocol import (
    Action,
    ActionDone,
    Cancel,
    LoadError,
    LoadModel,
    Ready,
    Shutdown,
    SlotAction,
    SpareCore,
    Submit,
    Update,
)
from runtime.errors import Fault, RequestError, StartupError
from runtime.request.events import Event, Failure
from runtime.request.job import Job
from runtime.scheduling import recovery
from runtime.settings.schema import Limits, SupervisionSettings
from runtime.status import Caller, EngineInfo, RequestStatus, SlotStatus, Snapshot

# A step may take this many times its estimate, and a restart this many times the first start, on top of --hang-timeout.
_ALLOWANCE = 10
# An engine that has run this long did not die of whatever killed the one before.
_STABLE_SECONDS = 60.0
_CACHE_WRITE_SECONDS = 120.0
_CANCELLED = Failure(Fault.CANCELLED, "the request was cancelled")
_CULPRIT = Failure(Fault.INTERNAL, "this request crashes the engine, even when it runs alone")
_STOPPING = Failure(Fault.UNAVAILABLE, "the server is shutting down")
_log = structlog.get_logger()


class Supervisor:
    """No method waits for the engine, except `act`."""

    def __init__(
        self, name: str, load: LoadModel, settings: SupervisionSettings, limits: Limits, observer: Observer
    ) -> None:
        self.snapshot = Snapshot()
        self.restarts = 0
        self._name, self._load, self._settings, self._limits = name, load, settings, limits
        self._inflight = InflightTable(name, observer)
        self._engine: EngineProcess | None = None
        self._actions: dict[int, tuple[SlotAction, MemoryObjectSendStream[ActionDone]]] = {}
        self._action_ids = itertools.count()
        self._holding = True  # some jobs may not have been sent
        self._failures = 0
        self._ready_at = math.inf
        self._start_seconds = math.inf
        self._step_seconds = 0.0
        self._refusal: Failure | None = None
        self._watch = anyio.CancelScope()
        self._life = anyio.CancelScope()

    @property
    def healthy(self) -> bool:
        return self._engine is not None

    @property
    def busy(self) -> bool:
        return bool(self._inflight.tasks or self._actions)

    def requests(self) -> list[RequestStatus]:
        return [self._inflight.status(task) for task in self._inflight.tasks.values()]

    def last_request(self, slot: int) -> RequestStatus | None:
        return self._inflight.last_in(slot)

    def submit(self, jobs: list[Job], caller: Caller) -> tuple[InflightRequest, MemoryObjectReceiveStream[list[Event]]]:
        """The caller must `withdraw` the order when it stops listening."""
        self._check_open()
        if len(self._inflight.tasks) - len(self.snapshot.slots) >= self._limits.max_queue:
            message = f"the queue is full ({self._limits.max_queue} requests; --max-queue raises that)"
            raise RequestError(message, fault=Fault.UNAVAILABLE)
        order, channel = self._inflight.open(jobs, caller)
        if self._holding:
            self._dispatch()
        else:
            self._send(sorted(order.unfinished))
        return order, channel

    def withdraw(self, order: InflightRequest, failure: Failure = _CANCELLED) -> None:
        for id in order.unfinished:
            if self._engine and self._inflight.tasks[id].sent:
                self._engine.send(Cancel(id))
        self._inflight.fail(order, failure)
        self._dispatch()

    def cancel(self, request_id: str) -> bool:
        orders = {task.order for task in self._inflight.tasks.values() if task.order.caller.id == request_id}
        for order in orders:
            self.withdraw(order)
        return bool(orders)

    def spare_core(self, wanted: bool) -> None:
        if self._engine:
            self._engine.send(SpareCore(wanted))

    async def act(self, action: Action, slot: int, path: str = "") -> ActionDone:
        self._check_open()
        send, receive = anyio.create_memory_object_stream[ActionDone](1)
        command = SlotAction(next(self._action_ids), action, slot, path)
        self._actions[command.id] = command, send
        try:
            with send, receive:
                if self._engine:
                    self._engine.send(command)
                    self._arm(self._step_seconds)
                done = await receive.receive()
        finally:
            self._actions.pop(command.id, None)
        if done.failure:
            raise RequestError(done.failure.message, fault=done.failure.fault)
        return done

    def stop(self, failure: Failure = _STOPPING) -> None:
        """End whatever is unfinished, and have the engine write its cache and exit."""
        if self._refusal:
            return
        self._refusal = failure
        for order in {task.order for task in self._inflight.tasks.values()}:
            self._inflight.fail(order, failure)
        self._fail_actions(failure)
        if self._engine:
            self._engine.send(Shutdown())
            self._life.deadline = anyio.current_time() + _CACHE_WRITE_SECONDS
            self._watch.deadline = math.inf
        else:
            self._life.cancel()

    async def run(self, on_ready: Callable[[EngineInfo], None]) -> None:
        """Until `stop`. Raises StartupError if the first engine does not start, or if engines keep dying."""
        with self._life:
            while True:
                try:
                    async with EngineProcess.spawn() as engine:
                        cause = await self._attend(engine, on_ready) or f"the engine {engine.fate()}"
                        self._engine, self._holding = None, True
                except OSError as error:
                    cause = f"cannot start an engine process: {error.strerror}"
                if self._refusal:
                    return
                if not self.snapshot.slots:
                    raise StartupError(cause)
                self._recover(cause)
                await anyio.sleep(recovery.restart_delay(self._failures))

    async def _attend(self, engine: EngineProcess, on_ready: Callable[[EngineInfo], None]) -> str | None:
        """Always drain the pipe. Return when the engine has ended or hangs, with its last words if it had any."""
        engine.send(self._load)
        born = anyio.current_time()
        with anyio.CancelScope() as self._watch:
            self._arm(self._start_seconds)
            while report := await engine.receive():
                match report:
                    case Update():
                        self._take(report)
                    case Ready(info, snapshot):
                        self._engine, self.snapshot = engine, snapshot
                        self._ready_at = anyio.current_time()
                        if self._start_seconds == math.inf:
                            self._start_seconds = self._ready_at - born
                        # Until its first update it is still starting.
                        self._step_seconds = self._start_seconds
                        on_ready(info)
                        for command, _ in self._actions.values():
                            engine.send(command)
                        self._resume()
                    case ActionDone():
                        self._answer(report)
                    case LoadError(message):
                        return message
                    case _:
                        assert_never(report)
        return None

    def _take(self, update: Update) -> None:
        # First, so that /slots is current by the time a client has its last event.
        self.snapshot = update.snapshot
        for order, failure in self._inflight.apply(update):
            self.withdraw(order, failure)
        if update.events:
            self._failures = 0
        self._step_seconds = update.busy_for
        self._resume()

    def _resume(self) -> None:
        """The engine has spoken, so its time starts afresh."""
        self._watch.deadline = math.inf
        self._dispatch()
        if self.busy:
            self._arm(self._step_seconds)

    def _dispatch(self) -> None:
        """Send the jobs that were held back, unless a suspect has to be tried first."""
        if not self._holding or not self._engine:
            return
        tasks = self._inflight.tasks
        if any(task.sent and recovery.is_suspect(task.strikes) for task in tasks.values()):
            return
        held = {id: task.strikes for id, task in tasks.items() if not task.sent}
        suspect = recovery.next_suspect(held)
        self._holding = suspect is not None
        self._send(list(held) if suspect is None else [suspect])

    def _send(self, ids: list[int]) -> None:
        if self._engine and ids:
            self._engine.send(Submit({id: self._inflight.tasks[id].dispatch() for id in ids}))
            self._arm(self._step_seconds)

    def _arm(self, expected_seconds: float) -> None:
        if self._watch.deadline == math.inf:
            self._watch.deadline = anyio.current_time() + self._settings.hang_timeout + _ALLOWANCE * expected_seconds

    def _recover(self, cause: str) -> None:
        lived, self._ready_at = anyio.current_time() - self._ready_at, math.inf
        self._failures = 1 if lived > _STABLE_SECONDS else self._failures + 1
        self.snapshot = Snapshot(slots=[SlotStatus(id=slot.id) for slot in self.snapshot.slots])
        self._fail_actions(Failure(Fault.INTERNAL, f"{cause} before it had done that"))
        if (culprit := recovery.convicted(self._inflight.engine_died())) is not None:
            self._inflight.fail(self._inflight.tasks[culprit].order, _CULPRIT)
            self._failures = 0
        if self._failures > self._settings.max_restarts:
            message = f"gave up on {self._name} after {self._settings.max_restarts} restarts: {cause}"
            self.stop(Failure(Fault.INTERNAL, message))
            raise StartupError(message)
        self.restarts += 1
        _log.error("restarting the engine", model=self._name, cause=cause, unfinished=len(self._inflight.tasks))

    def _answer(self, done: ActionDone) -> None:
        if waiting := self._actions.pop(done.id, None):
            waiting[1].send_nowait(done)
        if self._engine and not self.busy:
            self._watch.deadline = math.inf

    def _fail_actions(self, failure: Failure) -> None:
        for id in list(self._actions):
            self._answer(ActionDone(id, failure=failure))

    def _check_open(self) -> None:
        if self._refusal:
            raise RequestError(self._refusal.message, fault=Fault.UNAVAILABLE)
