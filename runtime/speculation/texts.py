"""Texts that a reply may repeat: its own context, and the client's prediction. Tokens are packed int32."""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

WIDTH = array("i").itemsize
# A longer match predicts no better than this one.
LONGEST_MATCH = 16
_TRIED_LENGTHS = (2, 4, 8, LONGEST_MATCH)
_SEARCHED_BYTES = 32_768 * WIDTH


class Match(NamedTuple):
    """The `length` tokens before `position` are the last of the reply's context."""

    position: int
    length: int


class DraftText(Protocol):
    def find(self, tail: bytes) -> Match | None:
        """A place that continues as long an end of `tail` as any."""

    def read(self, position: int, count: int) -> Sequence[int]:
        """Fewer where the text ends. Nothing from a negative token on is text."""


class OwnText:
    """A job's prompt and its reply so far. Of equal matches the latest wins."""

    def __init__(self, tokens: bytes) -> None:
        self._text = bytearray(tokens)

    def append(self, token: int) -> None:
        self._text += array("i", [token])

    def tail(self) -> bytes:
        return bytes(self._text[-LONGEST_MATCH * WIDTH :])

    def find(self, tail: bytes) -> Match | None:
        text = self._text
        return _longest(text, tail, lambda part: text.rfind(part, -_SEARCHED_BYTES, -WIDTH))

    def read(self, position: int, count: int) -> Sequence[int]:
        """What reaches the end of the text goes on repeating itself."""
        tokens = array("i", self._text[position * WIDTH : (position + count) * WIDTH])
        return tokens if len(tokens) == count else (tokens * count)[:count]


class Prediction:
    """What the client expects the reply to say. Of equal matches, the first after the last one wins."""

    def __init__(self, tokens: bytes) -> None:
        self._text, self._reached = tokens, 0
        self._said = bytearray(len(tokens) // WIDTH)
        self.accepted = 0

    @property
    def rejected(self) -> int:
        return len(self._said) - self.accepted

    def note(self, match: Match) -> None:
        """The reply has said these tokens."""
        start, end = max(match.position - match.length, 0), match.position
        self.accepted += self._said.count(0, start, end)
        self._said[start:end], self._reached = b"\1" * (end - start), end * WIDTH

    def find(self, tail: bytes) -> Match | None:
        text, here = self._text, self._reached

        def search(part: bytes) -> int:
            ahead = text.find(part, here, here + _SEARCHED_BYTES)
            return ahead if ahead >= 0 else text.rfind(part, max(here - _SEARCHED_BYTES, 0), here + len(part))

        return _longest(text, tail, search)

    def read(self, position: int, count: int) -> Sequence[int]:
        return array("i", self._text[position * WIDTH : (position + count) * WIDTH])


def common_suffix(text: bytes | bytearray, tail: bytes) -> int:
    """In tokens."""
    ours, theirs, length = array("i", text[-len(tail) :]), array("i", tail), 0
    while length < len(ours) and ours[-1 - length] == theirs[-1 - length]:
        length += 1
    return length


def _longest(text: bytes | bytearray, tail: bytes, search: Callable[[bytes], int]) -> Match | None:
    match = None
    for length in _TRIED_LENGTHS:
        if match and match.length >= length:
            continue
        if length * WIDTH > len(tail) or (found := search(tail[-length * WIDTH :])) < 0 or found % WIDTH:
            break
        end = found + length * WIDTH
        match = Match(end // WIDTH, common_suffix(text[max(end - len(tail), 0) : end], tail))
    return match
