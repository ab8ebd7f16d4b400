"""A child process as the front sees it: starting it, talking to it, and replacing it when it dies."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, NoReturn, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from actors.front.message_pipe import MessagePipe
from actors.pipe import decode_report
from actors.protocol import Command, LoadError, LoadModel, Report
from runtime.children.launch import DOWNLOADER, ENCODER, ENGINE, launch
from runtime.children.wire import pickled
from runtime.errors import ModelChanged, StartupError
from runtime.models.orders import Fetch, MeasureModel
from runtime.request.encoding import EncoderCommand
from runtime.scheduling.recovery import restart_delay

T = TypeVar("T")

# A process that is stuck in a read from a dead disk does not even die.
_DYING_SECONDS = 30.0
_DESCRIPTIONS = {ENGINE: "an engine process", ENCODER: "an encoder process"}


class ChildProcess:
    def __init__(self, process: subprocess.Popen[bytes], pipe: MessagePipe) -> None:
        self._process = process
        self._pipe = pipe

    @classmethod
    @contextlib.asynccontextmanager
    async def spawn(
        cls, module: str, first_command: LoadModel | Fetch | MeasureModel, forks: socket.socket | None = None
    ) -> AsyncIterator["ChildProcess"]:
        """Start a child. A model's children are given `forks`, the socket on which they ask for workers.

        Leaving the block ends the process, and waits until its memory is free for the next.
        """
        process, pipe = launch(module)
        try:
            if forks:
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(pipe, [b"\0"], [forks.fileno()])
            child = cls(process, MessagePipe(pipe))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(child._pipe.send_backlog)
                child.send(first_command)
                yield child
                tasks.cancel_scope.cancel()
        finally:
            pipe.close()
            if module == DOWNLOADER:
                # Now that its pipe is closed, it removes its partial files and exits.
                await _wait_for_exit(process)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await _wait_for_exit(process)

    def send(self, command: Command | EncoderCommand | Fetch | MeasureModel) -> None:
        """Queue a command. This never waits, even for a child that has stopped reading."""
        self._pipe.send(pickled(command))

    async def receive(self) -> Report | None:
        """Return the next report of an engine or a fork server, or None once the process has ended."""
        return await self.receive_with(decode_report)

    async def receive_with(self, decode: Callable[[bytes], T]) -> T | None:
        """As `receive`, for a child that has reports of its own."""
        message = await self._pipe.receive()
        if message is None:
            await anyio.to_thread.run_sync(self._process.wait, abandon_on_cancel=True)
            return None
        return decode(message)

    @property
    def was_killed(self) -> bool:
        """Whether a signal from outside ended it, as opposed to a fault of its own."""
        return self._process.returncode in (-signal.SIGKILL, -signal.SIGTERM)

    def fate(self) -> str:
        """Say what became of the process, in words that can follow its name."""
        status = self._process.returncode
        if status is None:
            return "stopped answering"
        return f"died: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"


class Exit(NamedTuple):
    """Why a child ended or was given up, and whether it had reported ready before that."""

    error: LoadError
    was_ready: bool


async def keep_running(
    module: str,
    load: Callable[[], LoadModel],
    forks: socket.socket,
    attend: Callable[[ChildProcess], Awaitable[Exit]],
    recover: Callable[[str, int], None],
) -> NoReturn:
    """Run one of a model's children, and start another whenever it ends, until this is cancelled.

    `attend` reads one process's reports, and returns when that has ended or hangs. `recover` is called before each
    restart, with the cause and the number of processes that have ended since one was last ready, that one included.
    It may raise StartupError to give up.

    Raises StartupError if the first process never gets ready, and ModelChanged if any finds that the files changed.
    """
    deaths = 0
    while True:
        try:
            async with ChildProcess.spawn(module, load(), forks) as child:
                error, was_ready = await attend(child)
        except OSError as failure:
            error, was_ready = LoadError(cannot_start(module, failure)), False
        # A child that ends while its model is being stopped has not failed.
        await anyio.lowlevel.checkpoint_if_cancelled()
        if error.changed:
            raise ModelChanged(error.message)
        is_first = deaths == 0
        if is_first and not was_ready:
            raise StartupError(error.message)
        deaths = 1 if was_ready else deaths + 1
        recover(error.message, deaths)
        await anyio.sleep(restart_delay(deaths))


def cannot_start(module: str, error: OSError) -> str:
    return f"cannot start {_DESCRIPTIONS.get(module, 'a process')}: {error.strerror}"


async def _wait_for_exit(process: subprocess.Popen[bytes]) -> None:
    with anyio.CancelScope(shield=True), contextlib.suppress(subprocess.TimeoutExpired):
        await anyio.to_thread.run_sync(process.wait, _DYING_SECONDS)
