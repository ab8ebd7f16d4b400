"""A request's time by cause. Every moment goes to exactly one cause, so the causes add up to the whole.

Moments are read from `time.perf_counter`, which is one clock for all processes of a machine.
"""

import time
from typing import Literal, Self, get_args

from msgspec import Struct

Cause = Literal[
    "reading",  # receiving and decoding the body, and recalling stored turns
    "model",  # waiting for the model to load
    "worker",  # waiting for a worker
    "preparing",  # files, the template, tokenising and compiling a grammar
    "restart",  # waiting for the next engine, after one has died
    "slot",  # waiting for its first slot
    "starting",  # setting up its sampler and grammar
    "cells",  # waiting for room in the pool
    "prefix",  # waiting for a prefix that another job is evaluating
    "cache",  # looking in the cache, making room and loading
    "encoder",  # waiting for the embeddings of a picture or of audio
    "prefill",
    "decode",
    "grammar",  # waiting for a mask
    "other_requests",  # ready to run, while the engine evaluates or loads for others
    "set_aside",  # preempted or parked
    "replying",  # building and storing the reply, after its last token
    "reader",  # waiting for the client to take the reply, after its last token
]
CAUSES: tuple[Cause, ...] = get_args(Cause)


class Spent(Struct, frozen=True, array_like=True, gc=False):
    """The seconds that went to one cause, between the moments `first` and `last`."""

    seconds: float
    first: float
    last: float


class BatchSums(Struct, array_like=True, gc=False):
    """Sums over the `count` batches that a job was in. `depth` is the cells that a batch's tokens attended to."""

    count: int = 0
    requests: int = 0
    tokens: int = 0
    depth: float = 0.0


class Stopwatch(Struct, array_like=True):
    """`spent` covers the time from `began` to `since`. The time after that goes to `cause`."""

    cause: Cause
    began: float
    since: float
    spent: dict[Cause, Spent] = {}
    batches: dict[Cause, BatchSums] = {}

    @classmethod
    def start(cls, cause: Cause, moment: float | None = None) -> Self:
        began = time.perf_counter() if moment is None else moment
        return cls(cause, began, began)

    def switch(self, cause: Cause) -> None:
        """From now on, the time goes to `cause`."""
        if cause != self.cause:
            self.run_until(time.perf_counter())
            self.cause = cause

    def run_until(self, moment: float) -> None:
        """Add the current cause's time so far to `spent`."""
        if moment > self.since:
            self._add(self.cause, Spent(moment - self.since, self.since, moment))
            self.since = moment

    def count_batch(self, cause: Cause, requests: int, tokens: int, depth: float, count: int = 1) -> None:
        sums = self.batches.get(cause)
        if sums is None:
            sums = self.batches[cause] = BatchSums()
        sums.count += count
        sums.requests += requests
        sums.tokens += tokens
        sums.depth += depth

    def followed_by(self, later: "Stopwatch | None") -> "Stopwatch":
        """Return a copy that runs until `later` began, and goes on as that one does."""
        joined = Stopwatch(self.cause, self.began, self.since, dict(self.spent))
        if later:
            joined.run_until(later.began)
            for cause, spent in later.spent.items():
                joined._add(cause, spent)
            joined.cause, joined.since = later.cause, later.since
        for cause, sums in (*self.batches.items(), *(later.batches.items() if later else ())):
            joined.count_batch(cause, sums.requests, sums.tokens, sums.depth, sums.count)
        return joined

    def _add(self, cause: Cause, more: Spent) -> None:
        if known := self.spent.get(cause):
            more = Spent(known.seconds + more.seconds, known.first, more.last)
        self.spent[cause] = more
