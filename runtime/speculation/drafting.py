"""A guess at the next tokens, with an honest estimate of how likely it is."""

from collections.abc import Container
from typing import NamedTuple

from runtime.request.params import RANDOM_SEED, SamplingParams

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

    def padded(self, length: int) -> tuple[int, ...]:
        """Exactly `length` tokens. Padding makes a run as long as the others, and is checked like any guess."""
        return self.tokens[:length] + (0,) * (length - len(self.tokens))


NO_DRAFT = Draft((), ())


def best(*drafts: Draft) -> Draft:
    return max(drafts, key=lambda draft: draft.worth)


def is_seeded(params: SamplingParams) -> bool:
    """Whether a reply must come out the same each time.

    A batch's size moves its logits slightly, which is enough to change a draw. So the lengths of such a reply's drafts
    may depend on its own tokens, but not on timings or on what earlier requests have left behind.
    """
    return params.seed != RANDOM_SEED and params.temperature > 0


class HitRate:
    """A share of successes that forgets old trials."""

    def __init__(self, prior: float) -> None:
        self._hits, self._trials = prior * _PRIOR_WEIGHT, _PRIOR_WEIGHT
        self.value = prior

    def record(self, hit: float) -> None:
        """A trial that was not made may count as its chance."""
        self._hits = self._hits * _MEMORY + hit
        self._trials = self._trials * _MEMORY + 1
        self.value = self._hits / self._trials
