"""Guessing the next tokens, with an honest estimate of how likely each guess is."""

from array import array
from typing import NamedTuple, Protocol

_SHORTEST_MATCH = 2
_LONGEST_MATCH = 8
_SEARCHED_TOKENS = 32_768
_WIDTH = array("i").itemsize
_MEMORY = 0.97
_PRIOR_WEIGHT = 2.0
_HOPELESS = 0.25


class Draft(NamedTuple):
    """`probs[i]` is the chance that tokens 0 to i are all right."""

    tokens: tuple[int, ...]
    probs: tuple[float, ...]


NO_DRAFT = Draft((), ())


class Drafter(Protocol):
    def propose(self, tokens: "array[int]", limit: int, step_seconds: float) -> Draft:
        """Called once a step with all tokens so far. `step_seconds` is what each right guess would save."""


class HitRate:
    """A share of successes that forgets old trials."""

    def __init__(self, prior: float) -> None:
        self._hits, self._trials = prior * _PRIOR_WEIGHT, _PRIOR_WEIGHT
        self.value = prior

    def record(self, hit: bool) -> None:
        self._hits = self._hits * _MEMORY + hit
        self._trials = self._trials * _MEMORY + 1
        self.value = self._hits / self._trials


class NgramDrafter:
    """Finds the latest earlier place where the last tokens stood, and proposes what followed there.

    A guess is scored against every token that comes, whether or not it was sent to the model, so learning when
    drafting pays costs no decode. The rates are kept by the length of the match, which predicts them well.
    """

    def __init__(self) -> None:
        self._text = bytearray()
        self._source = 0  # where the guess for the next token stands, if `_matched`
        self._matched = 0
        self._rates = [HitRate(length / (length + 4)) for length in range(_LONGEST_MATCH + 1)]

    def propose(self, tokens: "array[int]", limit: int, step_seconds: float) -> Draft:
        self._follow(tokens)
        if not self._matched:
            self._search(tokens)
        if not self._matched:
            return NO_DRAFT
        guesses, chances, chance = [], [], 1.0
        period = len(tokens) - self._source
        for i in range(limit):
            chance *= self._rates[min(self._matched + i, _LONGEST_MATCH)].value
            # A picture's placeholder is no token that the model could say.
            if chance < _HOPELESS or (guess := tokens[self._source + i % period]) < 0:
                break
            guesses.append(guess)
            chances.append(chance)
        return Draft(tuple(guesses), tuple(chances))

    def _follow(self, tokens: "array[int]") -> None:
        seen = len(self._text) // _WIDTH
        if seen >= len(tokens):  # the context has shifted
            self._text.clear()
            seen = self._matched = 0
        new = tokens[seen:]
        self._text += new
        for token in new:
            if not self._matched:
                break
            hit = token == tokens[self._source]
            self._rates[min(self._matched, _LONGEST_MATCH)].record(hit)
            self._source, self._matched = (self._source + 1, self._matched + 1) if hit else (0, 0)

    def _search(self, tokens: "array[int]") -> None:
        text = self._text
        start = max(len(text) - _SEARCHED_TOKENS * _WIDTH, 0)
        for length in (_SHORTEST_MATCH, 2 * _SHORTEST_MATCH, _LONGEST_MATCH):
            found = text.rfind(text[-length * _WIDTH :], start, -_WIDTH)
            if found < 0 or found % _WIDTH or len(tokens) <= length:
                break
            self._source, self._matched = found // _WIDTH + length, length
        while 0 < self._matched < min(self._source, _LONGEST_MATCH):
            if tokens[self._source - self._matched - 1] != tokens[-self._matched - 1]:
                break
            self._matched += 1
