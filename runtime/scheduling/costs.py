"""What a decode costs on this machine, learned from the decodes that run."""

import math

_MEMORY = 0.9
# Depths closer together than this say nothing about the slope that noise would not.
_DEPTH_RESOLUTION = 128.0
_FORGOTTEN_AFTER = 2000
_EXACT_UP_TO = 32
_OUTLIER = 2.0


def _size_class(tokens: int) -> int:
    """Kernels make small batches irregular (four tokens can cost less than three), so each small size is a class."""
    return tokens if tokens <= _EXACT_UP_TO else 1 << tokens.bit_length() - 1


def _effort(tokens: int) -> float:
    """How a size that has not been timed compares with one that has."""
    if tokens >= _EXACT_UP_TO:
        return tokens / math.sqrt(_EXACT_UP_TO)
    # Small batches share one pass over the weights, and the guess is hopeful, so that a new size gets tried.
    # Kernels multiply four rows at a time, and one that is left over costs about twice as much.
    return math.sqrt(tokens if tokens == 1 else tokens + tokens % 4)


class _Line:
    """Seconds a token against depth, by least squares that forget old calls."""

    def __init__(self, depth: float, seconds: float) -> None:
        self._weight, self._depth, self._seconds = 1.0, depth, seconds
        self._variance = self._covariance = 0.0
        self.last_call = 0

    def record(self, depth: float, seconds: float) -> None:
        expected = self.at(depth)
        if abs(depth - self._depth) < _DEPTH_RESOLUTION:
            # Another process can make a call slower, but never faster.
            seconds = min(seconds, expected * _OUTLIER)
            if seconds * _OUTLIER < expected:
                self._weight = 0.0
        self._weight = self._weight * _MEMORY + 1
        share = 1 / self._weight
        across, up = depth - self._depth, seconds - self._seconds
        self._depth += share * across
        self._seconds += share * up
        self._variance = (1 - share) * (self._variance + share * across * across)
        self._covariance = (1 - share) * (self._covariance + share * across * up)

    def at(self, depth: float) -> float:
        slope = max(self._covariance, 0.0) / (self._variance + _DEPTH_RESOLUTION**2)
        return max(self._seconds + slope * (depth - self._depth), self._seconds / 4)


class CostModel:
    """A call is described by its tokens and its depth: the number of cells that each of them attends to."""

    def __init__(self) -> None:
        self._lines: dict[int, _Line] = {}
        self._doubted: set[int] = set()
        self._calls = 0

    def record(self, tokens: int, depth: float, seconds: float) -> None:
        size = _size_class(tokens)
        untried = size not in self._lines and size not in self._doubted
        if untried and size <= _EXACT_UP_TO and 0 < self.seconds(tokens, depth) * _OUTLIER < seconds:
            # One hiccup in so short a call would rule out its size and those near it, so it gets a second trial.
            self._doubted.add(size)
            return
        self._doubted.discard(size)
        self._calls += 1
        if line := self._lines.get(size):
            line.record(depth, seconds / tokens)
        else:
            line = self._lines[size] = _Line(depth, seconds / tokens)
        line.last_call = self._calls
        if not self._calls % _FORGOTTEN_AFTER:
            # A size that looked bad once, perhaps by chance, gets another trial.
            self._lines = {
                s: kept for s, kept in self._lines.items() if kept.last_call > self._calls - _FORGOTTEN_AFTER
            }

    def seconds(self, tokens: int, depth: float) -> float:
        """0 until the first call has been recorded."""
        size = _size_class(tokens)
        if line := self._lines.get(size):
            return line.at(depth) * tokens
        if not self._lines:
            return 0.0
        nearest = min(self._lines, key=lambda known: abs(math.log(known / size)))
        return self._lines[nearest].at(depth) * nearest * _effort(tokens) / _effort(nearest)
