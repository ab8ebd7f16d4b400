"""The engine's workers, each of which follows one reply's grammar. A slow one holds up only its own reply."""

import socket
import threading
import time

from actors.pipe import pickled
from actors.workers.worker import Worker, result_of
from runtime.request.tasks import AdvanceMatch, MatcherState, ReplyTask, StartMatch
from runtime.settings.schema import Limits

# In each step a slot waits for its mask for as long as a batch takes, within these bounds. If the mask comes later, the
# reply is left out of the next batch.
_LEAST_WAIT, _MOST_WAIT = 0.005, 0.05


class MatcherWorkers:
    """A pool of workers, in which an idle one is reused first for the grammar that it last compiled.

    There are at most twice as many as slots, counting those of preempted replies.
    """

    def __init__(self, forks: socket.socket, limits: Limits) -> None:
        self.limits = limits
        self._forks = forks
        self._idle: list[tuple[bytes, Worker]] = []
        self._lock = threading.Lock()  # slots with slow samplers run side by side

    def take(self, key: bytes) -> Worker:
        with self._lock:
            self._idle.sort(key=lambda entry: entry[0] == key)
            while self._idle:
                if (worker := self._idle.pop()[1]).idle():
                    return worker
                worker.close()
        return Worker(self._forks, low_priority=True)

    def give_back(self, key: bytes, worker: Worker) -> None:
        if worker.idle():
            self._idle.append((key, worker))
        else:
            worker.close()


class WorkerChannel:
    """Connects one reply to its worker, which is taken from the pool when its grammar first needs one."""

    def __init__(self, workers: MatcherWorkers) -> None:
        self._workers = workers
        self._worker: Worker | None = None
        self._key = b""
        self._patience = _MOST_WAIT
        self._deadline: float | None = None
        self._slow = False

    def renew_patience(self, batch_seconds: float = 0.0, *, put_off: bool = False) -> None:
        """Set the deadline until which `answer` waits. With `put_off`, it returns None until the next renewal."""
        if batch_seconds:
            self._patience = min(max(batch_seconds, _LEAST_WAIT), _MOST_WAIT)
        self._deadline = None if put_off else time.perf_counter() + self._patience

    def ask(self, task: ReplyTask) -> None:
        if isinstance(task, StartMatch):
            self._key = task.grammar.key
        self._worker = self._worker or self._workers.take(self._key)
        self._worker.post(pickled(task))

    def answer(self) -> MatcherState | None:
        assert self._worker
        if self._deadline is None:
            return None
        answer = None
        while not answer:
            left = self._deadline - time.perf_counter()
            if left <= 0 or not self._worker.wait(0 if self._slow else left):
                self._slow = True
                return None
            answer = self._worker.poll()
        self._slow = answer.seconds > self._patience
        state: MatcherState = result_of(answer, AdvanceMatch, self._workers.limits)
        return state

    def close(self) -> None:
        """A worker that is still busy is killed."""
        if self._worker:
            self._workers.give_back(self._key, self._worker)
        self._worker, self._slow, self._patience = None, False, _MOST_WAIT
