"""The ways in which a reply can be held to something, token by token."""

import re
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from runtime.errors import RequestError
from runtime.grammar.matcher import Matcher
from runtime.grammar.tokens import TokenTable
from runtime.output.notation import ReasoningSyntax, ToolSyntax
from runtime.output.parser import OutputParser
from runtime.output.scanner import markers

Logits = NDArray[np.float32]

_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


class Constraint(Protocol):
    def restrict(self, logits: Logits) -> None: ...

    def accept(self, token: int, parser: OutputParser) -> None: ...

    def forced(self) -> list[int]:
        return []

    @property
    def complete(self) -> bool:
        return False


class WholeReply(Constraint):
    """A grammar from the first token to the last. The client relies on it, so its failure fails the request."""

    def __init__(self, matcher: Matcher, param: str) -> None:
        self._matcher, self._param = matcher, param

    def restrict(self, logits: Logits) -> None:
        if not self._matcher.restrict(logits):
            raise self._failure()

    def accept(self, token: int, parser: OutputParser) -> None:
        if not self._matcher.accept(token):
            raise self._failure()

    def forced(self) -> list[int]:
        return self._matcher.forced()

    @property
    def complete(self) -> bool:
        return self._matcher.complete

    def _failure(self) -> RequestError:
        return RequestError(f"the reply cannot go on under {self._param}: {self._matcher.error}", param=self._param)


class OpenedCalls(Constraint):
    """Holds calls to their grammar from the moment the parser sees them begin, and costs nothing until then.

    After a whole call the model is free again, but the matcher follows along in case the next call is coming. If the
    matcher fails, the rest of that section goes unchecked: the parser copes with anything.
    """

    def __init__(self, matcher: Matcher, syntax: ToolSyntax, table: TokenTable) -> None:
        self._matcher, self._pieces = matcher, table.pieces
        self._openers = markers(*syntax.openers).whole
        self._next_opener_size = _ink((syntax.separator + syntax.call_open).encode())
        self._in_section = self._following = False
        self._until_certain = 0

    @property
    def _holding(self) -> bool:
        return self._following and self._until_certain <= 0

    def restrict(self, logits: Logits) -> None:
        if self._holding:
            self._following = self._matcher.restrict(logits)

    def accept(self, token: int, parser: OutputParser) -> None:
        if parser.phase != "call":
            self._in_section = self._following = False
        elif not self._in_section:
            self.begin(parser.call_text)
        elif self._following:
            self._following = self._matcher.accept(token)
            self._until_certain -= _ink(self._pieces[token])
            self._release_if_satisfied()

    def begin(self, call_text: str) -> None:
        opened = max((found.end() for opener in self._openers if (found := opener.match(call_text))), default=0)
        self._in_section, self._until_certain = True, 0
        self._following = self._matcher.restart(call_text[opened:].lstrip())
        self._release_if_satisfied()

    def forced(self) -> list[int]:
        return self._matcher.forced() if self._holding else []

    def _release_if_satisfied(self) -> None:
        if self._following and self._matcher.satisfied:
            self._until_certain = max(self._next_opener_size, 1)


def _ink(text: bytes) -> int:
    return len(text.translate(None, b" \t\r\n"))


class NoCalls(Constraint):
    """Bans every token that would complete the beginning of a call."""

    def __init__(self, syntax: ToolSyntax, thinking: ReasoningSyntax | None, table: TokenTable) -> None:
        self._pieces = table.pieces
        others = [*syntax.silent, *(thinking.markers() if thinking else ())]
        heads = [head.encode() for opener in syntax.openers if (head := _telling_head(opener, others))]
        self._bans = [
            (head[:written], tokens)
            for head in heads
            for written in range(len(head))
            if (tokens := table.containing(head[written:], at_start=written > 0)).size
        ]
        self._tail = b""
        self._tail_size = max(map(len, heads), default=1)

    def restrict(self, logits: Logits) -> None:
        for written, tokens in self._bans:
            if self._tail.endswith(written):
                logits[tokens] = -np.inf

    def accept(self, token: int, parser: OutputParser) -> None:
        self._tail = (self._tail + self._pieces[token])[-self._tail_size :]


def _telling_head(opener: str, others: list[str]) -> str:
    """The least of an opener that can only be the start of a call; "" if all of it may be ordinary text."""
    opener = opener.strip()
    tag = _TAG.match(opener)
    shared = max(n for n in range(len(opener) + 1) if not n or any(o.lstrip().startswith(opener[:n]) for o in others))
    if shared == len(opener) or not any(map(str.isalpha, opener)):
        return ""
    return opener[: max(tag.end() if tag else len(opener), shared + 1)]
