"""Which adapter set the context has, and for how long it keeps it."""

import time

from runtime.llama.adapters import Adapters
from runtime.request.job import AdapterSet

# A turn lasts this many times what a switch costs, which keeps switching well under a tenth of the time.
_TURN = 15
# Clients choose the scales, so there is no end to the sets. One that has been forgotten counts as the longest waiting.
_REMEMBERED = 1024


class AdapterTurns:
    """`order` has the sets by their last turns, the current one last."""

    def __init__(self, adapters: Adapters) -> None:
        self.order: list[AdapterSet] = [()]
        self.info, self.switches, self.switching_seconds = adapters.info, 0, 0.0
        self._seconds_each, self._turn = adapters.switch_seconds, 0.0
        self._apply, self._since = adapters.apply, 0.0

    @property
    def turn_over(self) -> bool:
        return time.perf_counter() - self._since > self._turn

    def switch_to(self, adapters: AdapterSet) -> float:
        """Return what that adds to the next call, in which libllama reserves its graphs again."""
        if adapters == self.order[-1]:
            return 0.0
        self._apply(adapters)
        self.order = [*(other for other in self.order[-_REMEMBERED:] if other != adapters), adapters]
        self.switches, self._since = self.switches + 1, time.perf_counter()
        seconds = self._seconds_each * max(len(adapters), 1)
        self._turn = _TURN * seconds
        self.switching_seconds += seconds
        return seconds
