"""An engine process, seen from the front."""

import contextlib
import math
import os
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from actors.messages import Command, Report
from actors.pipe import pack, receive_report

_PACKAGES = str(Path(__file__).parents[1])


class EngineProcess:
    def __init__(self, process: Process) -> None:
        assert process.stdout
        self._process = process
        self._reports = BufferedByteReceiveStream(process.stdout)
        self._post, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)

    @classmethod
    @contextlib.asynccontextmanager
    async def spawn(cls) -> AsyncIterator["EngineProcess"]:
        """Leaving the block kills the process."""
        # With -P, an api/ or runtime/ in the user's working directory cannot shadow ours.
        command = [sys.executable, "-P", "-m", "actors.engine"]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [_PACKAGES, os.environ.get("PYTHONPATH")]))}
        # Its own session keeps a terminal's Ctrl-C from it.
        process = await anyio.open_process(command, stderr=None, env=env, start_new_session=True)
        engine = cls(process)
        async with engine._post, engine._unsent, process, anyio.create_task_group() as tasks:
            tasks.start_soon(engine._write)
            try:
                yield engine
            finally:
                # `process.kill` would reap one that has just ended, and asyncio then logs that it has lost a child.
                with contextlib.suppress(ProcessLookupError):
                    if process.returncode is None:
                        os.kill(process.pid, signal.SIGKILL)
                tasks.cancel_scope.cancel()

    def send(self, command: Command) -> None:
        self._post.send_nowait(pack(command))

    async def receive(self) -> Report | None:
        """None once the engine has ended."""
        try:
            return await receive_report(self._reports)
        except (anyio.IncompleteRead, anyio.BrokenResourceError):
            await self._process.wait()
            return None

    def fate(self) -> str:
        status = self._process.returncode
        if status is None:
            return "stopped answering"
        return f"died: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"

    async def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            async for data in self._unsent:
                await self._process.stdin.send(data)
