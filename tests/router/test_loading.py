"""Loading and unloading by request, on a server whose models come and go."""

import os

import pytest

from tests.router.support import next_event, refusal, statuses, wait_until, watching
from tests.support.recital import letters, recital, recite
from tests.support.server import serving, wait_for

PROMPT = letters("router", 1100)
PRESET = "[*]\nc = 2048\ncontext-shift = true\n[first]\nload-on-startup = true\n"
KEYS = 'keys.root = {key = "root-secret-0123456789", admin = true}\nkeys.guest = {key = "guest-secret-0123456789"}'
GUEST = {"Authorization": "Bearer guest-secret-0123456789"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("router")
    (folder / "models").mkdir()
    for name in ("first", "second"):
        os.link(echo_model, folder / "models" / f"{name}.gguf")
    (folder / "models.ini").write_text(PRESET)
    (folder / "keys.toml").write_text(KEYS)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = (
        "--models-dir",
        folder / "models",
        "--models-preset",
        folder / "models.ini",
        "--config",
        folder / "keys.toml",
    )
    with serving(folder, *flags, "--models-max", 1, "--no-models-autoload", "--drain-timeout", 0.2) as server:
        server.http.headers["Authorization"] = "Bearer root-secret-0123456789"
        wait_until(server, first="loaded")
        yield server


def load(server, name):
    assert server.post("/models/load", model=name) == {"success": True}
    wait_until(server, **{name: "loaded"})


def test_without_autoload_a_request_loads_nothing(server):
    load(server, "first")
    for response in server.http.get("/props?model=second"), server.http.post("/tokenize", json={"model": "second"}):
        assert refusal(response)[0] == 400
        assert "not loaded" in refusal(response)[1]
    assert server.http.get("/props?model=second&autoload=perhaps").status_code == 400
    assert statuses(server) == {"first": "loaded", "second": "unloaded"}
    assert server.get("/props")["role"] == "router"
    assert recite(server, PROMPT, model="first")["model"] == "first"


@pytest.mark.parametrize(
    "route",
    [
        "POST /models/load",
        "POST /models/unload",
        "POST /models",
        "DELETE /models?model=second",
        "GET /models?reload=1",
        "GET /props?model=second&autoload=true",
    ],
)
def test_only_an_admin_changes_what_is_loaded(server, route):
    assert server.http.request(*route.split(), json={"model": "second"}, headers=GUEST).status_code == 403


def test_only_an_admin_sees_paths(server, folder):
    assert server.get("/models")["data"][0]["path"] == str(folder / "models/first.gguf")
    assert str(folder) not in server.http.get("/models", headers={"Authorization": ""}).text


def test_only_what_is_offered_loads_and_only_what_was_downloaded_is_deleted(server, echo_model, folder):
    for name in str(echo_model), "../models/first", "acme/tiny:Q8_0":
        assert server.http.post("/models/load", json={"model": name}).status_code == 404
    assert server.http.delete("/models?model=first").status_code == 403
    assert (folder / "models/first.gguf").exists()


def test_a_changed_preset_keeps_its_model_loaded_and_a_bad_one_changes_nothing(server, folder):
    load(server, "first")
    (folder / "models.ini").write_text(PRESET + "c = lots")
    assert "c takes a whole number" in refusal(server.http.get("/models?reload=1"))[1]
    (folder / "models.ini").write_text(PRESET + "[second]\nc = 1536")
    server.get("/models?reload=1")
    with server.stream("/completion", prompt=PROMPT, model="first") as events:
        (folder / "models.ini").write_text(PRESET + "c = 1536")
        server.get("/models?reload=1")
        assert "".join(next(events)["content"] for _ in range(1500)) == recital(PROMPT, 1500)
    assert server.get("/props?model=first")["default_generation_settings"]["n_ctx"] == 1536


def test_a_new_file_is_served_and_its_life_is_reported(server, folder, echo_model):
    path = folder / "models/third.gguf"
    with watching(server) as events:
        path.write_bytes(echo_model.read_bytes()[:30_000])
        server.post("/models/load", model="third")
        next_event(events, "models_reload")
        failed = next(event["data"] for event in events if event.get("data", {}).get("failed"))
        assert "cannot load" in failed["error"]

        path.write_bytes(echo_model.read_bytes())
        server.post("/models/load", model="third")
        assert next_event(events, "model_status") == {
            "model": "third",
            "event": "model_status",
            "data": {"status": "loading"},
        }
        assert next_event(events, "status_change")["data"]["info"]["id"] == "third"

        path.unlink()
        assert statuses(server)["third"] == "loaded"
        with server.stream("/completion", prompt=PROMPT, model="third") as reply:
            next(reply)
            server.post("/models/unload", model="third")
            assert list(reply)[-1]["error"]["message"] == "an admin unloaded the model"
        assert next_event(events, "status_change")["data"] == {"status": "unloaded"}
        wait_for(lambda: "third" not in statuses(server), "the model to leave the list")
        assert next_event(events, "model_remove")["model"] == "third"
