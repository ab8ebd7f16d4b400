"""Leaving a socket to the next server without failing a request on a connection that this one has accepted."""

import contextlib
import math
from typing import Any

import anyio
from hypercorn.typing import ASGIFramework

# Time for a client that has just connected, or has just had a reply, to send a request that it is about to send.
_QUIET_SECONDS = 1.0


class Handover:
    """Wraps the application. Once the handover has `begun`, each reply tells its client to connect anew."""

    def __init__(self, app: ASGIFramework) -> None:
        self.begun = anyio.Event()
        self._app = app
        self._unanswered = 0
        self._quiet = anyio.CancelScope()

    async def serve(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_and_close(message: Any) -> None:
            if message["type"] == "http.response.start":
                if self.begun.is_set() and (b"connection", b"close") not in message["headers"]:
                    message["headers"] = [*message["headers"], (b"connection", b"close")]
                # What a GET streams, such as the live feed, never ends by itself and can be asked for again.
                if scope["method"] in ("GET", "HEAD"):
                    awaited.close()
            await send(message)

        with contextlib.ExitStack() as awaited:
            if scope["type"] == "http":
                self._count(1)
                awaited.callback(self._count, -1)
            await self._app(scope, receive, send_and_close)

    async def drain(self, seconds: float) -> None:
        """Begin the handover, and return once the open connections have had their replies, or after `seconds`."""
        self.begun.set()
        self._count(0)
        with self._quiet:
            await anyio.sleep(seconds)

    def _count(self, change: int) -> None:
        self._unanswered += change
        if self.begun.is_set():
            self._quiet.deadline = math.inf if self._unanswered else anyio.current_time() + _QUIET_SECONDS
