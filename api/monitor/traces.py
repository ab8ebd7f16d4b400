"""One request's way through the server, from its first byte to its last, and the answer to "why was it slow?"."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from actors.front.engine.inflight import InflightRequest
from actors.front.engine.observer import Counts
from api.monitor.requests import RequestView
from runtime.errors import Fault
from runtime.request.events import Ending
from runtime.request.timing import CAUSES, BatchSums, Cause, Stopwatch
from runtime.status import Caller, RequestStatus

RECENT_TRACES = 1024


class BatchMeans(Struct, frozen=True):
    """Means over the `count` batches that a request was in. `depth` is the cells that their tokens attended to."""

    count: int
    requests: float
    tokens: float
    depth: float


class TraceView(Struct, frozen=True, kw_only=True):
    """A request's time by cause, in milliseconds. `cause` is where its time goes now, and None once it has ended."""

    id: str
    route: str
    model: str
    key: str
    arrived: float
    total_ms: float
    outcome: str | None
    cause: Cause | None
    causes: dict[Cause, float]
    batches: dict[Cause, BatchMeans]
    job: RequestView | None


@dataclass(eq=False, slots=True)
class Trace:
    """A request with several jobs is timed by the one that ends last, since that is the one that it waited for.

    `parent` has the headers by which the client placed the request in a trace of its own. For `backfill`, they are
    those of the request that stored the work.
    """

    caller: Caller
    model: str
    stopwatch: Stopwatch
    arrived: float
    parent: dict[str, str]
    backfill: bool
    jobs: list[range] = field(default_factory=list)
    last_job: RequestStatus | None = None
    used: Counts = Counts()  # noqa: RUF009
    endings: tuple[Ending | Fault, ...] = ()
    outcome: Ending | Fault | None = None
    ended: bool = False
    holders: int = 0  # it ends when the last of them lets go
    _inflight: InflightRequest | None = None
    _sending: bool = False

    def listed_as(self, job: int) -> None:
        """/requests shows it under this number, though it has no job."""
        self.jobs.append(range(job, job + 1))

    def submitted(self, inflight: InflightRequest) -> None:
        """A reply that is made in stages submits again."""
        self.caller = inflight.caller
        self.jobs.append(range(min(inflight.unfinished), max(inflight.unfinished) + 1))
        self.last_job = self.outcome = None
        self._inflight = inflight

    def generated(self) -> None:
        """Its jobs have ended. What remains is to get the reply to the client."""
        assert self._inflight
        self.last_job, self.stopwatch = self.progress()
        self.used = self.used.plus(self._inflight.used)
        self.endings = tuple(self._inflight.endings)
        self.outcome = self.last_job.outcome if self.last_job else None
        self._inflight = None
        self.stopwatch.switch("reader" if self._sending else "replying")

    def sending(self, sending: bool) -> None:
        """A write to the client begins or ends. The engine never waits for one, so it counts only after the jobs."""
        self._sending = sending
        if self.last_job:
            self.stopwatch.switch("reader" if sending else "replying")

    def progress(self) -> tuple[RequestStatus | None, Stopwatch]:
        """Return the job that it is timed by, and a copy of its stopwatch."""
        if not self._inflight:
            return self.last_job, self.stopwatch.followed_by(None)
        status, stopwatch = self._inflight.slowest()
        return status, self.stopwatch.followed_by(stopwatch)


class Traces:
    """The traces of the running requests, and of the last ones that ended. `ended` hears of each that ends."""

    def __init__(self, ended: Callable[[Trace], None]) -> None:
        self._ended = ended
        self._running: dict[Trace, None] = {}
        self._recent: deque[Trace] = deque(maxlen=RECENT_TRACES)

    def __iter__(self) -> Iterator[Trace]:
        yield from self._running
        yield from self._recent

    def begin(self, caller: Caller, model: str, began: float, parent: dict[str, str], backfill: bool) -> Trace:
        arrived = time.time() - (time.perf_counter() - began)
        trace = Trace(caller, model, Stopwatch.start("reading", began), arrived, parent, backfill)
        self._running[trace] = None
        return trace

    def release(self, trace: Trace) -> None:
        trace.holders -= 1
        if not trace.holders:
            self._end(trace)

    def _end(self, trace: Trace) -> None:
        trace.stopwatch.run_until(time.perf_counter())
        # With no outcome by now, its client left before it had a job.
        trace.outcome = trace.outcome or Fault.CANCELLED
        trace.ended = True
        del self._running[trace]
        self._recent.append(trace)
        self._ended(trace)


def trace_view(trace: Trace, stopwatch: Stopwatch, job: RequestView | None) -> TraceView:
    if not trace.ended:
        stopwatch.run_until(time.perf_counter())
    spent = stopwatch.spent
    return TraceView(
        id=trace.caller.id,
        route=trace.caller.route,
        model=trace.model,
        key=trace.caller.key,
        arrived=round(trace.arrived, 3),
        total_ms=round((stopwatch.since - stopwatch.began) * 1000, 3),
        outcome=trace.outcome and trace.outcome.value,
        cause=None if trace.ended else stopwatch.cause,
        causes={cause: round(spent[cause].seconds * 1000, 3) for cause in CAUSES if cause in spent},
        batches={cause: batch_means(sums) for cause, sums in stopwatch.batches.items()},
        job=job,
    )


def batch_means(sums: BatchSums) -> BatchMeans:
    requests, tokens, depth = (round(total / sums.count, 1) for total in (sums.requests, sums.tokens, sums.depth))
    return BatchMeans(sums.count, requests, tokens, depth)
