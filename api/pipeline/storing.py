"""What a call wants stored of its reply, and what the disk cache may hold of it."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Self

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import replace

from actors.front.models.loaded import LoadedModel
from api.dialects.base import Body, Reply
from api.dialects.responses.body import ResponsesBody
from api.dialects.responses.compaction import CompactingReply
from api.dialects.responses.events import INTERRUPTED
from api.dialects.responses.reply import ResponsesReply
from api.dialects.wire import Json, typed
from api.monitor.usage import UsageLog
from api.pipeline.call import Call
from api.store.jobs import StoredJob
from api.store.records import Entry
from api.store.run import Run
from runtime.errors import RequestError
from runtime.request.job import Job


class _StoreField(Struct):
    store: bool | None = None


def read_store(fields: Json) -> bool | None:
    """Return the request's `store`, which every dialect takes, also in `extra_params`. None if it is not given."""
    extra = fields.get("extra_params")
    in_extra = isinstance(extra, dict) and extra.get("store") is not None
    return typed(fields["extra_params"] if in_extra else fields, _StoreField).store


@contextlib.contextmanager
def named_stream(call: Call, name: str) -> Iterator[None]:
    """Register a stream's name while its reply is prepared, so that it can be stopped, and outlives its client."""
    if not name:
        yield
        return
    with call.recorder.pending_streams.listed(call.key.owner, name) as call.pending_stream:
        yield


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How a reply is stored. Without `disk`, a named stream is kept in memory alone.

    If storing is `required`, a failure to store fails the request. That is only so if the client explicitly asked for
    storing, and the server may write a store at all.
    """

    entry: Entry
    disk: bool
    required: bool = False
    background: bool = False

    @classmethod
    def of(cls, call: Call, body: Body, reply: Reply, store: bool | None) -> Self | None:
        """None if nothing is kept of the reply."""
        owner = call.key.owner
        stream = call.pending_stream.name if call.pending_stream else None
        disk = call.settings.responses.store_responses and store is not False
        response = body.stored_response(reply)
        if response and disk:
            entry = Entry(owner=owner, id=response.id, stream=stream, items=response.items)
            return cls(entry=entry, disk=True, required=response.required, background=response.background)
        if not stream:
            return None
        interruption = reply.error(INTERRUPTED) if disk else b""
        return cls(entry=Entry(owner=owner, stream=stream, interruption=interruption), disk=disk)

    def with_job(self, call: Call, body: Body, fields: Json, model: LoadedModel, jobs: list[Job], reply: Reply) -> Self:
        """Add a background response's job to what is stored, or for a resumed one restore the job into `jobs`."""
        if not self.background:
            return self
        assert isinstance(body, ResponsesBody)
        compacts = isinstance(reply, CompactingReply)
        if claim := call.resumed:
            assert claim.entry.job
            if claim.entry.job.compacts != compacts:
                raise RequestError("its history cannot be compacted for a context of this size")
            jobs[0] = claim.entry.job.continued(jobs[0], claim.deltas, model)
            return dataclasses.replace(self, entry=claim.entry)
        name = model.name if model.adapter is None else body.model or ""
        job = StoredJob.of(
            jobs[0], fields, model.info, request_id=call.id, model=name, own_items=body.own_items, compacts=compacts
        )
        job = replace(job, trace_parent=call.trace_parent)
        return dataclasses.replace(self, entry=replace(self.entry, job=job))

    async def save(self, call: Call, response: Json) -> Json:
        return await call.recorder.save(self.entry, response, required=self.required)

    async def start(self, call: Call, reply: Reply, chunks: AsyncGenerator[bytes, None], ping_interval: float) -> Run:
        """The run takes over all that the call holds, and the call becomes its first reader."""
        run = Run(self.entry, reply, ping_interval, background=self.background)
        if claim := call.resumed:
            assert isinstance(reply, ResponsesReply)
            await anyio.to_thread.run_sync(reply.take_up, claim.response, claim.deltas, claim.log)
            run.take_up(claim)
        call.is_handed_over = lambda: run.suspended
        if usage := call.observer.usage:
            chunks = _counted(chunks, usage)
        call.recorder.start(run, chunks, call.holds.pop_all(), disk=self.disk, required=self.required)
        call.holds.enter_context(run.reader())
        await run.started.wait()
        if run.refusal:
            raise run.refusal
        run.detach(self.background or run.stream is not None)
        return run


def marked_for_cache(call: Call, jobs: list[Job], storage: Storage | None, store: bool | None) -> list[Job]:
    """Return the jobs, marked with whether the disk cache may hold them, and with the stored reply's name.

    Deleting the stored reply then also deletes their tokens from the disk cache.
    """
    unstored = store is False and not call.settings.responses.cache_unstored
    stored_as = storage.entry.stored_as if storage else ""
    if not (unstored or stored_as):
        return jobs
    return [
        replace(job, memory_only=job.memory_only or (unstored and not job.retain), stored_as=stored_as) for job in jobs
    ]


async def _counted(chunks: AsyncGenerator[bytes, None], usage: UsageLog) -> AsyncGenerator[bytes, None]:
    """Pass the chunks on, and then wait until the usage is on disk. A stored reply must not end before that."""
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            yield chunk
    await usage.written()
