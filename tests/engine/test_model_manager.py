"""Several models behind one address."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.recital import evaluated, latest, letters, recital, recite
from tests.support.server import wait_for

PROMPT = letters("fleet", 1500)


@pytest.fixture
def folder(tmp_path, echo_models):
    folder = tmp_path / "models"
    folder.mkdir()
    for arch, model in echo_models.items():
        shutil.copy(model, folder / f"{arch}.gguf")
    (folder / "broken.gguf").write_bytes(echo_models["llama"].read_bytes()[:30_000])
    return folder


def loaded(server):
    return {model["id"] for model in server.get("/v1/models")["data"] if model["status"]["value"] == "loaded"}


def test_one_model_takes_any_name(echo_server):
    assert recite(echo_server, PROMPT, model="gpt-4")["model"] == "echo-llama.gguf"


@pytest.mark.restarts(1)
def test_models_load_on_first_use_and_one_failure_is_only_its_own(serve, folder):
    server = serve("--models-dir", folder, "-c", 4096, "--context-shift")
    assert loaded(server) == set()
    unknown = server.http.post("/completion", json={"prompt": "a", "model": "gpt-4"})
    assert unknown.status_code == 404
    assert "broken, gemma3, lfm2, llama" in unknown.json()["error"]["message"]

    with server.stream("/completion", prompt=PROMPT, model="llama") as events:
        [steady] = server.engines()
        text = next(events)["content"]
        broken = server.http.post("/completion", json={"prompt": "a", "model": "broken"})
        assert broken.status_code == 503
        assert "cannot load" in broken.json()["error"]["message"]
        recite(server, PROMPT, model="lfm2")
        [other] = set(server.engines()) - {steady}
        other.kill()
        assert recite(server, PROMPT, model="lfm2")["model"] == "lfm2"
        assert loaded(server) == {"llama", "lfm2"}
        assert {slot["model"] for slot in server.get("/slots")} == {"llama", "lfm2"}
        text += "".join(next(events)["content"] for _ in range(200))
        assert text == recital(PROMPT, len(text))
        assert steady.is_running()


def test_beyond_models_max_the_idle_one_leaves_and_its_cache_survives(serve, folder):
    server = serve("--models-dir", folder, "--models-max", 2, "-c", 4096, "--context-shift")
    with server.stream("/completion", prompt=PROMPT, model="llama"):
        recite(server, PROMPT, model="lfm2")
        recite(server, PROMPT, model="gemma3")
        assert loaded(server) == {"llama", "gemma3"}
        assert evaluated(recite(server, PROMPT, model="lfm2")) == 1
        assert loaded(server) == {"llama", "lfm2"}


def test_an_idle_model_is_unloaded_and_comes_back(serve, echo_model):
    server = serve("-m", echo_model, "-c", 4096, "--sleep-idle-seconds", 1)
    recite(server, PROMPT)
    wait_for(lambda: not server.engines(), "the engine to exit")
    assert server.healthy()
    recite(server, PROMPT)
    assert latest(server)["cache"]["disk"] == len(PROMPT) - 1


def test_a_busy_model_makes_way_when_its_requests_end(serve, folder):
    server = serve("--models-dir", folder, "--models-max", 1, "-c", 4096, "--context-shift")
    with ThreadPoolExecutor(2) as threads:
        with server.stream("/completion", prompt=PROMPT, model="llama") as events:
            waiter = threads.submit(recite, server, PROMPT, model="lfm2")
            text = "".join(next(events)["content"] for _ in range(3000))
            assert text == recital(PROMPT, 3000)
            latecomer = threads.submit(recite, server, PROMPT, model="llama")
            assert not waiter.done()
        assert (waiter.result()["model"], latecomer.result()["model"]) == ("lfm2", "llama")
