"""Stop strings, found however the text is split, and without trying each of them at each character."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter


@dataclass(slots=True, eq=False)
class _Prefix:
    """The first `length` characters of the sorted stop strings `low` to `high`."""

    low: int
    high: int
    length: int
    fallback: "_Prefix | None" = None
    """The longest shorter prefix with which this one ends."""
    word: str | None = None
    """The longest stop string with which this prefix ends."""
    steps: dict[str, "_Prefix"] = field(default_factory=dict)


class StopFilter:
    """An Aho-Corasick automaton whose states are made as the text reaches them.

    Building all of them up front would pause every other stream for a request with many long stop strings.
    """

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = sorted(set(stops) - {""})
        self._initials = {stop[0] for stop in self._stops}
        self._root = self._state = _Prefix(0, len(self._stops), 0)
        self.word: str | None = None

    def feed(self, text: str) -> str:
        """Return the text that can no longer be part of a stop string. After a match, `word` is set."""
        state = self._state
        if state is self._root and self._initials.isdisjoint(text):
            return text
        held = self.flush()
        for count, character in enumerate(text, 1):
            state = state.steps.get(character) or self._step(state, character)
            if state.word:
                self.word = state.word
                return (held + text[:count])[: -len(state.word)]
        self._state = state
        return (held + text)[: len(held) + len(text) - state.length]

    def flush(self) -> str:
        """Release what was held back, and start afresh."""
        state, self._state = self._state, self._root
        return self._stops[state.low][: state.length] if state.length else ""

    def _step(self, state: _Prefix, character: str) -> _Prefix:
        unknown = []
        prefix: _Prefix | None = state
        while prefix and character not in prefix.steps:
            unknown.append(prefix)
            prefix = prefix.fallback
        target = prefix.steps[character] if prefix else self._root
        for prefix in reversed(unknown):
            key, length = itemgetter(slice(prefix.length, prefix.length + 1)), prefix.length + 1
            low = bisect.bisect_left(self._stops, character, prefix.low, prefix.high, key=key)
            high = bisect.bisect_right(self._stops, character, low, prefix.high, key=key)
            if low < high:
                word = self._stops[low] if len(self._stops[low]) == length else target.word
                target = _Prefix(low, high, length, target, word)
            prefix.steps[character] = target
        return target
