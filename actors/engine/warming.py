"""Ends the jobs that only warm the cache, once they have waited for too long to be of use."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from actors.engine.job_table import JobTable
from actors.engine.reporter import Reporter
from actors.engine.slot import Slot
from runtime.request.events import Ending, Finish, Usage
from runtime.request.job import Job
from runtime.scheduling.state import RUNNING, JobState, ScheduledJob

# The client of a prewarm may hold its real request back until it has the answer. Nobody waits for a next turn.
_PATIENCE_SECONDS = {"prewarm": 5.0, "next_turn": 60.0}


@dataclass
class _Watched:
    job: Job
    usage: Usage
    last_ran: float


class Warming:
    def __init__(self, slots: Sequence[Slot], jobs: JobTable, reporter: Reporter) -> None:
        self._slots, self._jobs, self._reporter = slots, jobs, reporter
        self._watched: dict[int, _Watched] = {}

    def watch(self, id: int, job: Job) -> None:
        if job.purpose != "reply":
            self._watched[id] = _Watched(job, Usage(prompt=len(job.tokens)), time.monotonic())

    def expire(self) -> None:
        if not self._watched:
            return
        now = time.monotonic()
        in_slots = {job.id: job for job in self._jobs.active.values()}
        for id, watched in list(self._watched.items()):
            job = in_slots.get(id)
            if job is None and id not in self._jobs.queue:
                del self._watched[id]
            elif job and self._is_stuck(job):
                self._give_up(id)
            elif job and job.state in RUNNING:
                watched.usage, watched.last_ran = self._slots[job.slot].usage(), now
            elif now - watched.last_ran > _PATIENCE_SECONDS[watched.job.purpose]:
                self._give_up(id)

    def _is_stuck(self, job: ScheduledJob) -> bool:
        if job.state is JobState.ENCODING:
            # The front has let go of a request's files by the time that its next turn is evaluated.
            return job.job.purpose == "next_turn"
        # No job that runs could leave it any room, and it would hold up the flex jobs behind it.
        return job.short_of_cells and not any(other.state in RUNNING for other in self._jobs.active.values())

    def _give_up(self, id: int) -> None:
        watched = self._watched.pop(id)
        self._jobs.cancel({id})
        finish = Finish(choice=watched.job.choice, ending=Ending.EOS, usage=watched.usage, slot=-1)
        self._reporter.add(id, [finish], urgent=True)
