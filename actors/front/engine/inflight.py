"""A supervisor's unfinished jobs: what each has generated, and the channel that its events go to."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from msgspec.structs import replace

from actors.front.engine.observer import Counts, Observer
from actors.protocol import Update
from runtime.errors import Fault
from runtime.request.events import Delta, Ending, Event, Failure, Finish, PromptProbs, Usage
from runtime.request.job import Job
from runtime.request.timing import Stopwatch
from runtime.status import Caller, RequestStatus

Channel = MemoryObjectReceiveStream[list[Event]]

job_ids = itertools.count()
# The server that ends such a job counts all of its usage.
HANDED_OVER = Failure(Fault.CANCELLED, "the server is stopping, and the next one goes on with it")


@dataclass(eq=False)
class InflightRequest:
    """Its channel is unbounded, so that a slow reader holds up nobody; a reply's length bounds it.

    `ended` is called when the engine is done with it. `embedded` sums the usage of its inputs that have ended.
    `used` and `endings` are of the jobs that have ended, and `last` is the last of all, once there is one.
    """

    table: "InflightTable"
    model: str  # the name that it asked for
    caller: Caller
    channel: MemoryObjectSendStream[list[Event]]
    ended: Callable[[], None]
    unfinished: set[int] = field(default_factory=set)
    embedded: Usage = field(default_factory=Usage)
    arrived: float = field(default_factory=time.time)
    began: float = field(default_factory=time.perf_counter)
    used: Counts = field(default_factory=Counts)
    endings: list[Ending | Fault] = field(default_factory=list)
    last: tuple[RequestStatus, Stopwatch] | None = None

    def slowest(self) -> tuple[RequestStatus, Stopwatch]:
        """Return the job that ended last. Until then, return the oldest unfinished one."""
        if self.last:
            return self.last
        entry = self.table.jobs[min(self.unfinished)]
        return self.table.status(entry), entry.stopwatch()

    def backdate(self, seconds: float) -> None:
        """Count an earlier wait as time in the queue."""
        self.arrived -= seconds
        self.began -= seconds

    def deliver(self, events: list[Event]) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            self.channel.send_nowait(events)


@dataclass(eq=False)
class InflightJob:
    """An unfinished job, with all that is needed to replay it in another engine."""

    id: int
    job: Job
    request: InflightRequest
    usage: Usage  # the most that any engine has reported for it
    timed: Stopwatch  # its time before the present engine got it
    reported: Stopwatch | None = None  # its time in the present engine
    generated: list[int] = field(default_factory=list)
    scored: int = 0  # the prompt tokens whose probabilities the client has been sent
    charged: int = 0  # the tokens that its key's quota has been charged so far
    slot: int | None = None
    sent: bool = False  # whether the present engine has it
    may_be_running: bool = False  # whether that engine may be working on it, so that a crash could be its fault
    strikes: int = 0  # the crashes while it may have been running, since its last token
    started: float | None = None
    first_token: float | None = None
    last_token: float = 0.0

    def stopwatch(self) -> Stopwatch:
        return self.timed.followed_by(self.reported)

    def note_usage(self, usage: Usage) -> None:
        """Keep the larger usage. After a crash the next engine counts from 0, but the earlier work was still done."""
        if (usage.processed, usage.generated) >= (self.usage.processed, self.usage.generated):
            self.usage = usage

    def dispatch(self) -> Job:
        """Mark the job as sent, and return it with the tokens to replay and without the scores that the client has."""
        self.sent = self.may_be_running = True
        self.timed.switch("slot")
        if not (self.generated or self.scored):
            return self.job
        replay = (*self.job.replay, *self.generated)
        return replace(self.job, replay=replay, unscored=self.job.unscored - self.scored)


class InflightTable:
    def __init__(self, model: str, observer: Observer) -> None:
        self.jobs: dict[int, InflightJob] = {}
        self._model, self._observer = model, observer
        self._ended_in_slot: dict[int, RequestStatus] = {}
        self._in_slot: dict[int, InflightJob] = {}
        self._restarting = False

    def open(
        self, jobs: Iterable[Job], caller: Caller, ended: Callable[[], None], model: str = ""
    ) -> tuple[InflightRequest, Channel]:
        send, receive = anyio.create_memory_object_stream[list[Event]](math.inf)
        request = InflightRequest(self, model or self._model, caller, send, ended)
        for job in jobs:
            stopwatch = Stopwatch.start("restart" if self._restarting else "slot", request.began)
            entry = InflightJob(next(job_ids), job, request, Usage(prompt=len(job.tokens)), stopwatch)
            self.jobs[entry.id] = entry
            request.unfinished.add(entry.id)
            self._charge(entry, entry.usage.prompt)
        return request, receive

    def requests(self) -> set[InflightRequest]:
        return {entry.request for entry in self.jobs.values()}

    def fail(self, request: InflightRequest, failure: Failure) -> None:
        if request.unfinished:
            request.deliver([failure])
            for id in list(request.unfinished):
                self._close(self.jobs[id], failure)

    def apply(self, update: Update) -> list[tuple[InflightRequest, Failure]]:
        """Pass an update's events on. Return the requests that failed, which have other jobs to be taken back."""
        self._restarting = False
        self._note_places(update)
        return self._pass_events(update)

    def _note_places(self, update: Update) -> None:
        for entry in self._known(update.queued):
            if entry.slot is not None and self._in_slot.get(entry.slot) is entry:
                self._ended_in_slot.pop(entry.slot, None)
                del self._in_slot[entry.slot]
            entry.may_be_running, entry.slot = False, None
        for entry in self._known(update.started):
            entry.may_be_running, entry.slot = True, update.started[entry.id]
            entry.started = entry.started or time.perf_counter()
            self._in_slot[entry.slot] = entry
        for slot in update.snapshot.slots:
            # A slot goes on naming a job that was set aside, and that may be running in another by now.
            if slot.job in self.jobs and (entry := self.jobs[slot.job]).slot == slot.id:
                entry.note_usage(slot.usage)
        for entry in self._known(update.stopwatches):
            entry.reported = update.stopwatches[entry.id]

    def _pass_events(self, update: Update) -> list[tuple[InflightRequest, Failure]]:
        failed = []
        for entry in self._known(update.events):
            events = update.events[entry.id]
            self._note_tokens(entry, [event.token for event in events if isinstance(event, Delta)])
            if entry.job.unscored:
                entry.scored += sum(len(event.probs) for event in events if isinstance(event, PromptProbs))
            if isinstance(last := events[-1], Failure):
                failed.append((entry.request, last))
                events = events[:-1]
            entry.request.deliver(events)
            if isinstance(last, Finish):
                entry.usage = last.usage
                self._close(entry, last.ending)
        return failed

    def engine_died(self) -> dict[int, int]:
        """Return the strikes of every job that the engine held."""
        sent = [entry for entry in self.jobs.values() if entry.sent]
        for entry in sent:
            entry.strikes += entry.may_be_running
            entry.sent, entry.may_be_running, entry.slot = False, False, None
            entry.timed, entry.reported = entry.stopwatch(), None
            entry.timed.switch("restart")
        self._in_slot.clear()
        self._restarting = True
        return {entry.id: entry.strikes for entry in sent}

    def status(self, entry: InflightJob, outcome: Ending | Failure | None = None) -> RequestStatus:
        began = entry.request.began
        return RequestStatus(
            job=entry.id,
            model=entry.request.model,
            caller=entry.request.caller,
            params=entry.job.params,
            stream=entry.job.stream,
            backfill=entry.job.share.backfill,
            arrived=entry.request.arrived,
            ended=time.time() if outcome else None,
            slot=entry.slot,
            usage=entry.usage,
            queue_ms=entry.started and (entry.started - began) * 1000,
            first_token_ms=entry.first_token and (entry.first_token - began) * 1000,
            outcome=outcome.fault if isinstance(outcome, Failure) else outcome,
            cause=outcome.message if isinstance(outcome, Failure) else None,
        )

    def last_in(self, slot: int) -> RequestStatus | None:
        entry = self._in_slot.get(slot)
        return self.status(entry) if entry else self._ended_in_slot.get(slot)

    def _known(self, ids: Iterable[int]) -> list[InflightJob]:
        """Return the jobs that are still unfinished. The engine reports on a cancelled job until the cancel arrives."""
        return [self.jobs[id] for id in ids if id in self.jobs]

    def _note_tokens(self, entry: InflightJob, tokens: list[int]) -> None:
        if not tokens:
            return
        now = time.perf_counter()
        if entry.first_token is None:
            entry.first_token = now
        else:
            self._observer.tokens(entry.request.model, len(tokens), now - entry.last_token)
        entry.generated += tokens
        entry.last_token, entry.strikes = now, 0
        self._charge(entry, entry.usage.prompt - entry.usage.cache.tokens + len(entry.generated))

    def _charge(self, entry: InflightJob, total: int) -> None:
        self._observer.charge(entry.request.caller, total - entry.charged)
        entry.charged = total

    def _settle(self, entry: InflightJob) -> None:
        """Charge an ended job's key for what was really computed, and record that usage."""
        usage, request = entry.usage, entry.request
        self._charge(entry, usage.processed - usage.cache.tokens + usage.generated)
        counts = Counts(int(not request.unfinished), usage.processed, usage.cache.tokens, usage.generated)
        request.used = request.used.plus(counts)
        self._observer.used(request.model, request.caller, counts)

    def _close(self, entry: InflightJob, outcome: Ending | Failure) -> None:
        request = entry.request
        del self.jobs[entry.id]
        request.unfinished.remove(entry.id)
        if outcome is not HANDED_OVER:
            self._settle(entry)
        status = self.status(entry, outcome)
        request.endings.append(outcome.fault if isinstance(outcome, Failure) else outcome)
        if entry.slot is not None and self._in_slot.get(entry.slot) is entry:
            del self._in_slot[entry.slot]
            self._ended_in_slot[entry.slot] = status
        if entry.job.embed:
            # A request may have thousands of inputs, and is reported once.
            request.embedded = Usage(
                prompt=request.embedded.prompt + entry.usage.prompt,
                processed=request.embedded.processed + entry.usage.processed,
            )
            if request.unfinished:
                return
            status = replace(status, usage=request.embedded)
        if not request.unfinished:
            request.last = status, entry.stopwatch()
            request.channel.close()
            request.ended()
        self._observer.finished(status)
