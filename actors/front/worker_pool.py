"""The front's workers for one model, shared out so that a costly task holds up no cheap one.

Nobody knows a task's cost beforehand, so tasks go through a multilevel feedback queue. A task starts at the level for
quick ones, and moves to the next when its time there is up. If that level is full, the task is stopped and waits there
to start again.
"""

import contextlib
import math
import socket
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, cast

import anyio

from actors.front.results import Results
from actors.workers.worker import TaskAnswer, Worker, result_of
from runtime.children.wire import pickled
from runtime.errors import Fault, RequestError
from runtime.machine import usable_cpus
from runtime.request.tasks import Task
from runtime.request.timing import Cause, Stopwatch
from runtime.settings.schema import Limits

T = TypeVar("T")
# Within its block the engines leave a core free.
HeavyWork = Callable[[], contextlib.AbstractContextManager[None]]

# Each level's seconds, the cores for each of its workers, and the fewest workers that it has.
_LEVELS = ((0.25, 4, 2), (2.0, 8, 1), (math.inf, 16, 1))
# A task that takes longer than this needs a core of its own.
_BRIEF_SECONDS = 0.02
# The stopwatch of the request that the current task is preparing.
PREPARING: ContextVar[Stopwatch] = ContextVar("preparing")


class _Level:
    """Limits how many tasks run at once.

    The newest and the oldest waiting task enter alternately. A new task is then not stuck behind a long queue, and none
    starves.
    """

    def __init__(self, seconds: float, cores_each: int, fewest: int) -> None:
        self.seconds, self.room = seconds, max(usable_cpus() // cores_each, fewest)
        self._waiting: deque[anyio.Event] = deque()
        self._newest_next = False

    async def enter(self) -> None:
        if self.room:
            self.room -= 1
            return
        self._waiting.append(turn := anyio.Event())
        _spend_on("worker")
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                self.leave()
            else:
                self._waiting.remove(turn)
            raise
        finally:
            _spend_on("preparing")

    def leave(self) -> None:
        if self._waiting:
            self._newest_next = not self._newest_next
            (self._waiting.pop() if self._newest_next else self._waiting.popleft()).set()
        else:
            self.room += 1


class WorkerPool:
    """Templates, grammars and files have queues of their own, so a flood of schemas never delays a plain chat."""

    def __init__(self, forks: socket.socket, limits: Limits, heavy_work: HeavyWork) -> None:
        self._forks, self._limits, self._heavy_work = forks, limits, heavy_work
        self._queues: defaultdict[str, list[_Level]] = defaultdict(lambda: [_Level(*level) for level in _LEVELS])
        # Cached results. They are kept here because they are only valid for these workers and limits.
        self.results = Results()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False

    @property
    def closed(self) -> bool:
        return self._closed

    async def run(self, task: Task[T]) -> T:
        """Cancelling this kills the worker. Raises RequestError."""
        try:
            data = pickled(task)
        except RecursionError as error:
            answer = TaskAnswer(error)
        else:
            answer = await self._run(data, self._queues[task.queue])
        if self._closed:
            raise RequestError("the model is shutting down", fault=Fault.UNAVAILABLE)
        return cast(T, result_of(answer, type(task), self._limits))

    def close(self) -> None:
        """Every task, running or waiting, fails."""
        self._closed = True
        for worker in self._busy:
            worker.kill()
        while self._idle:
            self._idle.pop().close()

    async def _run(self, data: bytes, levels: list[_Level]) -> TaskAnswer:
        worker, answer = None, None
        try:
            for level in levels:
                if worker and not level.room:
                    worker.close()
                    worker = None
                await level.enter()
                try:
                    if self._closed:
                        break
                    worker = worker or self._start(data)
                    if answer := await self._wait(worker, level.seconds):
                        break
                finally:
                    level.leave()
        finally:
            # On asyncio, Quart cancels straight through a shield, so nothing here may wait.
            if worker and answer and answer.reusable and not self._closed:
                self._idle.append(worker)
            elif worker:
                worker.close()
        return answer or TaskAnswer(None)

    def _start(self, data: bytes) -> Worker:
        """Post a task to the idle worker that was used last, which has the warmest caches, or else to a new one."""
        while self._idle and not self._idle[-1].idle():
            self._idle.pop().close()
        worker = self._idle.pop() if self._idle else Worker(self._forks)
        worker.post(data)
        return worker

    async def _wait(self, worker: Worker, seconds: float) -> TaskAnswer | None:
        self._busy.add(worker)
        try:
            if answer := await _answer_within(worker, _BRIEF_SECONDS):
                return answer
            with self._heavy_work():
                return await _answer_within(worker, seconds)
        finally:
            self._busy.remove(worker)


def _spend_on(cause: Cause) -> None:
    if stopwatch := PREPARING.get(None):
        stopwatch.switch(cause)


async def _answer_within(worker: Worker, seconds: float) -> TaskAnswer | None:
    with anyio.move_on_after(seconds):
        while True:
            await (anyio.wait_writable if worker.sending else anyio.wait_readable)(worker)
            if answer := worker.poll():
                return answer
    # It may be the event loop that was late.
    return worker.poll()
