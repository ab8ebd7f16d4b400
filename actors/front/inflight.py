"""A supervisor's unfinished jobs: what each has generated, and the channel that its events go to."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from msgspec.structs import replace

from actors.front.observer import Observer
from actors.protocol import Update
from runtime.errors import Fault
from runtime.request.events import Delta, Ending, Event, Failure, Finish, Usage
from runtime.request.job import Job
from runtime.status import Caller, RequestStatus

_ids = itertools.count()


@dataclass(eq=False)
class InflightRequest:
    """One request. Its channel is unbounded, so that a slow reader holds up nobody; a reply's length bounds it.

    `embedded` counts the tokens of its inputs that have ended.
    """

    caller: Caller
    channel: MemoryObjectSendStream[list[Event]]
    unfinished: set[int] = field(default_factory=set)
    embedded: int = 0
    arrived: float = field(default_factory=time.time)
    began: float = field(default_factory=time.perf_counter)

    def deliver(self, events: list[Event]) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            self.channel.send_nowait(events)


@dataclass(eq=False)
class InflightJob:
    """One job. `exposed` says that the engine may be working on it; `strikes` counts crashes since its last token."""

    id: int
    job: Job
    order: InflightRequest
    usage: Usage
    generated: list[int] = field(default_factory=list)
    slot: int | None = None
    sent: bool = False
    exposed: bool = False
    strikes: int = 0
    seated: float | None = None
    first_token: float | None = None
    last_token: float = 0.0

    def dispatch(self) -> Job:
        self.sent = self.exposed = True
        return replace(self.job, replay=self.generated) if self.generated else self.job


class InflightTable:
    def __init__(self, model: str, observer: Observer) -> None:
        self.tasks: dict[int, InflightJob] = {}
        self._model, self._observer = model, observer
        self._ended_in_slot: dict[int, RequestStatus] = {}
        self._in_slot: dict[int, InflightJob] = {}

    def open(
        self, jobs: Iterable[Job], caller: Caller
    ) -> tuple[InflightRequest, MemoryObjectReceiveStream[list[Event]]]:
        send, receive = anyio.create_memory_object_stream[list[Event]](math.inf)
        order = InflightRequest(caller, send)
        for job in jobs:
            task = InflightJob(next(_ids), job, order, Usage(prompt=len(job.tokens)))
            self.tasks[task.id] = task
            order.unfinished.add(task.id)
        return order, receive

    def fail(self, order: InflightRequest, failure: Failure) -> None:
        if order.unfinished:
            order.deliver([failure])
            for id in list(order.unfinished):
                self._close(self.tasks[id], failure.fault)

    def apply(self, update: Update) -> list[tuple[InflightRequest, Failure]]:
        """Pass an update's events on. Return the requests that failed, which have other jobs to be taken back."""
        for task in self._known(update.queued):
            task.exposed = False
        for task in self._known(update.seated):
            task.exposed, task.slot = True, update.seated[task.id]
            task.seated = task.seated or time.perf_counter()
            self._in_slot[task.slot] = task
        for slot in update.snapshot.slots:
            if slot.job in self.tasks:
                self.tasks[slot.job].usage = slot.usage
        failed = []
        for task in self._known(update.events):
            events = update.events[task.id]
            self._note_tokens(task, [event.token for event in events if isinstance(event, Delta)])
            if isinstance(last := events[-1], Failure):
                failed.append((task.order, last))
                events = events[:-1]
            task.order.deliver(events)
            if isinstance(last, Finish):
                task.usage = last.usage
                self._close(task, last.ending)
        return failed

    def engine_died(self) -> dict[int, int]:
        """Return the strikes of every job that the engine held."""
        held = [task for task in self.tasks.values() if task.sent]
        for task in held:
            task.strikes += task.exposed
            task.sent, task.exposed, task.slot = False, False, None
        self._in_slot.clear()
        return {task.id: task.strikes for task in held}

    def status(self, task: InflightJob, outcome: Ending | Fault | None = None) -> RequestStatus:
        return RequestStatus(
            job=task.id,
            model=self._model,
            caller=task.order.caller,
            params=task.job.params,
            stream=task.job.stream,
            arrived=task.order.arrived,
            ended=time.time() if outcome else None,
            slot=task.slot,
            usage=task.usage,
            queue_ms=task.seated and (task.seated - task.order.began) * 1000,
            first_token_ms=task.first_token and (task.first_token - task.order.began) * 1000,
            outcome=outcome,
        )

    def last_in(self, slot: int) -> RequestStatus | None:
        task = self._in_slot.get(slot)
        return self.status(task) if task else self._ended_in_slot.get(slot)

    def _known(self, ids: Iterable[int]) -> list[InflightJob]:
        """The engine reports on a cancelled job until it hears of that."""
        return [self.tasks[id] for id in ids if id in self.tasks]

    def _note_tokens(self, task: InflightJob, tokens: list[int]) -> None:
        if not tokens:
            return
        now = time.perf_counter()
        if task.first_token is None:
            task.first_token = now
        else:
            self._observer.tokens(self._model, len(tokens), now - task.last_token)
        task.generated += tokens
        task.last_token, task.strikes = now, 0

    def _close(self, task: InflightJob, outcome: Ending | Fault) -> None:
        del self.tasks[task.id]
        task.order.unfinished.remove(task.id)
        if not task.order.unfinished:
            task.order.channel.close()
        status = self.status(task, outcome)
        if task.slot is not None and self._in_slot.get(task.slot) is task:
            del self._in_slot[task.slot]
            self._ended_in_slot[task.slot] = status
        if task.job.embed:
            # A request may have thousands of inputs, and is reported once.
            task.order.embedded += task.usage.prompt
            if task.order.unfinished:
                return
            status = replace(status, usage=Usage(prompt=task.order.embedded))
        self._observer.finished(status)
