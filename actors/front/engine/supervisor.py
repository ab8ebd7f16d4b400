"""The supervisor: keeps one model's engine running, and its requests alive when the engine is not."""

import functools
import itertools
import math
import socket
import time
import weakref
from collections.abc import Callable
from typing import assert_never

import anyio
import structlog
from msgspec.structs import replace

from actors.front.child import ChildProcess, Exit, keep_running
from actors.front.engine.inflight import Channel, InflightRequest, InflightTable
from actors.front.engine.media_relay import MediaRelay
from actors.front.engine.messages import Message, RunSlotAction, StopEngine, StopForGood
from actors.front.engine.next_turns import NextTurns
from actors.front.engine.observer import Observer
from actors.front.inbox import Inbox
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
from runtime.errors import Fault, RequestError, StartupError
from runtime.request.events import Delta, Failure, Finish
from runtime.request.job import Job, Sender, Share
from runtime.request.media import MediaSource
from runtime.scheduling import recovery
from runtime.settings.schema import Settings
from runtime.status import Caller, EngineInfo, RequestStatus, SlotStatus, Snapshot

# A step may take this many times its estimate, and a restart this many times the first start, on top of --hang-timeout.
_ALLOWANCE = 10
# The engine stops writing well before this.
_CACHE_WRITE_SECONDS = 90.0
_CANCELLED = Failure(Fault.CANCELLED, "the request was cancelled")
_CRASHES_ENGINE = Failure(Fault.INTERNAL, "this request crashes the engine, even when it runs alone")
_STOPPING = Failure(Fault.UNAVAILABLE, "the server is shutting down")
_REPLACED = Failure(Fault.UNAVAILABLE, "the engine was replaced; send the request again")
_log = structlog.get_logger()


# Moves a job that was prepared for an earlier engine to a new one, or returns why it cannot go on there. It is given
# the new engine's info, the job, the number of tokens generated so far, and the source of the job's media.
Adopt = Callable[[EngineInfo, Job, int, MediaSource | None], Failure | None]


class Supervisor:
    """An actor. Its public methods read its state or post a message, and `run` handles the messages.

    The task that reads the engine's pipe handles each report itself, after any messages that came before it, so an
    update costs no task switch. `submit` and `withdraw` do likewise on their caller's task: a key must be charged
    before its next request is admitted, and refunded before the reply that states its quota is written.

    It lasts while its model stays loaded, which may be through several engines with different settings.
    """

    def __init__(self, name: str, settings: Callable[[], Settings], observer: Observer) -> None:
        self.snapshot = Snapshot()
        self.restarts = 0
        self.next_turns = NextTurns()
        self._name = name
        self._settings = settings
        self._inbox: Inbox[Message] = Inbox()
        self._inflight = InflightTable(name, observer)
        self._load: LoadModel | None = None
        self._engine: ChildProcess | None = None
        self._actions: dict[int, RunSlotAction] = {}
        self._relay: MediaRelay | None = None
        self._sources: weakref.WeakKeyDictionary[InflightRequest, MediaSource] = weakref.WeakKeyDictionary()
        self._action_ids = itertools.count()
        self._holding = True  # some jobs may not have been sent
        self._failed_in_a_row = 0
        self._failed_at = 0.0
        self._start_seconds = math.inf  # how long the first engine with these settings took to get ready
        self._step_seconds = 0.0  # how long the engine expects to be silent
        self._refusal: Failure | None = None  # set once it has been stopped for good
        self._exiting = False  # the engine has been told to exit
        self._hang_scope = anyio.CancelScope()  # past its deadline the engine is taken to hang
        self._engine_scope = anyio.CancelScope()  # cancelling it ends `keep_engine`

    # Reading the state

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

    def count_requests(self) -> int:
        return len(self._inflight.requests())

    def last_request(self, slot: int) -> RequestStatus | None:
        return self._inflight.last_in(slot)

    # What other tasks ask for

    def submit(
        self,
        jobs: list[Job],
        caller: Caller,
        ended: Callable[[], None],
        media: MediaSource | None = None,
        model: str = "",
    ) -> tuple[InflightRequest, Channel]:
        """Start a request's jobs, and return the request and the channel of its events.

        The caller must `withdraw` the request when it stops listening. `media` encodes the jobs' chunks, and `model` is
        the name that the request asked for.
        """
        self._handle_inbox()
        if self._refusal:
            raise RequestError(self._refusal.message, fault=Fault.UNAVAILABLE)
        most = self._settings().limits.max_queue
        if self._is_full(jobs[0].share, most):
            raise RequestError(f"the queue is full ({most} requests; --max-queue raises that)", fault=Fault.UNAVAILABLE)
        if stored_as := jobs[0].stored_as:
            sender = Sender(tag_of(self._settings().server_dir, stored_as), time.time())
            jobs = [replace(job, sender=sender) for job in jobs]
        request, channel = self._inflight.open(jobs, caller, ended, model)
        if media:
            self._sources[request] = media
        if self._holding:
            self._dispatch()
        else:
            self._send(sorted(request.unfinished))
        return request, channel

    def withdraw(self, request: InflightRequest, failure: Failure = _CANCELLED) -> None:
        self._handle_inbox()
        self._withdraw(request, failure)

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
        self._inbox.post(EndReasoning(frozenset(ids)))
        return None

    def spare_cores(self, count: int) -> None:
        self._inbox.post(SpareCores(count))

    async def act(
        self, action: Action, slot: int, path: str = "", *, owner: str = "", any_owner: bool = True
    ) -> ActionDone:
        command = SlotAction(next(self._action_ids), action, slot, path, owner, any_owner)
        reply: anyio.Future[ActionDone] = anyio.Future()
        self._inbox.post(RunSlotAction(command, reply))
        done = await reply
        if done.failure:
            raise done.failure.as_error()
        return done

    def stop_engine(self) -> None:
        """Have the engine write its cache and exit, which ends `keep_engine`. Unfinished jobs wait for the next."""
        self._inbox.post(StopEngine())

    def stop(self, failure: Failure = _STOPPING) -> None:
        """End whatever is unfinished, take nothing more, and have the engine write its cache and exit."""
        self._inbox.post(StopForGood(failure))

    # The actor

    async def run(self) -> None:
        """Handle messages until this is cancelled."""
        try:
            while True:
                await self._inbox.wait()
                self._handle_inbox()
        finally:
            self._handle_inbox()

    async def keep_engine(
        self, load: LoadModel, forks: socket.socket, on_ready: Callable[[EngineInfo], None], adopt: Adopt
    ) -> None:
        """Keep an engine with these settings running, until `stop_engine` or `stop`.

        Raises StartupError if the first does not start or if later ones keep failing to, and ModelChanged if one
        finds other files.
        """
        self._handle_inbox()
        if self._refusal:
            return
        self._load = load
        self._start_seconds = math.inf
        self._exiting = False

        def handle_ready(engine: ChildProcess, ready: Ready, seconds: float) -> None:
            if self._start_seconds == math.inf:
                self._on_first_ready(ready.info, seconds, adopt)
                on_ready(ready.info)
            self._on_ready(engine, ready)

        attend = functools.partial(self._read_reports, handle_ready)
        try:
            with anyio.CancelScope() as self._engine_scope:
                await keep_running(ENGINE, lambda: self._load or load, forks, attend, self._recover)
        finally:
            # No job is to blame for this ending.
            for entry in self._inflight.jobs.values():
                entry.may_be_running = False
            self._lose_engine(_REPLACED)

    def _handle_inbox(self) -> None:
        if self._inbox.has_messages:
            for message in self._inbox.take_nowait():
                self._receive(message)

    def _receive(self, message: Message) -> None:
        match message:
            case EndReasoning() | SpareCores():
                if self._engine:
                    self._engine.send(message)
            case RunSlotAction():
                self._act(message)
            case StopEngine():
                self._stop_engine()
            case StopForGood(failure):
                self._stop_for_good(failure)
            case _:
                assert_never(message)

    def _withdraw(self, request: InflightRequest, failure: Failure) -> None:
        if self._relay:
            self._relay.drop(request)
        if not request.unfinished:
            return
        if self._engine:
            self._engine.send(Cancel(frozenset(request.unfinished)))
        self._fail(request, failure)
        self._dispatch()

    def _act(self, act: RunSlotAction) -> None:
        self.next_turns.clear()
        self._actions[act.command.id] = act
        if self._refusal:
            self._fail_actions(Failure(Fault.UNAVAILABLE, self._refusal.message))
        elif self._engine:
            self._engine.send(act.command)
            self._expect_report(self._step_seconds)

    def _stop_engine(self) -> None:
        if not self._engine:
            self._engine_scope.cancel()
        elif not self._exiting:
            self._engine.send(Shutdown())
            self._engine_scope.deadline = anyio.current_time() + _CACHE_WRITE_SECONDS
            self._hang_scope.deadline = math.inf
        self._exiting = True

    def _stop_for_good(self, failure: Failure) -> None:
        if self._refusal:
            return
        self._refusal = failure
        for request in self._inflight.requests():
            self._inflight.fail(request, failure)
        self._fail_actions(failure)
        self._stop_engine()

    async def _read_reports(
        self, handle_ready: Callable[[ChildProcess, Ready, float], None], engine: ChildProcess
    ) -> Exit:
        """Handle one engine's reports until it ends or hangs. Nothing else is awaited, so its pipe never fills."""
        started_at = anyio.current_time()
        load_error = None
        async with anyio.create_task_group() as tasks:
            self._relay = MediaRelay(tasks, engine.send, self.withdraw)
            tasks.start_soon(self.next_turns.run, engine.send, self.is_idle)
            with anyio.CancelScope() as self._hang_scope:
                self._expect_report(self._start_seconds)
                while not load_error and (report := await engine.receive()):
                    self._handle_inbox()
                    match report:
                        case Update():
                            self._on_update(report)
                        case Ready():
                            handle_ready(engine, report, anyio.current_time() - started_at)
                        case ActionDone():
                            self._answer(report)
                        case LoadError():
                            load_error = report
            tasks.cancel_scope.cancel()
        was_ready = self._engine is not None
        self._engine = None
        self._holding = True
        if self._exiting:
            self._engine_scope.cancel()
        return Exit(load_error or LoadError(f"the engine {engine.fate()}"), was_ready)

    def _on_first_ready(self, info: EngineInfo, seconds: float, adopt: Adopt) -> None:
        """Pin the context's size for later engines, and fail the unfinished jobs that cannot go on in this one."""
        assert self._load
        self._start_seconds = seconds
        # Requests are checked against this context, so the next engine must not fit another to the free memory.
        settings = self._load.settings
        engine_settings = replace(settings.engine, ctx_size=info.n_cells, parallel=info.n_slots)
        self._load = replace(self._load, settings=replace(settings, engine=engine_settings))
        for entry in list(self._inflight.jobs.values()):
            if failure := adopt(info, entry.job, len(entry.generated), self._sources.get(entry.request)):
                self._inflight.fail(entry.request, failure)

    def _on_ready(self, engine: ChildProcess, ready: Ready) -> None:
        self._engine = engine
        self.snapshot = ready.snapshot
        # Until its first update it is still starting.
        self._step_seconds = self._start_seconds
        for act in self._actions.values():
            engine.send(act.command)
        self._resume()

    def _on_update(self, update: Update) -> None:
        # First, so that /slots is current by the time a client has its last event.
        self.snapshot = update.snapshot
        if any(isinstance(events[-1], Delta | Finish) for events in update.events.values()):
            self._failed_in_a_row = 0
        for request, failure in self._inflight.apply(update):
            self._withdraw(request, failure)
        for id, key in update.wanted:
            if self._relay and (entry := self._inflight.jobs.get(id)):
                self._relay.fetch(id, key, entry.request, self._sources[entry.request])
        self._step_seconds = update.busy_for
        self._resume()

    def _resume(self) -> None:
        """After a report from the engine, send any held jobs and set the hang deadline afresh."""
        self._hang_scope.deadline = math.inf
        self._dispatch()
        if self.busy:
            self._expect_report(self._step_seconds)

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
            self._expect_report(self._step_seconds)

    def _dispatched(self, id: int) -> Job:
        entry = self._inflight.jobs[id]
        return replace(entry.dispatch(), suspect=True) if recovery.is_suspect(entry.strikes) else entry.dispatch()

    def _expect_report(self, expected_seconds: float) -> None:
        """Set the deadline for the engine's next report, unless one is running already."""
        if self._hang_scope.deadline == math.inf and not self._exiting:
            hang_timeout = self._settings().supervision.hang_timeout
            self._hang_scope.deadline = anyio.current_time() + hang_timeout + _ALLOWANCE * expected_seconds

    def _recover(self, cause: str, deaths: int) -> None:
        """Prepare for the next engine: fail the request that crashes them, if that is known, or give up.

        Only engines that never get ready count against --max-restarts. No request reaches one of those, so a client
        cannot use the restarts up.
        """
        assert self._load
        strikes = self._lose_engine(Failure(Fault.INTERNAL, f"{cause} before it had done that"))
        if (culprit := recovery.job_to_fail(strikes)) is not None:
            self._fail(self._inflight.jobs[culprit].request, _CRASHES_ENGINE)
        asked = self._settings().supervision.max_restarts
        most = recovery.most_restarts(asked, remote=bool(self._load.settings.engine.rpc))
        if deaths > most:
            message = f"gave up on {self._name} after {most} restarts: {cause}"
            self._stop_for_good(Failure(Fault.INTERNAL, message))
            raise StartupError(message)
        self.restarts += 1
        _log.error("restarting the engine", model=self._name, cause=cause, unfinished=len(self._inflight.jobs))

    def _lose_engine(self, for_actions: Failure) -> dict[int, int]:
        """Hold every job for the next engine. Return the strikes of those that this one had."""
        self._engine = None
        self._holding = True
        self.snapshot = Snapshot(slots=[SlotStatus(id=slot.id) for slot in self.snapshot.slots])
        self._fail_actions(for_actions)
        return self._inflight.engine_died()

    def _fail(self, request: InflightRequest, failure: Failure) -> None:
        self._inflight.fail(request, failure)
        if failure.fault is Fault.INTERNAL:
            self._failed_in_a_row += 1
            self._failed_at = anyio.current_time()

    def _answer(self, done: ActionDone) -> None:
        if act := self._actions.pop(done.id, None):
            act.reply.return_value = done
        if self._engine and not self.busy:
            self._hang_scope.deadline = math.inf

    def _fail_actions(self, failure: Failure) -> None:
        for id in list(self._actions):
            self._answer(ActionDone(id, failure=failure))

    def is_idle(self) -> bool:
        """Whether the engine is ready, and has no jobs but backfill ones."""
        is_ready = self._engine is not None and not self._holding and not self._exiting
        return is_ready and all(entry.job.share.backfill for entry in self._inflight.jobs.values())

    def _is_full(self, share: Share, most: int) -> bool:
        """Whether a queue of `most` jobs has no room for this caller. Backfill jobs have a queue of their own.

        A full queue refuses only owners who have at least one job for each slot, so one key cannot lock the others out.
        """
        n_slots = len(self.snapshot.slots)
        if len(self._inflight.jobs) - n_slots < most:
            return False
        shares = [
            entry.job.share for entry in self._inflight.jobs.values() if entry.job.share.backfill == share.backfill
        ]
        own = sum(other.owner == share.owner for other in shares)
        return len(shares) - n_slots >= most and own >= max(n_slots, 1)
