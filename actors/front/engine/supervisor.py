"""The supervisor: keeps one model's engine running, and its requests alive when the engine is not."""

import functools
import itertools
import math
import socket
import time
import weakref
from collections.abc import Callable

import anyio
import structlog
from anyio.streams.memory import MemoryObjectSendStream
from msgspec.structs import replace

from actors.front.child import ChildProcess, Exit, keep_running
from actors.front.engine.inflight import Channel, InflightRequest, InflightTable
from actors.front.engine.media_relay import MediaRelay
from actors.front.engine.next_turns import NextTurns
from actors.front.engine.observer import Observer
from actors.protocol import (
    Action,
    ActionDone,
    Cancel,
    EndReasoning,
    LoadError,
    LoadModel,
    Ready,
    Shutdown,
    SlotAction,
    SpareCores,
    Submit,
    Update,
)
from runtime.cache.deletions import tag_of
from runtime.children.launch import ENGINE
from runtime.errors import Fault, ModelChanged, RequestError, StartupError
from runtime.request.events import Delta, Failure, Finish
from runtime.request.job import Job, Sender, Share
from runtime.request.media import MediaSource
from runtime.scheduling import recovery
from runtime.settings.schema import SupervisionSettings
from runtime.status import Caller, EngineInfo, RequestStatus, SlotStatus, Snapshot

# A step may take this many times its estimate, and a restart this many times the first start, on top of --hang-timeout.
_ALLOWANCE = 10
# The engine stops writing well before this.
_CACHE_WRITE_SECONDS = 90.0
_CANCELLED = Failure(Fault.CANCELLED, "the request was cancelled")
_CULPRIT = Failure(Fault.INTERNAL, "this request crashes the engine, even when it runs alone")
_STOPPING = Failure(Fault.UNAVAILABLE, "the server is shutting down")
_CHANGED = Failure(Fault.UNAVAILABLE, "the engine restarted, and the model's file has changed; send the request again")
_log = structlog.get_logger()


class Supervisor:
    """Requests call its methods directly. None of them waits, except `act`, so each is one indivisible change.

    It has no inbox: its task reads the engine's pipe, and merging that with an inbox would cost a task switch for
    every update.
    """

    def __init__(
        self, name: str, load: LoadModel, forks: socket.socket, settings: SupervisionSettings, observer: Observer
    ) -> None:
        self.snapshot = Snapshot()
        self.restarts = 0
        self.next_turns = NextTurns()
        self._name = name
        self._load = load
        self._forks = forks
        self._settings = settings
        self._inflight = InflightTable(name, observer)
        self._engine: ChildProcess | None = None
        self._actions: dict[int, tuple[SlotAction, MemoryObjectSendStream[ActionDone]]] = {}
        self._relay: MediaRelay | None = None
        self._sources: weakref.WeakKeyDictionary[InflightRequest, MediaSource] = weakref.WeakKeyDictionary()
        self._action_ids = itertools.count()
        self._holding = True  # some jobs may not have been sent
        self._failed_in_a_row = 0
        self._failed_at = 0.0
        self._start_seconds = math.inf  # how long the first engine took to get ready
        self._step_seconds = 0.0  # how long the engine expects to be silent
        self._refusal: Failure | None = None  # set by `stop`
        self._watch = anyio.CancelScope()  # past its deadline the engine is taken to hang
        self._life = anyio.CancelScope()

    @property
    def running(self) -> bool:
        return self._engine is not None

    @property
    def failing(self) -> bool:
        return recovery.is_failing(self._failed_in_a_row, anyio.current_time() - self._failed_at)

    @property
    def busy(self) -> bool:
        return bool(self._inflight.jobs or self._actions)

    def requests(self) -> list[RequestStatus]:
        return [self._inflight.status(entry) for entry in self._inflight.jobs.values()]

    def last_request(self, slot: int) -> RequestStatus | None:
        return self._inflight.last_in(slot)

    def submit(
        self, jobs: list[Job], caller: Caller, ended: Callable[[], None], media: MediaSource | None = None
    ) -> tuple[InflightRequest, Channel]:
        """Start a request's jobs, and return the request and the channel of its events.

        The caller must `withdraw` the request when it stops listening. `media` encodes the jobs' chunks.
        """
        self._check_open()
        most = self._load.limits.max_queue
        if self._is_full(jobs[0].share, most):
            raise RequestError(f"the queue is full ({most} requests; --max-queue raises that)", fault=Fault.UNAVAILABLE)
        if stored_as := jobs[0].stored_as:
            sender = Sender(tag_of(self._load.server_dir, stored_as), time.time())
            jobs = [replace(job, sender=sender) for job in jobs]
        request, channel = self._inflight.open(jobs, caller, ended)
        if media:
            self._sources[request] = media
        if self._holding:
            self._dispatch()
        else:
            self._send(sorted(request.unfinished))
        return request, channel

    def withdraw(self, request: InflightRequest, failure: Failure = _CANCELLED) -> None:
        if self._relay:
            self._relay.drop(request)
        if not request.unfinished:
            return
        if self._engine:
            self._engine.send(Cancel(frozenset(request.unfinished)))
        self._fail(request, failure)
        self._dispatch()

    def cancel(self, request_id: str, jobs: set[int] | None = None) -> bool:
        """Cancel the requests with this id, and return whether there were any.

        Clients choose their ids, so several requests may share one. With `jobs`, only a request that has one of those
        jobs is cancelled.
        """
        named = (request for request in self._inflight.requests() if request.caller.id == request_id)
        found = [request for request in named if jobs is None or jobs & request.unfinished]
        for request in found:
            self.withdraw(request)
        return bool(found)

    def end_reasoning(self, ids: set[int]) -> str | None:
        """Have these jobs go on to their answers, or say why they cannot."""
        entries = [self._inflight.jobs[id] for id in ids]
        if not entries[0].job.params.reasoning_control:
            return "the completion was not sent with `reasoning_control: true`"
        if not entries[0].job.reasoning_end:
            return "this model does not reason"
        if not (self._engine and any(entry.generated for entry in entries)):
            return "the completion is not generating yet"
        self._engine.send(EndReasoning(frozenset(ids)))
        return None

    def spare_cores(self, count: int) -> None:
        if self._engine:
            self._engine.send(SpareCores(count))

    async def act(
        self, action: Action, slot: int, path: str = "", *, owner: str = "", any_owner: bool = True
    ) -> ActionDone:
        self._check_open()
        send, receive = anyio.create_memory_object_stream[ActionDone](1)
        command = SlotAction(next(self._action_ids), action, slot, path, owner, any_owner)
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
        for request in self._inflight.requests():
            self._inflight.fail(request, failure)
        self._fail_actions(failure)
        if self._engine:
            self._engine.send(Shutdown())
            self._life.deadline = anyio.current_time() + _CACHE_WRITE_SECONDS
            self._watch.deadline = math.inf
        else:
            self._life.cancel()

    async def run(self, on_ready: Callable[[EngineInfo], None]) -> None:
        """Keep an engine running until `stop`.

        Raises StartupError if the first engine does not start, or if later ones keep failing to.
        """
        attend = functools.partial(self._attend, on_ready)
        with self._life:
            try:
                await keep_running(ENGINE, lambda: self._load, self._forks, attend, self._recover)
            except ModelChanged:
                self.stop(_CHANGED)
                raise

    async def _attend(self, on_ready: Callable[[EngineInfo], None], engine: ChildProcess) -> Exit:
        """Handle one engine's reports until it ends or hangs. Nothing else is awaited, so its pipe never fills."""
        born = anyio.current_time()
        last_words = None
        async with anyio.create_task_group() as tasks:
            self._relay = MediaRelay(tasks, engine.send, self.withdraw)
            tasks.start_soon(self.next_turns.run, engine.send, self._is_idle)
            with anyio.CancelScope() as self._watch:
                self._arm(self._start_seconds)
                while not last_words and (report := await engine.receive()):
                    match report:
                        case Update():
                            self._take(report)
                        case Ready():
                            self._welcome(engine, report, anyio.current_time() - born)
                            on_ready(report.info)
                        case ActionDone():
                            self._answer(report)
                        case LoadError():
                            last_words = report
            tasks.cancel_scope.cancel()
        was_ready = self._engine is not None
        self._engine = None
        self._holding = True
        if self._refusal:
            self._life.cancel()
        return Exit(last_words or LoadError(f"the engine {engine.fate()}"), was_ready)

    def _welcome(self, engine: ChildProcess, ready: Ready, seconds: float) -> None:
        self._engine = engine
        self.snapshot = ready.snapshot
        if self._start_seconds == math.inf:
            self._start_seconds = seconds
            # Requests are checked against this context, so the next engine must not fit another to the free memory.
            settings = self._load.settings
            engine_settings = replace(settings.engine, ctx_size=ready.info.n_cells, parallel=ready.info.n_slots)
            self._load = replace(self._load, settings=replace(settings, engine=engine_settings))
        # Until its first update it is still starting.
        self._step_seconds = self._start_seconds
        for command, _ in self._actions.values():
            engine.send(command)
        self._resume()

    def _take(self, update: Update) -> None:
        # First, so that /slots is current by the time a client has its last event.
        self.snapshot = update.snapshot
        if any(isinstance(events[-1], Delta | Finish) for events in update.events.values()):
            self._failed_in_a_row = 0
        for request, failure in self._inflight.apply(update):
            self.withdraw(request, failure)
        for id, key in update.wanted:
            if self._relay and (entry := self._inflight.jobs.get(id)):
                self._relay.fetch(id, key, entry.request, self._sources[entry.request])
        self._step_seconds = update.busy_for
        self._resume()

    def _resume(self) -> None:
        """After a report from the engine, send any held jobs and set the hang deadline afresh."""
        self._watch.deadline = math.inf
        self._dispatch()
        if self.busy:
            self._arm(self._step_seconds)

    def _dispatch(self) -> None:
        """Send the jobs that were held back. A job that is suspected of crashing the engine is first tried alone."""
        if not self._holding or not self._engine:
            return
        jobs = self._inflight.jobs
        if any(entry.sent and recovery.is_suspect(entry.strikes) for entry in jobs.values()):
            return
        unsent = {id: entry.strikes for id, entry in jobs.items() if not entry.sent}
        suspect = recovery.next_suspect(unsent)
        self._holding = suspect is not None
        self._send(list(unsent) if suspect is None else [suspect])

    def _send(self, ids: list[int]) -> None:
        if self._engine and ids:
            self._engine.send(Submit(tuple((id, self._dispatched(id)) for id in ids)))
            self._arm(self._step_seconds)

    def _dispatched(self, id: int) -> Job:
        entry = self._inflight.jobs[id]
        return replace(entry.dispatch(), suspect=True) if recovery.is_suspect(entry.strikes) else entry.dispatch()

    def _arm(self, expected_seconds: float) -> None:
        """Set the deadline for the engine's next report, unless one is running already."""
        if self._watch.deadline == math.inf:
            self._watch.deadline = anyio.current_time() + self._settings.hang_timeout + _ALLOWANCE * expected_seconds

    def _recover(self, cause: str, deaths: int) -> None:
        """Prepare for the next engine: fail the request that crashes them, if that is known, or give up.

        Only engines that never get ready count against --max-restarts. No request reaches one of those, so a client
        cannot use the restarts up.
        """
        self.snapshot = Snapshot(slots=[SlotStatus(id=slot.id) for slot in self.snapshot.slots])
        self._fail_actions(Failure(Fault.INTERNAL, f"{cause} before it had done that"))
        if (culprit := recovery.convicted(self._inflight.engine_died())) is not None:
            self._fail(self._inflight.jobs[culprit].request, _CULPRIT)
        most = recovery.most_restarts(self._settings.max_restarts, remote=bool(self._load.settings.engine.rpc))
        if deaths > most:
            message = f"gave up on {self._name} after {most} restarts: {cause}"
            self.stop(Failure(Fault.INTERNAL, message))
            raise StartupError(message)
        self.restarts += 1
        _log.error("restarting the engine", model=self._name, cause=cause, unfinished=len(self._inflight.jobs))

    def _fail(self, request: InflightRequest, failure: Failure) -> None:
        self._inflight.fail(request, failure)
        if failure.fault is Fault.INTERNAL:
            self._failed_in_a_row += 1
            self._failed_at = anyio.current_time()

    def _answer(self, done: ActionDone) -> None:
        if waiting := self._actions.pop(done.id, None):
            waiting[1].send_nowait(done)
        if self._engine and not self.busy:
            self._watch.deadline = math.inf

    def _fail_actions(self, failure: Failure) -> None:
        for id in list(self._actions):
            self._answer(ActionDone(id, failure=failure))

    def _is_idle(self) -> bool:
        """Whether the engine is ready, and has no jobs but flex ones."""
        is_ready = self._engine is not None and not self._holding and not self._refusal
        return is_ready and all(entry.job.share.flex for entry in self._inflight.jobs.values())

    def _is_full(self, share: Share, most: int) -> bool:
        """Whether a queue of `most` jobs has no room for this caller. Flex jobs have a queue of their own.

        A full queue refuses only owners who have at least one job for each slot, so one key cannot lock the others out.
        """
        n_slots = len(self.snapshot.slots)
        if len(self._inflight.jobs) - n_slots < most:
            return False
        shares = [entry.job.share for entry in self._inflight.jobs.values() if entry.job.share.flex == share.flex]
        own = sum(other.owner == share.owner for other in shares)
        return len(shares) - n_slots >= most and own >= max(n_slots, 1)

    def _check_open(self) -> None:
        if self._refusal:
            raise RequestError(self._refusal.message, fault=Fault.UNAVAILABLE)
