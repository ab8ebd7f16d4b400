"""Downloads and conversions run in a child process, which takes their memory and their crashes with it."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import msgspec
import structlog

from runtime.children.launch import PREPARER, launch
from runtime.children.wire import pickled, read_all
from runtime.errors import StartupError
from runtime.models.orders import Order, Outcome

_log = structlog.get_logger()


class Stopped(Exception):
    """Nobody wants the model any more. This is not a StartupError, so that callers do not try a fallback."""


class _Children:
    """The children that are running for one `stopping_children` block. Any thread may stop them."""

    def __init__(self) -> None:
        self.stopped = False
        self._pipes: set[socket.socket] = set()
        self._lock = threading.Lock()

    def add(self, pipe: socket.socket) -> None:
        with self._lock:
            self._pipes.add(pipe)
            if self.stopped:
                _tell_to_stop(pipe)

    def discard(self, pipe: socket.socket) -> None:
        with self._lock:
            self._pipes.discard(pipe)

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            for pipe in self._pipes:
                _tell_to_stop(pipe)


def _tell_to_stop(pipe: socket.socket) -> None:
    """The child stops when it reads the end of its pipe. It may have exited already."""
    with contextlib.suppress(OSError):
        pipe.shutdown(socket.SHUT_WR)


_children: ContextVar[_Children] = ContextVar("children")


@contextlib.contextmanager
def stopping_children() -> Iterator[None]:
    """When the block ends, stop every download or conversion that it began, also in threads that have its context."""
    children = _Children()
    token = _children.set(children)
    try:
        yield
    finally:
        _children.reset(token)
        children.stop()


def delegate(order: Order) -> Path:
    """Have a child carry out the order, and return the file that it made."""
    children = _children.get(_Children())
    process, pipe = launch(PREPARER)
    with pipe, pipe.makefile("rb") as reports:
        try:
            with contextlib.suppress(ConnectionError):
                pipe.sendall(pickled(order))
            children.add(pipe)
            answers = list(read_all(reports))
        finally:
            children.discard(pipe)
            # After a Ctrl-C too, the child has removed its partial files before this process goes on.
            _tell_to_stop(pipe)
            process.wait()
    if children.stopped:
        raise Stopped
    if not answers:
        raise StartupError(f"the process that prepares the model ended with status {process.returncode}")
    outcome = msgspec.msgpack.decode(answers[0], type=Outcome)
    for warning in outcome.warnings:
        _log.warning(warning)
    if outcome.path is None:
        raise StartupError(outcome.error)
    return Path(outcome.path)
