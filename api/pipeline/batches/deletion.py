"""Deleting batches, with their results."""

import functools
import time

import anyio

from api.batches.records import Batch, cancelled
from api.pipeline.call import Call
from runtime.errors import Fault, RequestError

_END_SECONDS = 30
_POLL_SECONDS = 0.1


async def delete_batch(call: Call, batch: Batch) -> None:
    """Its results go with it. An input file is the client's own, and stays."""
    if not batch.ended:
        raise RequestError("The batch has not ended; cancel it, and delete it once it has")
    for id in filter(None, (batch.output_file_id, batch.error_file_id)):
        if file := await call.files.find(batch.owner, id):
            await call.files.delete(file)
    await call.batches.in_thread(call.batches.folder_of(batch.id).remove)
    await call.batches.change(lambda catalog: catalog.delete(batch.id))


async def delete_batches_of(call: Call, owner: str) -> None:
    """Unfinished ones are cancelled and waited for, since a replica may be about to store their results."""
    for batch in await _batches_of(call, owner):
        await call.batches.update(batch.id, functools.partial(cancelled, now=time.time()))
    call.batches.notify()
    deadline = anyio.current_time() + _END_SECONDS
    while batches := await _batches_of(call, owner):
        ended = [batch for batch in batches if batch.ended]
        if ended:
            deadline = anyio.current_time() + _END_SECONDS
        elif anyio.current_time() > deadline:
            raise RequestError("The key's batches are still being cancelled; try again", fault=Fault.UNAVAILABLE)
        for batch in ended:
            await delete_batch(call, batch)
        await anyio.sleep(_POLL_SECONDS)


async def _batches_of(call: Call, owner: str) -> list[Batch]:
    return await call.batches.look(lambda catalog: catalog.owned_by(owner)) or []
