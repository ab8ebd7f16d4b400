"""Hypercorn on either event loop, with each connection's troubles kept to that connection."""

import importlib
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import anyio
import structlog
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.typing import ASGIFramework

_LINGER_SECONDS = 5.0
_send_error_response = H11Protocol._send_error_response
_log = structlog.get_logger()


async def serve_http(app: ASGIFramework, config: Config, loop: str, until: Callable[[], Awaitable[None]]) -> None:
    # HTTP/1.1 only: Hypercorn's HTTP/2 escapes the timeouts for headers and for readers.
    config.alpn_protocols = ["http/1.1"]
    # It has no setting for the same in plain text, nor for the class that serves a connection.
    H11Protocol._check_protocol = _never_upgrade  # type: ignore[method-assign]
    H11Protocol._send_error_response = _refuse_malformed  # type: ignore[method-assign]
    worker: Any = importlib.import_module(f"hypercorn.{loop}.run")
    worker.TCPServer = _contained(worker.TCPServer)
    serve = importlib.import_module(f"hypercorn.{loop}").serve
    await serve(_http_only(app), config, shutdown_trigger=until, mode="asgi")


async def _never_upgrade(self: H11Protocol, event: object) -> None:
    pass


async def _refuse_malformed(self: H11Protocol, status_code: int) -> None:
    _log.info("refused", finish="invalid", cause=f"malformed HTTP: {HTTPStatus(status_code).phrase}")
    await _send_error_response(self, status_code)


def _contained(base: Any) -> type:
    class Connection(base):  # type: ignore[misc]
        _client_left = False
        _head = b""

        async def run(self) -> None:
            """On trio an exception from one connection would end them all."""
            try:
                await super().run()
            except* OSError:
                pass
            except* Exception as errors:
                # The message may quote the request, key and all.
                _log.warning("dropped a connection", error=type(errors.exceptions[0]).__name__)

        async def protocol_send(self, event: Event) -> None:
            """A reply's head leaves with its first bytes, which always follow at once. Each write wakes the client."""
            if isinstance(event, RawData):
                if not self._head and event.data.startswith(b"HTTP/1.1 200 ") and event.data.endswith(b"\r\n\r\n"):
                    self._head = event.data
                    return
                if self._head:
                    event, self._head = RawData(self._head + event.data), b""
            await super().protocol_send(event)

        async def _read_data(self) -> None:
            """A socket whose client has left would stay open until its keep-alive time is up."""
            await super()._read_data()
            self._client_left = True
            await self.idle_task.stop()

        async def _idle_timeout(self) -> None:
            if not self._client_left:
                await super()._idle_timeout()

    return Connection


def _http_only(app: ASGIFramework) -> ASGIFramework:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http":
            exchange = _Exchange(receive, send)
            await app(scope, exchange.receive, exchange.send)
        else:
            await app(scope, receive, send)

    return serve


class _Exchange:
    """Discards the rest of a refused request's body. Closing on it would reset the connection, and a client that is
    still sending would see a broken pipe and not the refusal.
    """

    def __init__(self, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]) -> None:
        self._receive, self._send = receive, send
        self._answered = False
        self._received = anyio.Event()

    async def receive(self) -> Any:
        while (message := await self._receive()).get("more_body"):
            if not self._answered:
                return message
        self._received.set()
        return message

    async def send(self, message: Any) -> None:
        self._answered = True
        if message["type"] == "http.response.start":
            # Scripts written for llama-server look headers up in its spelling.
            message["headers"] = [(name.title(), value) for name, value in message["headers"]]
        if message["type"] != "http.response.body" or message["more_body"]:
            await self._send(message)
            return
        if not self._received.is_set():
            with anyio.move_on_after(_LINGER_SECONDS):
                await self._received.wait()
        # On trio, Quart cancels this as it ends, before Hypercorn has started the timer for the next request's headers.
        with anyio.CancelScope(shield=True):
            await self._send(message)
