"""Leaving a socket to the next server without failing a request on a connection that this one has accepted."""

import contextlib
import math
from typing import Any

import anyio
from hypercorn.typing import ASGIFramework

# Time for a client that has just connected, or has just had a reply, to send a request that it is about to send.
_QUIET_SECONDS = 1.0
_POLL_SECONDS = 0.05


class Handover:
    """Wraps the application. Once the handover has `begun`, each reply tells its client to connect anew."""

    def __init__(self, app: ASGIFramework) -> None:
        self.begun = anyio.Event()
        self._app = app
        self._unanswered = 0
        self._quiet_since = -math.inf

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
                self._unanswered += 1
                awaited.callback(self._answered)
            await self._app(scope, receive, send_and_close)

    async def drain(self, timeout: float) -> None:
        """Begin the handover, and return once the open connections have had their replies, or after `timeout`."""
        self.begun.set()
        self._quiet_since = anyio.current_time()
        with anyio.move_on_after(timeout):
            while self._unanswered or anyio.current_time() < self._quiet_since + _QUIET_SECONDS:
                await anyio.sleep(_POLL_SECONDS)

    def _answered(self) -> None:
        self._unanswered -= 1
        if self.begun.is_set():
            self._quiet_since = anyio.current_time()
