"""Which adapter set the context has, and for how long it keeps it."""

import time
from collections.abc import Callable

from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.request.job import AdapterSet

# A turn lasts this many times what a switch costs, which keeps switching well under a tenth of the time.
_TURN = 15
# Clients choose the scales, so there is no end to the sets. One that has been forgotten counts as the longest waiting.
_REMEMBERED = 1024


class AdapterTurns:
    """`order` has the sets by their last turns, the current one last."""

    def __init__(self, context: Context, apply: Callable[[AdapterSet], None]) -> None:
        self.order: list[AdapterSet] = [()]
        self.switches = 0
        self._apply, self._since = apply, 0.0
        self.switch_seconds = self._time_a_switch(context)

    @property
    def turn_over(self) -> bool:
        return time.perf_counter() - self._since > _TURN * self.switch_seconds

    def switch_to(self, adapters: AdapterSet) -> float:
        """Return what that adds to the next call."""
        if adapters == self.order[-1]:
            return 0.0
        self._apply(adapters)
        self.order = [*(other for other in self.order[-_REMEMBERED:] if other != adapters), adapters]
        self.switches, self._since = self.switches + 1, time.perf_counter()
        return self.switch_seconds

    def _time_a_switch(self, context: Context) -> float:
        """libllama reserves its graphs again in the call that follows one."""

        def call() -> float:
            began = time.perf_counter()
            context.decode([Run(0, 0, [0], outputs=1)])
            context.wait()
            context.remove(0)
            return time.perf_counter() - began

        switched, plain = [], []
        for adapters in (((0, 1.0),), ()) * 2:
            self._apply(adapters)
            switched.append(call())
            plain.append(call())
        return max(min(switched) - min(plain), 0.0)
