"""Reloads that need a new engine."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.files import write_flip
from tests.router.editing import PROMPT, edited, reciting
from tests.router.support import statuses, wait_until
from tests.support import showing
from tests.support.recital import letters, recital, recite
from tests.support.server import wait_for

CONFIG = """
drain-timeout = 0.1
context-shift = true
ctx-size = 4096
[models.chat]
model = "chat.gguf"
"""
LONGER = ("ctx-size = 4096", "ctx-size = 8192")
PATIENT = ("drain-timeout = 0.1", "drain-timeout = 1000")
# Each of these starts one engine or two, after a dry run.
slow = pytest.mark.slow


def with_models(folder, echo_models):
    shutil.copy(echo_models["llama"], folder / "chat.gguf")
    shutil.copy(echo_models["lfm2"], folder / "other.gguf")
    return folder


@pytest.fixture
def folder(tmp_path, echo_models):
    return with_models(tmp_path, echo_models)


@pytest.fixture
def config(folder):
    with edited(folder, CONFIG) as config:
        yield config


@pytest.mark.parametrize("loop", ["asyncio", pytest.param("trio", marks=slow)])
def test_a_reply_goes_on_in_a_new_engine_but_never_with_other_weights(folder, loop):
    with edited(folder, CONFIG, "--loop", loop) as config, reciting(config.server, "chat") as reply:
        server = config.server
        [first] = server.engines()
        said = config.reload(LONGER)
        assert "ctx-size 4096 -> 8192" in said
        assert "new_engines=chat" in said
        assert config.props("chat")["n_ctx"] == 8192
        assert not first.is_running()
        assert reply.goes_on()

        config.reload(("chat.gguf", "other.gguf"))
        assert "file has changed" in reply.error()
        recite(server, PROMPT, model="chat")
        assert server.get("/props?model=chat")["model_path"].endswith("other.gguf")


def replace_under_a_reply(config, more):
    """The engine is held still meanwhile, since the reload's dry run takes longer than the reply would."""
    server = config.server
    wait_for(lambda: any(each["generated_tokens"] for each in server.get("/requests")["running"]), "a token")
    [engine] = server.engines()
    engine.suspend()
    try:
        config.reload(more=more)
        wait_for(lambda: "replacing the engine" in server.log(), "the replacement")
    finally:
        engine.resume()
    assert "unfinished=1" in server.log()


@slow
def test_the_new_engine_finds_a_running_replys_prompt_in_the_cache(folder):
    with edited(folder, CONFIG.replace("4096", "16384")) as config, ThreadPoolExecutor(1) as threads:
        reply = threads.submit(recite, config.server, PROMPT, 12_000, model="chat")
        replace_under_a_reply(config, "parallel = 3")
        assert reply.result()["timings"]["cache_n"] >= len(PROMPT) - 1


@slow
def test_an_engine_is_replaced_as_soon_as_its_replies_end_unless_the_edit_is_undone(config):
    server = config.server
    with ThreadPoolExecutor(1) as threads:
        with reciting(server, "chat") as reply:
            engines = server.engines()
            config.reload(LONGER, PATIENT)
            waiting = threads.submit(recite, server, PROMPT, model="chat")
            wait_for(lambda: server.get("/requests")["queued"], "the request to wait")
            config.reload(PATIENT)
            waiting.result()
            assert reply.goes_on()
            assert server.engines() == engines
            config.reload(LONGER, PATIENT)
        assert config.props("chat")["n_ctx"] == 8192


@slow
def test_a_file_that_was_replaced_is_loaded_at_a_reload_and_not_before(config, folder):
    server = config.server
    recite(server, PROMPT, model="chat")
    (folder / "other.gguf").replace(folder / "chat.gguf")
    server.get("/models")
    recite(server, PROMPT, model="chat")
    assert "kind='lfm2" not in server.log()
    assert "new_engines=chat" in config.hang_up()
    recite(server, PROMPT, model="chat")
    assert "kind='lfm2" in server.log()
    assert "with no change" in config.hang_up()


@slow
def test_so_is_a_drafter_that_was_replaced(folder):
    shutil.copy(folder / "chat.gguf", folder / "draft.gguf")
    with edited(folder, CONFIG + 'model-draft = "draft.gguf"') as config:
        recite(config.server, PROMPT, model="chat")
        assert "with no change" in config.hang_up()
        shutil.copy(folder / "chat.gguf", folder / "next.gguf").replace(folder / "draft.gguf")
        assert "new_engines=chat" in config.hang_up()
        recite(config.server, PROMPT, model="chat")


@slow
def test_a_reply_that_no_longer_fits_is_told_so(config):
    with reciting(config.server, "chat") as reply:
        config.reload(("ctx-size = 4096", "ctx-size = 1024"))
        assert "too small" in reply.error()


@slow
def test_a_model_that_is_taken_out_gives_its_replies_the_drain_timeout(config):
    with reciting(config.server, "chat") as reply:
        config.reload(("[models.chat]", "[models.next]"), ("chat.gguf", "other.gguf"))
        assert reply.error() == "the model is no longer offered"
    wait_for(lambda: not config.server.engines(), "the engine to exit")
    assert statuses(config.server) == {"next": "unloaded"}


@slow
def test_a_name_that_leaves_a_shared_model_disturbs_nothing_and_can_come_back(config):
    server, second = config.server, '[models.second]\nmodel = "chat.gguf"\n'
    config.reload(more=second)
    with reciting(server, "second") as reply:
        said = config.reload(more=second + "ctx-size = 2048\nload-on-startup = true")
        assert "since they differ in ctx-size" in said
        wait_until(server, second="loaded")
        assert (config.props("chat")["n_ctx"], config.props("second")["n_ctx"]) == (4096, 2048)
        assert reply.goes_on()
    with reciting(server, "second") as reply:
        config.reload(more=second)
        assert config.props("second")["n_ctx"] == 4096
        assert reply.goes_on()
        assert len(server.engines()) == 2
    wait_for(lambda: len(server.engines()) == 1, "the other engine to exit")


@slow
@pytest.mark.parametrize("table", ["[models.chat]", "alias = 'chat'"], ids=["several", "single"])
def test_settings_that_fail_to_load_give_way_to_the_old_ones(folder, table):
    write_flip(folder / "foreign.gguf", "gemma3")
    with edited(folder, CONFIG.replace("[models.chat]", table)) as config, reciting(config.server, "chat") as reply:
        server = config.server
        config.reload(LONGER, more='lora = "foreign.gguf"')
        recite(server, PROMPT, model="chat")
        assert reply.goes_on()
        assert "made for another model" in server.get("/models")["data"][0]["reload_error"]
        assert config.props("chat")["n_ctx"] == 4096
        config.reload(LONGER)
        assert config.props("chat")["n_ctx"] == 8192
        assert "reload_error" not in server.get("/models")["data"][0]
        assert reply.goes_on()


@slow
def test_a_limit_of_the_workers_takes_new_ones(config):
    body = {"model": "chat", "prompt": "a", "n_predict": 1, "grammar": f'root ::= "{"a" * 200}"'}
    assert config.server.http.post("/completion", json=body).status_code == 200
    config.reload(("drain-timeout", "max-grammar-size = 100\ndrain-timeout"))
    assert "--max-grammar-size" in config.server.http.post("/completion", json=body).text


@slow
def test_no_request_fails_while_engines_are_replaced_under_load(config):
    server, stop = config.server, threading.Event()

    def client(number):
        served = 0
        while not stop.is_set():
            prompt, count = letters(f"{number} {served}", 1100), (20, 3000)[number % 2]
            fields = {"grammar": "root ::= [a-zA-Z]+"} if number == 2 else {}
            with server.stream("/completion", model="chat", prompt=prompt, n_predict=count, **fields) as events:
                assert "".join(event["content"] for event in events) == recital(prompt, count)
            served += 1
        return served

    with ThreadPoolExecutor(6) as threads:
        clients = [threads.submit(client, number) for number in range(6)]
        try:
            for slots in (2, 5, 3, 4, 1, 6):
                ended = len(server.log())
                wait_for(lambda ended=ended: "finish=limit" in server.log()[ended:], "a request to be served")
                config.reload(("ctx-size = 4096", f"ctx-size = 16384\nparallel = {slots}"))
                assert server.get("/props?model=chat")["total_slots"] == slots
        finally:
            stop.set()
        assert all(each.result() for each in clients)


@slow
def test_a_reply_to_a_picture_goes_on_with_the_new_encoder(tmp_path):
    _, model, _, projector = showing.write_pair(tmp_path, "llama")
    pieces = showing.in_view(showing.picture("llama", "cat"))
    text = f"drain-timeout = 0\ncache-disk = 0\nctx-size = 16384\nmodel = '{model}'\nmmproj = '{projector}'\n"
    with edited(tmp_path, text) as config, ThreadPoolExecutor(1) as threads:
        server = config.server
        reply = threads.submit(showing.show, server, pieces, 12_000)
        replace_under_a_reply(config, "parallel = 2")
        reply.result()
        assert server.get("/props")["total_slots"] == 2


@slow
def test_a_server_of_one_model_swaps_it_while_a_request_waits(folder):
    with edited(folder, CONFIG.replace("[models.chat]", "")) as config, ThreadPoolExecutor(1) as threads:
        server = config.server
        with reciting(server, "any"):
            config.hang_up(LONGER, PATIENT)
            waiting = threads.submit(recite, server, PROMPT)
            wait_for(lambda: server.get("/requests")["queued"], "the request to wait")
            config.hang_up(("chat.gguf", "other.gguf"), PATIENT)
        assert waiting.result()["model"] == "other.gguf"
        (folder / "chat.gguf").write_bytes((folder / "chat.gguf").read_bytes()[:30_000])
        assert "nothing was reloaded" in config.hang_up()
        assert recite(server, PROMPT)["model"] == "other.gguf"
