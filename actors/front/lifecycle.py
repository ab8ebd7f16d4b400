"""One model's place in the manager, and its life from loading to unloading."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import anyio
import anyio.to_thread

from actors.front.model import LoadedModel
from actors.front.observer import Observer
from actors.front.supervisor import Supervisor
from actors.protocol import LoadModel
from runtime.chat.format import ChatFormat
from runtime.errors import StartupError
from runtime.llama.vocabulary import Vocabulary
from runtime.models.resolve import resolve_model
from runtime.preparation.defaults import model_defaults
from runtime.preparation.jobs import Preparer
from runtime.settings.schema import ModelSettings, Settings
from runtime.status import EngineInfo

State = Literal["unloaded", "loading", "loaded", "unloading"]


class ModelLifecycle:
    """`users` counts the requests that hold the model, and `waiting` has the arrival of each that waits for it.

    A `yielding` model takes no new users, since another needs its place. `error` is why its last life ended.
    """

    def __init__(self, name: str, model: ModelSettings) -> None:
        self.name, self.model = name, model
        self.state: State = "unloaded"
        self.loaded: LoadedModel | None = None
        self.error: StartupError | None = None
        self.users = 0
        self.waiting: list[float] = []
        self.yielding = False
        self.last_used = 0.0
        self._loading = anyio.CancelScope()

    def begin(self) -> None:
        self.state, self.error, self._loading = "loading", None, anyio.CancelScope()

    def unload(self) -> None:
        if self.loaded:
            self.loaded.supervisor.stop()
        elif self.state == "loading":
            self._loading.cancel()
        if self.state != "unloaded":
            self.state, self.loaded = "unloading", None

    async def live(self, settings: Settings, observer: Observer, changed: Callable[[], None]) -> None:
        """Follows `begin`, and returns once the model is unloaded or has failed."""
        try:
            with self._loading:
                await self._live(settings, observer, changed)
        except* StartupError as errors:
            self.error = _first(errors)
        self.state, self.loaded = "unloaded", None
        changed()

    async def _live(self, settings: Settings, observer: Observer, changed: Callable[[], None]) -> None:
        # A download cannot be interrupted, and a shutdown must not wait for one.
        in_thread = functools.partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
        path = await in_thread(resolve_model, self.model.source, Path(settings.cache_dir))
        load = LoadModel(str(path), self.model.engine, settings.cache_dir, settings.log, settings.http.loop)
        supervisor = Supervisor(self.name, load, settings.supervision, settings.limits, observer)
        ready: anyio.Future[EngineInfo] = anyio.Future()

        def on_ready(info: EngineInfo) -> None:
            if ready.status is anyio.Future.Status.PENDING:
                ready.return_value = info

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(supervisor.run, on_ready)
            if settings.models or settings.supervision.models_dir:
                # With other models at stake, this process opens only a file that the engine has survived.
                await ready
            vocabulary = await in_thread(Vocabulary.load, path)
            chat = await in_thread(ChatFormat, vocabulary, self.model.chat, settings.limits)
            info = await ready
            self.loaded = LoadedModel(
                name=self.name,
                path=path,
                settings=self.model,
                info=info,
                defaults=model_defaults(self.model, vocabulary),
                vocabulary=vocabulary,
                chat=chat,
                preparer=Preparer(vocabulary, chat, info, self.model, settings.limits),
                supervisor=supervisor,
            )
            self.state, self.last_used = "loaded", anyio.current_time()
            observer.loaded(self.name, info, chat)
            changed()


def _first(errors: BaseException) -> StartupError:
    while isinstance(errors, BaseExceptionGroup):
        errors = errors.exceptions[0]
    assert isinstance(errors, StartupError)
    return errors
