"""Collects what the engine has to say, and sends it in as few updates as a reader would not notice."""

import time
from collections.abc import Callable, Sequence

from actors.protocol import Report, Update
from runtime.request.events import Event
from runtime.status import Snapshot

# Each update wakes the front, which then takes a core from the decode.
_INTERVAL = 0.05


class Reporter:
    def __init__(self, send: Callable[[Report], None], snapshot: Callable[[], Snapshot]) -> None:
        self.queued: list[int] = []
        self.started: dict[int, int] = {}
        self.wanted: list[tuple[int, bytes]] = []
        self._send, self._snapshot = send, snapshot
        self._events: dict[int, list[Event]] = {}
        self._urgent = False
        self._sent_at = 0.0

    def add(self, job: int, events: Sequence[Event], *, urgent: bool) -> None:
        self._urgent |= urgent
        if events:
            self._events.setdefault(job, []).extend(events)

    def before_work(self, seconds: float) -> None:
        """Flush unless everything can wait until work of this length is done."""
        if self._urgent or self.wanted or time.perf_counter() + seconds - self._sent_at >= _INTERVAL:
            self.flush(seconds)

    def flush(self, busy_for: float = 0.0) -> None:
        self._send(Update(self._snapshot(), self.queued, self.started, self._events, busy_for, self.wanted))
        self.queued, self.started, self.wanted, self._events = [], {}, [], {}
        self._urgent = False
        self._sent_at = time.perf_counter()
