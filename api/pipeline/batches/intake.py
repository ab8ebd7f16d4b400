"""Accepting a batch. Once one of these functions has returned, the batch outlives a crash and a power cut."""

import contextlib
import functools
import os
import shutil
import threading
import time
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import anyio.from_thread
import structlog
from msgspec.structs import replace

from api.batches.anthropic import MessageBatchOutline
from api.batches.folder import BatchFolder
from api.batches.indexing import index
from api.batches.openai import NewBatch
from api.batches.records import Batch, Dialect, new_batch_id, window_seconds
from api.batches.requests import check_endpoint
from api.batches.splitting import RequestSplitter
from api.dialects.wire import typed
from api.files.folder import check_quota, flush_to_disk
from api.pipeline.batches.line import offered_names, sole_model
from api.pipeline.call import Call
from runtime.errors import RequestError
from runtime.request.decoding import decode_object

_log = structlog.get_logger()


async def accept_file(call: Call, asked: NewBatch) -> Batch:
    """Accept OpenAI's kind of batch, whose lines are in a stored file. They are read later."""
    check_endpoint(asked.endpoint, "endpoint")
    batch = _new_batch(call, "openai", asked.endpoint, asked.completion_window)
    file = await call.files.get(call.key.owner, asked.input_file_id, param="input_file_id")
    if file.purpose != "batch":
        message = f"The file's purpose is `{file.purpose}`; upload it with the purpose `batch`"
        raise RequestError(message, param="input_file_id")
    batch = replace(batch, size=file.size, input_file_id=file.id, metadata=asked.metadata)
    if asked.output_expires_after:
        batch = replace(batch, output_lifetime=asked.output_expires_after.seconds)
    with contextlib.ExitStack() as undo:
        folder = await _new_folder(call, batch, undo)
        await call.batches.in_thread(lambda: _link(call.files.path_of(file), folder.input))
        await _commit(call, batch, folder, undo)
    return batch


async def accept_messages(call: Call, body: AsyncIterator[bytes]) -> Batch:
    """Accept Anthropic's kind of batch, whose requests are in the body. Its reply counts them, so they are read now."""
    store, limits = call.batches, call.settings.limits
    batch = _new_batch(call, "anthropic", "/v1/messages", MessageBatchOutline().completion_window)
    with contextlib.ExitStack() as undo:
        folder = await _new_folder(call, batch, undo)
        outline, size = await _receive(call, body, folder.input)
        batch = replace(batch, size=size, window=outline.completion_window)
        batch = replace(batch, expires=batch.created + window_seconds(batch.window))
        with call.manager.sparing_a_core():
            indexing = functools.partial(index, batch, folder, limits, anyio.from_thread.check_cancelled)
            batch = await store.in_thread(indexing)
        if not batch.tally.total == len(outline.requests) == outline.requests.count(0):
            raise RequestError("The body must be an object whose `requests` is a list of objects", param="requests")
        await _commit(call, batch, folder, undo)
    return batch


def _new_batch(call: Call, dialect: Dialect, endpoint: str, window: str) -> Batch:
    now = time.time()
    return Batch(
        id=new_batch_id(dialect),
        dialect=dialect,
        owner=call.key.owner,
        key_name=call.key.name,
        endpoint=endpoint,
        window=window,
        trace_parent=call.trace_parent,
        created=now,
        expires=now + window_seconds(window),
        sole_model=sole_model(call.manager),
        offered=offered_names(call.manager),
    )


async def _new_folder(call: Call, batch: Batch, undo: contextlib.ExitStack) -> BatchFolder:
    """Results are never refused for the quota, so a key that is over it starts no more batches."""
    check_quota(await call.files.used(call.key.owner) + 1, call.settings.limits.file_quota)
    folder = call.batches.folder_of(batch.id)
    # In a thread that nobody waits for, since this also runs while the request is being cancelled.
    undo.callback(threading.Thread(target=folder.remove, daemon=True).start)
    await call.batches.in_thread(folder.create)
    return folder


async def _receive(call: Call, body: AsyncIterator[bytes], path: Path) -> tuple[MessageBatchOutline, int]:
    """Write the body's requests to `path` as lines. Return the rest of the body, and the size of all of it."""
    limits, arriving, owner = call.settings.limits, call.files.arriving, call.key.owner
    splitter = RequestSplitter()
    size = 0

    def append(chunk: bytes) -> None:
        with path.open("ab") as file:
            file.write(splitter.feed(chunk))

    await call.batches.in_thread(lambda: path.touch(0o600))
    try:
        async for chunk in body:
            size += len(chunk)
            arriving[owner] += len(chunk)
            if size > limits.max_file_size:
                raise RequestError(f"The batch is over {limits.max_file_size} bytes; raise --max-file-size")
            check_quota(arriving[owner], limits.file_quota)
            await call.batches.in_thread(functools.partial(append, chunk))
    finally:
        arriving[owner] -= size
    outline = await call.batches.in_thread(lambda: decode_object(bytes(splitter.outline), limits.max_json_depth))
    return typed(outline, MessageBatchOutline), size


async def _commit(call: Call, batch: Batch, folder: BatchFolder, undo: contextlib.ExitStack) -> None:
    for path in (folder.input, folder.path, folder.path.parent):
        await call.batches.in_thread(functools.partial(flush_to_disk, path))
    # If the client leaves now, the batch may still reach the catalog, and then needs its folder.
    undo_refusal = undo.pop_all()
    try:
        await call.batches.change(lambda catalog: catalog.add(batch, call.settings.limits.file_quota))
    except RequestError:
        undo_refusal.close()
        raise
    call.batches.notify()
    _log.info("batch accepted", id=batch.id, key=batch.key_name, endpoint=batch.endpoint, bytes=batch.size)


def _link(source: Path, target: Path) -> None:
    """The batch goes on if its file is deleted."""
    try:
        os.link(source, target)
    except OSError:
        # Not every file system has hard links.
        shutil.copy(source, target)
