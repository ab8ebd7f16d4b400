"""Notices a reply that says the same tokens over and over."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runtime.request.params import RepetitionDetection, SamplingParams

# Unless the request has a rule of its own, a loop must be far longer than what tables, code and logs repeat.
_USUAL_RULE = RepetitionDetection(max_pattern_size=1000, min_count=10)
_LEAST_TOKENS = 2048
# Data does hold long runs of equal numbers.
_LEAST_TOKENS_OF_NUMBERS = 16_384
# The most tokens that are compared at once. It bounds the time and the memory of one comparison.
_MOST_UNSEEN = 256


class LoopDetector:
    """For each size of pattern, it counts the latest tokens that equal the token so many places before them.

    A count grows by at most one for each token. So it is known for how many tokens no count can reach its limit, and
    those are only collected, and then compared together.
    """

    def __init__(self, rule: RepetitionDetection | None, prompt: bytes, texts: Sequence[bytes]) -> None:
        """Without a `rule` from the client the default applies, which exempts numbers and copies of the prompt."""
        self._is_lenient = rule is None
        self._prompt, self._texts = prompt, texts
        rule = rule or _USUAL_RULE
        self._sizes = np.arange(max(rule.min_pattern_size, 1), rule.max_pattern_size + 1)
        self._limits = self._sizes * (rule.min_count - 1)
        if self._is_lenient:
            self._limits = np.maximum(self._limits, _LEAST_TOKENS - self._sizes)
        self._counts = np.zeros_like(self._sizes)
        # It is padded with -1, so that the first tokens have something to be compared with.
        self._tokens = array("i", [-1]) * rule.max_pattern_size
        self._compared = len(self._tokens)
        self._due = self._compared + min(int(self._limits.min()), _MOST_UNSEEN)

    def accept(self, token: int) -> bool:
        """Take the reply's next token, and return whether the reply now ends in a loop."""
        self._tokens.append(token)
        if len(self._tokens) < self._due:
            return False
        self._compare()
        lacking = self._limits - self._counts
        if (least := int(lacking.min())) > 0:
            self._due = len(self._tokens) + min(least, _MOST_UNSEEN)
            return False
        self._due = len(self._tokens) + _MOST_UNSEEN
        shortest = int(np.argmax(lacking <= 0))
        return not (self._is_lenient and self._is_data(int(self._sizes[shortest]), int(self._counts[shortest])))

    def _compare(self) -> None:
        unseen, longest = len(self._tokens) - self._compared, int(self._sizes[-1])
        newest_first = np.array(self._tokens[-unseen - longest :])[::-1].copy()
        # Row n has the tokens that stand n places before the unseen ones.
        rows = sliding_window_view(newest_first, unseen)
        differs = rows[self._sizes[0] :] != rows[0]
        self._counts = np.where(differs.any(axis=1), differs.argmax(axis=1), self._counts + unseen)
        self._compared = len(self._tokens)

    def _is_data(self, size: int, count: int) -> bool:
        """Whether the repetition is one of numbers, or one that the prompt has too."""
        text = b"".join(self._texts[token] for token in self._tokens[-size:]).decode(errors="replace")
        digits, letters = sum(map(str.isdigit, text)), sum(map(str.isalpha, text))
        if digits > letters and count + size < _LEAST_TOKENS_OF_NUMBERS:
            return True
        return self._tokens[-count - size :].tobytes() in self._prompt


def loop_detector(params: SamplingParams, prompt: bytes, texts: Sequence[bytes]) -> LoopDetector | None:
    """None if the reply may loop. `ignore_eos` asks for a reply of a certain length, whatever is in it."""
    asked = params.repetition_detection
    if isinstance(asked, RepetitionDetection):
        return LoopDetector(asked, prompt, texts) if asked.max_pattern_size else None
    return LoopDetector(None, prompt, texts) if asked and not params.ignore_eos else None
