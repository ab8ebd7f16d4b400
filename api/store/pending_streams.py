"""Named streams whose reply has not begun, mostly because their model is loading."""

import contextlib
from collections.abc import Iterator

import anyio

from runtime.errors import Fault, RequestError


class PendingStream:
    """A named stream whose reply has not begun. Until `over` is set, it goes on even if its client leaves.

    `name` becomes None if a later request takes the same name.
    """

    def __init__(self, name: str) -> None:
        self.name: str | None = name
        self.over = anyio.Event()
        self.scope = anyio.CancelScope()


class PendingStreams:
    """Only the first `most` outlive their clients, since nothing else would bound the abandoned ones."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._pending_streams: dict[tuple[str, str], PendingStream] = {}

    def has(self, owner: str, name: str) -> bool:
        return (owner, name) in self._pending_streams

    def cancel(self, owner: str, name: str) -> None:
        if pending_stream := self._pending_streams.get((owner, name)):
            pending_stream.scope.cancel()

    @contextlib.contextmanager
    def listed(self, owner: str, name: str) -> Iterator[PendingStream]:
        """Raises RequestError if the stream is stopped meanwhile."""
        if replaced := self._pending_streams.get((owner, name)):
            replaced.name = None
            replaced.over.set()
        pending_stream = self._pending_streams[owner, name] = PendingStream(name)
        if len(self._pending_streams) > self.most:
            pending_stream.over.set()
        try:
            with pending_stream.scope:
                yield pending_stream
            if pending_stream.scope.cancelled_caught:
                raise RequestError("the request was cancelled", fault=Fault.CANCELLED)
        finally:
            pending_stream.over.set()
            if pending_stream.name:
                del self._pending_streams[owner, name]
