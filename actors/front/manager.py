"""The models of one server: loaded on first use, and unloaded when idle or in the way, never under a request."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Literal

import anyio
import structlog
from anyio.abc import TaskGroup

from actors.front.adapters import AdapterCatalog
from actors.front.lifecycle import ModelLifecycle
from actors.front.model import LoadedModel
from actors.front.observer import Observer
from runtime.errors import Fault, RequestError
from runtime.models.resolve import model_name
from runtime.settings.models import offered_models
from runtime.settings.schema import Settings, SourceSettings

_log = structlog.get_logger()


class ModelManager:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        offered = offered_models(settings)
        self.several = bool(offered)
        self.closing = self.closed = False
        self.starting = not self.several
        self._settings = settings
        models = offered or {model_name(settings.model.source): settings.model}
        self._lifecycles = {name: ModelLifecycle(name, model, settings, observer) for name, model in models.items()}
        self.adapters = AdapterCatalog(models)
        self._changed = anyio.Event()
        self._drained_by = math.inf
        self._heavy_work = 0

    def names(self) -> list[str]:
        return list(self._lifecycles)

    def aliases(self) -> dict[str, str]:
        """A model's own name, for every name that it goes by."""
        return {alias: name for name in self._lifecycles for alias in (name, *self.source(name).alias)}

    def source(self, name: str) -> SourceSettings:
        return self._lifecycles[name].model.source

    def state(self, name: str) -> Literal["unloaded", "loading", "loaded"]:
        state = self._lifecycles[name].state
        return "unloaded" if state == "unloading" else state

    def loaded_models(self) -> list[LoadedModel]:
        return [lifecycle.loaded for lifecycle in self._lifecycles.values() if lifecycle.loaded]

    def resolve(self, model: str | None, allowed: Callable[[str], bool] = lambda _: True) -> str:
        """A single-model server takes any name. A model that is not `allowed` is as one that does not exist."""
        names = list(filter(allowed, self._lifecycles))
        base = self.adapters.model_of(model)
        for name in names:
            if not self.several or base == name or base in self.source(name).alias:
                return name
        problem = f"model '{model}' not found" if model else "the request names no model"
        fault = Fault.NOT_FOUND if model else Fault.INVALID
        offer = "this server has" if len(names) == len(self._lifecycles) else "this key may use"
        raise RequestError(f"{problem}; {offer}: {', '.join(names) or 'none'}", param="model", fault=fault)

    def must_wait(self, name: str) -> bool:
        """Whether `hold` would wait for this model."""
        lifecycle = self._lifecycles[name]
        return not self.starting and (not lifecycle.loaded or lifecycle.yielding)

    async def hold(self, model: str | None, holds: contextlib.ExitStack) -> LoadedModel:
        """The model, loaded if need be. It stays loaded until `holds` is closed."""
        lifecycle = self._lifecycles[self.resolve(model)]
        if self.starting:
            raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
        if self.must_wait(lifecycle.name):
            await self._wait_for(lifecycle)
        if self.closing or not lifecycle.loaded:
            raise RequestError("the server is shutting down", fault=Fault.UNAVAILABLE)
        lifecycle.users += 1
        holds.callback(self._release, lifecycle)
        return lifecycle.loaded

    @contextlib.contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """While the front does heavy work, an engine that has a thread on every core gives one up for it."""
        self._count_heavy_work(1)
        try:
            yield
        finally:
            self._count_heavy_work(-1)

    def close(self) -> None:
        """Admit nothing more, and give running requests until the drain timeout."""
        self.closing = True
        for loaded in self.loaded_models():
            loaded.workers.close()
        self._drained_by = anyio.current_time() + self._settings.supervision.drain_timeout
        self._notify()

    async def run(self) -> None:
        """Until closed. Raises StartupError if a single-model server loses its model."""
        lifecycles = self._lifecycles.values()
        error = None
        async with anyio.create_task_group() as tasks:
            while not error and not (self.closing and all(lifecycle.state == "unloaded" for lifecycle in lifecycles)):
                changed = self._changed
                with anyio.CancelScope(deadline=self._unload_expired()):
                    self._load_wanted(tasks)
                    await changed.wait()
                self.starting = self.starting and not self.loaded_models()
                error = None if self.several else next(iter(lifecycles)).error
        self.closed = True
        if error:
            raise error

    def _unload_expired(self) -> float:
        """Return when the next model's time is up."""
        expiries = {lifecycle: self._expiry(lifecycle) for lifecycle in self._lifecycles.values()}
        now = anyio.current_time()
        for lifecycle, expiry in expiries.items():
            if expiry <= now:
                self._unload(lifecycle)
        return min((expiry for expiry in expiries.values() if expiry > now), default=math.inf)

    def _expiry(self, lifecycle: ModelLifecycle) -> float:
        idle_seconds = self._settings.supervision.sleep_idle_seconds
        if lifecycle.state in ("unloaded", "unloading"):
            return math.inf
        if self.closing:
            return self._drained_by if lifecycle.users and lifecycle.loaded else -math.inf
        idle = lifecycle.loaded and not lifecycle.users and not lifecycle.waiting
        return lifecycle.last_used + idle_seconds if idle and idle_seconds >= 0 else math.inf

    async def _wait_for(self, lifecycle: ModelLifecycle) -> None:
        lifecycle.error = None
        lifecycle.waiting.append(arrived := anyio.current_time())
        self._notify()
        try:
            while not self.closing and (not lifecycle.loaded or lifecycle.yielding):
                await self._changed.wait()
                if lifecycle.error:
                    raise RequestError(f"cannot load {lifecycle.name}: {lifecycle.error}", fault=Fault.UNAVAILABLE)
        finally:
            lifecycle.waiting.remove(arrived)
            self._notify()

    def _load_wanted(self, tasks: TaskGroup) -> None:
        """Longest waiting first. Beyond --models-max an idle model makes way, or else a busy one once it is idle."""
        lifecycles = list(self._lifecycles.values())
        wanted = [b for b in lifecycles if b.state == "unloaded" and not b.error and (b.waiting or self.starting)]
        wanted = [] if self.closing else sorted(wanted, key=lambda lifecycle: lifecycle.waiting[:1])
        room = (self._settings.supervision.models_max or len(lifecycles)) - sum(
            b.state != "unloaded" for b in lifecycles
        )
        for lifecycle in wanted[:room]:
            lifecycle.begin()
            tasks.start_soon(self._live, lifecycle)
        short = len(wanted) - room - sum(lifecycle.state == "unloading" for lifecycle in lifecycles)
        # A model that has just loaded is left to those who waited for it.
        movable = (
            lifecycle for lifecycle in lifecycles if lifecycle.loaded and (lifecycle.yielding or not lifecycle.waiting)
        )
        leaving = sorted(movable, key=lambda b: (bool(b.users), not b.yielding, b.last_used))[: max(short, 0)]
        for lifecycle in lifecycles:
            if lifecycle.yielding != (lifecycle in leaving):
                lifecycle.yielding = not lifecycle.yielding
                self._notify()
            if lifecycle.yielding and not lifecycle.users:
                self._unload(lifecycle)

    async def _live(self, lifecycle: ModelLifecycle) -> None:
        _log.info("loading", model=lifecycle.name)
        await lifecycle.live(self._notify, self.sparing_a_core)
        if lifecycle.error and self.several:
            _log.error("model failed", model=lifecycle.name, cause=str(lifecycle.error))

    def _unload(self, lifecycle: ModelLifecycle) -> None:
        _log.info("unloading", model=lifecycle.name)
        lifecycle.unload()

    def _release(self, lifecycle: ModelLifecycle) -> None:
        lifecycle.users -= 1
        lifecycle.last_used = anyio.current_time()
        if not lifecycle.users:
            self._notify()

    def _count_heavy_work(self, change: int) -> None:
        self._heavy_work += change
        for loaded in self.loaded_models():
            loaded.supervisor.spare_cores(self._heavy_work)

    def _notify(self) -> None:
        changed, self._changed = self._changed, anyio.Event()
        changed.set()
