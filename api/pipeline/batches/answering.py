"""Answering a batch's lines on this server: in order, a few at a time, and each until it has a result."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import structlog
from anyio.abc import TaskGroup

from actors.front.models.manager import ModelManager
from api.batches import results
from api.batches.folder import Line, Lines
from api.batches.jsonl import decode_line
from api.batches.records import Batch, Tally, progressed
from api.batches.requests import LineRequest, read_request
from api.batches.store import BatchStore
from api.dialects.wire import Json
from api.files.store import FileStore
from api.keys.keyring import Keyring
from api.pipeline.batches.line import answer, offered_names, why_not_here, why_not_now
from api.pipeline.call import Call
from api.pipeline.unattended import call_for
from runtime.errors import Fault, RequestError

# So that a slot never waits for its next line to be prepared.
_LINES_FOR_EACH_SLOT = 2
# So that even with one slot a line's successor is queued when it starts, and the engine sees where the two part.
_FURTHER_LINES = 2
# These say nothing about the line, so it is tried again, after each of these pauses and then after the last.
_PASSING_FAULTS = (Fault.UNAVAILABLE, Fault.RATE_LIMITED, Fault.UNAUTHORIZED)
_RETRY_SECONDS = (1, 5, 30)
_LOOK_SECONDS = 0.25
_REPORT_SECONDS = 1
# A server that cannot get on for so long lets go of its lines, in case a replica can.
_STUCK_SECONDS = 60
# Results can be far larger than their requests: a line of 100 bytes can get an embedding of 80 kB. They may pass the
# key's quota, since its input files can fill that by themselves, but only up to this many times the quota.
_QUOTAS_WITH_RESULTS = 2
_log = structlog.get_logger()


@dataclass
class Throttle:
    """Limits how many of one key's lines run at once on one model.

    The key's batches take turns, a block at a time. Sharing between keys is left to the engine.
    """

    turn: anyio.Lock = field(default_factory=anyio.Lock)
    most_lines: int = 1  # until the model's slots are known
    _open_lines: int = 0
    _open_bytes: int = 0
    _left: anyio.Event = field(default_factory=anyio.Event)

    async def enter(self, size: int, most_bytes: int) -> None:
        while self._open_lines and (self._open_lines >= self.most_lines or self._open_bytes + size > most_bytes):
            await self._left.wait()
        self._open_lines += 1
        self._open_bytes += size

    def leave(self, size: int) -> None:
        self._open_lines -= 1
        self._open_bytes -= size
        self._left.set()
        self._left = anyio.Event()


class Answering:
    """This server's share in one batch. Cancelling `run` withdraws the running lines, which stay pending."""

    def __init__(
        self,
        batch: Batch,
        lines: Lines,
        store: BatchStore,
        files: FileStore,
        manager: ModelManager,
        keyring: Keyring,
        new_call: Callable[..., Call],
        throttle_for: Callable[[str], Throttle],
    ) -> None:
        self._batch = batch
        self._lines = lines
        self._store = store
        self._files = files
        self._manager = manager
        self._new_call = new_call
        self._keyring = keyring
        self._throttle_for = throttle_for
        self._submitted: dict[anyio.CancelScope, str] = {}  # the model of each line that an engine has
        self._waiting: str | None = None
        self._found_no_block = False
        self._stored_bytes = 0  # of the key's files, and of its unfinished batches' results
        self._over = anyio.Event()

    async def run(self) -> bool:
        """Return True once every line has a result, and False if this server is stuck."""
        await self._count_stored_bytes()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._feed, tasks)
            tasks.start_soon(self._leave_yielding_models)
            done = await self._report_progress()
            tasks.cancel_scope.cancel()
        return done

    async def _feed(self, tasks: TaskGroup) -> None:
        """A line begins when the one before it is in the engine's queue.

        They then arrive there in order, and take one worker between them, which leaves the others to other requests.
        """
        while True:
            # Lines that name no offered model come last. On a server of one model that is all of them.
            models = [*sorted(self._batch.offered & offered_names(self._manager)), ""]
            block = await self._store.in_thread(functools.partial(self._lines.claim, models))
            self._found_no_block = not block
            if not block:
                if missing := (self._batch.offered - set(models)) & set(self._batch.models):
                    self._waiting = _not_offered(min(missing))
                await anyio.sleep(_REPORT_SECONDS)
                continue
            throttle = self._throttle_for(block[0].model)
            async with throttle.turn:
                for line in block:
                    await throttle.enter(line.size, self._manager.settings.limits.max_body_size)
                    begun = anyio.Event()
                    tasks.start_soon(self._settle, line, throttle, begun)
                    await begun.wait()

    async def _settle(self, line: Line, throttle: Throttle, begun: anyio.Event) -> None:
        try:
            result = await self._result_of(line, throttle, begun)
            begun.set()
            # A reply that is complete is kept, even if the batch is being cancelled or the server stopped.
            with anyio.CancelScope(shield=True):
                tally = await self._store.in_thread(lambda: self._lines.record(line, result))
        finally:
            throttle.leave(line.size)
        if not tally.unanswered:
            self._over.set()

    async def _result_of(self, line: Line, throttle: Throttle, begun: anyio.Event) -> results.Result:
        batch = self._batch
        pauses = itertools.chain(_RETRY_SECONDS, itertools.repeat(_RETRY_SECONDS[-1]))
        while True:
            try:
                request = await self._store.in_thread(lambda: self._read(line))
                if reply := await self._try(line, request, throttle, begun):
                    return results.success(batch, line.number, line.custom_id, reply)
            except RequestError as error:
                if error.fault not in _PASSING_FAULTS:
                    return results.failure(batch, line.number, line.custom_id, error)
                self._waiting = error.message
                await anyio.sleep(next(pauses))
            except Exception:
                _log.exception("a line of a batch failed", batch=batch.id, line=line.number)
                internal = RequestError("Internal server error", fault=Fault.INTERNAL)
                return results.failure(batch, line.number, line.custom_id, internal)

    def _read(self, line: Line) -> LineRequest:
        return read_request(self._batch, decode_line(self._lines.read(line), self._manager.settings.limits))

    async def _try(self, line: Line, request: LineRequest, throttle: Throttle, begun: anyio.Event) -> Json | None:
        """Return None if the line had to be withdrawn."""
        while obstacle := self._obstacle(line, request):
            self._waiting = obstacle
            await anyio.sleep(_LOOK_SECONDS)
        reply = None
        withdrawal = anyio.CancelScope()
        with call_for(self._new_call, self._batch.owner, request.url) as call:

            def on_submit() -> None:
                self._submitted[withdrawal] = call.model
                call.holds.callback(self._submitted.pop, withdrawal)
                self._waiting = None
                if loaded := self._manager.status(call.model).loaded:
                    throttle.most_lines = _LINES_FOR_EACH_SLOT * loaded.info.n_slots + _FURTHER_LINES
                begun.set()

            call.id = results.request_id(self._batch, line.number)
            call.body_size = line.size
            call.backfill = True
            call.trace_parent = self._batch.trace_parent
            call.on_submit = on_submit
            with withdrawal:
                reply = await answer(call, request)
            with anyio.CancelScope(shield=True):
                await call.settle_usage()
        return reply

    def _obstacle(self, line: Line, request: LineRequest) -> str | None:
        """A reload can change the server's keys and models at any line."""
        if reason := why_not_here(self._batch, self._manager, self._keyring):
            return reason
        if line.model and line.model not in offered_names(self._manager):
            return _not_offered(line.model)
        if self._stored_bytes > _QUOTAS_WITH_RESULTS * self._manager.settings.limits.file_quota:
            return "its key's files and results take twice --file-quota; delete some files, or raise that"
        named = request.body.get("model")
        with call_for(self._new_call, self._batch.owner, request.url) as call:
            try:
                return why_not_now(call, call.resolve(named if isinstance(named, str) else None))
            except RequestError:
                # The pipeline looks for the model once more, and words the refusal.
                return None

    async def _leave_yielding_models(self) -> None:
        """A model that has to make way for another waits for its requests to end, and nobody waits for these."""
        while True:
            change = self._manager.next_change()
            offered = self._manager.names()
            for withdrawal, model in self._submitted.items():
                if model not in offered or self._manager.must_wait(model):
                    withdrawal.cancel()
            await change.wait()

    async def _report_progress(self) -> bool:
        """The tally is read from the disk, since it includes what replicas have answered."""
        began = last_progress = last_free = anyio.current_time()
        first = tally = await self._store.in_thread(self._lines.tally)
        while True:
            seconds_left = _seconds_left(first, tally, last_progress - began)
            waiting = None if self._submitted else self._waiting
            report = functools.partial(progressed, tally=tally, seconds_left=seconds_left, waiting=waiting)
            await self._store.update(self._batch.id, report)
            if not tally.unanswered or (waiting and anyio.current_time() > last_progress + _STUCK_SECONDS):
                return not tally.unanswered
            if not self._are_lines_set_aside():
                last_free = anyio.current_time()
            # Letting go loses what the running lines have computed, so it is done only for a replica that is idle.
            if anyio.current_time() > last_free + _STUCK_SECONDS and await self._store.in_thread(
                self._lines.are_asked_for
            ):
                return False
            await self._store.in_thread(functools.partial(self._lines.ask_for_lines, self._is_idle()))
            await self._count_stored_bytes()
            with anyio.move_on_after(_REPORT_SECONDS):
                await self._over.wait()
            before, tally = tally, await self._store.in_thread(self._lines.tally)
            if tally != before:
                last_progress = anyio.current_time()

    def _are_lines_set_aside(self) -> bool:
        """Whether a model that has some of the lines is busy with other requests."""
        models = self._manager.loaded_models(set(self._submitted.values()))
        return not all(model.supervisor.is_idle() for model in models)

    def _is_idle(self) -> bool:
        """Whether this server has none of the lines, and could run some now."""
        has_nothing = self._found_no_block and not self._submitted and not self._waiting
        return has_nothing and all(model.supervisor.is_idle() for model in self._manager.loaded_models())

    async def _count_stored_bytes(self) -> None:
        owner = self._batch.owner
        result_bytes = sum(batch.tally.result_bytes for batch in self._store.unfinished if batch.owner == owner)
        self._stored_bytes = result_bytes + await self._files.used(owner)


def _not_offered(model: str) -> str:
    return f"this server does not offer the model {model}"


def _seconds_left(first: Tally, now: Tally, elapsed: float) -> float | None:
    """Lines run in the order of hashes, so those that are done are a fair sample of the rest."""
    done = first.unanswered - now.unanswered
    return round(now.unanswered * elapsed / done, 1) if done else None
