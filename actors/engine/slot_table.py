"""The scheduler's side of its slots: whose request each one runs, and what it last offered."""

import time
from array import array
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream

from actors.engine.reporter import Reporter
from actors.engine.slot import Advanced, Message, Slot, SlotConfig, SlotOutput, Start, Stop
from runtime.cache.admission import Admission, Allocation, Wait
from runtime.cache.pool import Pool
from runtime.cache.sequence import KvSequence
from runtime.request.events import CacheReport, Usage
from runtime.request.job import Job
from runtime.speculation.drafting import NO_DRAFT, Draft
from runtime.status import SlotState, SlotStatus


@dataclass(eq=False)
class RunningJob:
    """A request in a slot. `passed` counts the prompt tokens that later arrivals were given since its last turn."""

    id: int
    job: Job
    sequence: KvSequence
    usage: Usage
    allocation: Allocation | None = None
    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    draft: Draft = NO_DRAFT
    cache: CacheReport = field(default_factory=CacheReport)
    passed: int = 0
    parked: bool = False

    @property
    def pending(self) -> int:
        return len(self.tokens) - len(self.sequence)

    @property
    def state(self) -> SlotState:
        return "parked" if self.parked else "generating" if self.usage.generated else "prefill"


class SlotTable:
    """`taken` maps slots to their requests, oldest first."""

    def __init__(self, pool: Pool, admission: Admission, reporter: Reporter, *, keep_idle: bool) -> None:
        self.taken: dict[int, RunningJob] = {}
        self.parkings = 0
        self._pool, self._admission, self._reporter, self._keep_idle = pool, admission, reporter, keep_idle
        self._inboxes: list[MemoryObjectSendStream[Message]] = []
        self._send_offer, self._offers = anyio.create_memory_object_stream[SlotOutput](len(pool.sequences))
        self._awake = 0
        self._last: dict[int, tuple[int, Usage]] = {}
        self._crowded = False

    def start(self, tasks: TaskGroup, config: SlotConfig) -> None:
        for sequence in self._pool.sequences:
            send, inbox = anyio.create_memory_object_stream[Message](1)
            self._inboxes.append(send)
            tasks.start_soon(Slot(sequence, config).run, inbox, self._send_offer)

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.close()

    def running(self) -> list[RunningJob]:
        return [seat for seat in self.taken.values() if seat.allocation and seat.allocation.met]

    def seat(self, id: int, slot: int, start: Start) -> None:
        self.taken[slot] = seat = RunningJob(
            id, start.job, self._pool.sequences[slot], Usage(prompt=len(start.job.tokens))
        )
        self.post(seat, start)

    def post(self, seat: RunningJob, message: Message) -> None:
        self._inboxes[seat.sequence.id].send_nowait(message)
        self._awake += 1

    async def gather(self) -> None:
        """Hear from every slot that was woken. Planning without one would split them into half-empty batches."""
        while self._awake:
            self._take(await self._offers.receive())
            while self._awake and self._offers.statistics().current_buffer_used:
                self._take(self._offers.receive_nowait())

    async def stop(self, ids: set[int]) -> None:
        for seat in self.taken.values():
            if seat.id in ids:
                self.post(seat, Stop())
        await self.gather()

    async def admit(self) -> None:
        """Give cells to the requests that wait for them, oldest first."""
        if self._crowded:
            return
        for seat in self.taken.values():
            if not seat.allocation or seat.allocation.met:
                continue
            outcome = self._admission.meet(seat.allocation)
            if outcome is Wait.ROOM:
                break
            if isinstance(outcome, CacheReport):
                seat.cache, seat.parked = outcome, False
                if not seat.job.embed:
                    self.post(seat, Advanced(outcome))
        await self.gather()

    def relieve(self) -> None:
        """The pool is full: evict an idle sequence, or else park the youngest request."""
        if (victim := self._pool.next_victim()) is not None:
            self._pool.evict(victim, urgent=True)
            return
        *older, youngest = self.running()
        assert older, "a request that runs alone fits the pool"
        self._reclaim(youngest)
        self._pool.evict(youngest.sequence, urgent=True)
        youngest.parked = True
        self.parkings += 1
        # Cells only come free when a request ends. Letting anyone in before that would park them again.
        self._crowded = True

    def status(self) -> list[SlotStatus]:
        slots = []
        for sequence in self._pool.sequences:
            state: SlotState = "idle"
            job, usage = self._last.get(sequence.id, (None, _NO_USAGE))
            if seat := self.taken.get(sequence.id):
                state, job, usage = seat.state, seat.id, seat.usage
            held, spans, begun = len(sequence), sequence.spans(), sequence in self._pool.running
            slots.append(
                SlotStatus(id=sequence.id, state=state, job=job, usage=usage, held=held, spans=spans, begun=begun)
            )
        return slots

    def _take(self, offer: SlotOutput) -> None:
        self._awake -= 1
        seat = self.taken[offer.slot]
        first = not seat.usage.generated
        seat.usage, seat.draft = offer.usage, offer.draft
        self._reporter.add(seat.id, offer.events, urgent=offer.tokens is None or (first and bool(offer.events)))
        if offer.tokens is None:
            self._vacate(seat)
            return
        seat.tokens = offer.tokens
        if offer.shifted:
            self._crowded = False
        if offer.shifted or not seat.allocation:
            self._reclaim(seat)

    def _reclaim(self, seat: RunningJob) -> None:
        if seat.allocation:
            self._admission.release(seat.allocation)
        seat.allocation = self._admission.open(seat.sequence, seat.job, seat.tokens)

    def _vacate(self, seat: RunningJob) -> None:
        sequence = seat.sequence
        del self.taken[sequence.id]
        self._last[sequence.id] = seat.id, seat.usage
        self._crowded = False
        sequence.last_used = time.monotonic()
        if seat.allocation:
            self._admission.release(seat.allocation)
        if seat.job.embed:
            self._pool.clear(sequence)
        elif not self._keep_idle:
            self._pool.evict(sequence, urgent=True)


_NO_USAGE = Usage()
