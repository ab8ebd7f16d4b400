"""Messages that cross in the manager's inbox. A lifecycle that the test plays stands in for the processes."""

import contextlib
from unittest import mock

import anyio
import pytest

from actors.front.models import manager as manager_module
from actors.front.models.lifecycle import Ended, Loaded
from runtime.errors import RequestError
from tests.settings.support import settings


class PlayedLifecycle:
    def __init__(self, offered, server, tell_manager, make_room):
        self.supervisor = mock.Mock()
        self.memory = {}
        self.tell_manager = tell_manager
        self.stopped = anyio.Event()

    def ready(self):
        loaded = mock.Mock(describe_template=mock.AsyncMock())
        loaded.under.return_value = loaded
        self.tell_manager(Loaded(loaded))

    def is_serving(self, loaded):
        return not self.stopped.is_set()

    def stop(self):
        self.stopped.set()

    async def run(self):
        await self.stopped.wait()
        self.tell_manager(Ended(None))


@pytest.fixture(params=["asyncio", "trio"])
def play(request, tmp_path, echo_model):
    """Run `scene(manager, started)`. The manager offers the model "only", and `started` lists its lifecycles."""
    (tmp_path / "models").mkdir()
    (tmp_path / "models/only.gguf").hardlink_to(echo_model)
    configured = settings(f"--models-dir {tmp_path}/models --cache-dir {tmp_path}/cache")
    started = []

    def start(*arguments):
        started.append(PlayedLifecycle(*arguments))
        return started[-1]

    async def main(scene):
        manager = manager_module.ModelManager(configured, mock.Mock())
        with mock.patch.object(manager_module, "ModelLifecycle", start), anyio.fail_after(20):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(manager.run)
                await scene(manager, started)
                manager.close()

    return lambda scene: anyio.run(main, scene, backend=request.param)


async def hold(manager):
    with contextlib.ExitStack() as holds:
        await manager.hold("only", holds)


def test_a_request_that_leaves_as_its_model_loads_does_not_keep_it_loaded(play):
    async def scene(manager, started):
        async with anyio.create_task_group() as request:
            request.start_soon(hold, manager)
            await anyio.wait_all_tasks_blocked()
            started[0].ready()
            request.cancel_scope.cancel()
        manager.keep_alive("only", 0)
        await anyio.wait_all_tasks_blocked()
        assert manager.status("only").asleep

    play(scene)


def test_a_model_that_is_ready_just_after_its_unload_stays_unloaded(play):
    async def refused(manager):
        with pytest.raises(RequestError, match="an admin unloaded"):
            await hold(manager)

    async def scene(manager, started):
        async with anyio.create_task_group() as request:
            request.start_soon(refused, manager)
            await anyio.wait_all_tasks_blocked()
            manager.unload("only")
            started[0].ready()
        await anyio.wait_all_tasks_blocked()
        assert (manager.state("only"), manager.loaded_models(), len(started)) == ("unloaded", [], 1)

    play(scene)


def test_a_loaded_model_is_held_without_a_task_switch(play):
    async def scene(manager, started):
        manager.load("only")
        await anyio.wait_all_tasks_blocked()
        started[0].ready()
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(StopIteration):
            hold(manager).send(None)

    play(scene)
