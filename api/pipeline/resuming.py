"""Going on with the background responses that a server left unfinished when it stopped or was killed."""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio
import msgspec
import structlog

from actors.front.models.loaded import LoadedModel
from actors.front.models.manager import ModelManager
from api.dialects.responses.body import ResponsesBody
from api.dialects.wire import Json
from api.pipeline import generation
from api.pipeline.call import Call
from api.pipeline.unattended import call_for, wait_until_started
from api.store.jobs import LeftJob, StoredJob
from api.store.recorder import Recorder
from runtime.errors import Fault, RequestError
from runtime.logs import without_quotations

if TYPE_CHECKING:
    from api.store.database import Database

_ROUTE = "/v1/responses"
# A server that shares the store may stop at any time, as the old one does after the new one has started.
_LOOK_SECONDS = 5.0
_RETRY_SECONDS = 30.0
# How long a response waits for a trouble to pass, or for the server that it belongs to.
_PATIENCE_SECONDS = 600.0
_log = structlog.get_logger()


class Resumer:
    """Servers that share a store may have other models and keys, so each fails at once only the jobs that were its."""

    def __init__(self, new_call: Callable[..., Call], manager: ModelManager, recorder: Recorder) -> None:
        self._new_call = new_call
        self._manager = manager
        self._recorder = recorder
        self._store = recorder.store
        self._busy_models: set[str] = set()
        # By the record's number, on the steady clock.
        self._next_try: dict[int, float] = {}
        self._first_refusal: dict[int, float] = {}

    async def run(self) -> None:
        await wait_until_started(self._manager)
        async with anyio.create_task_group() as tasks:
            while self._store.enabled and not self._recorder.stopping:
                for model, jobs in (await self._due()).items():
                    self._busy_models.add(model)
                    tasks.start_soon(self._resume_in_order, model, jobs)
                await anyio.sleep(_LOOK_SECONDS)

    async def _due(self) -> dict[str, list[LeftJob]]:
        """Return the jobs to try now, by model. One model may have to wait for its place, and the others need not."""
        try:
            left = await self._store.use(lambda database: database.left_jobs()) or []
        except RequestError:
            return {}
        now = time.monotonic()
        self._next_try = {number: moment for number, moment in self._next_try.items() if moment > now}
        numbers = {job.number for job in left}
        self._first_refusal = {number: moment for number, moment in self._first_refusal.items() if number in numbers}
        due: dict[str, list[LeftJob]] = {}
        for job in left:
            if job.model not in self._busy_models and job.number not in self._next_try:
                due.setdefault(job.model, []).append(job)
        return due

    async def _resume_in_order(self, model: str, jobs: list[LeftJob]) -> None:
        for job in jobs:
            if self._recorder.stopping:
                break
            try:
                await self._resume(job)
            except RequestError as error:
                await self._refuse(job, error)
            except Exception:
                _log.exception("a background response could not be taken up", response=job.id)
                await self._refuse(job, RequestError("Internal server error"))
        self._busy_models.remove(model)

    async def _resume(self, left: LeftJob) -> None:
        if left.cancelled:
            await self._store.use(lambda database: database.cancel(left.number))
            return
        if not (stored := await self._store.use(functools.partial(_job_and_request, left.number))):
            return
        job, request, size = stored
        with call_for(self._new_call, left.owner, _ROUTE) as call:
            call.id, call.body_size = job.request_id, size
            call.trace_parent = job.trace_parent
            # Until its model is there it stays unclaimed, so that it can be cancelled or go to another server.
            job.check_model((await _hold(call, job.model)).info)
            claim = await self._recorder.claim(left.number, job)
            if not claim:
                return
            call.resumed = claim
            # Should it be left again, as on a full disk, it must not be generated over and over.
            self._next_try[left.number] = time.monotonic() + _RETRY_SECONDS
            try:
                body, fields = await generation.read(call, ResponsesBody, request)
                if conversation := claim.response.get("conversation"):
                    body.resume(conversation["id"], job.own_items)
                body.resume_compaction(job.compacts, job.summarised)
                await generation.generate(call, body, fields)
            except Exception:
                self._store.post(lambda database: database.release(claim.entry))
                raise
            _log.info("a background response goes on", response=left.id, tokens=len(claim.deltas))

    async def _refuse(self, left: LeftJob, error: RequestError) -> None:
        """Fail the response, unless it may yet go on here or elsewhere."""
        now = time.monotonic()
        self._next_try[left.number] = now + _RETRY_SECONDS
        waited = now - self._first_refusal.setdefault(left.number, now)
        may_pass = error.fault is Fault.UNAVAILABLE or left.server != self._recorder.server
        if self._recorder.stopping or (may_pass and waited < _PATIENCE_SECONDS):
            if not waited:
                _log.info("a background response waits", response=left.id, cause=without_quotations(error.message))
            return
        message = f"The server restarted, and the response cannot go on: {error.message}"
        failure = RequestError(message, fault=Fault.UNAVAILABLE)
        try:
            await self._store.use(lambda database: database.end_left_job(left.number, failure))
        except RequestError:
            return
        _log.warning("a background response has failed", response=left.id, cause=without_quotations(error.message))


async def _hold(call: Call, model: str) -> LoadedModel:
    """A model that is offered may yet be loaded, even where only an admin can have that done."""
    try:
        return await call.hold(model)
    except RequestError as error:
        if not call.model:
            raise
        raise RequestError(error.message, fault=Fault.UNAVAILABLE) from error


def _job_and_request(number: int, database: "Database") -> tuple[StoredJob, Json, int] | None:
    """Return the job, a request with its whole input that nobody streams, and about that request's size."""
    if not (job := database.jobs.read(number)):
        return None
    with database.history(number) as (places, _):
        items = [database.items.read(place) for place in places]
    request = msgspec.json.decode(job.request)
    request |= {"model": job.model, "input": items, "background": True, "stream": False}
    return job, request, len(job.request) + sum(place.size for place in places)
