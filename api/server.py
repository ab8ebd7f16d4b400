"""The front process: listens, runs the manager, and stops in good order."""

import functools
import gc
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup
from hypercorn.config import Config

from actors.front.models.manager import ModelManager
from api.app import create_app
from api.batches.store import BatchStore
from api.files.store import FileStore
from api.http.accepting import LAST_WRITES_SECONDS, serve_http
from api.http.connection_table import ConnectionTable
from api.http.connections import Connections, hypercorn_config
from api.http.handover import Handover
from api.http.listening import inherited_listeners, listen
from api.http.tls import Certificate
from api.keys.keyring import Keyring
from api.monitor.observer import ServerObserver
from api.monitor.spent_today import restore_daily_quotas
from api.pipeline.batches.runner import BatchRunner
from api.pipeline.call import Call
from api.pipeline.resuming import Resumer
from api.pipeline.unattended import wait_until_started
from api.reload import Reloader
from api.store.recorder import Recorder
from runtime.errors import StartupError
from runtime.logs import open_log_file
from runtime.settings.load import LoadedSettings
from runtime.settings.schema import LogSettings, Settings

_log = structlog.get_logger()


def serve(settings: Settings, reread: Callable[[], LoadedSettings]) -> int:
    _check_log_file(settings.log)
    config = hypercorn_config(settings)
    certificate = Certificate.read(config)
    inherited = inherited_listeners(settings)
    listeners = inherited or [listen(host.strip(), settings) for host in settings.http.host.split(",")]

    async def run() -> StartupError | None:
        return await Front(settings, reread, config, certificate, listeners, inherited=bool(inherited)).run()

    if error := anyio.run(run, backend=settings.http.loop):
        raise error
    return 0


class Front:
    """The server's parts, and the order in which they start and stop. It is made inside the event loop.

    `inherited` listeners outlive the server, so a client that it does not accept waits and is not refused.
    """

    def __init__(
        self,
        settings: Settings,
        reread: Callable[[], LoadedSettings],
        config: Config,
        certificate: Certificate,
        listeners: list[socket.socket],
        *,
        inherited: bool,
    ) -> None:
        _log.info("data", folder=settings.server_dir)
        has_neighbours = settings.server_dir != settings.data_dir
        self._observer = ServerObserver(settings)
        self._manager = ModelManager(settings, self._observer)
        self._keyring = Keyring(settings, self._manager.aliases())
        self._observer.quotas.load(self._keyring.all(), time.monotonic())
        self._recorder = Recorder(settings)
        self._files = FileStore(settings.server_dir, has_neighbours=has_neighbours)
        self._batches = BatchStore(settings.server_dir, has_neighbours=has_neighbours)

        self._listeners = listeners
        self._inherited = inherited
        app = create_app(settings, self._new_call)
        self._handover = Handover(app)
        self._table = ConnectionTable(_raise_file_limit())
        served = self._handover.serve if inherited else app
        self._connections = Connections(served, settings, config, certificate, self._table)
        self._reloader = Reloader(
            reread, self._manager, self._keyring, self._observer.quotas, self._connections, self._recorder
        )

        # The stages of a shutdown, in order.
        self._stopping = anyio.Event()
        self._replies_ended = anyio.Event()
        self._connections_closed = anyio.Event()

    async def run(self) -> StartupError | None:
        """Serve until a signal, or until a server of one model loses it. Return that error."""
        gc.freeze()
        # At the default, the objects of every few requests set off a collection.
        gc.set_threshold(10_000)
        error = None
        async with anyio.create_task_group() as tasks:
            await self._start(tasks)
            try:
                await self._manager.run()
            except StartupError as failure:
                error = failure
                self._stopping.set()
            await self._close(error)
            tasks.cancel_scope.cancel()
        return error

    def _new_call(self, **request: Any) -> Call:
        return Call(
            settings=self._manager.settings,
            manager=self._manager,
            observer=self._observer,
            keyring=self._keyring,
            recorder=self._recorder,
            files=self._files,
            batches=self._batches,
            reload=self._reloader.reload,
            **request,
        )

    async def _start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._watch_signals)
        tasks.start_soon(self._drain_when_stopping)
        tasks.start_soon(self._reloader.run)
        await restore_daily_quotas(self._observer, self._keyring)
        self._recorder.open(tasks)
        tasks.start_soon(self._files.sweep)
        tasks.start_soon(BatchRunner(self._batches, self._files, self._manager, self._new_call).run)
        tasks.start_soon(Resumer(self._new_call, self._manager, self._recorder).run)
        tasks.start_soon(self._answer)
        if self._observer.usage:
            tasks.start_soon(self._observer.usage.run)

    async def _answer(self) -> None:
        answer = functools.partial(
            serve_http, self._listeners, self._connections, self._table, until=self._replies_ended.wait
        )
        if not self._inherited:
            await answer()
        else:
            await wait_until_started(self._manager)
            if not (self._stopping.is_set() or self._manager.closing):
                await answer(accepting_until=self._handover.begun.wait)
        self._connections_closed.set()

    async def _watch_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async for number in signals:
                if self._stopping.is_set():
                    os._exit(128 + number)
                _log.info("shutting down; a second signal exits at once")
                self._stopping.set()

    async def _drain_when_stopping(self) -> None:
        """The handover and the manager share one --drain-timeout."""
        await self._stopping.wait()
        began = anyio.current_time()
        self._recorder.stop()
        if self._inherited and not self._manager.starting:
            await self._handover.drain(self._manager.settings.supervision.drain_timeout)
            # From here on, a request on a connection that is idle now would get 503.
            await self._connections.stop_keeping_alive()
        self._manager.close(since=began)

    async def _close(self, error: StartupError | None) -> None:
        """Once the models are unloaded, write what is left, and let the clients read their last events."""
        await self._recorder.close()
        self._replies_ended.set()
        if self._observer.usage:
            await self._observer.usage.close()
        with anyio.move_on_after(LAST_WRITES_SECONDS + 1):
            await self._connections_closed.wait()
        if not self._connections_closed.is_set():
            _log.warning("exiting with requests that have not ended", cause=str(error or "shutdown"))
            os._exit(1 if error else 0)


def _check_log_file(log: LogSettings) -> None:
    if not log.log_file:
        return
    try:
        with open_log_file(log.log_file, log.log_level):
            pass
    except OSError as error:
        raise StartupError(f"--log-file: cannot write {log.log_file}: {error.strerror}") from None


def _raise_file_limit() -> int:
    """Return the new limit. Every waiting request is a connection, and the usual 1,024 is below --max-queue."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return max(soft, wanted)
