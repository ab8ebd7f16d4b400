"""The scheduler actor: commands, then seating, then cache moves, then one step; and again."""

import functools
import itertools
from concurrent.futures import Executor, Future
from typing import NamedTuple, assert_never

import anyio
import structlog

from actors.engine.reporter import Reporter
from actors.engine.runner import ModelRunner
from actors.engine.slot import SlotConfig, Start
from actors.engine.slot_actions import SlotActions
from actors.engine.slot_table import SlotTable
from actors.pipe import EngineEnd
from actors.protocol import Cancel, Command, LoadModel, Shutdown, SlotAction, SpareCore, Submit
from runtime.cache.admission import Admission
from runtime.cache.entry import PrefixKey
from runtime.cache.files import Provenance
from runtime.cache.policy import Idle, choose_slot
from runtime.cache.pool import Pool
from runtime.cache.store import Worker
from runtime.errors import Fault, RequestError
from runtime.generation.setup import Kit, slow_to_build
from runtime.llama.context import Context
from runtime.llama.sizing import usable_cpus
from runtime.request.events import Failure
from runtime.request.job import Job
from runtime.scheduling.costs import CostModel
from runtime.settings.schema import EngineSettings
from runtime.status import Snapshot

# While requests wait for another thread, an update this often tells the supervisor that nothing hangs.
_PULSE_SECONDS = 0.25
_log = structlog.get_logger()


class _Waiting(NamedTuple):
    job: Job
    kit: Future[Kit] | None = None


class Scheduler:
    def __init__(
        self,
        pipe: EngineEnd,
        context: Context,
        pool: Pool,
        config: SlotConfig,
        settings: EngineSettings,
        *,
        provenance: Provenance,
        disk: Worker,
        compiler: Executor,
    ) -> None:
        self._pipe, self._pool, self._config, self._compiler = pipe, pool, config, compiler
        self._queue: dict[int, _Waiting] = {}
        self._compiling: set[int] = set()
        self._own_ids = itertools.count(-1, -1)
        self._reporter = Reporter(pipe.send, self.snapshot)
        costs = CostModel()
        admission = Admission(pool, costs)
        self._seats = SlotTable(pool, admission, self._reporter, keep_idle=not context.pays_for_idle_cells)
        pause = settings.pause_target / 1000
        self._runner = ModelRunner(
            context, pool, admission, self._seats, self._reporter, prefill_costs=costs, pause=pause
        )
        self._actions = SlotActions(pool, provenance, config.n_ctx, disk, self._enqueue_own)

    async def run(self) -> None:
        async with anyio.create_task_group() as slots:
            self._seats.start(slots, self._config)
            commands: list[Command] = []
            while await self._obey(commands):
                self._finish_background_work()
                seated = await self._seat()
                await self._seats.admit()
                if self._seats.running():
                    await self._step()
                elif not seated:
                    commands = await self._rest()
                    continue
                commands = self._pipe.take()
            self._seats.close()
        self._pool.write_out()

    def snapshot(self) -> Snapshot:
        store = self._pool.store
        ram_entries, disk_entries = store.counts
        return Snapshot(
            slots=self._seats.status(),
            cells_used=self._pool.cells_used(),
            ram_bytes=store.ram_bytes,
            ram_entries=ram_entries,
            disk_bytes=store.disk_bytes,
            disk_entries=disk_entries,
            decodes=self._runner.decodes,
            slots_decoded=self._runner.slots_decoded,
            parkings=self._seats.parkings,
        )

    async def _step(self) -> None:
        if await self._runner.prefill():
            # A request that waited for this prefix forks now, before its leader moves on.
            await self._seats.admit()
        await self._runner.reply()
        await self._runner.embed()

    async def _rest(self) -> list[Command]:
        self._reporter.flush()
        waiting = self._queue or self._seats.taken or self._actions.actions
        return await self._pipe.wait(_PULSE_SECONDS if waiting else None)

    async def _obey(self, commands: list[Command]) -> bool:
        """False at shutdown."""
        cancelled: set[int] = set()
        for command in commands:
            match command:
                case Submit(jobs):
                    for id, job in jobs.items():
                        self._enqueue(id, job)
                case Cancel(id):
                    cancelled.add(id)
                    self._compiling.discard(id)
                    if (waiting := self._queue.pop(id, None)) and waiting.kit:
                        waiting.kit.cancel()
                case SlotAction():
                    self._actions.actions.append(command)
                case SpareCore(wanted):
                    self._pool.context.limit_threads(usable_cpus() - 1 if wanted else None)
                case Shutdown() | LoadModel():
                    return False
                case _:
                    assert_never(command)
        if cancelled:
            await self._seats.stop(cancelled)
        return True

    def _enqueue(self, id: int, job: Job) -> None:
        kit = None
        if slow_to_build(job):
            kit = self._pipe.background(self._compiler, functools.partial(self._config.kits.build, job))
            self._compiling.add(id)
        else:
            self._reporter.queued.append(id)
        self._queue[id] = _Waiting(job, kit)

    def _enqueue_own(self, job: Job) -> None:
        self._queue = {next(self._own_ids): _Waiting(job), **self._queue}

    def _finish_background_work(self) -> None:
        self._pool.store.poll()
        for id in list(self._compiling):
            if (kit := self._queue[id].kit) and kit.done():
                self._compiling.remove(id)
                if error := kit.exception():
                    del self._queue[id]
                    self._reporter.add(id, [_failure(error)], urgent=True)
                else:
                    self._reporter.queued.append(id)
        if self._actions.actions and (done := self._actions.poll(self._seats.taken)):
            self._reporter.flush()
            for report in done:
                self._pipe.send(report)

    async def _seat(self) -> bool:
        """Give free slots to waiting requests, in order. One that waits for a certain slot holds up nobody."""
        sequences = self._pool.sequences
        if not self._queue or len(self._seats.taken) == len(sequences):
            return False
        busy = self._seats.taken.keys() | self._actions.reserved()
        idle = {s.id: Idle(s.key(), s.last_used) for s in sequences if s.id not in busy}
        chosen: dict[int, int] = {}
        for id, (job, _) in self._queue.items():
            if not idle:
                break
            if id not in self._compiling:
                slot = job.id_slot % len(sequences) if job.id_slot >= 0 else choose_slot(idle, PrefixKey.of(job))
                if idle.pop(slot, None):
                    chosen[id] = slot
        if not chosen:
            return False
        # The supervisor must know who is seated before anything is done that they could crash.
        self._reporter.seated |= chosen
        for id, slot in chosen.items():
            job, kit = self._queue.pop(id)
            self._seats.seat(id, slot, Start(job, kit.result() if kit else None))
        self._reporter.flush()
        await self._seats.gather()
        return True


def _failure(error: BaseException) -> Failure:
    if isinstance(error, RequestError):
        return Failure(error.fault, error.message)
    _log.error("a request's sampler or grammar could not be built", exc_info=error)
    return Failure(Fault.INTERNAL, "the request failed; the server's log has the cause")
