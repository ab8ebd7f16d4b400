"""A guess at the next tokens, with an honest estimate of how likely it is."""

from collections.abc import Container
from typing import NamedTuple

_MEMORY = 0.97
_PRIOR_WEIGHT = 2.0


class Draft(NamedTuple):
    """`probs[i]` is the chance that tokens 0 to i are all right."""

    tokens: tuple[int, ...]
    probs: tuple[float, ...]

    @property
    def worth(self) -> float:
        """How many of its tokens are expected to be right."""
        return sum(self.probs)

    def before(self, ends: Container[int]) -> "Draft":
        """A reply's last token is never evaluated, and nothing follows it."""
        length = next((place for place, token in enumerate(self.tokens) if token in ends), len(self.tokens))
        return Draft(self.tokens[:length], self.probs[:length])


NO_DRAFT = Draft((), ())


def best(*drafts: Draft) -> Draft:
    return max(drafts, key=lambda draft: draft.worth)


class HitRate:
    """A share of successes that forgets old trials."""

    def __init__(self, prior: float) -> None:
        self._hits, self._trials = prior * _PRIOR_WEIGHT, _PRIOR_WEIGHT
        self.value = prior

    def record(self, hit: bool) -> None:
        self._hits = self._hits * _MEMORY + hit
        self._trials = self._trials * _MEMORY + 1
        self.value = self._hits / self._trials
