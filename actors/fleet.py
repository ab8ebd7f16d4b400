"""The models of one server: loaded on first use, and unloaded when idle or in the way, never under a request."""

import contextlib
import math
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
from runtime.settings.schema import Settings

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

    def names(self) -> list[str]:
        return list(self._berths)

    def aliases(self, name: str) -> tuple[str, ...]:
        return self._berths[name].model.source.alias

    def state(self, name: str) -> Literal["unloaded", "loading", "loaded"]:
        state = self._berths[name].state
        return "unloaded" if state == "unloading" else state

    def loaded(self) -> list[Replica]:
        return [berth.replica for berth in self._berths.values() if berth.replica]

    def resolve(self, model: str | None) -> str:
        """A single-model server takes any name."""
        for name in self._berths:
            if not self.several or model == name or model in self.aliases(name):
                return name
        problem = f"model '{model}' not found" if model else "the request names no model"
        fault = Fault.NOT_FOUND if model else Fault.INVALID
        raise RequestError(f"{problem}; this server has: {', '.join(self._berths)}", param="model", fault=fault)

    async def hold(self, model: str | None, holds: contextlib.ExitStack) -> Replica:
        """The model, loaded if need be. It stays loaded until `holds` is closed."""
        berth = self._berths[self.resolve(model)]
        if self.starting:
            raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
        berth.users += 1
        holds.callback(self._release, berth)
        if not berth.replica:
            berth.error = None
            self._notify()
        while not self.closing and not berth.replica:
            await self._changed.wait()
            if berth.error:
                raise RequestError(f"cannot load {berth.name}: {berth.error}", fault=Fault.UNAVAILABLE)
        if self.closing or not berth.replica:
            raise RequestError("the server is shutting down", fault=Fault.UNAVAILABLE)
        return berth.replica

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
        return berth.last_used + idle_seconds if berth.replica and not berth.users and idle_seconds >= 0 else math.inf

    def _load_wanted(self, tasks: TaskGroup) -> None:
        berths = self._berths.values()
        most = self._settings.supervision.models_max or math.inf
        leaving = sum(berth.state == "unloading" for berth in berths)
        for berth in berths:
            if self.closing or berth.state != "unloaded" or berth.error or not (berth.users or self.starting):
                continue
            if sum(other.state != "unloaded" for other in berths) < most:
                berth.begin()
                tasks.start_soon(self._live, berth)
            elif leaving:
                leaving -= 1
            elif idle := [other for other in berths if other.replica and not other.users]:
                self._unload(min(idle, key=lambda other: other.last_used))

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

    def _notify(self) -> None:
        changed, self._changed = self._changed, anyio.Event()
        changed.set()
