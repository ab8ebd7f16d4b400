"""Requests that wait for their model to load. No supervisor has them yet."""

import contextlib
import time
from collections.abc import Callable, Iterator

import anyio
from msgspec.structs import replace

from actors.front.engine.inflight import job_ids
from runtime.errors import Fault, RequestError
from runtime.request.params import SamplingParams
from runtime.status import Caller, RequestStatus


class WaitingTable:
    """`finished` hears of the requests that end here."""

    def __init__(self, finished: Callable[[RequestStatus], None]) -> None:
        self._finished = finished
        self._waiting: dict[int, tuple[RequestStatus, anyio.CancelScope]] = {}

    def requests(self, model: str) -> list[RequestStatus]:
        return [status for status, _ in self._waiting.values() if status.model == model]

    def cancel(self, job: int) -> None:
        self._waiting[job][1].cancel()

    @contextlib.contextmanager
    def listed(self, model: str, caller: Caller) -> Iterator[int]:
        """Give the number that it is listed under. Raises RequestError if the request is cancelled meanwhile."""
        status = RequestStatus(
            job=next(job_ids), model=model, caller=caller, params=SamplingParams(), stream=False, arrived=time.time()
        )
        cancelled = RequestError("the request was cancelled", fault=Fault.CANCELLED)
        try:
            with anyio.CancelScope() as scope:
                self._waiting[status.job] = status, scope
                yield status.job
            if scope.cancel_called:
                raise cancelled
        except BaseException as error:
            # Anything else is the client's going away.
            ending = error if isinstance(error, RequestError) else cancelled
            self._finished(replace(status, ended=time.time(), outcome=ending.fault, cause=ending.message))
            raise
        finally:
            del self._waiting[status.job]
