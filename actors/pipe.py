"""Messages on a byte stream: a length, then msgpack."""

import contextlib
import os
import queue
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import BinaryIO, TypeVar

import anyio.to_thread
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from actors.protocol import Command, Report

T = TypeVar("T")

_LENGTH = struct.Struct("<I")
_encoder = msgspec.msgpack.Encoder()
_commands: msgspec.msgpack.Decoder[Command] = msgspec.msgpack.Decoder(Command)
_reports: msgspec.msgpack.Decoder[Report] = msgspec.msgpack.Decoder(Report)


def pack(message: Command | Report) -> bytes:
    data = _encoder.encode(message)
    return _LENGTH.pack(len(data)) + data


async def receive_report(stream: BufferedByteReceiveStream) -> Report:
    """Raises anyio.IncompleteRead once the engine is gone."""
    [length] = _LENGTH.unpack(await stream.receive_exactly(_LENGTH.size))
    return _reports.decode(await stream.receive_exactly(length))


class EngineEnd:
    """The engine's end of the pipe, which is also the scheduler's mailbox.

    A thread reads it, because the scheduler is inside libllama most of the time and the process must not outlive the
    front even then.
    """

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._outgoing = outgoing
        self._mailbox: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=[incoming], daemon=True).start()

    def send(self, report: Report) -> None:
        try:
            self._outgoing.write(pack(report))
            self._outgoing.flush()
        except ConnectionError:
            os._exit(0)

    def first(self) -> Command | None:
        return self._mailbox.get()

    def take(self) -> list[Command]:
        commands = []
        while not self._mailbox.empty():
            if command := self._mailbox.get():
                commands.append(command)
        return commands

    async def wait(self, seconds: float | None) -> list[Command]:
        """Until a command comes, background work ends, or the time is up."""
        try:
            first = await anyio.to_thread.run_sync(self._mailbox.get, True, seconds)
        except queue.Empty:
            return []
        return [first, *self.take()] if first else self.take()

    def background(self, executor: Executor, work: Callable[[], T]) -> Future[T]:
        """Start the work now. A task would only start once the event loop runs, which may be a long decode away."""
        future = executor.submit(work)
        future.add_done_callback(lambda _: self._mailbox.put(None))
        return future

    def _read(self, incoming: BinaryIO) -> None:
        with contextlib.suppress(ConnectionError):
            while len(prefix := incoming.read(_LENGTH.size)) == _LENGTH.size:
                [length] = _LENGTH.unpack(prefix)
                if len(data := incoming.read(length)) < length:
                    break
                self._mailbox.put(_commands.decode(data))
        os._exit(0)
