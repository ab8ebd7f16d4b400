"""The front's end of a child's pipe. The format is in `runtime/children/wire.py`.

It uses the socket itself, since anyio's streams take a turn of the event loop for every call, and each request makes
several.
"""

import socket
from collections import deque

import anyio

from runtime.children.wire import LENGTH

_READ_BYTES = 64 << 10


class MessagePipe:
    """A task must run `send_backlog`, and be cancelled before the socket is closed."""

    def __init__(self, pipe: socket.socket) -> None:
        pipe.setblocking(False)
        self._socket = pipe
        self._received = bytearray()
        self._backlog: deque[memoryview] = deque()
        self._blocked = anyio.Event()

    def send(self, data: bytes) -> None:
        """Never waits: what the socket does not take now is sent later. A child that has ended gets nothing."""
        self._backlog.append(memoryview(data))
        if not self._blocked.is_set() and not self._flush():
            self._blocked.set()

    async def send_backlog(self) -> None:
        while True:
            await self._blocked.wait()
            await anyio.wait_writable(self._socket)
            if self._flush():
                self._blocked = anyio.Event()

    async def receive(self) -> bytes | None:
        """Return the next message, or None once the child has closed its end."""
        while (message := self._take_message()) is None:
            await anyio.wait_readable(self._socket)
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                continue
            except OSError:
                return None
            if not data:
                return None
            self._received += data
        return message

    def _flush(self) -> bool:
        """Send as much as the socket takes, and return whether that was all."""
        backlog = self._backlog
        try:
            while backlog:
                backlog[0] = backlog[0][self._socket.send(backlog[0]) :]
                if not backlog[0]:
                    backlog.popleft()
        except BlockingIOError:
            return False
        except OSError:
            backlog.clear()
        return True

    def _take_message(self) -> bytes | None:
        received = self._received
        if len(received) < LENGTH.size:
            return None
        end = LENGTH.size + LENGTH.unpack_from(received)[0]
        if len(received) < end:
            return None
        message = bytes(memoryview(received)[LENGTH.size : end])
        del received[:end]
        return message
