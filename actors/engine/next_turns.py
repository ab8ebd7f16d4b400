"""Drops the next turns that cannot go on, or have waited for too long to be of use. Nobody has to be told."""

import time

from actors.engine.job_table import JobTable
from runtime.request.job import Job
from runtime.scheduling.state import RUNNING, JobState, ScheduledJob

_PATIENCE_SECONDS = 60.0


class NextTurnExpiry:
    def __init__(self, jobs: JobTable) -> None:
        self._jobs = jobs
        self._last_ran: dict[int, float] = {}

    def watch(self, id: int, job: Job) -> None:
        if job.purpose == "next_turn":
            self._last_ran[id] = time.monotonic()

    def expire(self) -> None:
        if not self._last_ran:
            return
        now = time.monotonic()
        in_slots = {job.id: job for job in self._jobs.active.values()}
        for id, last_ran in list(self._last_ran.items()):
            job = in_slots.get(id)
            if job is None and id not in self._jobs.queue:
                del self._last_ran[id]
            elif job and self._is_stuck(job):
                self._jobs.cancel({id})
            elif job and job.state in RUNNING:
                self._last_ran[id] = now
            elif now - last_ran > _PATIENCE_SECONDS:
                self._jobs.cancel({id})

    def _is_stuck(self, job: ScheduledJob) -> bool:
        if job.state is JobState.ENCODING:
            # The front has let go of a request's files by the time that its next turn is evaluated.
            return True
        # No job that runs could leave it any room, and it would hold up the jobs behind it.
        return job.short_of_cells and not any(other.state in RUNNING for other in self._jobs.active.values())
