"""The jobs that wait for a slot."""

from runtime.request.job import Share
from runtime.scheduling.state import ScheduledJob


class JobQueue:
    """`lanes` has each caller's jobs by id, in the order in which they are to start. No lane is empty."""

    def __init__(self) -> None:
        self.lanes: dict[Share, dict[int, ScheduledJob]] = {}
        self._shares: dict[int, Share] = {}

    def __len__(self) -> int:
        return len(self._shares)

    def add(self, job: ScheduledJob, *, first: bool = False) -> None:
        self._shares[job.id] = share = job.job.share
        if first:
            self.lanes[share] = {job.id: job} | self.lanes.get(share, {})
        else:
            self.lanes.setdefault(share, {})[job.id] = job

    def discard(self, id: int) -> None:
        if (share := self._shares.pop(id, None)) is not None:
            del self.lanes[share][id]
            if not self.lanes[share]:
                del self.lanes[share]
