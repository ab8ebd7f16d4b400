"""An engine process, seen from the front."""

import contextlib
import math
import signal
import subprocess
from collections.abc import AsyncIterator

import anyio
import anyio.to_thread
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from actors.front.launch import launch
from actors.pipe import pack, receive_report
from actors.protocol import Command, Report


class EngineProcess:
    def __init__(self, process: subprocess.Popen[bytes], pipe: UNIXSocketStream) -> None:
        self._process, self._pipe = process, pipe
        self._reports = BufferedByteReceiveStream(pipe)
        self._post, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)

    @classmethod
    @contextlib.asynccontextmanager
    async def spawn(cls) -> AsyncIterator["EngineProcess"]:
        """Leaving the block kills the process, and waits until its memory is free for the next."""
        process, pipe = launch()
        try:
            engine = cls(process, await UNIXSocketStream.from_socket(pipe))
            async with engine._post, engine._unsent, engine._pipe, anyio.create_task_group() as tasks:
                tasks.start_soon(engine._write)
                yield engine
                tasks.cancel_scope.cancel()
        finally:
            process.kill()
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(process.wait)

    def send(self, command: Command) -> None:
        self._post.send_nowait(pack(command))

    async def receive(self) -> Report | None:
        """None once the engine has ended."""
        try:
            return await receive_report(self._reports)
        except (anyio.IncompleteRead, anyio.BrokenResourceError):
            await anyio.to_thread.run_sync(self._process.wait, abandon_on_cancel=True)
            return None

    def fate(self) -> str:
        status = self._process.returncode
        if status is None:
            return "stopped answering"
        return f"died: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"

    async def _write(self) -> None:
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            async for data in self._unsent:
                await self._pipe.send(data)
