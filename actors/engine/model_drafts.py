"""Runs the drafter between two batches. It takes in every batch, and guesses for as long as that pays."""

import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from actors.engine.slot import Slot
from runtime.scheduling.costs import CostModel
from runtime.scheduling.drafts import Decode, fixed_length, plan_guesses
from runtime.scheduling.plan import Batch, BatchKind
from runtime.scheduling.state import RUNNING, BatchLimits, JobState, ScheduledJob
from runtime.speculation.drafting import Draft, HitRate, best, is_seeded
from runtime.speculation.guessing import Evaluated, Guesser, GuessRequest

_PRIOR = 0.7
_HOPELESS = 0.1
# Guessing that does not pay is still tried this often, since the text may have become easier and the device faster.
_RETRY_STEPS, _RETRY_LENGTH = 32, 2


@dataclass
class _Record:
    """How well one job's text is guessed. A later guess builds on a guess, and has a rate of its own."""

    job: int
    rates: tuple[HitRate, HitRate] = field(default_factory=lambda: (HitRate(_PRIOR), HitRate(_PRIOR)))
    position: int = 0
    guesses: list[int] = field(default_factory=list)
    steps: int = 0

    def score(self, said: Sequence[int]) -> None:
        for place, (token, guess) in enumerate(zip(said, self.guesses, strict=False)):
            self.rates[place > 0].record(token == guess)
            if token != guess:
                break
        if len(self.guesses) == 1:
            # Otherwise a run of bad luck with later guesses would keep them from ever being tried again.
            self.rates[1].record(self.rates[0].value)
        self.guesses = []
        self.steps += 1

    def odds(self, count: int) -> tuple[float, ...]:
        """The chance that the guesses up to each are right, for as many as could ever pay, and at least two."""
        odds = tuple(accumulate((self.rates[place > 0].value for place in range(count)), operator.mul))
        return odds[: max(sum(chance >= _HOPELESS for chance in odds), _RETRY_LENGTH)]


class ModelDrafts:
    """Every batch is given to `observe` and then to `improve`, and the model's memory must not move in between."""

    def __init__(self, guesser: Guesser, slots: Sequence[Slot], limits: BatchLimits, decode_costs: CostModel) -> None:
        self._guesser, self._slots, self._limits, self._decode_costs = guesser, slots, limits, decode_costs
        self._costs = CostModel(limits.device, optimistic=guesser.at_once)
        self._records = [_Record(0) for _ in slots]
        self._rested = 0
        self._decoded = False
        # For each slot of the last batch that kept some of it: the tokens that it held before, and its first row.
        self._kept: dict[int, tuple[int, int]] = {}

    def observe(self, batch: Batch) -> None:
        """Call this once the slots have taken a batch's output, and before its jobs are told."""
        self._decoded, self._kept, row = batch.kind is BatchKind.DECODE, {}, 0
        for item in batch.items:
            job = item.job
            if len(self._slots[job.slot].sequence) > job.held and batch.kind is not BatchKind.EMBED:
                self._kept[job.slot] = job.held, row
            row += item.count + item.drafted

    def improve(self, told: Iterable[ScheduledJob]) -> None:
        """Give each of that batch's replies the drafter's guesses, where they are better than the draft that it has."""
        jobs = {job.slot: job for job in told}
        evaluated = [run for slot in sorted(self._kept) if (run := self._evaluated(jobs[slot])).following]
        replying = {slot: job for slot, job in jobs.items() if self._decoded and job.state is JobState.DECODE}
        odds = {slot: probs for slot, job in replying.items() if sum(probs := self._odds(job)) > job.draft.worth}
        length = self._length(replying, odds) if odds else 0
        replies = {slot: self._reply(jobs[slot], min(length, len(probs))) for slot, probs in odds.items() if length}
        guesses = self._guesser.step(evaluated, replies)
        if guesses.call_seconds is not None:
            size, _ = self._calls(len(replies), max(reply.length for reply in replies.values()))
            self._costs.record(size, 0, guesses.call_seconds)
        for slot, tokens in guesses.tokens.items():
            job, record = jobs[slot], self._records[slot]
            record.position, record.guesses = job.held + 1, tokens
            draft = Draft(tuple(tokens), odds[slot][: len(tokens)])
            job.draft = best(job.draft, draft.before(self._guesser.context.model.vocabulary.end_tokens))

    def _evaluated(self, job: ScheduledJob) -> Evaluated:
        slot, (held, row) = self._slots[job.slot], self._kept[job.slot]
        sequence = slot.sequence
        following = memoryview(sequence.key().tokens).cast("i")[held + 1 :].tolist()
        # A job that has ended, or whose context has shifted, has no token after its sequence.
        following += slot.tokens(job.held, job.held + 1) if job.state in RUNNING else [0]
        # With M-RoPE a picture has fewer positions than cells, and its first cells stand for it.
        start, end = sequence.position(held), sequence.position(len(sequence))
        return Evaluated(job.slot, start, row, [max(token, 0) for token in following[: end - start]])

    def _odds(self, job: ScheduledJob) -> tuple[float, ...]:
        if (record := self._records[job.slot]).job != job.id:
            record = self._records[job.slot] = _Record(job.id)
        record.score(self._slots[job.slot].tokens(record.position, record.position + len(record.guesses)))
        return record.odds(min(job.draft_room, self._guesser.longest) if job.pending == 1 else 0)

    def _length(self, jobs: Mapping[int, ScheduledJob], odds: Mapping[int, tuple[float, ...]]) -> int:
        """How many tokens to guess for the replies that have odds."""
        replies = {
            slot: Decode(job.held, job.pending, odds.get(slot, job.draft.probs), job.draft_room)
            for slot, job in jobs.items()
        }
        if all(is_seeded(job.job.params) for job in jobs.values()):
            due = any(self._records[slot].steps % _RETRY_STEPS == 0 for slot in odds)
            return fixed_length(replies.values(), self._limits.rollback) or _RETRY_LENGTH * due

        def seconds(length: int) -> float:
            size, calls = self._calls(len(odds), length)
            return calls * self._costs.seconds(size, 0)

        length = plan_guesses(replies, odds.keys(), self._decode_costs, seconds, self._limits.rollback)
        self._rested = 0 if length else (self._rested + 1) % _RETRY_STEPS
        return length or (0 if self._rested else _RETRY_LENGTH)

    def _calls(self, replies: int, length: int) -> tuple[int, int]:
        """The tokens in each call to the drafter, and the number of calls."""
        return (replies * (length + 1), 1) if self._guesser.at_once else (replies, length)

    def _reply(self, job: ScheduledJob, length: int) -> GuessRequest:
        tokens = array("i", self._slots[job.slot].tokens(0, job.held + 1))
        return GuessRequest(job.id, job.job.tenant, tokens, length, is_seeded(job.job.params))
