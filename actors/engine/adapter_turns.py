"""Which adapter set the context has, and for how long it keeps it."""

import time

from runtime.llama.adapters import Adapters
from runtime.request.job import AdapterSet

# A turn lasts this many times what a switch costs, which keeps switching well under a tenth of the time.
_TURN = 15
# Clients choose the scales, so there is no end to the sets. One that has been forgotten counts as the longest waiting.
_REMEMBERED = 1024


class AdapterTurns:
    """`order` lists the sets of adapters by when each last had its turn, with the current one last."""

    def __init__(self, adapters: Adapters) -> None:
        self.order: list[AdapterSet] = [()]
        self.info = adapters.info
        self.switches = 0
        self.switching_seconds = 0.0
        self._apply = adapters.apply
        self._seconds_each = adapters.switch_seconds
        self._turn = 0.0  # the length of the current turn, in seconds
        self._since = 0.0  # when it began

    @property
    def turn_over(self) -> bool:
        return time.perf_counter() - self._since > self._turn

    def switch_to(self, adapters: AdapterSet) -> float:
        """Apply a set of adapters. Return the seconds that this adds to the next call, which rebuilds its graphs."""
        if adapters == self.order[-1]:
            return 0.0
        self._apply(adapters)
        self.order = [*(other for other in self.order[-_REMEMBERED:] if other != adapters), adapters]
        self.switches += 1
        self._since = time.perf_counter()
        seconds = self._seconds_each * max(len(adapters), 1)
        self._turn = _TURN * seconds
        self.switching_seconds += seconds
        return seconds
