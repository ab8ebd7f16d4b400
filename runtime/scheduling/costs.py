"""What a call to libllama costs on this machine, learned from the calls that run.

Noise only ever makes a call slower. So a size whose timing is far above what its neighbours suggest is not believed
until it has been timed several times, and meanwhile is planned with the lower figure, which gets it timed again.
"""

import bisect

from runtime.scheduling.state import DeviceProfile

_MEMORY = 0.9
# Depths closer together than this say nothing about the slope that noise would not.
_DEPTH_RESOLUTION = 128.0
_EXACT_UP_TO = 32
_OUTLIER = 1.3
# A size is sure after this many timings, and unsure again once it has gone unused for this many calls.
_SURE_AFTER = 3
_STALE_AFTER = 2000
# After a batch of another shape libllama builds its graph again, and in the next call CUDA captures that graph.
_SETTLING_CALLS = 2


class _Line:
    """Seconds a token against depth, by least squares that forget old calls."""

    def __init__(self, depth: float, seconds: float, call: int) -> None:
        self._weight, self._depth, self._seconds = 1.0, depth, seconds
        self._variance = self._covariance = 0.0
        self.timings, self.last_call = 1, call

    def record(self, depth: float, seconds: float, call: int) -> None:
        expected = self.at(depth)
        # At most, the cost is in proportion to the depth.
        deeper = (depth + _DEPTH_RESOLUTION) / (self._depth + _DEPTH_RESOLUTION)
        seconds = min(seconds, _OUTLIER * max(expected, self._seconds * deeper))
        if seconds * (_OUTLIER if self.timings < _SURE_AFTER else 2) < min(expected, self._seconds * deeper):
            self._weight = 0.0
        self._weight = self._weight * _MEMORY + 1
        share = 1 / self._weight
        across, up = depth - self._depth, seconds - self._seconds
        self._depth += share * across
        self._seconds += share * up
        self._variance = (1 - share) * (self._variance + share * across * across)
        self._covariance = (1 - share) * (self._covariance + share * across * up)
        self.timings, self.last_call = self.timings + 1, call

    def at(self, depth: float) -> float:
        slope = max(self._covariance, 0.0) / (self._variance + _DEPTH_RESOLUTION**2)
        return max(self._seconds + slope * (depth - self._depth), self._seconds / 4)


class CostModel:
    """A call is described by its tokens and its depth: the number of cells that each of them attends to.

    An `optimistic` model expects a size larger than any yet to be cheap, so that it gets tried. That suits drafts,
    where a bad try costs one step. Where it would pause the streams, the cost is expected to grow in proportion.

    `aftermath` is the mean time by which a batch with drafts slows the plain decodes that follow it.
    """

    def __init__(self, device: DeviceProfile, *, optimistic: bool = False) -> None:
        self._device, self._optimistic = device, optimistic
        self._lines: dict[int, _Line] = {}
        self._sizes: list[int] = []
        self._calls = self._unsettled = 0
        self._aftermath = 0.0

    @property
    def aftermath(self) -> float:
        return max(self._aftermath, 0.0)

    def record_decode(self, tokens: int, depth: float, seconds: float, *, drafted: bool) -> None:
        """As `record`, except that what a draft's change of shape costs the next calls is put down to the draft."""
        if drafted:
            self._unsettled = _SETTLING_CALLS
            self._aftermath *= _MEMORY
        elif self._unsettled:
            self._unsettled -= 1
            if self.is_sure(tokens):
                usual = self.seconds(tokens, depth)
                self._aftermath += (1 - _MEMORY) * min(seconds - usual, usual)
                return
        self.record(tokens, depth, seconds)

    def record(self, tokens: int, depth: float, seconds: float) -> None:
        self._calls += 1
        if line := self._lines.get(size := self._size_class(tokens)):
            line.record(depth, seconds / tokens, self._calls)
        else:
            self._lines[size] = _Line(depth, seconds / tokens, self._calls)
        if not self._calls % _STALE_AFTER:
            self._lines = {s: line for s, line in self._lines.items() if line.last_call > self._calls - _STALE_AFTER}
        if len(self._sizes) != len(self._lines) or not line:
            self._sizes = sorted(self._lines)

    def is_sure(self, tokens: int) -> bool:
        return (line := self._lines.get(self._size_class(tokens))) is not None and line.timings >= _SURE_AFTER

    def seconds(self, tokens: int, depth: float) -> float:
        """0 until the first call has been recorded."""
        if not (line := self._lines.get(self._size_class(tokens))):
            return self._guess(tokens, depth)
        timed = line.at(depth) * tokens
        if line.timings < _SURE_AFTER and 0 < (guess := self._guess(tokens, depth)) * _OUTLIER < timed:
            return guess
        return timed

    def cautious_seconds(self, tokens: int, depth: float) -> float:
        """As `seconds`, but believing every timing. For a call that will run anyway."""
        line = self._lines.get(self._size_class(tokens))
        return line.at(depth) * tokens if line else self._guess(tokens, depth)

    def _size_class(self, tokens: int) -> int:
        """Kernels make small batches irregular (four tokens can cost less than three), so each small size is a class.

        Above that a class is an octave, which learns the cost of depth sooner, or for drafts a quarter of one.
        """
        dropped = 0 if tokens <= _EXACT_UP_TO else tokens.bit_length() - (3 if self._optimistic else 1)
        return tokens >> dropped << dropped

    def _guess(self, tokens: int, depth: float) -> float:
        """From the other sizes that have been timed."""
        size = self._size_class(tokens)
        smaller = self._sizes[: bisect.bisect_left(self._sizes, size)]
        larger = self._sizes[bisect.bisect_right(self._sizes, size) :]
        tile, tiled = self._device.tile, 1.0
        # Attention has another kernel from a tile on, so a size says little about those on the other side.
        if self._optimistic and smaller and size < tile:
            larger = [other for other in larger if other < tile]
        elif self._optimistic and smaller and smaller[-1] < tile:
            tiled = self._device.tiled_share

        def timed(size: int) -> float:
            return self._lines[size].at(depth) * size

        def scaled(size: int) -> float:
            return timed(size) * self._effort(tokens) / self._effort(size)

        def on_line(low: int, high: int) -> float:
            slope = max(timed(high) - timed(low), 0) / max(self._rows(high) - self._rows(low), 1)
            return timed(high) + slope * (self._rows(tokens) - self._rows(high))

        if not smaller:
            return scaled(larger[0]) if larger else 0.0
        if larger:
            between, from_below = on_line(smaller[-1], larger[0]), scaled(smaller[-1])
            return from_below if 2 * from_below < between and not self.is_sure(larger[0]) else between
        if self._optimistic and len(smaller) > 1:
            return on_line(smaller[0], smaller[-1]) * tiled
        return scaled(smaller[-1])

    def _rows(self, tokens: int) -> int:
        """A row that is left over from the kernels' groups costs about twice as much."""
        return tokens if tokens == 1 else tokens + tokens % self._device.row_group

    def _effort(self, tokens: int) -> float:
        """How one size compares with another, before both have been timed."""
        sharing = tokens if self._optimistic else min(tokens, _EXACT_UP_TO)
        return float(self._rows(sharing) ** self._device.growth * tokens / sharing)
