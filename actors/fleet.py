"""The models of one server: loaded on first use, and unloaded when idle or in the way, never under a request."""

import contextlib
import math
from collections.abc import Iterator
from typing import Literal

import anyio
import structlog
from anyio.abc import TaskGroup

from actors.berth import Berth
from actors.observer import Observer
from actors.replica import Replica
from runtime.errors import Fault, RequestError
from runtime.models.resolve import model_name
from runtime.settings.models import offered_models
from runtime.settings.schema import Settings, SourceSettings

_log = structlog.get_logger()


class Fleet:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        offered = offered_models(settings)
        self.several = bool(offered)
        self.closing = False
        self.starting = not self.several
        self._settings, self._observer = settings, observer
        models = offered or {model_name(settings.model.source): settings.model}
        self._berths = {name: Berth(name, model) for name, model in models.items()}
        self._changed = anyio.Event()
        self._drained_by = math.inf
        self._heavy_work = 0

    def names(self) -> list[str]:
        return list(self._berths)

    def source(self, name: str) -> SourceSettings:
        return self._berths[name].model.source

    def state(self, name: str) -> Literal["unloaded", "loading", "loaded"]:
        state = self._berths[name].state
        return "unloaded" if state == "unloading" else state

    def loaded(self) -> list[Replica]:
        return [berth.replica for berth in self._berths.values() if berth.replica]

    def resolve(self, model: str | None) -> str:
        """A single-model server takes any name."""
        for name in self._berths:
            if not self.several or model == name or model in self.source(name).alias:
                return name
        problem = f"model '{model}' not found" if model else "the request names no model"
        fault = Fault.NOT_FOUND if model else Fault.INVALID
        raise RequestError(f"{problem}; this server has: {', '.join(self._berths)}", param="model", fault=fault)

    async def hold(self, model: str | None, holds: contextlib.ExitStack) -> Replica:
        """The model, loaded if need be. It stays loaded until `holds` is closed."""
        berth = self._berths[self.resolve(model)]
        if self.starting:
            raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
        if not berth.replica or berth.yielding:
            await self._wait_for(berth)
        if self.closing or not berth.replica:
            raise RequestError("the server is shutting down", fault=Fault.UNAVAILABLE)
        berth.users += 1
        holds.callback(self._release, berth)
        return berth.replica

    @contextlib.contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """While the front does heavy work, an engine that has a thread on every core gives one up."""
        self._count_heavy_work(1)
        try:
            yield
        finally:
            self._count_heavy_work(-1)

    def close(self) -> None:
        """Admit nothing more, and give running requests until the drain timeout."""
        self.closing = True
        self._drained_by = anyio.current_time() + self._settings.supervision.drain_timeout
        self._notify()

    async def run(self) -> None:
        """Until closed. Raises StartupError if a single-model server loses its model."""
        berths = self._berths.values()
        error = None
        async with anyio.create_task_group() as tasks:
            while not error and not (self.closing and all(berth.state == "unloaded" for berth in berths)):
                changed = self._changed
                with anyio.CancelScope(deadline=self._unload_expired()):
                    self._load_wanted(tasks)
                    await changed.wait()
                self.starting = self.starting and not self.loaded()
                error = None if self.several else next(iter(berths)).error
        if error:
            raise error

    def _unload_expired(self) -> float:
        """Return when the next model's time is up."""
        expiries = {berth: self._expiry(berth) for berth in self._berths.values()}
        now = anyio.current_time()
        for berth, expiry in expiries.items():
            if expiry <= now:
                self._unload(berth)
        return min((expiry for expiry in expiries.values() if expiry > now), default=math.inf)

    def _expiry(self, berth: Berth) -> float:
        idle_seconds = self._settings.supervision.sleep_idle_seconds
        if berth.state in ("unloaded", "unloading"):
            return math.inf
        if self.closing:
            return self._drained_by if berth.users and berth.replica else -math.inf
        idle = berth.replica and not berth.users and not berth.waiting
        return berth.last_used + idle_seconds if idle and idle_seconds >= 0 else math.inf

    async def _wait_for(self, berth: Berth) -> None:
        berth.error = None
        berth.waiting.append(arrived := anyio.current_time())
        self._notify()
        try:
            while not self.closing and (not berth.replica or berth.yielding):
                await self._changed.wait()
                if berth.error:
                    raise RequestError(f"cannot load {berth.name}: {berth.error}", fault=Fault.UNAVAILABLE)
        finally:
            berth.waiting.remove(arrived)
            self._notify()

    def _load_wanted(self, tasks: TaskGroup) -> None:
        """Longest waiting first. Beyond --models-max an idle model makes way, or else a busy one once it is idle."""
        berths = list(self._berths.values())
        wanted = [b for b in berths if b.state == "unloaded" and not b.error and (b.waiting or self.starting)]
        wanted = [] if self.closing else sorted(wanted, key=lambda berth: berth.waiting[:1])
        room = (self._settings.supervision.models_max or len(berths)) - sum(b.state != "unloaded" for b in berths)
        for berth in wanted[:room]:
            berth.begin()
            tasks.start_soon(self._live, berth)
        short = len(wanted) - room - sum(berth.state == "unloading" for berth in berths)
        # A model that has just loaded is left to those who waited for it.
        movable = (berth for berth in berths if berth.replica and (berth.yielding or not berth.waiting))
        leaving = sorted(movable, key=lambda b: (bool(b.users), not b.yielding, b.last_used))[: max(short, 0)]
        for berth in berths:
            if berth.yielding != (berth in leaving):
                berth.yielding = not berth.yielding
                self._notify()
            if berth.yielding and not berth.users:
                self._unload(berth)

    async def _live(self, berth: Berth) -> None:
        _log.info("loading", model=berth.name)
        await berth.live(self._settings, self._observer, self._notify)
        if berth.error and self.several:
            _log.error("model failed", model=berth.name, cause=str(berth.error))

    def _unload(self, berth: Berth) -> None:
        _log.info("unloading", model=berth.name)
        berth.unload()

    def _release(self, berth: Berth) -> None:
        berth.users -= 1
        berth.last_used = anyio.current_time()
        if not berth.users:
            self._notify()

    def _count_heavy_work(self, change: int) -> None:
        self._heavy_work += change
        for replica in self.loaded():
            replica.supervisor.spare_core(self._heavy_work > 0)

    def _notify(self) -> None:
        changed, self._changed = self._changed, anyio.Event()
        changed.set()
