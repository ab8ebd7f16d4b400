"""Fetches the embeddings that an engine asks for."""

from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from actors.front.engine.inflight import InflightRequest
from actors.protocol import Encoded
from runtime.errors import RequestError
from runtime.request.events import Failure
from runtime.request.media import MediaSource


class MediaRelay:
    """Lasts as long as one engine process. The next asks again for what it needs."""

    def __init__(
        self, tasks: TaskGroup, send: Callable[[Encoded], None], fail: Callable[[InflightRequest, Failure], None]
    ) -> None:
        self._tasks, self._send, self._fail = tasks, send, fail
        self._fetches: dict[anyio.CancelScope, InflightRequest] = {}

    def fetch(self, id: int, key: bytes, request: InflightRequest, source: MediaSource) -> None:
        async def run() -> None:
            try:
                with scope:
                    self._send(Encoded(id, key, await source(key)))
            except RequestError as error:
                self._fail(request, Failure.of(error))
            finally:
                del self._fetches[scope]

        self._fetches[scope := anyio.CancelScope()] = request
        self._tasks.start_soon(run)

    def drop(self, request: InflightRequest) -> None:
        for scope, owner in self._fetches.items():
            if owner is request:
                scope.cancel()
