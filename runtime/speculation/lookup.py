"""Drafts by lookup: find the reply's last tokens in a text, and propose what follows them there."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from runtime.speculation.drafting import NO_DRAFT, Draft, HitRate, best
from runtime.speculation.history import TenantHistory
from runtime.speculation.texts import LONGEST_MATCH, DraftText, Match, OwnText, Prediction

_HOPELESS = 0.25
# Hit rates are kept by the length of the match, which predicts them well. Lengths from 8 to 15 share one.
_CLASSES = (*range(8), *[8] * (LONGEST_MATCH - 8), 9)
_OF_ANY_TEXT = (*(length / (length + 4) for length in range(8)), 0.75, 0.93)


class Priors(NamedTuple):
    """The hit rates that a job starts from, for each text."""

    own: Sequence[float] = _OF_ANY_TEXT
    history: Sequence[float] = _OF_ANY_TEXT
    prediction: Sequence[float] = (*[0.9] * 9, 0.97)


class _Cursor:
    """Follows the reply through one text.

    Its guess is scored against every token that comes, whether or not it was sent to the model, so learning when
    drafting pays costs no decode.
    """

    def __init__(self, text: DraftText, priors: Sequence[float], match: Match | None = None) -> None:
        self.text, self.match = text, match
        self.rates = [HitRate(prior) for prior in priors]
        self._rates = [self.rates[each] for each in _CLASSES]

    def step(self, token: int) -> None:
        if not self.match:
            return
        position, length = self.match
        hit = token in self.text.read(position, 1)
        self._rates[length].record(hit)
        self.match = Match(position + 1, min(length + 1, LONGEST_MATCH)) if hit else None

    def search(self, tail: bytes) -> None:
        self.match = self.match or self.text.find(tail)

    def propose(self, limit: int) -> Draft:
        if not self.match:
            return NO_DRAFT
        tokens, probs, chance = self.text.read(self.match.position, limit), [], 1.0
        for length, token in enumerate(tokens, self.match.length):
            chance *= self._rates[min(length, LONGEST_MATCH)].value
            # A picture's placeholder is no token that the model could say.
            if chance < _HOPELESS or token < 0:
                break
            probs.append(chance)
        return Draft(tuple(tokens[: len(probs)]), tuple(probs))


class LookupDrafter:
    """One job's drafter, over its own context, its tenant's history and its prediction."""

    def __init__(
        self, prompt: bytes, history: TenantHistory | None = None, prediction: bytes = b"", priors: Priors | None = None
    ) -> None:
        self._own, self.prediction, self._followed = OwnText(prompt), Prediction(prediction), 0
        self._priors = priors = priors or Priors()
        self._cursors = {"own": _Cursor(self._own, priors.own)}
        if history:
            self._cursors["history"] = _Cursor(history, priors.history)
        if prediction:
            self._cursors["prediction"] = _Cursor(self.prediction, priors.prediction, Match(0, 0))

    def learned(self) -> Priors:
        return self._priors._replace(**{name: [r.value for r in c.rates] for name, c in self._cursors.items()})

    def follow(self, context: "array[int]", generated: int) -> None:
        """Take in the reply's new tokens, which end `context`."""
        for token in context[max(len(context) - (generated - self._followed), 0) :]:
            for cursor in self._cursors.values():
                cursor.step(token)
            self._own.append(token)
            self._followed += 1
            # At every token, so that a prediction's counts do not depend on which drafts were tried.
            if predicted := self._cursors.get("prediction"):
                predicted.search(self._own.tail())
                if match := predicted.match:
                    self.prediction.note(Match(match.position, min(match.length, self._followed)))
        self._followed = generated

    def propose(self, limit: int) -> Draft:
        tail = self._own.tail()
        for cursor in self._cursors.values():
            cursor.search(tail)
        return best(*(cursor.propose(limit) for cursor in self._cursors.values()))
