"""Drafts by lookup: find the reply's last tokens in a text, and propose what follows them there."""

from array import array
from collections.abc import Sequence

from runtime.speculation.drafting import NO_DRAFT, Draft, HitRate, best
from runtime.speculation.history import TenantHistory
from runtime.speculation.texts import LONGEST_MATCH, Match, OwnText, Prediction, Text

_HOPELESS = 0.25
# Hit rates are kept by the length of the match, which predicts them well. Lengths from 8 to 15 share one.
_CLASSES = (*range(8), *[8] * (LONGEST_MATCH - 8), 9)
_PRIORS = (*(length / (length + 4) for length in range(8)), 0.75, 0.93)
_PRIORS_OF_A_PREDICTION = (*[0.85] * 9, 0.95)


class _Cursor:
    """Follows the reply through one text.

    Its guess is scored against every token that comes, whether or not it was sent to the model, so learning when
    drafting pays costs no decode.
    """

    def __init__(self, text: Text, priors: Sequence[float], match: Match | None = None) -> None:
        self.text, self.match = text, match
        rates = [HitRate(prior) for prior in priors]
        self._rates = [rates[each] for each in _CLASSES]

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

    def __init__(self, prompt: bytes, history: TenantHistory | None = None, prediction: bytes = b"") -> None:
        self._own, self._followed = OwnText(prompt), 0
        self._cursors = [_Cursor(text, _PRIORS) for text in (self._own, history) if text]
        self.prediction = Prediction(prediction)
        self._predicted = _Cursor(self.prediction, _PRIORS_OF_A_PREDICTION, Match(0, 0)) if prediction else None
        if self._predicted:
            self._cursors.append(self._predicted)

    def follow(self, context: "array[int]", generated: int) -> None:
        """Take in the reply's new tokens, which end `context`."""
        for token in context[max(len(context) - (generated - self._followed), 0) :]:
            for cursor in self._cursors:
                cursor.step(token)
            self._own.append(token)
            self._followed += 1
            # At every token, so that a prediction's counts do not depend on which drafts were tried.
            if predicted := self._predicted:
                predicted.search(self._own.tail())
                if match := predicted.match:
                    self.prediction.note(Match(match.position, min(match.length, self._followed)))
        self._followed = generated

    def propose(self, limit: int) -> Draft:
        tail = self._own.tail()
        for cursor in self._cursors:
            cursor.search(tail)
        return best(*(cursor.propose(limit) for cursor in self._cursors))
