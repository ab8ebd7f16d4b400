"""Named streams whose reply has not begun, mostly because their model is loading."""

import contextlib
from collections.abc import Iterator

import anyio

from runtime.errors import Fault, RequestError


class Opening:
    """Its request goes on without its client until `over` is set. It loses its `name` to a later request."""

    def __init__(self, name: str) -> None:
        self.name: str | None = name
        self.over = anyio.Event()
        self.scope = anyio.CancelScope()


class Openings:
    """Beyond the `most`, one lasts only as long as its client: nothing else bounds those that have been left."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._openings: dict[tuple[str, str], Opening] = {}

    def has(self, owner: str, name: str) -> bool:
        return (owner, name) in self._openings

    def cancel(self, owner: str, name: str) -> None:
        if opening := self._openings.get((owner, name)):
            opening.scope.cancel()

    @contextlib.contextmanager
    def listed(self, owner: str, name: str) -> Iterator[Opening]:
        """Raises RequestError if the stream is stopped meanwhile."""
        if replaced := self._openings.get((owner, name)):
            replaced.name = None
            replaced.over.set()
        opening = self._openings[owner, name] = Opening(name)
        if len(self._openings) > self.most:
            opening.over.set()
        try:
            with opening.scope:
                yield opening
            if opening.scope.cancelled_caught:
                raise RequestError("the request was cancelled", fault=Fault.CANCELLED)
        finally:
            opening.over.set()
            if opening.name:
                del self._openings[owner, name]
