"""The front process: listens, runs the manager, and stops in good order."""

import gc
import os
import resource
import signal
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

import anyio
import structlog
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
from runtime.settings.load import Loaded
from runtime.settings.schema import LogSettings, Settings

_log = structlog.get_logger()


def serve(settings: Settings, reread: Callable[[], Loaded]) -> int:
    _check_log_file(settings.log)
    config = hypercorn_config(settings)
    _check_tls(config)
    inherited = inherited_listeners(settings)
    listeners = inherited or [listen(host.strip(), settings) for host in settings.http.host.split(",")]
    if error := anyio.run(_serve, settings, reread, config, listeners, bool(inherited), backend=settings.http.loop):
        raise error
    return 0


async def _serve(
    settings: Settings, reread: Callable[[], Loaded], config: Config, listeners: list[socket.socket], inherited: bool
) -> StartupError | None:
    """`inherited` listeners outlive the server, so a client that it does not accept waits and is not refused."""
    table = ConnectionTable(_raise_file_limit())
    observer = ServerObserver(settings)
    manager = ModelManager(settings, observer)
    _log.info("data", folder=settings.server_dir)
    keyring = Keyring(settings, manager.aliases())
    observer.quotas.load(keyring.named(), time.monotonic())
    recorder = Recorder(settings)
    files = FileStore(settings.server_dir, has_neighbours=settings.server_dir != settings.data_dir)
    batches = BatchStore(settings.server_dir, has_neighbours=settings.server_dir != settings.data_dir)
    reloader = Reloader(reread, manager, keyring, observer.quotas)

    def new_call(**request: Any) -> Call:
        return Call(
            settings=manager.settings,
            manager=manager,
            observer=observer,
            keyring=keyring,
            recorder=recorder,
            files=files,
            batches=batches,
            reload=reloader.reload,
            **request,
        )

    app = create_app(settings, new_call)
    gc.freeze()
    # At the default, the objects of every few requests set off a collection.
    gc.set_threshold(10_000)
    handover = Handover(app)
    connections = Connections(handover.serve if inherited else app, settings, config, table)
    reloader.on_new_limits.append(connections.set_limits)
    stopping, ended, closed = anyio.Event(), anyio.Event(), anyio.Event()
    error = None

    async def answer() -> None:
        if not inherited:
            await serve_http(listeners, connections, table, until=ended.wait)
        else:
            await wait_until_started(manager)
            if not (stopping.is_set() or manager.closing):
                await serve_http(listeners, connections, table, until=ended.wait, accepting_until=handover.begun.wait)
        closed.set()

    async def shut_down() -> None:
        await stopping.wait()
        began = anyio.current_time()
        recorder.stop()
        if inherited and not manager.starting:
            await handover.drain(manager.settings.supervision.drain_timeout)
        manager.close(since=began)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_watch_signals, stopping)
        tasks.start_soon(shut_down)
        tasks.start_soon(reloader.run)
        await restore_daily_quotas(observer, keyring)
        recorder.open(tasks)
        tasks.start_soon(BatchRunner(batches, files, manager, new_call).run)
        tasks.start_soon(files.sweep)
        tasks.start_soon(Resumer(new_call, manager, recorder).run)
        tasks.start_soon(answer)
        if observer.usage:
            tasks.start_soon(observer.usage.run)
        try:
            await manager.run()
        except StartupError as failure:
            error = failure
            stopping.set()
        handover.begun.set()
        await recorder.close()
        ended.set()
        if observer.usage:
            await observer.usage.close()
        with anyio.move_on_after(LAST_WRITES_SECONDS + 1):
            await closed.wait()
        if not closed.is_set():
            _log.warning("exiting with requests that have not ended", cause=str(error or "shutdown"))
            os._exit(1 if error else 0)
        tasks.cancel_scope.cancel()
    return error


async def _watch_signals(stopping: anyio.Event) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async for number in signals:
            if stopping.is_set():
                os._exit(128 + number)
            _log.info("shutting down; a second signal exits at once")
            stopping.set()


def _check_tls(config: Config) -> None:
    if bool(config.certfile) != bool(config.keyfile):
        raise StartupError("TLS needs both --ssl-cert-file and --ssl-key-file")
    try:
        config.create_ssl_context()
    except (ssl.SSLError, OSError) as error:
        raise StartupError(f"cannot use {config.certfile} and {config.keyfile} for TLS: {error}") from error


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
