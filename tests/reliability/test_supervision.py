"""Whatever the disk, a client or the model's file does, the server goes on and says what is wrong."""

import json
import os
import shutil
import signal

import gguf
import pytest

from tests.cache.test_disk import holding
from tests.reliability import wire
from tests.reliability.dialects import CHAT, NATIVE, error_of
from tests.reliability.saboteur import FLAGS, POISON, background, restarts, unfinished
from tests.support import echo
from tests.support.recital import evaluated, letters, metric, recite
from tests.support.server import PATIENCE, wait_for


def test_a_saved_slot_that_hangs_costs_only_its_own_request(serve, echo_model, tmp_path):
    os.mkfifo(tmp_path / "hangs")
    flags = "-np", 1, "--cache-ram", 0, "--slot-save-path", tmp_path, "--disk-timeout", 1, "--metrics"
    server = serve("-m", echo_model, *flags)
    restore = background(server.http.post, "/slots/0?action=restore", json={"filename": "hangs"})
    for seed in range(3):
        recite(server, letters(seed, 1100))
    assert (restore.result().status_code, "--disk-timeout" in restore.result().text) == (503, True)
    assert metric(server, "slotwise_disk_stalls_total") == metric(server, "slotwise_disk_stalled") == 1
    assert server.post("/slots/0?action=save", filename="fine")["n_saved"] == 1107
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0


def test_a_disk_cache_that_hangs_is_done_without_until_it_answers(serve, echo_model, tmp_path):
    flags = "-m", echo_model, "-np", 1, "--cache-ram", 0, "--disk-timeout", 0.5, "--metrics"
    server, first = serve(*flags), letters("first", 1100)
    recite(server, first)
    recite(server, letters("second", 1100))
    wait_for(lambda: len(list(tmp_path.glob("cache/prompts/*/*.kv"))) == 9)
    [entry] = holding(tmp_path, first[:50])
    entry.unlink()
    os.mkfifo(entry)
    assert evaluated(recite(server, first)) == 1100
    assert [evaluated(recite(server, letters(seed, 1100))) for seed in range(3)] == [1100] * 3
    assert metric(server, "slotwise_disk_stalled") == 1
    assert server.log().count("the disk cache does not answer") == 1

    os.close(os.open(entry, os.O_WRONLY))
    wait_for(lambda: not metric(server, "slotwise_disk_stalled"), "the disk to be back")
    recite(server, letters("evicts", 1100))
    assert evaluated(recite(server, letters(2, 1100))) == 1

    # One that hangs from the start holds up neither the start nor the exit.
    entry.unlink(missing_ok=True)
    os.mkfifo(entry)
    late = serve(*flags)
    recite(late, first)
    late.process.terminate()
    assert late.process.wait(PATIENCE) == 0


@pytest.mark.restarts
def test_a_client_that_crashes_the_engine_and_leaves_cannot_end_the_server(serve, saboteur, echo_model):
    server = serve("-m", echo_model, *FLAGS, "--max-restarts", 1, env=saboteur.env)
    for crashes in range(1, 4):
        with server.stream(NATIVE.path, **NATIVE.asking(POISON)):
            wait_for(lambda crashes=crashes: restarts(server) >= crashes, "a crash")
        wait_for(server.healthy)
    assert CHAT.say(server, "still here") == "still here"


def test_health_says_so_when_every_request_fails(serve, saboteur, echo_model):
    server = serve("-m", echo_model, *FLAGS, env=saboteur.env)
    saboteur.order("no-numbers")
    assert [server.http.post(CHAT.path, json=CHAT.asking("Hi")).status_code for _ in range(3)] == [500] * 3
    health = server.http.get("/health")
    assert (health.status_code, "fails every request" in health.text) == (503, True)
    (saboteur.folder / "no-numbers").unlink()
    assert CHAT.say(server, "mended") == "mended"
    assert server.healthy()


def test_a_reader_that_has_stopped_pins_no_model(serve, echo_models, tmp_path, loop):
    (folder := tmp_path / "models").mkdir()
    for arch in ("llama", "lfm2"):
        shutil.copy(echo_models[arch], folder / f"{arch}.gguf")
    server = serve("--models-dir", folder, "--models-max", 1, "-c", 4096, "--reader-timeout", 1000, "--loop", loop)
    body = {"model": "llama", "prompt": letters(0, 1100), "n_predict": 600, "n_probs": 200, "stream": True}
    with wire.connect(server.port, narrow=True) as stalled:
        stalled.sendall(wire.post(NATIVE.path, body))
        wait_for(lambda: server.get("/requests")["recent"], "the reply to be generated")
        assert recite(server, letters(1, 1100), model="lfm2")["model"] == "lfm2"


@pytest.mark.restarts(1)
def test_a_stream_never_goes_on_with_other_weights(serve, saboteur, echo_models, tmp_path):
    shutil.copy(echo_models["llama"], path := tmp_path / "model.gguf")
    server = serve("-m", path, *FLAGS, env=saboteur.env)
    reply, engine = saboteur.freeze(server, b"so far", lambda: CHAT.stream(server, "so far, so good"))
    shutil.copy(echo_models["lfm2"], tmp_path / "new.gguf")
    (tmp_path / "new.gguf").replace(path)
    engine.kill()
    assert "file has changed" in error_of(CHAT.ending(reply.result()))["message"]
    wait_for(lambda: server.log().count("model loaded") == 2, "the new model")
    assert "kind='lfm2" in server.log()
    assert CHAT.say(server, "anew") == "anew"
    assert not unfinished(server)


def test_a_model_that_aborts_libllama_fails_alone(serve, echo_model, tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    shutil.copy(echo_model, folder / "good.gguf")
    echo.write(str(folder / "twice.gguf"), words=["twin", "twin"])
    # This one loads, and aborts on the first character that it has no token for.
    add = gguf.GGUFWriter.add_tokenizer_model
    monkeypatch.setattr(gguf.GGUFWriter, "add_tokenizer_model", lambda writer, _: add(writer, "llama"))
    echo.write(str(folder / "gaps.gguf"))
    server = serve("--models-dir", folder, "-c", 4096)
    for name in ("twice", "gaps"):
        refused = server.http.post(NATIVE.path, json={"model": name, "prompt": "缓存 🦙", "n_predict": 1})
        assert refused.status_code in (400, 503), refused.text
    recite(server, letters(0, 1100), model="good")
    assert serve("-m", folder / "twice.gguf", wait=False).process.wait(PATIENCE) == 1


def test_sighup_ends_no_process(serve, echo_model, loop):
    server = serve("-m", echo_model, *FLAGS, "--loop", loop)
    for process in (server.process, *server.engines(), *server.fork_servers()):
        process.send_signal(signal.SIGHUP)
    wait_for(lambda: "SIGHUP" in server.log())
    assert CHAT.say(server, "still here") == "still here"
    assert "restarting" not in server.log()


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_each_refusal_is_one_log_line_and_no_clients_text_acts_on_a_terminal(serve, echo_model, log_format):
    server = serve("-m", echo_model, "-c", 2048, "--log-format", log_format, "--api-key", "key")
    assert server.http.get("/props").status_code == 401
    server.http.headers["Authorization"] = "Bearer key"
    escapes = "\x1b[2J\x9b2J\x07\r\nforged\u202e"
    server.http.get("/no/such/%1b[2J")
    server.http.post(CHAT.path, json=CHAT.body("long " * 500))
    server.http.post("/v1/responses", json={"input": "long " * 500, "stream": True})
    server.http.post(CHAT.path, json=CHAT.body("Hi") | {"tool_choice": {"function": {"name": escapes}}})
    server.http.post(NATIVE.path, json={"prompt": "Hi", "logit_bias": [[n, False] for n in range(259)]})
    with wire.connect(server.port) as garbage:
        garbage.sendall(b"\x1b[2J nonsense\r\n\r\n")
        assert b" 400 " in garbage.recv(100)
    server.post(CHAT.path, **CHAT.asking("Hi", user=escapes), **{escapes: 1})

    log = server.log_path.read_bytes().decode()
    assert all(line.isprintable() and not line.startswith("forged") for line in log.split("\n"))
    lines = [line for line in log.split("\n") if "cause" in line]
    causes = ["Invalid API Key", "Not Found", "context size", "context size", "not in `tools`", "no token can", "HTTP"]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * len(causes)
    assert log_format == "text" or json.loads(log.split("\n")[-2])["user"] == escapes


def test_a_cache_folder_that_cannot_even_be_listed_costs_only_the_disk_tier(serve, echo_model, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/prompts").symlink_to("x" * 300)
    server = serve("-m", echo_model, "-np", 1, "--cache-ram", 0)
    for seed in range(3):
        recite(server, letters(seed, 1100))
    wait_for(lambda: "cannot write to the disk cache" in server.log(), "the warning")
    assert restarts(server) == 0
