"""Follows a reply through its grammar. A worker process does the matching, so its answers may come late."""

from typing import Protocol

import numpy as np

from runtime.generation.sampler import Row, only
from runtime.request.job import Grammar
from runtime.request.tasks import AdvanceMatch, MatcherState, ReplyTask, StartMatch

# For each byte of a token mask, the most that its eight logits may be. A gather and a minimum have no branch to
# mispredict, which makes them several times as fast as assigning through a boolean mask.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_CEILINGS = np.where(_BITS, np.inf, -np.inf).astype(np.float32)


class MatcherChannel(Protocol):
    def ask(self, task: ReplyTask) -> None: ...

    def answer(self) -> MatcherState | None:
        """None while the worker is still at it. Raises RequestError once it is past its budget."""


class RemoteMatcher:
    """`state` is up to date only after `ready` has returned true."""

    def __init__(self, grammar: Grammar, channel: MatcherChannel) -> None:
        self.state = MatcherState()
        self._grammar, self._channel = grammar, channel
        self._asked = False

    def start(self, text: str) -> None:
        self._ask(StartMatch(self._grammar, text))

    def accept(self, token: int) -> None:
        forced, then = self.state.forced, self.state.then
        # With forced tokens the worker has already sent the state after them, so it need not be asked.
        if then and forced[0] == token:
            self.state = MatcherState(forced=forced[1:], then=then) if forced[1:] else then
        else:
            self._ask(AdvanceMatch((token,), len(forced)))

    def ready(self) -> bool:
        if self._asked and (state := self._channel.answer()):
            self.state, self._asked = state, False
        return not self._asked

    def restrict(self, logits: Row) -> Row:
        if self.state.forced:
            return only(self.state.forced[0], logits)
        ceiling: Row = _CEILINGS.take(np.frombuffer(self.state.mask, np.uint8), axis=0).reshape(-1)[: logits.size]
        np.minimum(logits, ceiling, out=ceiling)
        return ceiling

    def _ask(self, task: StartMatch | AdvanceMatch) -> None:
        self._channel.ask(task)
        self._asked = True
