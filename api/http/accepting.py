"""Accepting connections while there is room for them, and ending them when the server stops."""

import errno
import socket
from collections.abc import Awaitable, Callable

import anyio
import structlog
from anyio.abc import TaskGroup

from api.http.connection_table import ConnectionTable
from api.http.connections import Connections

# Once the last events are written, a connection that is still open has a reader that has stopped reading.
LAST_WRITES_SECONDS = 3.0
_RETRY_SECONDS = 0.05
_OUT_OF_FILES = (errno.EMFILE, errno.ENFILE)
_log = structlog.get_logger()


async def serve_http(
    listeners: list[socket.socket],
    connections: Connections,
    table: ConnectionTable,
    until: Callable[[], Awaitable[None]],
    accepting_until: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """After `accepting_until`, new clients wait in the backlog for the next server, and the others are still served."""
    async with anyio.create_task_group() as timer:
        async with anyio.create_task_group() as serving:
            async with anyio.create_task_group() as accepting:
                for listener in listeners:
                    accepting.start_soon(_accept, listener, connections, table, serving)
                await (accepting_until or until)()
                accepting.cancel_scope.cancel()
            connections.end_websockets()
            await until()
            await connections.stop_keeping_alive()
            timer.start_soon(_close_after_last_writes, table)
        timer.cancel_scope.cancel()


async def _close_after_last_writes(table: ConnectionTable) -> None:
    await anyio.sleep(LAST_WRITES_SECONDS)
    _log.info("closing connections that are still open")
    table.close_all()


async def _accept(listener: socket.socket, connections: Connections, table: ConnectionTable, tasks: TaskGroup) -> None:
    """A client for which there is no room yet waits in the kernel's backlog, where it takes none of our files."""
    listener.setblocking(False)
    with listener:
        while True:
            await anyio.wait_readable(listener)
            if not table.has_room() and not table.make_room():
                await anyio.sleep(_RETRY_SECONDS)
            try:
                while table.has_room():
                    connection, _ = listener.accept()
                    table.add(connection)
                    tasks.start_soon(connections.serve, connection)
            except BlockingIOError:
                pass
            except OSError as error:
                if error.errno in _OUT_OF_FILES:
                    table.make_room()
                await anyio.sleep(_RETRY_SECONDS)
