"""The batch runner: takes every unfinished batch in the data folder through its steps, beside any replicas.

All that it knows is on the disk, and every step can be cut off and begun again. So a restart needs no recovery.
"""

import contextlib
import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.from_thread
import structlog
from anyio.abc import TaskGroup
from msgspec.structs import replace

from actors.front.models.manager import ModelManager
from api.batches.catalog import Catalog
from api.batches.folder import Lines
from api.batches.indexing import index
from api.batches.records import Batch, Step, finalized, next_step, rejected
from api.batches.store import BatchStore
from api.files.store import FileStore
from api.pipeline.batches.answering import Answering, Throttle
from api.pipeline.batches.line import why_not_here
from api.pipeline.call import Call
from api.pipeline.unattended import wait_until_started
from runtime.errors import Fault, RequestError

# How soon this server learns what a replica has accepted or cancelled.
_POLL_SECONDS = 1
_SWEEP_SECONDS = 3600
_AFTER_FAILURE_SECONDS = 10
# Longer than replicas take to claim the lines that this server has let go of.
_AFTER_STUCK_SECONDS = 2
# A key's further batches wait for these, oldest first. Each has a few files open.
_ANSWERED_AT_ONCE = 8
_INDEXED_AT_ONCE = 2
_log = structlog.get_logger()


class _Running(NamedTuple):
    step: Step
    owner: str
    scope: anyio.CancelScope


class BatchRunner:
    def __init__(
        self, store: BatchStore, files: FileStore, manager: ModelManager, new_call: Callable[..., Call]
    ) -> None:
        self._store = store
        self._files = files
        self._manager = manager
        self._new_call = new_call
        self._keyring = new_call(budget=None).keyring
        self._running: dict[str, _Running] = {}
        self._throttles: defaultdict[tuple[str, str], Throttle] = defaultdict(Throttle)
        self._file_work = anyio.Semaphore(_INDEXED_AT_ONCE)

    async def run(self) -> None:
        """Return when the server begins to shut down. Running lines are withdrawn, so that it waits for none."""
        await wait_until_started(self._manager)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._sweep)
            tasks.start_soon(self._follow_catalog, tasks)
            while not self._manager.closing:
                await self._manager.next_change().wait()
            tasks.cancel_scope.cancel()

    async def _follow_catalog(self, tasks: TaskGroup) -> None:
        while True:
            change = self._store.next_change()
            self._store.unfinished = await self._unfinished()
            self._start_steps(self._store.unfinished, tasks)
            with anyio.move_on_after(_POLL_SECONDS):
                await change.wait()

    async def _unfinished(self) -> list[Batch]:
        try:
            return await self._store.look(Catalog.unfinished) or []
        except RequestError as error:
            _log.warning("cannot read the list of batches", cause=error.message)
            await anyio.sleep(_AFTER_FAILURE_SECONDS)
            return []

    def _start_steps(self, batches: list[Batch], tasks: TaskGroup) -> None:
        now = time.time()
        answered = Counter(running.owner for running in self._running.values() if running.step is Step.ANSWER)
        for batch in batches:
            step = next_step(batch, now)
            if running := self._running.get(batch.id):
                if running.step is Step.ANSWER and step is Step.FINISH:
                    running.scope.cancel()
                continue
            if step is Step.ANSWER:
                if answered[batch.owner] >= _ANSWERED_AT_ONCE or why_not_here(batch, self._manager, self._keyring):
                    continue
                answered[batch.owner] += 1
            if step:
                self._running[batch.id] = _Running(step, batch.owner, anyio.CancelScope())
                tasks.start_soon(self._take_step, batch.id)

    async def _take_step(self, id: str) -> None:
        step, _, scope = self._running[id]
        advanced = True
        with scope:
            try:
                advanced = await self._locked_step(id, step)
            except Exception as error:
                await self._pause_after(id, error)
        del self._running[id]
        # Otherwise another server is in the way, and the next poll is soon enough.
        if advanced:
            self._store.notify()

    async def _locked_step(self, id: str, step: Step) -> bool:
        """Return whether the batch has come any further."""
        folder = self._store.folder_of(id)
        if not await self._store.in_thread(folder.exists):
            # Unless another server has just ended the batch, somebody has removed it.
            error = "The batch's folder was removed from the server's data folder"
            await self._store.update(id, functools.partial(rejected, error=error, now=time.time()))
            return True
        async with contextlib.nullcontext() if step is Step.ANSWER else self._file_work:
            with contextlib.ExitStack() as holds:
                lock = await self._store.in_thread(lambda: folder.lock(holds, exclusive=step is not Step.ANSWER))
                # Read again, since another server may have taken this step before it let go.
                batch = await self._store.look(lambda catalog: catalog.find(id))
                if lock is None or not batch or next_step(batch, time.time()) is not step:
                    return False
                if step is Step.INDEX:
                    await self._index(batch)
                    return True
                lines = await self._store.in_thread(lambda: Lines(folder, lock, holds))
                if step is Step.FINISH:
                    await self._finish(batch, lines)
                    return True
                if await self._answer(batch, lines):
                    return True
        await anyio.sleep(_AFTER_STUCK_SECONDS)
        return False

    async def _index(self, batch: Batch) -> None:
        folder, limits = self._store.folder_of(batch.id), self._manager.settings.limits
        try:
            with self._manager.sparing_a_core():
                indexed = await self._store.in_thread(
                    lambda: index(batch, folder, limits, anyio.from_thread.check_cancelled)
                )
        except RequestError as error:
            if error.fault is Fault.UNAVAILABLE:
                raise
            await self._end(batch, functools.partial(rejected, error=error.message, now=time.time()))
            return
        await self._store.update(batch.id, lambda stored: replace(indexed, cancel_asked=stored.cancel_asked))

    async def _answer(self, batch: Batch, lines: Lines) -> bool:
        def throttle_for(model: str) -> Throttle:
            return self._throttles[batch.owner, model]

        answering = Answering(
            batch, lines, self._store, self._files, self._manager, self._keyring, self._new_call, throttle_for
        )
        return await answering.run()

    async def _finish(self, batch: Batch, lines: Lines) -> None:
        tally = await self._store.in_thread(lines.tally)
        batch = await self._store.update(batch.id, functools.partial(finalized, tally=tally, now=time.time()))
        await self._store.in_thread(lambda: lines.write_output(batch, anyio.from_thread.check_cancelled))
        folder = self._store.folder_of(batch.id)
        await self._add_file(batch, batch.output_file_id, folder.output)
        await self._add_file(batch, batch.error_file_id, folder.errors)
        await self._end(batch, lambda stored: replace(stored, ended=time.time()))

    async def _add_file(self, batch: Batch, id: str | None, source: Path) -> None:
        if id:
            await self._files.add(
                source,
                id=id,
                owner=batch.owner,
                filename=f"{batch.id}_{source.name}",
                content_type="application/jsonl",
                purpose="batch_output",
                lifetime=batch.output_lifetime,
            )

    async def _end(self, batch: Batch, change: Callable[[Batch], Batch]) -> None:
        with anyio.CancelScope(shield=True):
            batch = await self._store.update(batch.id, change)
            await self._store.in_thread(self._store.folder_of(batch.id).remove)
        counts = {"lines": batch.tally.total, "succeeded": batch.tally.succeeded, "failed": batch.tally.failed}
        _log.info("batch ended", id=batch.id, key=batch.key_name, status=batch.status, **counts)

    async def _pause_after(self, id: str, error: BaseException) -> None:
        """A full or failing disk holds a batch up, and never fails it."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = error.message if isinstance(error, RequestError) else "Internal server error"
        _log.error(
            "a batch is held up", id=id, cause=cause, exc_info=None if isinstance(error, RequestError) else error
        )
        with contextlib.suppress(RequestError):
            await self._store.update(id, lambda stored: replace(stored, waiting=cause))
        await anyio.sleep(_AFTER_FAILURE_SECONDS)

    async def _sweep(self) -> None:
        while True:
            with contextlib.suppress(RequestError):
                await self._store.sweep()
            await anyio.sleep(_SWEEP_SECONDS)
