"""The scheduler actor: takes its commands, then schedules, runs and samples one batch; and again."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, assert_never

from actors.engine.adapter_turns import AdapterTurns
from actors.engine.job_table import JobTable
from actors.engine.model_drafts import ModelDrafts
from actors.engine.next_turns import NextTurnExpiry
from actors.engine.reporter import Reporter
from actors.engine.runner import ModelRunner
from actors.engine.slot import Slot, SlotConfig
from actors.engine.slot_actions import SlotActions
from actors.engine.slot_messages import Choose, Chosen, Logits, Resume, SlotMessage
from actors.pipe import Mailbox
from actors.protocol import Cancel, Encoded, EndReasoning, LoadModel, Report, Shutdown, SlotAction, SpareCores, Submit
from runtime.cache.admission import Admission
from runtime.cache.archive import Archive
from runtime.cache.files import Provenance
from runtime.cache.pool import Pool
from runtime.machine import usable_cpus
from runtime.scheduling.plan import Batch, BatchKind, EngineState, StepPlan
from runtime.scheduling.schedule import charge, is_backfill_turn, repeats, schedule
from runtime.scheduling.shares import Accounts
from runtime.scheduling.state import BatchLimits, JobState
from runtime.settings.engine import EngineSettings
from runtime.speculation.drafting import is_seeded
from runtime.speculation.guessing import Guesser
from runtime.status import Snapshot

# While jobs wait for the disk, an update this often tells the supervisor that the engine does not hang.
_PULSE_SECONDS = 0.25
# With nothing else to do, this often the scheduler looks in on a slot that waits for its worker.
_POLL_SECONDS = 0.001
# A decode that is repeated has no drafts, so none is repeated until the schedule has wanted none for so many decodes.
_UNDRAFTED_DECODES = 32
# The cache cannot copy cells while the device computes, and gets its turn after at most so many repeats.
_MOST_REPEATS = 32


class Scheduler:
    def __init__(
        self,
        mailbox: Mailbox,
        send: Callable[[Report], None],
        *,
        n_slots: int,
        config: SlotConfig,
        limits: BatchLimits,
        archive: Archive,
        provenance: Provenance,
        settings: EngineSettings,
        adapters: AdapterTurns | None = None,
        guesser: Guesser | None = None,
    ) -> None:
        self._mailbox, self._send, self._limits, self._config = mailbox, send, limits, config
        self._slots = slots = [Slot(id, config) for id in range(n_slots)]
        sequences = [slot.sequence for slot in slots]
        self._pool = Pool(config.context, archive, sequences, lambda id, move: slots[id].receive(move))
        self.runner = ModelRunner(config.context, slots, limits.device, adapters)
        self._accounts, self._adapters = Accounts(), adapters
        self._admission = Admission(self._pool, self.runner.costs[BatchKind.PREFILL].seconds)
        self._contexts = [config.context, *([guesser.context] if guesser else [])]
        self._drafts = ModelDrafts(guesser, slots, limits, self.runner.costs[BatchKind.DECODE]) if guesser else None
        self._reporter = Reporter(send, self.snapshot)
        self._jobs = JobTable(slots, self._pool, self._admission, self._reporter)
        self._expiry = NextTurnExpiry(self._jobs)
        own_ids = itertools.count(-1, -1)
        self._actions = SlotActions(
            self._pool,
            provenance,
            settings,
            n_ctx=config.n_ctx,
            adapters=adapters.info if adapters else (),
            wake=mailbox.wake,
            evaluate=lambda job: self._jobs.enqueue(next(own_ids), job, first=True),
        )
        self._cancelled: set[int] = set()
        self._encoded: list[Encoded] = []
        self._spared_cores = self._cores_to_spare = 0
        self._last, self._stopping = BatchKind.EMBED, False
        self._undrafted = _UNDRAFTED_DECODES
        self._has_news = False  # whether a command has come during this step

    def run(self) -> None:
        while not self._stopping:
            self._read_mailbox()
            self._apply_commands()
            self._expiry.expire()
            self._jobs.load()
            self._pool.back_up()
            blocked = self._jobs.resume()
            if not (self._step() or self._stopping):
                self._wait_for_work(blocked)
        self._pool.write_out()

    def snapshot(self) -> Snapshot:
        store = self._pool.store
        disk = store.disk
        next_turns = self._admission.next_turns
        return Snapshot(
            slots=self._jobs.status(),
            cells_used=self._pool.cells_used(),
            ram_bytes=store.ram.bytes,
            ram_entries=len(store.ram),
            disk_bytes=0 if disk is None else disk.bytes,
            disk_entries=0 if disk is None else len(disk),
            shared_bytes=store.tree.shared_bytes,
            copied_bytes=self._pool.archive.copied_bytes,
            written_bytes=0 if disk is None else disk.allowance.total,
            unwritten_bytes=0 if disk is None else disk.refused_bytes,
            disk_stalled=store.stalled or self._actions.stalled,
            spared_cores=self._spared_cores,
            decodes=self.runner.decodes,
            slots_decoded=self.runner.slots_decoded,
            parkings=self._jobs.parkings,
            preemptions=self._jobs.preemptions,
            next_turns=next_turns.evaluated,
            next_turns_used=next_turns.used,
            next_turn_tokens=next_turns.tokens,
            next_turn_tokens_used=next_turns.tokens_used,
            adapter_switches=self._adapters.switches if self._adapters else 0,
            switching_seconds=self._adapters.switching_seconds if self._adapters else 0.0,
            disk_stalls=(0 if disk is None else disk.stalls) + self._actions.stalls,
        )

    def _step(self) -> bool:
        """False if there is nothing to do."""
        self._has_news = False
        plan = self._plan(state := self._state())
        if self._jobs.carry_out(plan):
            return True
        if not (batch := plan.batch):
            return False
        self._jobs.begin_batch(batch)
        if not (messages := self._run(batch)):
            self._jobs.carry_out(schedule(self._state(pool_full=True)))
            return True
        charge(state, batch)
        for slot, passed in batch.passed.items():
            self._jobs.active[slot].passed = passed
        if self._may_repeat(batch, plan):
            messages = self._repeat(batch, messages)
        self._sample(batch, messages)
        return True

    def _repeat(self, batch: Batch, messages: list[SlotMessage]) -> list[SlotMessage]:
        """Run a decode again and again, and return the last one's messages. The device waits only for the sampling.

        While it evaluates the chosen tokens, the slots accept and parse them, and the schedule is asked if it would
        have run this batch. If not, the next step is an ordinary one.
        """
        slots = [self._slots[item.job.slot] for item in batch.items]
        for _ in range(_MOST_REPEATS):
            tokens = self._choose_early(slots, messages)
            if not (tokens and self.runner.start_next(batch, tokens)):
                break
            self._sample(batch, list(map(Chosen, tokens)))
            self._reporter.before_work(self.runner.expected_seconds(batch))
            self._read_mailbox()
            charge(state := self._state(), batch)
            again = self._may_repeat(batch, self._plan(state))
            messages = self._finish(batch)
            if not again:
                break
        return messages

    def _may_repeat(self, batch: Batch, plan: StepPlan) -> bool:
        if self._has_news or self._stopping or self._actions.busy:
            return False
        # A drafter must see each batch's output before the next one replaces it.
        if self._drafts or self._undrafted < _UNDRAFTED_DECODES:
            return False
        # Whether a seeded reply gets its draft must not depend on the requests before it.
        if any(item.job.draft.tokens and is_seeded(item.job.job.params) for item in batch.items):
            return False
        return self._overlaps(batch) and repeats(plan, batch, len(self._jobs.active))

    def _overlaps(self, batch: Batch) -> bool:
        """A long call may not return at once even on a GPU, and the supervisor must hear of it first."""
        return self._limits.device.asynchronous and self.runner.expected_seconds(batch) < _PULSE_SECONDS

    def _choose_early(self, slots: Sequence[Slot], messages: Sequence[SlotMessage]) -> list[int]:
        """Every slot's next token, or none if one of the slots has to accept its own first."""
        questions = [Choose(message) for message in messages if isinstance(message, Logits)]
        chosen = [token for token in self._sampling(slots)(Slot.receive, slots, questions) if token is not None]
        return chosen if len(chosen) == len(slots) else []

    def _plan(self, state: EngineState) -> StepPlan:
        plan = schedule(state)
        if plan.batch and plan.batch.kind is BatchKind.DECODE:
            self._undrafted = 0 if plan.batch.has_drafts else self._undrafted + 1
        return plan

    def _state(self, *, pool_full: bool = False) -> EngineState:
        jobs, pool = self._jobs, self._pool
        backfill = is_backfill_turn(jobs.queue, jobs.active.values())
        queue = jobs.queue.backfill if backfill else jobs.queue.ordinary
        pool.begin_turn(jobs.active, backfill=backfill)
        victim = pool.next_victim() if pool_full else None
        return EngineState(
            queue=queue,
            active=list(jobs.active.values()),
            free=pool.idle(jobs.active.keys() | self._actions.reserved) if queue else {},
            n_slots=len(self._slots),
            limits=self._limits,
            costs=self.runner.costs,
            accounts=self._accounts,
            kept=self._actions.reserved | jobs.unmovable() if queue else (),
            adapters=self._adapters.order if self._adapters else (),
            turn_over=not self._adapters or self._adapters.turn_over,
            last=self._last,
            ahead=self._reporter.ahead,
            pool_full=pool_full,
            evictable=None if victim is None else victim.id,
            crowded=jobs.crowded,
            backfill=backfill,
            protecting=bool(pool.protected),
        )

    def _run(self, batch: Batch) -> list[SlotMessage] | None:
        """None if the pool is full."""
        seconds = self.runner.expected_seconds(batch)
        if batch.early:
            self._reporter.release_due(seconds, batch.gap)
        elif batch.kind is BatchKind.DECODE:
            self._reporter.release()
        elif self._reporter.ahead:
            with self._reporter.pacing(seconds, 2 * max(batch.gap, self._limits.pause)):
                return self._finish(batch) if self.runner.start(batch) else None
        overlaps = self._overlaps(batch)
        if not overlaps:
            self._reporter.before_work(seconds)
        if not self.runner.start(batch):
            return None
        if overlaps:
            self._reporter.before_work(seconds)
            self._read_mailbox()
        if batch.early:
            self._reporter.hold()
        return self._finish(batch)

    def _finish(self, batch: Batch) -> list[SlotMessage]:
        self._last = batch.kind
        self._jobs.count_batch(batch)
        return self.runner.finish(batch)

    def _sample(self, batch: Batch, messages: list[SlotMessage]) -> None:
        # A reply can end while the device is evaluating its last token.
        inboxes = {
            item.job: message
            for item, message in zip(batch.items, messages, strict=True)
            if item.job.state is not JobState.FINISHED
        }
        slots, decodes = [self._slots[job.slot] for job in inboxes], batch.kind is BatchKind.DECODE
        outputs = list((self._sampling(slots) if decodes else map)(Slot.receive, slots, inboxes.values()))
        if self._drafts:
            self._drafts.observe(batch)
        for job, output in zip(inboxes, outputs, strict=True):
            self._jobs.take(job, output)
            if not decodes:
                self._jobs.checkpoint(job)
        # The slots have asked their grammars' workers for masks, and these have been at it side by side.
        for job in [job for job in inboxes if job.state is JobState.BLOCKED]:
            self._jobs.send(job, Resume())
        if self._drafts:
            self._drafts.improve(inboxes)

    def _sampling(self, slots: Sequence[Slot]) -> Callable[..., Iterator[Any]]:
        """The `map` that suits these slots: several with slow samplers run side by side."""
        return self._config.sampling.map if sum(slot.samples_slowly for slot in slots) > 1 else map

    def _wait_for_work(self, blocked: bool) -> None:
        self._reporter.release()
        if blocked:
            self._reporter.before_work(0)
        else:
            self._reporter.flush()
        waiting = self._jobs.queue or self._jobs.active or self._actions.busy or self._pool.busy
        self._read_mailbox(_POLL_SECONDS if blocked else _PULSE_SECONDS if waiting else None)

    def _read_mailbox(self, seconds: float | None = 0) -> None:
        """Leaves the context alone, so that it can run beside a batch."""
        for command in self._mailbox.take(seconds):
            self._has_news = True
            match command:
                case Submit(jobs):
                    for id, job in jobs:
                        self._jobs.enqueue(id, job)
                        self._expiry.watch(id, job)
                case Cancel(ids):
                    self._cancelled |= ids
                case EndReasoning(ids):
                    self._jobs.end_reasoning(ids)
                case Encoded():
                    self._encoded.append(command)
                case SlotAction():
                    self._actions.add(command)
                case SpareCores(count):
                    self._cores_to_spare = count
                case Shutdown() | LoadModel():
                    self._stopping = True
                case _:
                    assert_never(command)
        self._pool.store.poll()

    def _apply_commands(self) -> None:
        """Do what the mailbox has asked of the context and the slots."""
        if (count := self._cores_to_spare) != self._spared_cores:
            self._spared_cores = count
            for context in self._contexts:
                context.limit_threads(usable_cpus() - count if count else None)
            self._reporter.flush()
        if self._cancelled:
            self._jobs.cancel(self._cancelled)
            self._cancelled = set()
        while self._encoded:
            self._jobs.supply(self._encoded.pop())
        if self._actions.busy and (done := self._actions.poll(self._jobs.active)):
            self._reporter.flush()
            for report in done:
                self._send(report)
