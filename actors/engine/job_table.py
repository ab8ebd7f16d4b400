"""The scheduler's record of its jobs, kept in step with what their slots answer."""

from array import array
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from actors.engine.reporter import Reporter
from actors.engine.slot import Slot
from actors.engine.slot_messages import (
    Admitted,
    Resume,
    SlotMessage,
    SlotOutput,
    Start,
    Stop,
    StopReasoning,
    Supply,
    Suspend,
    Suspended,
)
from actors.protocol import Encoded
from runtime.cache.admission import Admission, Allocation, WaitCause
from runtime.cache.entry import PrefixKey
from runtime.cache.pool import Pool
from runtime.cache.sequence import SequenceView
from runtime.request.events import CacheReport, Ending, Failure, Finish, begins_call
from runtime.request.job import Job
from runtime.request.timing import Cause
from runtime.scheduling.plan import Batch, BatchKind, StepPlan
from runtime.scheduling.queue import JobQueue
from runtime.scheduling.state import RUNNING, JobState, ScheduledJob
from runtime.status import NextTurnState, SlotState, SlotStatus

_WAITS: dict[WaitCause, Cause] = {
    WaitCause.ROOM: "cells",
    WaitCause.LEADER: "prefix",
    WaitCause.STORE: "cache",
    WaitCause.LOADING: "cache",
}
_READY = (JobState.PREFILL, JobState.DECODE)


class JobTable:
    """Holds the queued jobs and the `active` ones, which are by slot and oldest first. It carries out plans.

    `crowded` says that a job was parked for lack of cells, and that none have come free since.
    """

    def __init__(self, slots: Sequence[Slot], pool: Pool, admission: Admission, reporter: Reporter) -> None:
        self.queue = JobQueue()
        self.active: dict[int, ScheduledJob] = {}
        self.crowded = False
        self.parkings = self.preemptions = 0
        self._slots, self._pool, self._admission, self._reporter = slots, pool, admission, reporter
        self._allocations: dict[int, Allocation] = {}
        self._last_jobs: dict[int, int] = {}
        self._suspended: dict[int, Suspended] = {}

    def enqueue(self, id: int, job: Job, *, first: bool = False) -> None:
        self.queue.add(ScheduledJob(id, job, PrefixKey.of(job)), first=first)
        self._reporter.queued.append(id)

    def cancel(self, ids: Collection[int]) -> None:
        for id in ids:
            self.queue.discard(id)
            if suspended := self._suspended.pop(id, None):
                suspended.channel.close()
        for job in [job for job in self.active.values() if job.id in ids]:
            self.send(job, Stop())

    def end_reasoning(self, ids: Collection[int]) -> None:
        for id in self._suspended.keys() & ids:
            self._suspended[id] = replace(self._suspended[id], stop_reasoning=True)
        for job in self.active.values():
            if job.id in ids:
                self._slots[job.slot].receive(StopReasoning())

    def supply(self, encoded: Encoded) -> None:
        for job in [job for job in self.active.values() if job.id == encoded.id]:
            self._slots[job.slot].receive(Supply(encoded.key, encoded.embeddings))
            if job.state is JobState.ENCODING:
                self.send(job, Resume())

    def unmovable(self) -> set[int]:
        """Return the slots whose jobs cannot be preempted now.

        A preempted job with a grammar keeps its worker process. To bound the workers, there are at most as many such
        jobs as there are slots.
        """
        # Backfill jobs are all set aside for any other, and must not use up the others' allowance.
        backfill = any(job.job.share.backfill for job in self.active.values())
        set_aside = (suspended.generation.job for suspended in self._suspended.values())
        if sum(bool(job.grammar) and job.share.backfill == backfill for job in set_aside) < len(self._slots):
            return set()
        return {slot for slot, job in self.active.items() if job.job.grammar}

    def resume(self) -> bool:
        """Let the slots that wait for another thread or process check on it. Return whether any still waits."""
        waiting = (JobState.STARTING, JobState.BLOCKED)
        jobs = [job for job in self.active.values() if job.state in waiting]
        for job in jobs:
            self.send(job, Resume())
        return any(job.state in waiting for job in jobs)

    def carry_out(self, plan: StepPlan) -> bool:
        """Do all of a plan but its batch. Return whether that changed anything."""
        if plan.evict is not None:
            self._pool.trim(self._pool.sequences[plan.evict], urgent=True)
        elif plan.park:
            self._park(plan.park)
            self.crowded = plan.crowded
        elif plan.preempt:
            self._preempt(plan.preempt)
        elif plan.set_aside:
            self._set_aside(plan.set_aside)
        elif plan.start:
            self._start(plan.start)
        else:
            return bool(plan.admit) and self._admit(plan.admit)
        return True

    def begin_batch(self, batch: Batch) -> None:
        """Charge the time from now on to this batch for its jobs, and to waiting for the others."""
        self._charge_time([item.job for item in batch.items], _cause_of(batch))

    def count_batch(self, batch: Batch) -> None:
        cause, requests = _cause_of(batch), len(batch.items)
        for item in batch.items:
            item.job.stopwatch.count_batch(cause, requests, batch.tokens, batch.depth)

    def send(self, job: ScheduledJob, message: SlotMessage) -> None:
        self.take(job, self._slots[job.slot].receive(message))

    def take(self, job: ScheduledJob, output: SlotOutput) -> None:
        """Record a slot's answer: pass its events on, update the job, and take or release the job's cells."""
        state, sequence = output.state, self._pool.sequences[job.slot]
        if output.events or state is JobState.FINISHED:
            self._reporter.add(job.id, output.events, urgent=state is JobState.FINISHED or not job.generated)
        job.become(state)
        job.held, job.pending, job.generated = len(sequence), output.pending, output.generated
        job.draft, job.draft_room = output.draft, output.draft_room
        if job.job.media:
            job.chunk = output.chunk
            self._reporter.wanted += [(job.id, key) for key in output.wanted]
        if state is JobState.ALLOCATING:
            self._allocate(job, output.pending)
        elif state is JobState.FINISHED:
            del self.active[job.slot]
            begun = sequence in self._pool.running
            self._release(job)
            last = output.events[-1] if output.events else None
            calls_tool = isinstance(last, Finish) and last.ending is Ending.TOOL_CALLS
            self._pool.retire(sequence, keep=not (job.job.embed and begun), calls_tool=calls_tool)
            if isinstance(last, Failure):
                # Only a snapshot says what the job had done, and the next might show another job in its slot.
                self._reporter.flush()
        elif self._pool.needs_checkpoints and job.job.output.tools and begins_call(output.events):
            # Agents send their calls back in another spelling, so their next prompt diverges where the call begins.
            self._pool.archive.checkpoint(sequence)

    def checkpoint(self, job: ScheduledJob) -> None:
        """Take a checkpoint if the job's prefill has just reached one of its marks."""
        if job.state is not JobState.FINISHED and job.held in job.marks:
            junction = job.held in self._allocations[job.slot].junctions
            self._pool.archive.checkpoint(self._pool.sequences[job.slot], junction=junction)

    def load(self) -> None:
        """Fill the sequences that are being restored a little further."""
        if loading := [job for job in self.active.values() if job.state is JobState.LOADING]:
            self._admit(loading)

    def status(self) -> list[SlotStatus]:
        return [
            SlotStatus(
                id=sequence.id,
                state=_shown_state(self.active.get(sequence.id)),
                job=self._last_jobs.get(sequence.id),
                usage=slot.usage(),
                held=len(sequence),
                owner=self._pool.owners.get(sequence.id),
                spans=sequence.spans(),
                next_turn=self._next_turn_in(sequence),
            )
            for slot, sequence in zip(self._slots, self._pool.sequences, strict=True)
        ]

    def _next_turn_in(self, sequence: SequenceView) -> NextTurnState | None:
        if job := self.active.get(sequence.id):
            return "evaluating" if job.job.purpose == "next_turn" else None
        return "ready" if self._admission.next_turns.is_ready(sequence.key()) else None

    def _start(self, assignments: Sequence[tuple[ScheduledJob, int]]) -> None:
        for job, slot in assignments:
            self.queue.discard(job.id)
            job.slot = slot
            self.active[slot] = job
            self._last_jobs[slot] = job.id
            self._reporter.started[job.id] = slot
            self._reporter.stopwatches[job.id] = job.stopwatch
            self._charge_time([job], "starting")
            self.send(job, Start(job.job, self._suspended.pop(job.id, None)))
        # The supervisor must know who has a slot before anything is done that they could crash.
        self._reporter.flush()

    def _admit(self, jobs: Sequence[ScheduledJob]) -> bool:
        """Try to give these jobs their cells, in order, until one finds no room. Return whether anything changed."""
        changed = False
        for job in jobs:
            outcome = self._meet(job)
            changed |= outcome is WaitCause.ROOM and not job.short_of_cells
            job.short_of_cells = outcome is WaitCause.ROOM
            if outcome is WaitCause.LOADING:
                job.become(JobState.LOADING)
                job.held = len(self._pool.sequences[job.slot])
            elif isinstance(outcome, WaitCause):
                if job.state is JobState.LOADING:
                    job.become(JobState.ALLOCATING)
                elif outcome is WaitCause.ROOM:
                    break
            else:
                self.send(job, Admitted(outcome))
                job.protected = _protected_length(job)
                job.reached = 0
                changed = True
        # An allocation that waits for another's prefix may have asked it to stop there.
        for slot, allocation in self._allocations.items():
            if len(allocation.marks) != len(self.active[slot].marks):
                self.active[slot].marks = frozenset(allocation.marks)
                changed = True
        return changed

    def _meet(self, job: ScheduledJob) -> CacheReport | WaitCause:
        self._charge_time([job], "cache")
        outcome = self._admission.meet(self._allocations[job.slot])
        if isinstance(outcome, WaitCause):
            job.stopwatch.switch("set_aside" if job.state is JobState.PARKED else _WAITS[outcome])
        elif following := self.queue.first_of(job.job.share):
            self._admission.mark_fork(self._allocations[job.slot], following.prompt)
        return outcome

    def _charge_time(self, jobs: Sequence[ScheduledJob], cause: Cause) -> None:
        for job in jobs:
            job.stopwatch.switch(cause)
        if len(jobs) < len(self.active):
            for other in set(self.active.values()).difference(jobs):
                if other.state in _READY:
                    other.stopwatch.switch("other_requests")

    def _park(self, job: ScheduledJob) -> None:
        if job.state is JobState.LOADING:
            length = len(self._allocations[job.slot].wanted) + 1
        else:
            length = job.held + job.pending
        job.become(JobState.PARKED)
        job.reached = job.held
        # Its sequence is now idle, and gives up only the cells that others come to need.
        self._allocate(job, length)
        self.parkings += 1

    def _preempt(self, job: ScheduledJob) -> None:
        sequence, was_running = self._pool.sequences[job.slot], job.state in RUNNING
        self._set_aside([job])
        if was_running:
            # Save its cells now. The slot's next job may have the same prompt, and would then overwrite the reply.
            self._pool.evict(sequence, urgent=True)

    def _set_aside(self, jobs: Sequence[ScheduledJob]) -> None:
        """Put jobs back at the head of the queue, in this order. Their cells stay behind."""
        # A job may be cancelled while it is set aside, so the supervisor must know what it has done.
        self._reporter.flush()
        for job in reversed(jobs):
            self._requeue(job)

    def _requeue(self, job: ScheduledJob) -> None:
        if suspended := self._slots[job.slot].receive(Suspend()).suspended:
            self._suspended[job.id] = suspended
        del self.active[job.slot]
        self._release(job)
        if job.state in RUNNING:
            job.reached = job.held
        job.become(JobState.QUEUED)
        job.slot, job.short_of_cells = -1, False
        self.queue.add(job, first=True)
        self._reporter.queued.append(job.id)
        self.preemptions += 1

    def _allocate(self, job: ScheduledJob, length: int) -> None:
        """Ask for the cells of the job's first `length` tokens but the last, in place of any earlier allocation."""
        self._release(job)
        wanted = PrefixKey.of(job.job, array("i", self._slots[job.slot].tokens(0, length - 1)).tobytes())
        allocation = self._admission.open(self._pool.sequences[job.slot], job.job, wanted)
        self._allocations[job.slot] = allocation
        job.marks = frozenset(allocation.marks)

    def _release(self, job: ScheduledJob) -> None:
        if allocation := self._allocations.pop(job.slot, None):
            self._admission.release(allocation)
            # There may be room now, so nobody is parked for a job that has not asked again.
            self.crowded = False
            for other in self.active.values():
                other.short_of_cells = False


def _protected_length(job: ScheduledJob) -> int:
    """Return how many tokens a job must hold before it can be parked or preempted again.

    It must get past where it was, and further by as many tokens as the cache has lost of it.
    """
    if not job.reached:
        return 0
    lost = max(job.reached - job.held, 0)
    return job.reached + lost + 1


def _cause_of(batch: Batch) -> Cause:
    return "decode" if batch.kind is BatchKind.DECODE else "prefill"


def _shown_state(job: ScheduledJob | None) -> SlotState:
    # A next turn is nobody's request, and any request can have its slot at once.
    if job is None or job.job.purpose == "next_turn":
        return "idle"
    if job.state is JobState.PARKED:
        return "parked"
    return "generating" if job.generated else "prefill"
