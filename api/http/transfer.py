"""One request's messages between Hypercorn and Quart."""

import socket
from collections.abc import Awaitable, Callable
from typing import Any, cast

import anyio
from quart import request

from api.http.connection_table import ConnectionTable
from api.http.uploads import Upload

SCOPE_KEY = "slotwise.transfer"
_LINGER_SECONDS = 5.0


class Transfer:
    """Gives the body to an `Upload` and none of it to Quart, which would buffer it before any key is checked."""

    def __init__(
        self,
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
        upload: Upload,
        table: ConnectionTable,
        connection: socket.socket,
        *,
        head_only: bool,
    ) -> None:
        self.upload = upload
        self._receive, self._send = receive, send
        self._table, self._connection = table, connection
        self._head_only = head_only
        self._ended = False
        self._received = anyio.Event()

    def accept(self, owner: str) -> None:
        """The request has a valid key, or the server has no keys. It may now hold memory and its connection."""
        self.upload.accept(owner)
        if self.upload.complete:
            self._table.mark_busy(self._connection)
        else:
            self._table.mark_uploading(self._connection)

    async def receive(self) -> Any:
        """Return only when the client has left, or the reply has been sent."""
        while (message := await self._receive())["type"] == "http.request":
            self.upload.add(message["body"], last=not message["more_body"])
            if self.upload.complete:
                self._received.set()
                if self.upload.owner is not None:
                    self._table.mark_busy(self._connection)
        self._received.set()
        return message

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self.upload.discard()
            # Scripts written for llama-server look headers up in its spelling.
            message["headers"] = [(name.title(), value) for name, value in message["headers"]]
            if self.upload.owner is None:
                # Or a client without a key could send many requests at once, and fill our buffers by reading no reply.
                message["headers"].append((b"Connection", b"close"))
            await self._send(message)
            # The answer to HEAD is complete, though its route may stream for ever.
            if self._head_only:
                await self._end({"type": "http.response.body", "body": b"", "more_body": False})
        elif self._ended:
            await anyio.lowlevel.checkpoint()
        elif message["more_body"]:
            await self._send(message)
        else:
            await self._end(message)

    async def _end(self, message: Any) -> None:
        self._ended = True
        # Closing on the rest of a refused body would reset the connection, and a client that is still sending would
        # see a broken pipe and not the refusal.
        if not self._received.is_set():
            with anyio.move_on_after(_LINGER_SECONDS):
                await self._received.wait()
        # On trio, Quart cancels this as it ends, before Hypercorn has started the timer for the next request's headers.
        with anyio.CancelScope(shield=True):
            await self._send(message)


def current_transfer() -> Transfer:
    return cast(Transfer, cast(dict[str, Any], request.scope)[SCOPE_KEY])


async def wait_for_room(scope: Any) -> None:
    """Await this between reads of a request's socket, so that a client sends no faster than its route reads."""
    if transfer := scope.get(SCOPE_KEY):
        await transfer.upload.wait_for_room()
