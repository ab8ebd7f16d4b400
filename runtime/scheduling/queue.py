"""The jobs that wait for a slot."""

from runtime.request.job import Share
from runtime.scheduling.state import ScheduledJob

JobsByShare = dict[Share, dict[int, ScheduledJob]]


class JobQueue:
    """`ordinary` has each caller's jobs by id, in the order in which they are to start. It omits callers with none.

    `backfill` jobs are kept apart, so that a long queue of them adds nothing to the steps of other jobs.
    """

    def __init__(self) -> None:
        self.ordinary: JobsByShare = {}
        self.backfill: JobsByShare = {}
        self._shares: dict[int, Share] = {}

    def __len__(self) -> int:
        return len(self._shares)

    def __contains__(self, id: int) -> bool:
        return id in self._shares

    def add(self, job: ScheduledJob, *, first: bool = False) -> None:
        self._shares[job.id] = share = job.job.share
        table = self._table_for(share)
        if first:
            table[share] = {job.id: job} | table.get(share, {})
        else:
            table.setdefault(share, {})[job.id] = job

    def discard(self, id: int) -> None:
        if (share := self._shares.pop(id, None)) is not None:
            table = self._table_for(share)
            del table[share][id]
            if not table[share]:
                del table[share]

    def first_of(self, share: Share) -> ScheduledJob | None:
        """The job of this caller that is to start next."""
        return next(iter(self._table_for(share).get(share, {}).values()), None)

    def _table_for(self, share: Share) -> JobsByShare:
        return self.backfill if share.backfill else self.ordinary
