"""One model's processes, from loading to unloading. A reload may replace them all in between."""

import contextlib
import functools
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread
import structlog
from anyio.abc import TaskGroup, TaskStatus
from msgspec import Struct
from msgspec.structs import replace

from actors.front.child import ChildProcess, Exit, keep_running
from actors.front.encoder.actor import Encoder
from actors.front.encoder.cores import sharing_cores
from actors.front.encoder.files import FileLayouts, RequestFiles
from actors.front.encoder.process import EncoderProcess
from actors.front.engine.observer import Observer
from actors.front.engine.supervisor import Supervisor
from actors.front.models.loaded import LoadedModel, Templates
from actors.front.worker_pool import HeavyWork, WorkerPool
from actors.protocol import LoadError, LoadModel, WorkersReady
from runtime.children.launch import FORK_SERVER
from runtime.errors import Fault, ModelChanged, RequestError, StartupError
from runtime.models.delegate import stopping_children
from runtime.models.model_files import ModelFiles, find_files, fits_engine, same_weights
from runtime.models.sharing import OfferedModel
from runtime.placement.eviction import Memory, total
from runtime.placement.plan import HOST
from runtime.preparation.defaults import model_defaults
from runtime.request.encoding import ProjectorInfo
from runtime.request.events import Failure
from runtime.request.job import Job
from runtime.request.media import MediaSource
from runtime.settings.changes import worker_limits
from runtime.settings.schema import Limits, ModelSettings, Settings
from runtime.status import EngineInfo

T = TypeVar("T")

_OTHER_WEIGHTS = Failure(Fault.UNAVAILABLE, "the model's file has changed, or its adapters; send the request again")
_OTHER_PROJECTOR = Failure(Fault.UNAVAILABLE, "the model's projector has changed; send the request again")
_TOO_LONG = Failure(
    Fault.UNAVAILABLE, "the model was loaded again with a context or a batch too small for this request"
)
_log = structlog.get_logger()


class Loaded(Struct, frozen=True):
    model: LoadedModel


class Restarting(Struct, frozen=True):
    """The processes have exited, because they were replaced or found other files, and new ones are on their way."""


class ReplacementFailed(Struct, frozen=True):
    """The new processes did not start. The lifecycle waits for `replace` or `stop`, and keeps its requests."""

    error: StartupError


class Ended(Struct, frozen=True):
    """The processes have exited for good. `error` is None if they were told to."""

    error: StartupError | None


Report = Loaded | Restarting | ReplacementFailed | Ended
# Waits until a model with these files may load. No other model does until the stack is closed.
MakeRoom = Callable[[ModelFiles, contextlib.ExitStack], Awaitable[None]]


@dataclass(frozen=True)
class Surroundings:
    """What all of a server's models share. No model loads before `may_start` is set."""

    settings: Callable[[], Settings]
    observer: Observer
    heavy_work: HeavyWork
    may_start: anyio.Event


class ModelLifecycle:
    """Starts a model's encoder, engine and fork server, and tells the manager what becomes of them."""

    def __init__(
        self, offered: OfferedModel, server: Surroundings, tell_manager: Callable[[Report], None], make_room: MakeRoom
    ) -> None:
        self.supervisor = Supervisor(offered.name, server.settings, server.observer)
        self.files: ModelFiles | None = None  # once those of `_offered` have been found
        self.memory: Memory = {}  # what its processes hold, once they are ready
        self._offered = offered
        self._limits = server.settings().limits
        self._server = server
        self._tell_manager = tell_manager
        self._make_room = make_room
        self._loaded: LoadedModel | None = None
        self._earlier: tuple[ModelFiles, FileLayouts | None] | None = None  # what unfinished jobs were prepared for
        self._is_replacing = False  # it was told to, and the new processes are not ready yet
        self._has_failed = False
        self._stopped = False
        self._error: StartupError | None = None
        self._interrupted = anyio.Event()  # set when the present processes are to go
        self._loading = anyio.CancelScope()

    def has_settings_of(self, offered: OfferedModel, limits: Limits) -> bool:
        """Whether its processes are, or will be, the ones that it would get if it were loaded now."""
        ours, theirs = self._offered.offer, offered.offer
        same_file = theirs.weights in (ours.weights, self.files and self.files.weights)
        return same_file and theirs.engine == ours.engine and worker_limits(limits) == worker_limits(self._limits)

    @property
    def awaits_orders(self) -> bool:
        """Whether a replacement has failed, and it has been told nothing since."""
        return self._has_failed and not self._interrupted.is_set()

    def is_serving(self, loaded: LoadedModel) -> bool:
        """It may have been told to stop, or to load again, while its report was in the manager's inbox."""
        return loaded is self._loaded and not self._interrupted.is_set()

    def replace(self, offered: OfferedModel) -> None:
        """Load the model again as it is offered now. Its unfinished requests go on there if they can."""
        self._offered = offered
        self._limits = self._server.settings().limits
        self.files = None
        self._is_replacing = True
        self._interrupt()

    def stop(self, error: StartupError | None = None) -> None:
        self._stopped = True
        self._error = error
        if not error:
            self.supervisor.stop()
        self._interrupt()

    def _interrupt(self) -> None:
        """End the present processes. An engine that is ready may first write its cache; a load is cancelled."""
        self._interrupted.set()
        if self._loaded:
            self.supervisor.stop_engine()
        else:
            self._loading.cancel()

    async def run(self) -> None:
        """Return once the model is stopped or has failed."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.supervisor.run)
            while not self._stopped:
                await self._run_processes()
            if self._error:
                self.supervisor.stop(Failure(Fault.UNAVAILABLE, str(self._error)))
            tasks.cancel_scope.cancel()
        self._tell_manager(Ended(self._error))

    async def _run_processes(self) -> None:
        self._interrupted = anyio.Event()
        self._has_failed = False
        error = None
        with anyio.CancelScope() as self._loading:
            try:
                await self._server.may_start.wait()
                await self._load_and_serve()
            except* StartupError as errors:
                error = _first(errors)
        self._loaded = None
        self.memory = {}
        if self._stopped:
            return
        if isinstance(error, ModelChanged):
            _log.warning("loading the model again", model=self._offered.name, cause=str(error))
        if not error or isinstance(error, ModelChanged) or self._interrupted.is_set():
            self._tell_manager(Restarting())
        elif self._is_replacing:
            self._has_failed = True
            self._tell_manager(ReplacementFailed(error))
            await self._interrupted.wait()
        else:
            self.stop(error)

    async def _load_and_serve(self) -> None:
        # Neither an unload nor a shutdown waits for this thread, but either ends the downloads that it began.
        with stopping_children():
            find = functools.partial(find_files, self._offered.offer.settings, self._server.settings())
            files = await anyio.to_thread.run_sync(find, abandon_on_cancel=True)
        await anyio.lowlevel.checkpoint_if_cancelled()
        self.files = files
        # The front and the engine ask for workers at one end, and each fork server in turn listens at the other.
        forks, listening = socket.socketpair(type=socket.SOCK_DGRAM)
        workers = WorkerPool(forks, self._limits, self._server.heavy_work)
        engine_ready: anyio.Future[EngineInfo] = anyio.Future()
        workers_ready: anyio.Future[WorkersReady] = anyio.Future()

        async def keep_engine() -> None:
            adopt = functools.partial(self._adopt, files, layouts)
            await self.supervisor.keep_engine(load, forks, functools.partial(_resolve, engine_ready), adopt)
            tasks.cancel_scope.cancel()

        with forks, listening, contextlib.closing(workers), contextlib.ExitStack() as turn:
            await self._make_room(files, turn)
            async with anyio.create_task_group() as tasks:
                # The encoder goes first, so that the engine fits itself to the memory that is left.
                layouts = await self._start_encoder(files, forks, workers, tasks) if files.projector else None
                load = self._load_command(files, files.settings if layouts else files.without_projector())
                tasks.start_soon(keep_engine)
                tasks.start_soon(_run_fork_server, load, listening, workers_ready)
                info, ready = await engine_ready, await workers_ready
                if layouts:
                    sharing = sharing_cores(
                        layouts.encoder, layouts.projector, self.supervisor, info.n_threads, self._server.heavy_work
                    )
                    tasks.start_soon(layouts.encoder.run, sharing)
                await self._announce(files, info, ready, workers, layouts)
                turn.close()

    def _load_command(self, files: ModelFiles, model: ModelSettings) -> LoadModel:
        """Return the first command for one of the model's processes."""
        server = self._server.settings()
        return LoadModel(
            str(files.path), files.stamp, model, self._limits, server.cache_dir, server.log, server.server_dir
        )

    async def _start_encoder(
        self, files: ModelFiles, forks: socket.socket, workers: WorkerPool, tasks: TaskGroup
    ) -> FileLayouts | None:
        """A projector that the operator did not name may fail to load. The model then takes only text."""
        name, media = self._offered.name, self._offered.offer.settings.media
        load = replace(self._load_command(files, files.settings), stamp=files.projector_stamp + files.stamp)
        process = EncoderProcess(name, load, forks)

        async def run(task_status: TaskStatus[ProjectorInfo]) -> None:
            await process.run(task_status)

        try:
            info: ProjectorInfo = await tasks.start(run)
        except StartupError as error:
            if media.mmproj or media.mmproj_url or isinstance(error, ModelChanged):
                raise
            _log.warning("going without the model's projector, so it takes only text", cause=str(error))
            return None
        takes = " and ".join(sorted(info.modalities))
        _log.info("projector", model=name, file=files.projector, takes=takes, device=info.device or "CPU")
        return FileLayouts(Encoder(process, media.mmproj_cache << 20), info, workers)

    async def _announce(
        self, files: ModelFiles, info: EngineInfo, ready: WorkersReady, workers: WorkerPool, layouts: FileLayouts | None
    ) -> None:
        """Make the `LoadedModel` once all processes are ready, and tell the manager."""
        offered, settings = self._offered, self._offered.offer.settings
        loaded = LoadedModel(
            name=offered.name,
            path=files.path,
            settings=settings,
            info=info,
            defaults=model_defaults(settings, ready.suggested_sampling),
            vocabulary=ready.pieces,
            suggested_sampling=ready.suggested_sampling,
            templates=Templates(settings.chat, ready.chat),
            workers=workers,
            supervisor=self.supervisor,
            layouts=layouts,
        )
        for name, offer in offered.offers.items():
            try:
                await loaded.under(name, offer.settings).describe_template()
            except RequestError as error:
                _log.error("this name's template cannot be used, so its requests fail", model=name, cause=error.message)
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._loaded = loaded
        self._earlier = files, layouts
        self._is_replacing = False
        projector = {layouts.projector.device or HOST: files.projector_bytes} if layouts else {}
        self.memory = total([info.memory_held, projector])
        self._server.observer.loaded(offered.name, info, ready.chat)
        self._tell_manager(Loaded(loaded))

    def _adopt(
        self,
        files: ModelFiles,
        layouts: FileLayouts | None,
        info: EngineInfo,
        job: Job,
        generated: int,
        media: MediaSource | None,
    ) -> Failure | None:
        """Check that a job of the previous engine can go on in this one. Return its failure if it cannot."""
        assert self._earlier
        earlier_files, earlier_layouts = self._earlier
        if not same_weights(earlier_files, files):
            return _OTHER_WEIGHTS
        if not fits_engine(job, generated, info, context_shift=files.settings.engine.context_shift):
            return _TOO_LONG
        if isinstance(media, RequestFiles):
            if not (layouts and earlier_layouts and layouts.projector.identity == earlier_layouts.projector.identity):
                return _OTHER_PROJECTOR
            media.encoder = layouts.encoder
        return None


async def _run_fork_server(load: LoadModel, listening: socket.socket, ready: "anyio.Future[WorkersReady]") -> None:
    """A fork server that dies is replaced. One that cannot start ends the model."""

    async def attend(server: ChildProcess) -> Exit:
        report = await server.receive()
        if isinstance(report, WorkersReady):
            _resolve(ready, report)
            await server.receive()
            return Exit(LoadError(f"it {server.fate()}"), was_ready=True)
        if not isinstance(report, LoadError):
            report = LoadError(f"cannot read the vocabulary and template of {load.path}: the process {server.fate()}")
        return Exit(report, was_ready=False)

    def recover(cause: str, deaths: int) -> None:
        if deaths > 1:
            raise StartupError(cause)
        _log.error("restarting the fork server", cause=cause)

    await keep_running(FORK_SERVER, lambda: load, listening, attend, recover)


def _resolve(future: "anyio.Future[T]", value: T) -> None:
    if future.status is anyio.Future.Status.PENDING:
        future.return_value = value


def _first(errors: BaseException) -> StartupError:
    while isinstance(errors, BaseExceptionGroup):
        errors = errors.exceptions[0]
    assert isinstance(errors, StartupError)
    return errors
