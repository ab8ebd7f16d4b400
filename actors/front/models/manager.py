"""The model manager: loads a server's models on first use, and unloads them when they are idle or in the way.

It is an actor. Its public methods read its state or post a message, and `run` handles the messages. The states and
transitions are in `runtime/models/states.py`. The one thing that a request changes by itself is the count of a loaded
model's users, so that it never waits for the manager's task.

Its parts are the `Catalog` of names, the `ModelTable`, the `Waitlist` and the `Room`.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Container, Iterator
from typing import assert_never

import anyio
import structlog
from anyio.abc import TaskGroup

from actors.front.engine.observer import Observer
from actors.front.inbox import Inbox
from actors.front.models.adapters import AdapterCatalog
from actors.front.models.catalog import Catalog
from actors.front.models.disk_cache import remove_old_caches
from actors.front.models.downloads import Downloads
from actors.front.models.lifecycle import (
    Ended,
    Loaded,
    ModelLifecycle,
    ReplacementFailed,
    Report,
    Restarting,
    Surroundings,
)
from actors.front.models.loaded import LoadedModel
from actors.front.models.managed import ManagedModel, ModelStatus, ShownState, Waiter
from actors.front.models.messages import (
    CatalogChanged,
    Close,
    Estimate,
    FromLifecycle,
    KeepAlive,
    Load,
    Message,
    Review,
    StopWaiting,
    Unload,
    Wait,
)
from actors.front.models.reloading import CheckedReload, check_reload, revert
from actors.front.models.room import Room
from actors.front.models.table import ModelTable
from actors.front.models.waiting import SHUTTING_DOWN, Waitlist
from runtime.errors import Fault, RequestError, StartupError
from runtime.models.ollama.failures import explained
from runtime.models.sharing import OfferedModel
from runtime.models.states import RESIDENT, STARTING, ModelState, Trigger
from runtime.request.events import Failure
from runtime.settings.schema import Settings

_UNLOADED = Failure(Fault.UNAVAILABLE, "an admin unloaded the model")
_log = structlog.get_logger()


class ModelManager:
    """`settings` are the server's settings in force, which a reload replaces. Several names may lead to one model."""

    def __init__(self, settings: Settings, observer: Observer) -> None:
        self.settings = settings
        self.several = settings.several
        self.starting = not self.several  # a single-model server is starting until its model has first loaded
        self.closed = False
        self._inbox: Inbox[Message] = Inbox()
        self._table = ModelTable()
        self._waitlist = Waitlist(self._table, several=self.several)
        self._room = Room(self._table, lambda: self.settings, lambda: self._inbox.post(Review()))
        self._surroundings = Surroundings(lambda: self.settings, observer, self.sparing_a_core, anyio.Event())
        self._changed = anyio.Event()
        self._shutdown_deadline: float | None = None
        self._fatal_error: StartupError | None = None
        self._heavy_work = 0
        self.catalog = Catalog(settings, self._is_resident, lambda: self._inbox.post(CatalogChanged()))
        self.downloads = Downloads(self.catalog, self._notify)
        self._follow_catalog()
        if self.starting:
            next(iter(self._table)).request()

    # Reading the state

    @property
    def closing(self) -> bool:
        return self._shutdown_deadline is not None

    @property
    def adapters(self) -> AdapterCatalog:
        return self.catalog.adapters

    def names(self) -> list[str]:
        return list(self.catalog.offers)

    def aliases(self) -> dict[str, str]:
        return self.catalog.aliases

    def state(self, name: str) -> ShownState:
        return self._model_named(name).shown_state

    def status(self, name: str) -> ModelStatus:
        return self._model_named(name).status(name)

    def loaded_models(self, names: Container[str] | None = None) -> list[LoadedModel]:
        """Return each model that has an engine or is getting its next, under the first of its names among `names`."""
        found = []
        for model in self._table:
            usable = (name for name in model.offered.offers if names is None or name in names)
            if model.loaded and (name := next(usable, None)):
                found.append(model.under(name))
        return found

    def names_sharing(self, name: str) -> list[str]:
        """Return all the names of this name's model."""
        return list(self._model_named(name).offered.offers)

    def resolve(self, model: str | None, allowed: Callable[[str], bool] = lambda _: True) -> str:
        return self.catalog.resolve(model, allowed)

    def must_wait(self, name: str) -> bool:
        """Whether `hold` would wait for this name's model."""
        return not self.starting and self._model_named(name).state is not ModelState.LOADED

    def has_room_for(self, name: str, idle_seconds: float) -> bool:
        """Whether the name's model could load now, and push out only models that have been idle for so long.

        It is False while the model is being measured, which the first call may set off.
        """
        if self._waitlist:
            return False
        disturbs = self._room.would_disturb(self._model_named(name), idle_seconds)
        if disturbs is None:
            self._inbox.post(Estimate(name))
        return disturbs is False

    def next_change(self) -> anyio.Event:
        """Return an event that is set when any model's status may have changed."""
        return self._changed

    def _model_named(self, name: str) -> ManagedModel:
        """Return a name's model. One that the catalog offers before the manager has heard of it reads as unloaded."""
        return self._table.get(name) or ManagedModel(OfferedModel({name: self.catalog.offers[name]}))

    def _is_resident(self, name: str) -> bool:
        return self._model_named(name).state in RESIDENT

    # What other tasks ask for

    async def hold(self, name: str, holds: contextlib.ExitStack, *, autoload: bool = True) -> LoadedModel:
        """Return the name's model, loading it if need be and if `autoload` allows. It stays until `holds` is closed."""
        if self.starting:
            raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
        if self.closing:
            raise RequestError(SHUTTING_DOWN, fault=Fault.UNAVAILABLE)
        # Until the manager has handled a reload, requests go through the inbox, so that none gets an outdated model.
        model = self._table.get(name) if self._table.listing is self.catalog.listing else None
        if model and model.state is ModelState.LOADED:
            loaded = model.under(name)
            model.users += 1
        else:
            model, loaded = await self._wait_for(name, autoload)
        holds.callback(self._release, model)
        await loaded.describe_template()
        return loaded

    def load(self, name: str) -> None:
        """Start to load the name's model, as soon as there is room."""
        self._inbox.post(Load(name))

    def unload(self, name: str) -> None:
        """Have the name's model take no more requests. Those that it has get until the drain timeout."""
        self._inbox.post(Unload(name))

    def keep_alive(self, name: str, seconds: float) -> None:
        """Replace --sleep-idle-seconds for this model until it is next unloaded. It still makes way for others."""
        self._inbox.post(KeepAlive(name, seconds))

    async def check_reload(self, settings: Settings) -> CheckedReload:
        """This changes nothing. Raises StartupError or TimeoutError."""
        return await check_reload(self._table, settings)

    def reload(self, checked: CheckedReload) -> None:
        """Put the settings in force for every request that begins from now on."""
        self.settings = checked.settings
        self.catalog.reload(checked.listing)
        self._inbox.post(CatalogChanged(checked.new_files))

    def close(self, since: float | None = None) -> None:
        """Admit nothing more, and give running requests the drain timeout, counted from `since` or from now."""
        self._inbox.post(Close(anyio.current_time() if since is None else since))

    @contextlib.contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """While the front does heavy work, an engine that has a thread on every core gives one up for it."""
        self._count_heavy_work(1)
        try:
            yield
        finally:
            self._count_heavy_work(-1)

    def _count_heavy_work(self, change: int) -> None:
        self._heavy_work += change
        for model in self._table:
            if model.lifecycle:
                model.lifecycle.supervisor.spare_cores(self._heavy_work)

    async def _wait_for(self, name: str, autoload: bool) -> tuple[ManagedModel, LoadedModel]:
        """Return once the manager has counted this request among the model's users."""
        waiter = Waiter(name, autoload)
        self._inbox.post(Wait(waiter))
        try:
            await waiter.answered.wait()
        except BaseException:
            self._inbox.post(StopWaiting(waiter))
            raise
        if isinstance(waiter.outcome, RequestError):
            raise waiter.outcome
        assert waiter.model
        assert waiter.outcome
        return waiter.model, waiter.outcome

    def _release(self, model: ManagedModel) -> None:
        model.release()
        if not model.users:
            self._inbox.post(Review())

    # The actor

    async def run(self) -> None:
        """Return once it is closed and every model is unloaded.

        Raises StartupError if a single-model server loses its model.
        """
        async with self.downloads.open(), anyio.create_task_group() as tasks:
            tasks.start_soon(self._tidy_cache)
            while not self.closing or self._table.residents():
                self._end_expired()
                self._start_wanted(tasks)
                self._notify()
                for message in await self._inbox.take(self._next_expiry()):
                    self._receive(message, tasks)
                self._waitlist.refuse_unwanted()
            tasks.cancel_scope.cancel()
        self.closed = True
        self._notify()
        if self._fatal_error:
            raise self._fatal_error

    def _receive(self, message: Message, tasks: TaskGroup) -> None:
        match message:
            case Wait(waiter):
                self._waitlist.add(waiter)
            case StopWaiting(waiter):
                self._waitlist.remove(waiter)
            case Review():
                pass
            case Load() | Unload() | KeepAlive():
                # The name may have left the catalog while the message was in the inbox.
                if model := self._table.get(message.name):
                    self._handle_command(model, message)
            case Estimate(name):
                if (model := self._table.get(name)) and not model.is_being_measured:
                    model.is_being_measured = True
                    tasks.start_soon(self._room.estimate, model)
            case CatalogChanged(new_files):
                for model in new_files:
                    model.has_new_files = model.state in RESIDENT
                self._follow_catalog()
            case Close(since):
                self._close(since)
            case FromLifecycle(model, report):
                self._take_report(model, report)
            case _:
                assert_never(message)

    def _handle_command(self, model: ManagedModel, command: Load | Unload | KeepAlive) -> None:
        match command:
            case Load():
                model.request()
            case Unload():
                model.dismiss(_UNLOADED, anyio.current_time() + self.settings.supervision.drain_timeout)
            case KeepAlive(seconds=seconds):
                model.keep_alive = seconds
            case _:
                assert_never(command)

    def _take_report(self, model: ManagedModel, report: Report) -> None:
        match report:
            case Loaded(loaded):
                self._on_loaded(model, loaded)
            case Restarting():
                model.apply(Trigger.REPLACED)
                self._table.bring_up_to_date(model, self.settings)
            case ReplacementFailed(error):
                self._fall_back(model, error)
            case Ended(error):
                self._end(model, error)
            case _:
                assert_never(report)

    def _follow_catalog(self) -> None:
        """Update the models from the catalog.

        Waiting requests are added again, since a name's model may have changed.
        """
        waiters = self._waitlist.take_all()
        self._table.follow(self.catalog.listing, self.settings)
        self._room.forget_estimates()
        for waiter in waiters:
            self._waitlist.add(waiter)

    def _on_loaded(self, model: ManagedModel, loaded: LoadedModel) -> None:
        if model.lifecycle and model.lifecycle.is_serving(loaded):
            model.loaded = loaded
            model.fallback = model.offered
            model.last_used = anyio.current_time()
            self.starting = False
            model.apply(Trigger.READY)
            self._room.forget_estimates()

    def _fall_back(self, model: ManagedModel, error: StartupError) -> None:
        """The new settings do not load, so the model's names get back the ones with which it last worked."""
        assert model.lifecycle
        if model.state not in STARTING or not model.lifecycle.awaits_orders:
            return
        revert(model, error, self.catalog, self.settings)
        self._follow_catalog()
        if model.lifecycle.awaits_orders:
            model.lifecycle.stop(error)

    def _end(self, model: ManagedModel, error: StartupError | None) -> None:
        model.lifecycle = None
        self._table.forget_if_retired(model)
        if not error:
            model.apply(Trigger.ENDED)
            return
        model.apply(Trigger.GAVE_UP)
        model.error = explained(error)
        model.requested_at = None
        model.refuse_waiters(f"cannot load {model.name}: {model.error}")
        if self.several:
            _log.error("model failed", model=model.name, cause=str(model.error))
        else:
            self._fatal_error = model.error
            self._close(anyio.current_time())

    def _close(self, since: float) -> None:
        self._shutdown_deadline = since + self.settings.supervision.drain_timeout
        self._waitlist.close()
        for model in self._table:
            if model.loaded:
                model.loaded.workers.close()

    def _next_expiry(self) -> float:
        return min((model.expiry(self._shutdown_deadline) for model in self._table), default=math.inf)

    def _end_expired(self) -> None:
        now = anyio.current_time()
        for model in self._table.residents():
            if model.expiry(self._shutdown_deadline) > now:
                continue
            if model.state is ModelState.OUTDATED and not model.retired and not self.closing:
                model.replace()
            else:
                model.apply(Trigger.EXPIRED)

    def _start_wanted(self, tasks: TaskGroup) -> None:
        """Start the models that have been wanted longest. For those beyond --models-max, have others make way."""
        wanted = sorted(filter(self._is_wanted, self._table), key=lambda model: model.wanted_since)
        while wanted and len(self._table.residents()) < self._room.places:
            self._start(wanted.pop(0), tasks)
        self._room.make_way(len(wanted))

    def _is_wanted(self, model: ManagedModel) -> bool:
        is_unloaded = model.state in (ModelState.UNLOADED, ModelState.ASLEEP)
        return is_unloaded and model.wanted_since < math.inf and not self.closing

    def _start(self, model: ManagedModel, tasks: TaskGroup) -> None:
        _log.info("loading", model=model.name)
        model.lifecycle = ModelLifecycle(
            model.offered,
            self._surroundings,
            lambda report: self._inbox.post(FromLifecycle(model, report)),
            functools.partial(self._room.wait_for, model),
        )
        model.apply(Trigger.STARTED)
        tasks.start_soon(model.lifecycle.run)

    async def _tidy_cache(self) -> None:
        await remove_old_caches(self.settings)
        self._surroundings.may_start.set()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
