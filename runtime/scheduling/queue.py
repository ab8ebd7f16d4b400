"""The jobs that wait for a slot."""

from runtime.request.job import Share
from runtime.scheduling.state import ScheduledJob

Lanes = dict[Share, dict[int, ScheduledJob]]


class JobQueue:
    """`lanes` has each caller's jobs by id, in the order in which they are to start. No lane is empty.

    Backfill jobs have lanes of their own, so that a long queue of them adds nothing to the steps of other jobs.
    """

    def __init__(self) -> None:
        self.lanes: Lanes = {}
        self.backfill_lanes: Lanes = {}
        self._shares: dict[int, Share] = {}

    def __len__(self) -> int:
        return len(self._shares)

    def __contains__(self, id: int) -> bool:
        return id in self._shares

    def add(self, job: ScheduledJob, *, first: bool = False) -> None:
        self._shares[job.id] = share = job.job.share
        lanes = self._lanes_for(share)
        if first:
            lanes[share] = {job.id: job} | lanes.get(share, {})
        else:
            lanes.setdefault(share, {})[job.id] = job

    def discard(self, id: int) -> None:
        if (share := self._shares.pop(id, None)) is not None:
            lanes = self._lanes_for(share)
            del lanes[share][id]
            if not lanes[share]:
                del lanes[share]

    def first_of(self, share: Share) -> ScheduledJob | None:
        """The job of this caller that is to start next."""
        return next(iter(self._lanes_for(share).get(share, {}).values()), None)

    def _lanes_for(self, share: Share) -> Lanes:
        return self.backfill_lanes if share.backfill else self.lanes
