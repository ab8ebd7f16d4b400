"""Ending the reasoning when it has used its tokens."""

import codecs
from collections import deque

from runtime.grammar.tokens import TokenTable


class ReasoningBudget:
    """`due` holds the tokens that must come next: what is left of `closing` once the budget is spent."""

    def __init__(self, tokens: int, closing: str, table: TokenTable, *, reasoning: bool) -> None:
        self._left = tokens
        self._closing = table.encode(closing)
        self._pieces = table.pieces
        self._reasoning = reasoning
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.due = deque(self._closing if reasoning and not tokens else ())

    def accept(self, token: int, *, reasoning: bool) -> None:
        """`reasoning` says whether the reply is still in its reasoning after this token."""
        if self.due:
            self.due.popleft()
        elif self._reasoning:
            self._left -= 1
            self._decoder.decode(self._pieces[token])
        self._reasoning = reasoning
        half_a_character, _ = self._decoder.getstate()
        if reasoning and self._left <= 0 and not self.due and not half_a_character:
            self.due.extend(self._closing)
