"""The scheduler's three kinds of call to libllama: continuing prompts, continuing replies, and embedding."""

import time
from array import array

from actors.engine.reporter import Reporter
from actors.engine.slot import Advanced, Embedded, Logits
from actors.engine.slot_table import RunningJob, SlotTable
from runtime.cache.admission import Admission
from runtime.cache.pool import Pool
from runtime.llama.context import Context, Run
from runtime.scheduling import planner
from runtime.scheduling.costs import CostModel

# Up to this many forced tokens go into the replies' call. A longer run is a prompt like any other.
_FORCED = 32


class ModelRunner:
    """Each call plans afresh when the pool turns out to be full, since making room may have parked a request."""

    def __init__(
        self,
        context: Context,
        pool: Pool,
        admission: Admission,
        seats: SlotTable,
        reporter: Reporter,
        *,
        prefill_costs: CostModel,
        pause: float,
    ) -> None:
        self.decodes = self.slots_decoded = 0
        self._context, self._pool, self._admission, self._seats, self._reporter = (
            context,
            pool,
            admission,
            seats,
            reporter,
        )
        self._prefill_costs, self._reply_costs, self._embedding_costs = prefill_costs, CostModel(), CostModel()
        self._pause = pause
        self._forced = max(min(_FORCED, context.n_batch // len(pool.sequences)), 1)

    async def prefill(self) -> bool:
        """Return whether there was anything to do. A prompt's last token is left to `reply`."""
        while prompts := {s.sequence.id: _prefill(s) for s in self._seats.running() if self._in_prompt(s)}:
            seats = self._seats.taken
            plan = planner.plan_prefill(prompts, self._chunk(prompts))
            runs = [
                Run(slot, prompts[slot].held, _next_tokens(seats[slot], count)) for slot, count in sorted(plan.items())
            ]
            if not self._decode(runs, self._prefill_costs):
                continue
            for slot, passed in planner.passed_after(prompts, plan).items():
                seats[slot].passed = passed
            for run in runs:
                seat = seats[run.sequence]
                seat.sequence.extend(run.tokens)
                if seat.allocation and len(seat.sequence) in seat.allocation.marks:
                    self._pool.checkpoint(seat.sequence)
                self._seats.post(seat, Advanced(seat.cache))
            await self._seats.gather()
            return True
        return False

    async def reply(self) -> None:
        while seats := [s for s in self._seats.running() if not s.job.embed and not self._in_prompt(s)]:
            # A split pool and a recurrent state only batch sequences that come in the order of their ids.
            seats.sort(key=lambda seat: seat.sequence.id)
            drafts = self._plan_drafts(seats)
            runs = []
            for seat in seats:
                sequence, drafted = seat.sequence, drafts.get(seat.sequence.id, 0)
                tokens = seat.tokens[len(sequence) :]
                tokens.extend(seat.draft.tokens[:drafted])
                runs.append(Run(sequence.id, len(sequence), tokens, 1 + drafted))
            if not (seconds := self._decode(runs, self._reply_costs)):
                continue
            rows, row = self._context.logits(len(runs) + sum(drafts.values())), 0
            for seat, run in zip(seats, runs, strict=True):
                message = Logits(rows[row : row + run.outputs], run.outputs - 1, seconds / len(rows), len(seats) > 1)
                self._seats.post(seat, message)
                row += run.outputs
            await self._seats.gather()
            return

    async def embed(self) -> None:
        while seats := {s.sequence.id: s for s in self._seats.running() if s.job.embed}:
            lengths = {slot: len(seat.tokens) for slot, seat in seats.items()}
            # An encoder attends over the whole batch, whichever sequence a token is of, so a large one costs more.
            plan = planner.plan_embeddings(lengths, min(self._context.n_ubatch, 4 * planner.TILE))
            runs = [Run(slot, 0, seats[slot].tokens, lengths[slot]) for slot in plan]
            if not self._decode(runs, self._embedding_costs, embed=True):
                continue
            row = 0
            for run in runs:
                self._seats.post(seats[run.sequence], Embedded(self._context.embeddings(run, row)))
                row += run.outputs
            await self._seats.gather()
            return

    def _in_prompt(self, seat: RunningJob) -> bool:
        return not seat.job.embed and seat.pending > (self._forced if seat.usage.generated else 1)

    def _chunk(self, prompts: dict[int, planner.Prefill]) -> int:
        reading = any(s.job.stream and s.usage.generated and not self._in_prompt(s) for s in self._seats.running())
        return planner.chunk_size(
            self._prefill_costs,
            prompts[planner.prefill_order(prompts)[0]],
            pause=self._pause if reading else None,
            n_batch=self._context.n_batch,
            n_ubatch=self._context.n_ubatch,
        )

    def _plan_drafts(self, seats: list[RunningJob]) -> dict[int, int]:
        if not any(seat.draft.tokens for seat in seats):
            return {}
        replies = {s.sequence.id: planner.Decode(len(s.sequence), s.pending, s.draft.probs) for s in seats}
        # A sliding window can only take back what one physical batch added.
        room = min(
            self._context.n_ubatch - sum(reply.pending for reply in replies.values()),
            self._context.n_outputs - len(seats),
        )
        plan = planner.plan_drafts(replies, self._reply_costs, max(room, 0))
        return planner.level_drafts(plan, replies) if self._context.memory == "window" else plan

    def _decode(self, runs: list[Run], costs: CostModel, *, embed: bool = False) -> float:
        """Return the seconds that it took, or 0 after making room in a full pool."""
        sizes = [len(run.tokens) for run in runs]
        tokens, depth = sum(sizes), planner.attended([run.position for run in runs], sizes)
        self._reporter.before_work(costs.seconds(tokens, depth) or _UNKNOWN_SECONDS)
        began = time.perf_counter()
        if not self._context.decode(runs, embed=embed):
            self._seats.relieve()
            return 0.0
        seconds = time.perf_counter() - began
        costs.record(tokens, depth, seconds)
        self.decodes += 1
        self.slots_decoded += len(runs)
        self._admission.note_decoded()
        return seconds


# Before the first call of a kind nothing is known of its cost, and the supervisor must not take it for a hang.
_UNKNOWN_SECONDS = 60.0


def _prefill(seat: RunningJob) -> planner.Prefill:
    held, left = len(seat.sequence), seat.pending - 1
    marks = seat.allocation.marks if seat.allocation else ()
    ready = min((mark - held for mark in marks if mark > held), default=left)
    return planner.Prefill(held, left, min(ready, left), seat.passed)


def _next_tokens(seat: RunningJob, count: int) -> "array[int]":
    return seat.tokens[len(seat.sequence) : len(seat.sequence) + count]
