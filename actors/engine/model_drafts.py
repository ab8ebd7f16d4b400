"""Runs the draft model or the prediction head between two batches, for as long as its guesses pay."""

import operator
import time
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from actors.engine.slot import Slot
from runtime.scheduling.costs import CostModel
from runtime.scheduling.drafts import Decode, plan_guesses
from runtime.scheduling.plan import Batch, BatchKind
from runtime.scheduling.state import BatchLimits, JobState, ScheduledJob
from runtime.speculation.drafting import Draft, HitRate, best
from runtime.speculation.guessing import MOST_GUESSES, Guesser, Reply

_PRIOR = 0.7
# Guessing that does not pay is still tried this often, since the text may have become easier. Two calls time it anew.
_RETRY_STEPS, _RETRY_CALLS = 32, 2


@dataclass
class _Record:
    """How well one job's text is guessed. A later guess builds on a guess, and has a rate of its own."""

    job: int
    rates: tuple[HitRate, HitRate] = field(default_factory=lambda: (HitRate(_PRIOR), HitRate(_PRIOR)))
    position: int = 0
    guesses: list[int] = field(default_factory=list)

    def score(self, said: Sequence[int]) -> None:
        for place, (token, guess) in enumerate(zip(said, self.guesses, strict=False)):
            self.rates[place > 0].record(token == guess)
            if token != guess:
                break
        self.guesses = []

    def odds(self, count: int) -> tuple[float, ...]:
        return tuple(accumulate((self.rates[place > 0].value for place in range(count)), operator.mul))


class ModelDrafts:
    def __init__(self, guesser: Guesser, slots: Sequence[Slot], limits: BatchLimits, decode_costs: CostModel) -> None:
        self._guesser, self._slots, self._limits, self._decode_costs = guesser, slots, limits, decode_costs
        self._costs = CostModel(limits.device)
        self._records = [_Record(0) for _ in slots]
        self._rested = 0

    def observe(self, batch: Batch) -> None:
        """Call this once the slots have taken a batch's output, and before its jobs are told."""
        row = 0
        for item in batch.items:
            job = item.job
            kept = len(self._slots[job.slot].sequence) - job.held
            if kept and batch.kind is not BatchKind.EMBED and not job.at_media:
                self._guesser.observe(job.slot, job.id, job.held, slice(row, row + kept))
            row += item.count + item.drafted

    def improve(self, active: Iterable[ScheduledJob]) -> None:
        """Give each running reply the model's draft, where that is better than the one it has."""
        jobs = {job.slot: job for job in active if job.state is JobState.DECODE}
        odds = {slot: probs for slot, job in jobs.items() if sum(probs := self._odds(job)) > job.draft.worth}
        if not odds:
            return
        replies = {slot: Decode(job.held, job.pending, odds.get(slot, ())) for slot, job in jobs.items()}
        calls = plan_guesses(replies, self._decode_costs, self._costs.seconds(len(odds), 0), self._limits.rollback)
        self._rested = 0 if calls else (self._rested + 1) % _RETRY_STEPS
        if calls := calls or (0 if self._rested else _RETRY_CALLS):
            self._guess([jobs[slot] for slot in sorted(odds)], odds, calls)

    def _odds(self, job: ScheduledJob) -> tuple[float, ...]:
        if (record := self._records[job.slot]).job != job.id:
            record = self._records[job.slot] = _Record(job.id)
        record.score(self._slots[job.slot].tokens(record.position, record.position + len(record.guesses)))
        return record.odds(min(job.draft_room, MOST_GUESSES) if job.pending == 1 else 0)

    def _guess(self, jobs: Sequence[ScheduledJob], odds: Mapping[int, tuple[float, ...]], calls: int) -> None:
        texts = {j.slot: Reply(j.job.tenant, array("i", self._slots[j.slot].tokens(0, j.held + 1))) for j in jobs}
        latest = self._guesser.first(texts)
        while latest:
            for slot, token in latest.items():
                self._records[slot].guesses.append(token)
            wanted = {s: t for s, t in latest.items() if len(self._records[s].guesses) < min(calls, len(odds[s]))}
            latest = self._timed(wanted) if wanted else {}
        for job in jobs:
            record = self._records[job.slot]
            record.position = job.held + 1
            job.draft = best(job.draft, Draft(tuple(record.guesses), odds[job.slot][: len(record.guesses)]))

    def _timed(self, guesses: Mapping[int, int]) -> dict[int, int]:
        """A first call is not timed, since it also takes in whatever the guesser had missed."""
        began = time.perf_counter()
        following = self._guesser.following(guesses)
        self._costs.record(len(guesses), 0, time.perf_counter() - began)
        return following
