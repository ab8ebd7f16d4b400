"""A model as the manager keeps it: its state, who uses it, and what has been asked for it."""

import math
import time
from dataclasses import dataclass, field
from typing import Literal

import anyio
import structlog

from actors.front.models.lifecycle import ModelLifecycle
from actors.front.models.loaded import LoadedModel
from runtime.errors import Fault, RequestError, StartupError
from runtime.models.offers import Offer
from runtime.models.sharing import OfferedModel
from runtime.models.states import SERVING, STARTING, STOPPING, ModelState, Trigger, next_state
from runtime.placement.eviction import Memory, Resident
from runtime.request.events import Failure

ShownState = Literal["unloaded", "loading", "loaded"]

# A request that is still being prepared at the end of a drain cannot be replayed, so it gets this much longer.
_PREPARING_SECONDS = 5.0
_PREPARING_CHECK_SECONDS = 0.05
_log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    """A name and its model. `expires` is when that will be unloaded unless it is used again, in seconds since 1970.

    An `outdated` model is still loaded with earlier settings than those on offer.
    """

    name: str
    offer: Offer
    state: ShownState
    loaded: LoadedModel | None
    last: LoadedModel | None
    expires: float | None
    asleep: bool
    error: str | None
    outdated: bool = False
    pinned: bool = False
    shares_with: tuple[str, ...] = ()


@dataclass(eq=False)
class Waiter:
    """A request that waits for the model of a name. The manager answers it once, with the model or with a refusal."""

    name: str
    autoload: bool
    arrived: float = field(default_factory=anyio.current_time)
    answered: anyio.Event = field(default_factory=anyio.Event)
    model: "ManagedModel | None" = None  # the one that it waits for or was given, which a reload may change
    outcome: LoadedModel | RequestError | None = None

    def answer(self, outcome: LoadedModel | RequestError) -> None:
        self.outcome = outcome
        self.answered.set()


@dataclass(eq=False)
class ManagedModel:
    """Times are on the event loop's clock."""

    offered: OfferedModel  # as it is offered now, or was before it was retired
    retired: bool = False  # no name leads to it any more
    state: ModelState = ModelState.UNLOADED
    lifecycle: ModelLifecycle | None = None  # while it has processes
    loaded: LoadedModel | None = None  # while it is serving or being replaced
    last: LoadedModel | None = None  # what it was like before it fell asleep
    error: StartupError | None = None  # while it is FAILED
    users: int = 0  # the requests that hold it
    last_used: float = 0.0
    waiters: list[Waiter] = field(default_factory=list)  # oldest first
    requested_at: float | None = None  # when an admin or a reload asked for it, until it has loaded
    drain_deadline: float = math.inf  # when an unload or a replacement stops waiting for its requests
    drain_failure: Failure | None = None  # how the requests end that are unfinished when it is unloaded
    keep_alive: float | None = None  # replaces --sleep-idle-seconds until it is unloaded
    has_new_files: bool = False  # a reload found that its files were replaced after it had loaded them
    fallback: OfferedModel | None = None  # as it was last offered while it worked, in case a replacement fails
    allowance: Memory | None = None  # the most that others could hold beside it, if that was estimated
    is_being_measured: bool = False
    _by_name: dict[str, LoadedModel] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.offered.name

    @property
    def shown_state(self) -> ShownState:
        if self.state in SERVING:
            return "loaded"
        return "loading" if self.state in STARTING or self.requested_at is not None else "unloaded"

    @property
    def asleep(self) -> bool:
        return self.state in (ModelState.FALLING_ASLEEP, ModelState.ASLEEP)

    @property
    def is_coming(self) -> bool:
        """Whether it takes requests, or will without anybody asking for it again."""
        return self.requested_at is not None or self.state in {*STARTING, ModelState.LOADED, ModelState.OUTDATED}

    @property
    def wanted_since(self) -> float:
        """When the request or admin that has waited longest asked for it, or infinity if nobody waits."""
        times = [waiter.arrived for waiter in self.waiters[:1]]
        if self.requested_at is not None:
            times.append(self.requested_at)
        return min(times, default=math.inf)

    @property
    def idle_limit(self) -> float:
        """For how many seconds it stays loaded while nobody uses it."""
        # Ollama's apps send a `keep_alive` unasked. Only 0, which asks for an unload, overrides a pin.
        if self.keep_alive is None or (self.keep_alive and self.offered.pinned):
            return self.offered.idle_limit
        return self.keep_alive if self.keep_alive >= 0 else math.inf

    def under(self, name: str) -> LoadedModel:
        """Return the loaded model with the defaults that this name has now."""
        assert self.loaded
        settings, known = self.offered.offers[name].settings, self._by_name.get(name)
        if not known or known.settings is not settings or known.workers is not self.loaded.workers:
            known = self._by_name[name] = self.loaded.under(name, settings)
        return known

    def status(self, name: str) -> ModelStatus:
        now = anyio.current_time()
        offer = self.offered.offers[name]
        idle_since = now if self.users or self.waiters else self.last_used
        seconds_left = min(idle_since + self.idle_limit, self.drain_deadline) - now
        is_serving = self.state in SERVING
        return ModelStatus(
            name=name,
            offer=offer,
            state=self.shown_state,
            loaded=self.under(name) if is_serving else None,
            last=self.last and self.last.under(name, offer.settings),
            expires=time.time() + seconds_left if is_serving and seconds_left < math.inf else None,
            asleep=self.asleep,
            error=str(self.error) if self.error else None,
            outdated=self.state is ModelState.OUTDATED,
            pinned=self.offered.pinned,
            shares_with=tuple(other for other in self.offered.offers if other != name),
        )

    def as_resident(self) -> Resident:
        assert self.lifecycle
        return Resident(
            memory=self.lifecycle.memory,
            last_used=self.last_used,
            busy=self.users > 0,
            yielding=self.state is ModelState.YIELDING,
            evictable=self.state in (ModelState.LOADED, ModelState.YIELDING) and not self.offered.pinned,
            # An outdated model gives its memory up too, and asks for room again once it has.
            leaving=self.state in {*STOPPING, ModelState.DRAINING, ModelState.OUTDATED}
            or (self.state is ModelState.REPLACING and bool(self.lifecycle.memory)),
        )

    def expiry(self, shutdown_deadline: float | None) -> float:
        """Return when it is to be unloaded or replaced, if nothing else happens. A shutdown gives its deadline."""
        if self.state not in SERVING | STARTING:
            return math.inf
        if shutdown_deadline is not None:
            unloads = self.drain_deadline if self.state is ModelState.DRAINING else math.inf
            return min(shutdown_deadline, unloads) if self.users else -math.inf
        if self.state in (ModelState.DRAINING, ModelState.OUTDATED):
            return self._end_of_drain() if self.users else -math.inf
        if self.users or self.waiters or self.state in STARTING:
            return math.inf
        return self.last_used + self.idle_limit

    def _end_of_drain(self) -> float:
        now = anyio.current_time()
        if now < self.drain_deadline or self.state is ModelState.DRAINING or self.retired:
            return self.drain_deadline
        assert self.lifecycle
        if self.users <= self.lifecycle.supervisor.count_requests():
            return self.drain_deadline
        return min(now + _PREPARING_CHECK_SECONDS, self.drain_deadline + _PREPARING_SECONDS)

    def apply(self, trigger: Trigger) -> None:
        """Make one transition, and do what entering the new state calls for. Nothing else changes the state."""
        before = self.state
        self.state = next_state(before, trigger)
        if self.state is before:
            return
        if self.state is ModelState.LOADED:
            self.requested_at = None
            self.admit_waiters()
        if self.state in STOPPING and before not in STOPPING:
            self._stop()
        if self.state not in (ModelState.DRAINING, ModelState.OUTDATED):
            self.drain_deadline = math.inf
            self.drain_failure = None
        if self.state not in SERVING and self.state is not ModelState.REPLACING:
            self.loaded = None
            self.fallback = None
            self.has_new_files = False
            self._by_name.clear()
        if not self.asleep:
            self.last = None
        if self.state is not ModelState.FAILED:
            self.error = None

    def _stop(self) -> None:
        _log.info("unloading", model=self.name)
        assert self.lifecycle
        if self.drain_failure:
            self.lifecycle.supervisor.stop(self.drain_failure)
        self.lifecycle.stop()
        self.last = self.loaded
        self.keep_alive = None

    def replace(self) -> None:
        """Give it new processes, with the settings that it is offered with."""
        _log.info("replacing the engine", model=self.name, unfinished=self.users)
        assert self.lifecycle
        self.apply(Trigger.REPLACED)
        self.has_new_files = False
        self.lifecycle.replace(self.offered)

    def request(self) -> None:
        """Have it loaded, though no request may be waiting for it."""
        self.last_used = anyio.current_time()
        if self.state is not ModelState.LOADED and self.requested_at is None:
            self.requested_at = anyio.current_time()
            self.apply(Trigger.WANTED)

    def dismiss(self, failure: Failure, deadline: float) -> None:
        """Have it take no more requests. Those that it has get until `deadline`, and then end with `failure`."""
        self.requested_at = None
        # Otherwise they would have it loaded, and perhaps downloaded, again at once.
        self.refuse_waiters(failure.message)
        if self.state in SERVING | STARTING:
            self.drain_failure = failure
        self.apply(Trigger.UNLOAD_ASKED)
        if self.state is ModelState.DRAINING:
            self.drain_deadline = min(self.drain_deadline, deadline)

    def release(self) -> None:
        self.users -= 1
        self.last_used = anyio.current_time()

    def add_waiter(self, waiter: Waiter) -> None:
        waiter.model = self
        self.waiters.append(waiter)
        self.apply(Trigger.WANTED)
        if self.state is ModelState.LOADED:
            self.admit_waiters()

    def admit_waiters(self) -> None:
        """They count as users from now on, so that the model cannot be unloaded before their tasks have woken."""
        for waiter in self.waiters:
            self.users += 1
            waiter.answer(self.under(waiter.name))
        self.waiters.clear()

    def refuse_waiters(self, message: str) -> None:
        for waiter in self.waiters:
            waiter.answer(RequestError(message, fault=Fault.UNAVAILABLE))
        self.waiters.clear()
