"""The supervisor's deadlines and verdicts, on a clock that jumps, against engines that the test plays."""

import contextlib
import math
from dataclasses import dataclass, field
from itertools import pairwise
from unittest import mock

import pytest
import trio
import trio.testing

from actors.front.engine.supervisor import Supervisor
from actors.protocol import LoadError, LoadModel, Ready, Submit, Update
from runtime.errors import Fault, StartupError
from runtime.request.events import Delta, Ending, Failure, Finish, Usage
from runtime.settings.schema import Limits, LogSettings, ModelSettings, Settings, SupervisionSettings
from runtime.status import Caller, SlotStatus, Snapshot
from tests.support.jobs import ENGINE, make_job

SNAPSHOT = Snapshot(slots=[SlotStatus(id=0), SlotStatus(id=1)])
HANG, START = 60, 2


class PlayedEngine:
    def __init__(self, load):
        self.load = load
        self.born = trio.current_time()
        self.jobs = {}
        self._reports, self._unread = trio.open_memory_channel(math.inf)

    def send(self, command):
        if isinstance(command, Submit):
            self.jobs |= dict(command.jobs)

    async def receive(self):
        return await self._unread.receive()

    def fate(self):
        return "ended"

    async def report(self, report):
        """None is its death."""
        self._reports.send_nowait(report)
        await trio.testing.wait_all_tasks_blocked()

    async def ready(self):
        await self.report(Ready(ENGINE, SNAPSHOT))
        return self

    async def update(self, *, queued=(), events=None, busy_for=0.0):
        await self.report(Update(SNAPSHOT, list(queued), {}, events or {}, busy_for))

    async def finish(self, id):
        await self.update(events={id: [Finish(choice=0, ending=Ending.EOS, usage=Usage(), slot=0)]})

    def prompts(self):
        return [job.tokens[0] for job in self.jobs.values()]


@dataclass
class Stage:
    supervisor: Supervisor
    engines: list[PlayedEngine] = field(default_factory=list)
    spawn_errors: list[OSError] = field(default_factory=list)
    verdict: str = ""
    nursery: trio.Nursery | None = None
    _spawned: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(0))
    _seen: int = 0

    @contextlib.asynccontextmanager
    async def spawn(self, module, load, forks):
        if self.spawn_errors:
            raise self.spawn_errors.pop()
        self.engines.append(PlayedEngine(load))
        self._spawned.release()
        yield self.engines[-1]

    async def run(self):
        load = LoadModel("model.gguf", (), ModelSettings(), Limits(), "cache", LogSettings())
        try:
            await self.supervisor.keep_engine(load, None, lambda _: None, lambda *_: None)
        except StartupError as error:
            self.verdict = str(error)

    async def next_engine(self):
        await self._spawned.acquire()
        self._seen += 1
        return self.engines[self._seen - 1]

    async def replace(self, engine):
        await engine.report(None)
        return await (await self.next_engine()).ready()

    def submit(self, prompt):
        return self.supervisor.submit([make_job([prompt])], Caller(id=str(prompt), route="/", dialect="test"), int)[1]


def staged(test):
    """Run `test(stage, engine)` with a first engine that took START seconds to be ready."""

    async def main():
        settings = Settings(cache_dir="cache", supervision=SupervisionSettings(hang_timeout=HANG))
        stage = Stage(Supervisor("model", lambda: settings, mock.Mock()))
        with mock.patch("actors.front.child.ChildProcess", stage), trio.fail_after(10_000):
            async with trio.open_nursery() as nursery:
                stage.nursery = nursery
                nursery.start_soon(stage.supervisor.run)
                nursery.start_soon(stage.run)
                engine = await stage.next_engine()
                await trio.sleep_until(engine.born + START)
                await engine.ready()
                await engine.update()
                await test(stage, engine)
                nursery.cancel_scope.cancel()

    return lambda: trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def silence_tolerated(stage):
    began = trio.current_time()
    return pytest.approx((await stage.next_engine()).born - began)


@staged
async def test_an_idle_engine_may_be_silent_for_ever(stage, engine):
    stage.submit(1)
    await engine.finish(*engine.jobs)
    await trio.sleep(100 * HANG)
    assert stage.engines == [engine]


@staged
async def test_new_requests_do_not_put_off_a_hung_engines_deadline(stage, engine):
    stage.submit(1)
    await trio.sleep(HANG - 1)
    stage.submit(2)
    assert await silence_tolerated(stage) == 1


@staged
async def test_the_deadline_grows_with_the_announced_step(stage, engine):
    stage.submit(1)
    await engine.update(busy_for=30)
    assert await silence_tolerated(stage) == HANG + 300


@staged
async def test_a_step_for_a_client_that_left_still_gets_its_time(stage, engine):
    stage.submit(1)
    stage.supervisor.cancel("1")
    await engine.update(busy_for=30)
    stage.submit(2)
    assert await silence_tolerated(stage) == HANG + 300


@staged
async def test_a_restart_that_hangs_is_restarted(stage, engine):
    await engine.report(None)
    await stage.next_engine()
    assert not stage.supervisor.running
    assert await silence_tolerated(stage) == HANG + 10 * START


@staged
async def test_failed_restarts_back_off_and_end_however_long_each_takes(stage, engine):
    channel = stage.submit(1)
    await engine.report(None)
    for _ in range(8):
        engine = await stage.next_engine()
        await trio.sleep_until(engine.born + 70)
        await engine.report(LoadError("out of memory"))
    delays = [later.born - earlier.born - 70 for earlier, later in pairwise(stage.engines[1:])]
    assert delays == pytest.approx([0, 0, 0.25, 0.5, 1, 2, 4])
    assert stage.verdict == "gave up on model after 8 restarts: out of memory"
    assert channel.receive_nowait() == [Failure(Fault.INTERNAL, stage.verdict)]


@staged
async def test_no_pattern_of_requests_and_disconnects_uses_up_the_restarts(stage, engine):
    for _ in range(12):
        stage.submit(7)
        stage.supervisor.cancel("7")
        engine = await stage.replace(engine)
    stage.submit(1)
    for token in range(12):
        await engine.update(events={id: [Delta(0, token, [])] for id in engine.jobs})
        engine = await stage.replace(engine)
    assert [job.replay for job in engine.jobs.values()] == [tuple(range(12))]


@staged
async def test_a_new_engine_gets_the_context_of_the_first(stage, engine):
    assert engine.load.settings.engine.ctx_size is None
    assert (await stage.replace(engine)).load.settings.engine.ctx_size == ENGINE.n_cells


@staged
async def test_an_engine_that_fails_every_request_is_failing_until_a_token_or_a_minute(stage, engine):
    async def fail(count):
        for _ in range(count):
            stage.submit(1)
            await engine.update(events={max(engine.jobs): [Failure(Fault.INTERNAL, "broken")]})
        return stage.supervisor.failing

    assert [await fail(2), await fail(1)] == [False, True]
    await trio.sleep(61)
    assert [await fail(0), await fail(1)] == [False, True]
    stage.submit(2)
    await engine.finish(max(engine.jobs))
    assert not await fail(2)


@staged
async def test_a_process_that_cannot_be_started_is_tried_again(stage, engine):
    stage.submit(1)
    stage.spawn_errors.append(OSError(24, "Too many open files"))
    assert (await stage.replace(engine)).prompts() == [1]


@staged
async def test_suspects_run_alone_and_the_queue_is_above_suspicion(stage, engine):
    innocent, guilty, _ = map(stage.submit, [1, 2, 3])
    for _ in range(2):
        assert engine.prompts() == [1, 2, 3]
        await engine.update(queued=list(engine.jobs)[2:])
        engine = await stage.replace(engine)
    stage.submit(4)
    assert engine.prompts() == [1]
    await engine.finish(*engine.jobs)
    assert engine.prompts() == [1, 2]
    engine = await stage.replace(engine)
    assert engine.prompts() == [3, 4]
    assert [type(event) for event in innocent.receive_nowait() + guilty.receive_nowait()] == [Finish, Failure]


@staged
async def test_a_suspect_that_leaves_frees_the_others(stage, engine):
    stage.submit(1)
    engine = await stage.replace(await stage.replace(engine))
    stage.submit(2)
    assert engine.prompts() == [1]
    stage.supervisor.cancel("1")
    await trio.testing.wait_all_tasks_blocked()
    assert engine.prompts() == [1, 2]


@staged
async def test_an_update_is_handled_without_waking_another_task(stage, engine):
    class Steps(trio.abc.Instrument):
        def before_task_step(self, task):
            woken.append(task.name)

    stage.submit(1)
    await engine.update()
    woken = []
    trio.lowlevel.add_instrument(Steps())
    await engine.update(events={id: [Delta(0, 7, [])] for id in engine.jobs})
    assert f"{__name__}.Stage.run" in woken
    assert not [name for name in woken if "Supervisor" in name]


@staged
async def test_engines_that_are_stopped_hand_their_jobs_on_and_blame_none(stage, engine):
    channel = stage.submit(1)
    await engine.update(events={id: [Delta(0, 7, [])] for id in engine.jobs})
    for _ in range(4):
        stage.supervisor.stop_engine()
        await engine.report(None)
        stage.nursery.start_soon(stage.run)
        engine = await (await stage.next_engine()).ready()
        assert [(job.replay, job.suspect) for job in engine.jobs.values()] == [((7,), False)]
    await engine.finish(*engine.jobs)
    assert [type(event) for event in channel.receive_nowait() + channel.receive_nowait()] == [Delta, Finish]
    assert stage.supervisor.restarts == 0
