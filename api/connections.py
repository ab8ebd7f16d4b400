"""Hypercorn on either event loop, with each connection's troubles kept to that connection."""

import importlib
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import structlog
from hypercorn.config import Config
from hypercorn.typing import ASGIFramework

_LINGER_SECONDS = 5.0
_log = structlog.get_logger()


async def serve_http(app: ASGIFramework, config: Config, loop: str, until: Callable[[], Awaitable[None]]) -> None:
    # Hypercorn has no setting for the class that serves a connection.
    worker: Any = importlib.import_module(f"hypercorn.{loop}.run")
    worker.TCPServer = _contained(worker.TCPServer)
    serve = importlib.import_module(f"hypercorn.{loop}").serve
    await serve(_http_only(app), config, shutdown_trigger=until, mode="asgi")


def _contained(base: Any) -> type:
    class Connection(base):  # type: ignore[misc]
        _client_left = False

        async def run(self) -> None:
            """On trio an exception from one connection, such as malformed HTTP/2 raises, would end them all."""
            try:
                await super().run()
            except* OSError:
                pass
            except* Exception as errors:
                # The message may quote the request, key and all.
                _log.warning("dropped a connection", error=type(errors.exceptions[0]).__name__)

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
        if message["type"] == "http.response.body" and not message["more_body"] and not self._received.is_set():
            with anyio.move_on_after(_LINGER_SECONDS):
                await self._received.wait()
        await self._send(message)
