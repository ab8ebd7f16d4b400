"""A call: who asks, what the server offers them, and what their request holds while it lasts."""

import contextlib
import functools
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol, Self, TypeVar

import anyio.to_thread
import structlog
from msgspec.structs import replace

from actors.front.engine.inflight import HANDED_OVER, Channel
from actors.front.models.loaded import Jobs, LoadedModel
from actors.front.models.manager import ModelManager
from actors.front.worker_pool import PREPARING
from api.batches.store import BatchStore
from api.dialects.base import note_ignored
from api.files.store import FileStore
from api.keys.jobs import limited
from api.keys.keyring import Keyring
from api.monitor.observer import ServerObserver
from api.monitor.traces import Trace
from api.store.pending_streams import PendingStream
from api.store.reading import Reader
from api.store.recorder import Recorder
from api.store.records import Claim
from runtime.errors import Fault, RateLimited, RequestError
from runtime.logs import without_quotations
from runtime.request.events import Failure
from runtime.settings.keys import Key
from runtime.settings.schema import Settings
from runtime.status import Caller

_T = TypeVar("_T")
_LONGEST_USER = 256
# Below this many bytes of body, handing work to a thread costs more than doing it.
_INLINE_BYTES = 64 << 10
_REVOKED = Failure(Fault.UNAUTHORIZED, "The API key was revoked, or may no longer use this model")
_log = structlog.get_logger()


class MemoryBudget(Protocol):
    def keep(self, count: int, holds: contextlib.ExitStack) -> None:
        """Count bytes until `holds` is closed. Raises RequestError if they do not fit."""


@dataclass(kw_only=True)
class Call:
    """One request, however it arrived. Use it as a context manager: leaving the block releases all that it holds."""

    # The server's parts, which all calls share.
    settings: Settings
    manager: ModelManager
    observer: ServerObserver
    keyring: Keyring
    recorder: Recorder
    files: FileStore
    batches: BatchStore
    reload: Callable[[], Awaitable[list[str]]]
    budget: MemoryBudget

    # What the transport knows of the request.
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(8)}")
    route: str = ""
    key: Key = field(default_factory=Key)
    body_size: int = 0
    autoload: bool | None = None  # whether it may load its model; None leaves that to the server's setting
    conversation: str = ""  # the client's name for its conversation, as a hint for choosing a slot
    trace_parent: dict[str, str] = field(default_factory=dict)  # its `traceparent` and `tracestate`
    backfill: bool = False  # whether its jobs are backfill work, whatever its body says
    began: float = field(default_factory=time.perf_counter)

    # Closed when the call ends, however it ends. A `finally` in a handler or a generator is not sure to run.
    holds: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    # Closed sooner, once the reply has begun, so that a client that stops reading keeps no model loaded.
    model_hold: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    model: str = ""  # the name of the model that it holds, with any alias resolved
    asker: Caller | None = None  # set once it asks for jobs, so that a refusal is listed even if it has no model
    trace: Trace | None = None  # its time by cause, once it is known to want jobs of a model
    waited: float = 0.0  # the seconds that its model took to load
    logged: bool = False  # whether it gets a log line of its own, so that a refusal needs none
    pending_stream: PendingStream | None = None  # set while a stream that it has named has not begun
    usage_unwritten: bool = False  # whether its jobs have ended, and their usage may not be on disk yet
    on_submit: Callable[[], None] | None = None  # called once its jobs are in the model's queue
    resumed: Claim | None = None  # the background response that it takes over from an earlier server
    is_handed_over: Callable[[], bool] = lambda: False  # whether the next server goes on with its job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            with self.holds:
                self.model_hold.close()
        finally:
            if self.trace:
                if isinstance(error, RequestError):
                    self.trace.outcome = error.fault
                self.observer.traces.release(self.trace)

    def require_admin(self, action: str) -> None:
        """`action` completes "only an admin's key may ..."."""
        if not self.key.admin:
            raise RequestError(f"only an admin's key may {action}", fault=Fault.FORBIDDEN)

    def model_names(self) -> list[str]:
        """The models that this call's key may use."""
        return [name for name in self.manager.names() if self.key.may_use(name)]

    def resolve(self, model: str | None) -> str:
        """Return the name of the model that `model` stands for. Raises RequestError unless this key may use it."""
        return self.manager.resolve(model, self.key.may_use)

    def caller(self, dialect: str, user: str = "") -> Caller:
        return Caller(id=self.id, route=self.route, dialect=dialect, user=user[:_LONGEST_USER], key=self.key.name)

    def reader(self) -> Reader:
        """Return a reader of the replies that this call's key has stored."""
        charge = functools.partial(self.budget.keep, holds=self.holds)
        return Reader(self.recorder, self.key.owner, self.holds, charge)

    async def offload(self, work: Callable[[], _T]) -> _T:
        """Do work that grows with the body: in a thread if the body is big, so that other streams keep moving."""
        if self.body_size < _INLINE_BYTES:
            return work()
        with self.manager.sparing_a_core():
            return await anyio.to_thread.run_sync(work)

    async def hold(
        self, model: str | None, caller: Caller | None = None, *, keep_alive: float | None = None
    ) -> LoadedModel:
        """Load the model if need be, and keep it loaded.

        A call that will submit jobs gives its `caller`: it needs quota, and is listed while its model loads.
        `keep_alive` is for how many seconds the model is to stay loaded once it is idle.
        """
        self.asker = caller or self.asker
        manager = self.manager
        await manager.catalog.look_for(model)
        self.model = self.resolve(model)
        autoload = self._may_load()
        if caller:
            loaded = await self._hold_for_jobs(caller, autoload)
        else:
            loaded = await manager.hold(self.model, self.model_hold, autoload=autoload)
        if keep_alive is not None:
            self._keep_alive(keep_alive)
        return manager.adapters.as_asked(loaded, manager.catalog.known_as(model))

    def submit(self, loaded: LoadedModel, jobs: Jobs, caller: Caller, *, admitted: bool = False) -> Channel:
        """Return a channel of batches of events, which ends after every choice's Finish or one Failure.

        The jobs end when the call does. They take over the hold on the model, which lasts until the engine is done.
        A reply's later jobs are `admitted`: a quota never cuts a reply that has begun.
        """
        # Again, since requests that arrive together all pass the first check.
        if not admitted:
            self._check_quota()
        if not self.keyring.allows(self.key, self.model):
            raise RequestError(_REVOKED.message, fault=_REVOKED.fault)
        trace = self._traced(caller)
        hold = self.holds.enter_context(self.model_hold.pop_all())

        def ended() -> None:
            self.usage_unwritten = True
            trace.generated()
            hold.close()

        def withdraw() -> None:
            if self.is_handed_over():
                loaded.supervisor.withdraw(inflight, HANDED_OVER)
            else:
                loaded.supervisor.withdraw(inflight)

        own_jobs = limited(jobs, self.key, caller.user)
        if self.backfill:
            share = replace(own_jobs[0].share, backfill=True, priority=0)
            own_jobs = [replace(job, share=share) for job in own_jobs]
        inflight, channel = loaded.submit(own_jobs, caller, ended, jobs.media)
        inflight.backdate(self.waited)
        trace.submitted(inflight)
        self.holds.enter_context(channel)
        self.holds.callback(withdraw)
        revoke = functools.partial(loaded.supervisor.withdraw, inflight, _REVOKED)
        self.holds.enter_context(self.keyring.watch(self.key, self.model, revoke))
        self.logged = True
        if self.on_submit:
            self.on_submit()
        return channel

    async def write(self, send: Callable[[_T], Awaitable[None]], message: _T) -> None:
        """Send a part of the reply, and count the wait for a slow client as such."""
        await self.settle_usage()
        if self.trace:
            self.trace.sending(True)
        await send(message)
        if self.trace:
            self.trace.sending(False)

    async def settle_usage(self) -> None:
        """Wait until the usage of ended jobs is on disk.

        Await this before sending anything. A server that is killed has then counted every reply that a client saw end.
        """
        if self.usage_unwritten and self.observer.usage:
            self.usage_unwritten = False
            await self.observer.usage.written()

    def log_refusal(self, error: RequestError) -> None:
        if self.trace:
            self.trace.outcome = error.fault
        if not self.logged:
            if self.trace:
                job = self.observer.refused(self.trace.caller, self.trace.model, self.trace.arrived, error)
                self.trace.listed_as(job)
            elif self.asker:
                self.observer.refused(self.asker, "", time.time() - (time.perf_counter() - self.began), error)
            cause = without_quotations(error.message)
            named = {"key": self.key.name} if self.key.name else {}
            _log.info("refused", id=self.id, route=self.route, **named, finish=error.fault.value, cause=cause)

    async def _hold_for_jobs(self, caller: Caller, autoload: bool) -> LoadedModel:
        trace = self._traced(caller)
        self._check_quota()
        if self.manager.must_wait(self.model):
            trace.stopwatch.switch("model")
            began = time.perf_counter()
            self.logged = True
            with self.observer.waiting.listed(self.model, caller) as number:
                trace.listed_as(number)
                loaded = await self.manager.hold(self.model, self.model_hold, autoload=autoload)
            self.logged = False
            self.waited = time.perf_counter() - began
        else:
            loaded = await self.manager.hold(self.model, self.model_hold, autoload=autoload)
        trace.stopwatch.switch("preparing")
        PREPARING.set(trace.stopwatch)
        return loaded

    def _traced(self, caller: Caller) -> Trace:
        """Return the call's trace, which begins on first use.

        It has two holders, the call and `holds`. A stored reply takes `holds` over, and may end before or after the
        call.
        """
        if not self.trace:
            self.trace = self.observer.traces.begin(caller, self.model, self.began, self.trace_parent, self.backfill)
            self.trace.holders = 2
            self.holds.callback(self.observer.traces.release, self.trace)
        return self.trace

    def _may_load(self) -> bool:
        """Whether this call may load its model. Under --no-models-autoload an admin can still ask for `autoload`."""
        usual = self.settings.router.models_autoload or not self.manager.several
        if self.autoload and not usual:
            self.require_admin("load a model")
        return usual if self.autoload is None else self.autoload

    def _keep_alive(self, seconds: float) -> None:
        """Apply `keep_alive` for an admin only. Ollama's apps send it unasked, and it can unload everybody's model."""
        if self.key.admin:
            self.manager.keep_alive(self.model, seconds)
        else:
            note_ignored("a field that only an admin's key may set", "keep_alive")

    def _check_quota(self) -> None:
        # A reply that has begun is never cut for the quota.
        if self.resumed:
            return
        try:
            self.observer.quotas.check(self.key.name, time.monotonic())
        except RateLimited:
            self.observer.rate_limited[self.model, self.key.name] += 1
            raise
