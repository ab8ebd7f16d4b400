"""Collects the engine's events, and sends them to the front in as few updates as it can without a reader noticing."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from actors.protocol import Report, Update
from runtime.request.events import Event
from runtime.request.timing import Stopwatch
from runtime.scheduling.batching import OVERRUN
from runtime.status import Snapshot

# Each update wakes the front, which then takes a core from the decode.
_INTERVAL = 0.05


class Reporter:
    """Sends events at once if they are urgent, and otherwise together, at intervals.

    The events of early decodes are held back, one step at a time, and sent evenly during the prefill chunk that
    follows. `ahead` counts the steps held back since the last `release`, including any that have already been sent.
    """

    def __init__(self, send: Callable[[Report], None], snapshot: Callable[[], Snapshot]) -> None:
        self.queued: list[int] = []
        self.started: dict[int, int] = {}
        self.wanted: list[tuple[int, bytes]] = []
        self.stopwatches: dict[int, Stopwatch] = {}
        self.ahead = 0
        self._send, self._snapshot = send, snapshot
        self._events: dict[int, list[Event]] = {}
        self._held: list[dict[int, list[Event]]] = []
        self._urgent = False
        self._sent_at = self._held_since = 0.0

    def hold(self) -> None:
        """Hold back this step's events, to send them evenly during the next prefill chunk."""
        if not self.ahead:
            self._held_since = self._sent_at
        self.ahead += 1
        self._held.append({})

    def release_due(self, seconds: float, gap: float) -> None:
        """Release the oldest held step, if waiting for `seconds` more would pause its readers for longer than `gap`.

        This is for the early decodes themselves, which can take long.
        """
        if self._held and time.perf_counter() + seconds > self._held_since + gap:
            self._queue_step(self._held.pop(0))
            self._held_since, self._urgent = time.perf_counter(), True

    def add(self, job: int, events: Sequence[Event], *, urgent: bool) -> None:
        """Queue a job's events. Urgent ones skip the holding back, and take the job's held events along."""
        self._urgent |= urgent
        if urgent and self._held:
            events = [*(event for step in self._held for event in step.pop(job, ())), *events]
        if events:
            by_job = self._held[-1] if self._held and not urgent else self._events
            by_job.setdefault(job, []).extend(events)

    def release(self) -> None:
        """Hold nothing back any more."""
        for step in self._held:
            self._queue_step(step)
        self._held.clear()
        self.ahead = 0

    def _queue_step(self, step: dict[int, list[Event]]) -> None:
        for job, events in step.items():
            self._events.setdefault(job, []).extend(events)

    @contextlib.contextmanager
    def pacing(self, seconds: float, longest_gap: float) -> Iterator[None]:
        """Send the held steps evenly from another thread, while the block does work of about `seconds`.

        The block must not use the reporter.
        """
        self.flush(seconds)
        snapshot, done, now = self._snapshot(), threading.Event(), time.perf_counter()
        # The readers have already waited for the early decodes.
        gap = min((now + OVERRUN * seconds - self._held_since) / (len(self._held) + 1), longest_gap)
        times = [self._held_since + gap * step for step in range(1, len(self._held) + 1)]

        def send_in_turn() -> None:
            for due in times:
                if done.wait(due - time.perf_counter()):
                    return
                self._send(Update(snapshot, [], {}, self._held.pop(0), seconds))

        thread = threading.Thread(target=send_in_turn, name="pacing")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.release()

    def before_work(self, seconds: float) -> None:
        """Flush, unless everything can wait until work of `seconds` is done."""
        if self._urgent or self.wanted or time.perf_counter() + seconds - self._sent_at >= _INTERVAL:
            self.flush(seconds)

    def flush(self, busy_for: float = 0.0) -> None:
        """Send an update. `busy_for` tells the supervisor for how many seconds to expect no other."""
        snapshot = self._snapshot()
        self._send(Update(snapshot, self.queued, self.started, self._events, busy_for, self.wanted, self.stopwatches))
        in_slots = {slot.job for slot in snapshot.slots if slot.state != "idle"}
        self.stopwatches = {job: stopwatch for job, stopwatch in self.stopwatches.items() if job in in_slots}
        self.queued, self.started, self.wanted, self._events = [], {}, [], {}
        self._urgent = False
        self._sent_at = time.perf_counter()
