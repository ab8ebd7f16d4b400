"""Constraints on which token may come next. Each is restored after a crash by replaying the reply's tokens."""

import codecs
import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from runtime.errors import RequestError
from runtime.generation.remote_matcher import MatcherChannel, RemoteMatcher
from runtime.generation.sampler import Row, only
from runtime.output.parser import OutputParser
from runtime.request.job import Ban, Grammar, Job
from runtime.request.pieces import Pieces


class Constraint:
    """The base class, which allows everything. After `accept`, call no other method until `ready` is true."""

    def accept(self, token: int) -> None:
        """Advance by a token that the parser has already seen. End tokens are not passed here."""

    def ready(self) -> bool:
        return True

    def restrict(self, logits: Row) -> Row:
        """Return the logits with minus infinity for each forbidden token. The given row is not changed."""
        return logits

    def forced(self) -> int | None:
        """Return the token that must come next, or None if there is a choice."""
        return None

    def complete(self) -> bool:
        """Whether nothing but the end may follow."""
        return False


def constraint_for(job: Job, parser: OutputParser, pieces: Pieces, channel: MatcherChannel) -> Constraint | None:
    constraint: Constraint | None = None
    if job.grammar and not job.grammar.lazy:
        constraint = WholeReply(job.grammar, channel)
    elif job.grammar:
        constraint = OpenedCalls(RemoteMatcher(job.grammar, channel), parser, pieces)
    elif job.bans:
        constraint = BannedTokens(job.bans, pieces)
    elif job.output.tool_syntax and job.output.tools:
        constraint = FinishedCalls(parser, pieces)
    if job.reasoning_end and (job.params.reasoning_budget_tokens >= 0 or job.params.reasoning_control):
        return ReasoningBudget(job, constraint or Constraint(), parser, pieces)
    return constraint


class WholeReply(Constraint):
    """A grammar from the first token to the last. The client relies on it, so its failure fails the request."""

    def __init__(self, grammar: Grammar, channel: MatcherChannel) -> None:
        self._matcher, self._param = RemoteMatcher(grammar, channel), grammar.param
        self._matcher.start(grammar.prefill)

    def accept(self, token: int) -> None:
        self._matcher.accept(token)

    def ready(self) -> bool:
        return self._matcher.ready()

    def restrict(self, logits: Row) -> Row:
        if error := self._matcher.state.error:
            raise RequestError(f"the reply cannot go on under {self._param}: {error}", param=self._param)
        return self._matcher.restrict(logits)

    def forced(self) -> int | None:
        return next(iter(self._matcher.state.forced), None)

    def complete(self) -> bool:
        return self._matcher.state.complete


class FinishedCalls(Constraint):
    """The model may write any call that it likes, but may not end its reply in the middle of one."""

    def __init__(self, parser: OutputParser, pieces: Pieces) -> None:
        self._parser, self._pieces = parser, pieces

    def restrict(self, logits: Row) -> Row:
        return _without(list(self._pieces.end_tokens), logits) if self._parser.call_unfinished else logits


class OpenedCalls(FinishedCalls):
    """Applies the grammar to each tool call from its name on, until the call is complete or is another tool's.

    The token that completes a call's name is chosen freely, and may hold more of the call or all of it. If that breaks
    the grammar, or the grammar fails later, the request fails before the client has received the end of the call.
    """

    def __init__(self, matcher: RemoteMatcher, parser: OutputParser, pieces: Pieces) -> None:
        super().__init__(parser, pieces)
        self._matcher = matcher
        self._call_start: int | None = None
        # A call is identified by the place in the text where its name begins.
        self._matched_call: int | None = None  # the call that the matcher is following
        self._unchecked: deque[int] = deque()  # calls that the matcher has yet to be started on
        self._bad_call_in_reasoning = False  # whether a call within the reasoning has broken the grammar
        # Whole calls in the prompt are not the model's.
        parser.take_enforced_calls()
        self._notice_calls()

    def accept(self, token: int) -> None:
        self._notice_calls()
        if self._matched_call is not None:
            self._matcher.accept(token)

    def ready(self) -> bool:
        while self._matcher.ready():
            if self._matched_call is not None:
                self._check_match()
            if not self._unchecked:
                return True
            self._matched_call = self._unchecked.popleft()
            self._matcher.start(self._parser.text_since(self._matched_call).lstrip())
        return False

    def restrict(self, logits: Row) -> Row:
        logits = super().restrict(logits) if self._matched_call is None else self._matcher.restrict(logits)
        # A call within the reasoning counts only if the reply ends there, so after a bad one it may not end.
        return _without(list(self._pieces.end_tokens), logits) if self._bad_call_in_reasoning else logits

    def forced(self) -> int | None:
        return None if self._matched_call is None else next(iter(self._matcher.state.forced), None)

    def _notice_calls(self) -> None:
        parser = self._parser
        self._bad_call_in_reasoning &= parser.in_reasoning
        self._unchecked.extend(start for start in parser.take_enforced_calls() if start != self._call_start)
        if self._unchecked or self._call_start != parser.call_start:
            self._call_start, self._matched_call = parser.call_start, None
            if self._call_start is not None:
                self._unchecked.append(self._call_start)

    def _check_match(self) -> None:
        state = self._matcher.state
        if state.error and not self._parser.in_reasoning:
            message = f"the model's call to a tool cannot be held to its schema or grammar: {state.error}"
            raise RequestError(message, param="tools")
        self._bad_call_in_reasoning |= bool(state.error)
        if state.error or state.satisfied or self._matched_call != self._call_start:
            self._matched_call = None


class BannedTokens(Constraint):
    def __init__(self, bans: Sequence[Ban], pieces: Pieces) -> None:
        self._bans, self._pieces = bans, pieces
        self._tail = b""
        self._tail_size = max(len(ban.after) for ban in bans) + 1

    def accept(self, token: int) -> None:
        self._tail = (self._tail + self._pieces.texts[token])[-self._tail_size :]

    def restrict(self, logits: Row) -> Row:
        return _without([token for ban in self._bans if self._tail.endswith(ban.after) for token in ban.tokens], logits)


class ReasoningBudget(Constraint):
    """Ends the reasoning when it has used its tokens, and leaves all else to `inner`."""

    def __init__(self, job: Job, inner: Constraint, parser: OutputParser, pieces: Pieces) -> None:
        self._inner, self._parser, self._pieces = inner, parser, pieces
        budget = job.params.reasoning_budget_tokens
        self._left, self._closing = budget if budget >= 0 else math.inf, job.reasoning_end
        self._reasoning = parser.phase == "reasoning"
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._due = deque(self._closing if self._reasoning and not self._left else ())

    def spend(self) -> None:
        """Use up the budget, so that the next token is the last of the reasoning."""
        self._left = 0

    def catch_up(self, tokens: Sequence[int]) -> None:
        """Take in the reply's latest tokens, when the budget is set in mid-reply. They may have begun a character."""
        self._decoder.decode(b"".join(self._pieces.texts[token] for token in tokens))

    def accept(self, token: int) -> None:
        self._inner.accept(token)
        if self._due:
            self._due.popleft()
        elif self._reasoning:
            self._left -= 1
            self._decoder.decode(self._pieces.texts[token])
        self._reasoning = self._parser.phase == "reasoning"
        half_a_character, _ = self._decoder.getstate()
        if self._reasoning and self._left <= 0 and not self._due and not half_a_character:
            self._due.extend(self._closing)

    def ready(self) -> bool:
        return self._inner.ready()

    def restrict(self, logits: Row) -> Row:
        return only(self._due[0], logits) if self._due else self._inner.restrict(logits)

    def forced(self) -> int | None:
        return self._due[0] if self._due else self._inner.forced()

    def complete(self) -> bool:
        return self._inner.complete()


def _without(tokens: list[int], logits: Row) -> Row:
    logits = logits.copy()
    logits[tokens] = -np.inf
    return logits
