"""The pipeline serves a caller that has no HTTP request."""

import contextlib
import functools

import anyio

from actors.front.models.manager import ModelManager
from api.dialects.openai.chat import ChatBody
from api.dialects.responses.body import ResponsesBody
from api.files.store import FileStore
from api.http.uploads import BodyBudget
from api.keys.keyring import Keyring
from api.monitor.observer import ServerObserver
from api.pipeline import generation
from api.pipeline.call import Call
from api.store.recorder import Recorder
from tests.settings.support import settings
from tests.support.echo import cue
from tests.support.server import wait_for


@contextlib.asynccontextmanager
async def calls(configured):
    observer = ServerObserver(configured)
    manager, recorder = ModelManager(configured, observer), Recorder(configured)
    parts = {"observer": observer, "manager": manager, "recorder": recorder, "keyring": Keyring(configured, {})}
    parts["files"] = FileStore(configured.server_dir)
    parts |= {"batches": None, "reload": None}
    async with anyio.create_task_group() as tasks:
        recorder.open(tasks)
        tasks.start_soon(observer.usage.run)
        tasks.start_soon(manager.run)
        await anyio.to_thread.run_sync(wait_for, lambda: manager.loaded_models() and not manager.starting)
        yield functools.partial(Call, settings=configured, budget=BodyBudget(configured.limits), **parts)
        manager.close()
        await anyio.to_thread.run_sync(wait_for, lambda: manager.closed)
        await recorder.close()
        tasks.cancel_scope.cancel()


async def test_whole_streamed_and_chained_replies_need_no_server(tmp_path, echo_model):
    async def ask(dialect, **sent):
        with new_call() as call:
            answer = await generation.generate(call, *await generation.read(call, dialect, sent))
            return answer if isinstance(answer, dict) else b"".join([chunk async for chunk in answer])

    async with calls(settings(f"-m {echo_model} -t 1 --data-dir {tmp_path} --cache-dir {tmp_path}")) as new_call:
        messages = [{"role": "user", "content": "x" * 1100}]
        streamed = await ask(ChatBody, messages=messages, max_tokens=1, stream=True)
        first = await ask(ResponsesBody, input=cue("One."), max_output_tokens=4)
        second = await ask(ResponsesBody, input="And?", previous_response_id=first["id"], max_output_tokens=1)
    assert b'"content":"x"' in streamed
    assert streamed.endswith(b"data: [DONE]\n\n")
    assert second["usage"]["input_tokens_details"]["cached_tokens"] >= first["usage"]["input_tokens"] - 1
