"""WebSockets. The handshake is an ordinary GET to the application, and each message is received like a body."""

import contextlib
import math
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from hypercorn.protocol.events import Data, StreamClosed
from hypercorn.protocol.ws_stream import WSStream
from quart import Response, request
from wsproto import events as frames
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason

from api.http.connection_table import ConnectionTable
from api.http.uploads import Upload

SCOPE_KEY = "slotwise.handshake"
_SWITCHING_PROTOCOLS = 101
_HTTP_ONLY = (b"content-type", b"content-length", b"connection")
# A message that waits for its turn holds memory beyond its bytes, and nothing else bounds how many there are.
_MOST_UNANSWERED = 256
# Proxies close a connection that is silent for a minute. A write also finds out that the peer has vanished.
_PING_SECONDS = 25.0
_Receive = Callable[[], Awaitable[Any]]
_Send = Callable[[Any], Awaitable[None]]
Session = Callable[["WebSocket"], Awaitable[None]]


class FragmentStream(WSStream):
    """Hypercorn's WebSocket, changed to pass a message on in fragments, so that the bodies' budget sees it arrive.

    It agrees to no compression, with which a few bytes could fill that budget. It sends a list of `frames` in one
    write, and one write at a time, since a long one is made in pieces.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._writing = anyio.Lock(fast_acquire=True)

    async def app_send(self, message: Any) -> None:
        if message and message["type"] == "websocket.send":
            await self._write(message["frames"])
        else:
            await super().app_send(message)

    async def _accept(self, message: Any) -> None:
        self.handshake.extensions = None
        await super()._accept(message)

    async def _send_error_response(self, status_code: int) -> None:
        """Hypercorn would leave the connection open, with no timeout and no word to the application."""
        await super()._send_error_response(status_code)
        await self.send(StreamClosed(stream_id=self.stream_id))

    async def _handle_events(self) -> None:
        assert self.app_put
        for event in self.connection.events():
            if isinstance(event, frames.Message):
                data = event.data.encode() if isinstance(event.data, str) else event.data
                await self.app_put({"type": "websocket.receive", "bytes": data, "last": event.message_finished})
            elif isinstance(event, frames.Ping):
                await self._write([event.response()])
            elif isinstance(event, frames.CloseConnection):
                await self._write([event.response()])
                await self.send(StreamClosed(stream_id=self.stream_id))
                return

    async def _write(self, events: Sequence[frames.Event]) -> None:
        async with self._writing:
            if self.closed:
                return
            state = self.connection.state
            answers_close = state is ConnectionState.REMOTE_CLOSING and isinstance(events[0], frames.CloseConnection)
            if state is ConnectionState.OPEN or answers_close:
                await self.send(Data(stream_id=self.stream_id, data=b"".join(map(self.connection.send, events))))


class Handshake:
    """Shows a handshake to the application as a GET. Any reply but that of `upgrade` goes out as a refusal."""

    def __init__(self, receive: _Receive, send: _Send) -> None:
        self.session: Session | None = None
        self.owner = ""
        self._receive = receive
        self._send = send
        self._headers: list[tuple[bytes, bytes]] | None = None
        self._client_left = False

    def as_http(self, scope: dict[str, Any]) -> dict[str, Any]:
        scheme = "https" if scope["scheme"] == "wss" else "http"
        return scope | {"type": "http", "method": "GET", "scheme": scheme, "extensions": {}, SCOPE_KEY: self}

    async def receive(self) -> Any:
        if (await self._receive())["type"] == "websocket.connect":
            return {"type": "http.request", "body": b"", "more_body": False}
        self._client_left = True
        return {"type": "http.disconnect"}

    async def send(self, message: Any) -> None:
        if message.get("status") == _SWITCHING_PROTOCOLS:
            self._headers = [header for header in message["headers"] if header[0].lower() not in _HTTP_ONLY]
        elif self._headers is None:
            await self._send(message | {"type": f"websocket.{message['type']}"})

    async def accept(self) -> Session | None:
        """Finish the handshake if the application agreed. Call this once it has returned, and reads no more."""
        if self._headers is None or self._client_left:
            return None
        await self._send({"type": "websocket.accept", "headers": self._headers})
        return self.session


def upgrade(session: Session, owner: str) -> Response | None:
    """Return the reply that opens a WebSocket for `session`, or None if the current request asks for none."""
    handshake: Handshake | None = cast(dict[str, Any], request.scope).get(SCOPE_KEY)
    if handshake is None:
        return None
    handshake.session = session
    handshake.owner = owner
    return Response(b"", status=_SWITCHING_PROTOCOLS)


class WebSocket:
    """An open WebSocket. `messages` gives each as it begins to arrive, and whoever takes one calls `answered` for it.

    While no message is unanswered, the connection counts as idle, and may be closed to make room for another.
    """

    def __init__(
        self,
        receive: _Receive,
        send: _Send,
        new_upload: Callable[[], Upload],
        table: ConnectionTable,
        connection: socket.socket,
    ) -> None:
        self._receive = receive
        self._send = send
        self._new_upload = new_upload
        self._table = table
        self._connection = connection
        self._unanswered: set[Upload] = set()
        self._arrivals: MemoryObjectSendStream[Upload]
        self.messages: MemoryObjectReceiveStream[Upload]
        self._arrivals, self.messages = anyio.create_memory_object_stream[Upload](math.inf)
        self._close = frames.CloseConnection(CloseReason.NORMAL_CLOSURE)

    async def run(self, session: Session, owner: str, stopping: Callable[[], Awaitable[None]]) -> None:
        """The session is cancelled when the client leaves. Its `messages` end when the server is `stopping`."""
        self._table.mark_idle(self._connection)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, owner, tasks.cancel_scope)
                tasks.start_soon(self._ping)
                tasks.start_soon(self._end_when, stopping)
                await session(self)
                tasks.cancel_scope.cancel()
        finally:
            self._arrivals.close()
            self.messages.close()
            for message in self._unanswered:
                message.close()
        await self._send({"type": "websocket.send", "frames": [self._close]})

    async def send(self, texts: Sequence[bytes]) -> None:
        if texts:
            await self._send({"type": "websocket.send", "frames": [frames.TextMessage(t.decode()) for t in texts]})

    def answered(self, message: Upload) -> None:
        message.close()
        self._unanswered.discard(message)
        if not self._unanswered:
            self._table.mark_idle(self._connection)

    def end(self, code: CloseReason, reason: str) -> None:
        """Take no more messages. The socket is closed with this code once the session has returned."""
        self._close = frames.CloseConnection(code, reason)
        self._arrivals.close()

    async def _read(self, owner: str, session: anyio.CancelScope) -> None:
        """This never waits for the session, so it notices at once that the client has left."""
        message: Upload | None = None
        while (fragment := await self._receive())["type"] == "websocket.receive":
            if message is None:
                if len(self._unanswered) == _MOST_UNANSWERED:
                    self.end(CloseReason.POLICY_VIOLATION, f"more than {_MOST_UNANSWERED} messages are unanswered")
                    break
                message = self._begin(owner)
            message.add(fragment["bytes"], last=fragment["last"])
            if message.complete:
                if message in self._unanswered:
                    self._table.mark_busy(self._connection)
                message = None
        session.cancel()

    def _begin(self, owner: str) -> Upload:
        message = self._new_upload()
        message.accept(owner)
        if not self._unanswered:
            self._table.mark_uploading(self._connection)
        self._unanswered.add(message)
        with contextlib.suppress(anyio.ClosedResourceError):
            self._arrivals.send_nowait(message)
        return message

    async def _ping(self) -> None:
        while True:
            await anyio.sleep(_PING_SECONDS)
            await self._send({"type": "websocket.send", "frames": [frames.Ping()]})

    async def _end_when(self, stopping: Callable[[], Awaitable[None]]) -> None:
        await stopping()
        self.end(CloseReason.GOING_AWAY, "the server is stopping")
