"""Hypercorn's HTTP on one accepted socket, on either event loop, with its troubles kept to that connection."""

import asyncio
import asyncio.sslproto
import contextlib
import importlib
import logging
import socket
import ssl
import sys
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, cast

import anyio
import hypercorn.protocol
import hypercorn.protocol.h11
import structlog
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.typing import ASGIFramework

from api.http import transfer
from api.http.connection_table import ConnectionTable
from api.http.listening import kernel_times_readers, set_reader_timeout
from api.http.tls import Certificate
from api.http.uploads import BodyBudget, Upload
from api.http.websocket import FragmentStream, Handshake, WebSocket
from runtime.settings.schema import Limits, Settings

# A long reply is written in pieces, so that a client that reads slowly is seen to get on.
_WRITE_BYTES = 256 << 10
_TLS_BUFFER_BYTES = 32 << 10
_log = structlog.get_logger()

if TYPE_CHECKING:
    from hypercorn.asyncio.tcp_server import TCPServer as _TcpServer
else:
    _TcpServer = object


class Connections:
    """What every connection shares. Hypercorn's own `serve` is not used, because it accepts without limit."""

    def __init__(
        self, app: ASGIFramework, settings: Settings, config: Config, certificate: Certificate, table: ConnectionTable
    ) -> None:
        self.certificate = certificate
        self._app, self._config, self._table = app, config, table
        self._loop, self._limits = settings.http.loop, settings.limits
        self._budget = BodyBudget(settings.limits)
        self._websockets_end = anyio.Event()
        self._context = importlib.import_module(f"hypercorn.{self._loop}.worker_context").WorkerContext(None)
        base = importlib.import_module(f"hypercorn.{self._loop}.tcp_server").TCPServer
        self._server_class = type("Server", (_Server, base), {})
        # Hypercorn has no setting for the classes that speak HTTP/1.1 and WebSocket.
        hypercorn.protocol.h11.WSStream = FragmentStream  # type: ignore[attr-defined, assignment]
        hypercorn.protocol.H11Protocol = _Http11  # type: ignore[attr-defined]
        # asyncio gives every TLS connection a buffer of this size before its handshake. Its own choice is 256 KiB.
        asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES

    def set_limits(self, limits: Limits) -> None:
        """Put a reload's limits in force for the requests that come from now on."""
        self._limits = limits
        self._budget.resize(limits)
        self._config.keep_alive_timeout = self._config.ssl_handshake_timeout = limits.header_timeout

    async def serve(self, connection: socket.socket) -> None:
        """Answer its requests, and close it. An exception from one connection would end them all."""
        try:
            server = await self._open(connection)
            server.connection, server.table = connection, self._table
            if kernel_times_readers(connection):
                set_reader_timeout(connection, self._limits.reader_timeout)
                await server.run()
            else:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(server.time_reader, self._limits.reader_timeout)
                    await server.run()
                    tasks.cancel_scope.cancel()
        except* OSError:
            pass
        except* Exception as errors:
            # The message may quote the request, key and all.
            _log.warning("dropped a connection", error=type(errors.exceptions[0]).__name__)
        finally:
            self._table.close(connection)
            # On asyncio the transport owns the socket, and closes it now that it has been shut down.
            if self._loop == "trio":
                connection.close()

    def end_websockets(self) -> None:
        """Close each WebSocket once it has answered the messages that it has, so that its client connects anew."""
        self._websockets_end.set()

    async def stop_keeping_alive(self) -> None:
        """Close the idle connections now, and each of the others after its reply."""
        await self._context.terminated.set()

    async def _open(self, connection: socket.socket) -> Any:
        async def answer(scope: Any, receive: Any, send: Any) -> None:
            serve = self._answer_handshake if scope["type"] == "websocket" else self._answer
            await serve(connection, scope, receive, send)

        app = ASGIWrapper(answer)
        tls = self.certificate.context
        if self._loop == "trio":
            return self._server_class(app, self._config, self._context, {}, _trio_stream(connection, tls))
        streams = await _asyncio_streams(connection, tls, self._limits.header_timeout)
        return self._server_class(app, asyncio.get_running_loop(), self._config, self._context, {}, *streams)

    async def _answer(self, connection: socket.socket, scope: Any, receive: Any, send: Any) -> None:
        announced = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
        with contextlib.closing(Upload(self._budget, self._limits, announced)) as upload:
            head_only = scope["method"] == "HEAD"
            messages = transfer.Transfer(receive, send, upload, self._table, connection, head_only=head_only)
            scope[transfer.SCOPE_KEY] = messages
            await self._app(scope, messages.receive, messages.send)

    async def _answer_handshake(self, connection: socket.socket, scope: Any, receive: Any, send: Any) -> None:
        handshake = Handshake(receive, send)
        await self._answer(connection, handshake.as_http(scope), handshake.receive, handshake.send)
        if session := await handshake.accept():
            websocket = WebSocket(receive, send, lambda: Upload(self._budget, self._limits, 0), self._table, connection)
            await websocket.run(session, handshake.owner, stopping=self._websockets_end.wait)


def hypercorn_config(settings: Settings) -> Config:
    config = Config()
    config.certfile, config.keyfile = settings.http.ssl_cert_file, settings.http.ssl_key_file
    # HTTP/1.1 only: Hypercorn's HTTP/2 escapes the timeouts for headers and for readers.
    config.alpn_protocols = ["http/1.1"]
    # A connection counts as idle until a request's headers are complete.
    config.keep_alive_timeout = config.ssl_handshake_timeout = settings.limits.header_timeout
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    # A `Transfer` empties this queue as fast as it fills. Full when a handler ends, it would hang the connection.
    config.max_app_queue_size = sys.maxsize
    return config


async def _asyncio_streams(
    connection: socket.socket, tls: ssl.SSLContext | None, handshake_timeout: float
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.connect_accepted_socket(
        lambda: protocol, connection, ssl=tls, ssl_handshake_timeout=handshake_timeout if tls else None
    )
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


def _trio_stream(connection: socket.socket, tls: ssl.SSLContext | None) -> Any:
    import trio

    stream = trio.SocketStream(trio.socket.from_stdlib_socket(connection))
    return trio.SSLStream(stream, tls, server_side=True, https_compatible=True) if tls else stream


class _Http11(H11Protocol):
    _closed = False
    _reading: anyio.CancelScope | None = None

    async def handle(self, event: Event) -> None:
        if isinstance(event, Closed):
            await super().handle(event)
            self.stop_reading()
        elif not self._closed:
            with anyio.CancelScope() as self._reading:
                await super().handle(event)
                await transfer.wait_for_room(getattr(self.stream, "scope", {}))

    def stop_reading(self) -> None:
        """Bytes that follow a request wait for its reply to end, and Hypercorn lets them wait for ever if it cannot."""
        self._closed = True
        if self._reading:
            self._reading.cancel()

    async def _check_protocol(self, event: object) -> None:
        """Never upgrade to HTTP/2."""

    async def _send_error_response(self, status_code: int) -> None:
        _log.info("refused", finish="invalid", cause=f"malformed HTTP: {HTTPStatus(status_code).phrase}")
        await super()._send_error_response(status_code)


class _Server(_TcpServer):
    """Mixed into the class by which Hypercorn serves a connection. It has one for each event loop."""

    connection: socket.socket
    table: ConnectionTable
    _client_left = False
    _head = b""
    _blocked_since: float | None = None

    async def protocol_send(self, event: Event) -> None:
        if isinstance(event, RawData):
            await self._write(event.data)
            return
        if isinstance(event, Closed) or (isinstance(event, Updated) and event.idle):
            self.table.mark_idle(self.connection)
        await super().protocol_send(event)
        if isinstance(event, Closed):
            cast(_Http11, self.protocol.protocol).stop_reading()

    async def time_reader(self, seconds: float) -> None:
        """Close the connection when one write has taken that long."""
        waited = 0.0
        while waited < seconds:
            await anyio.sleep(seconds - waited)
            waited = 0.0 if self._blocked_since is None else time.monotonic() - self._blocked_since
        self.table.close(self.connection)

    async def _write(self, data: bytes) -> None:
        """A reply's head leaves with its first bytes, which always follow at once. Each write wakes the client."""
        if not self._head and data.startswith(b"HTTP/1.1 200 ") and data.endswith(b"\r\n\r\n"):
            self._head = data
            return
        data, self._head = self._head + data, b""
        for start in range(0, len(data), _WRITE_BYTES):
            self._blocked_since = time.monotonic()
            try:
                await super().protocol_send(RawData(data[start : start + _WRITE_BYTES]))
            finally:
                self._blocked_since = None

    async def _read_data(self) -> None:
        """A socket whose client has left would stay open until its keep-alive time is up."""
        await super()._read_data()
        self._client_left = True
        await self.idle_task.stop()

    async def _idle_timeout(self) -> None:
        if not self._client_left:
            await super()._idle_timeout()
