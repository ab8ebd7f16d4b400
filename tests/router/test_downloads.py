"""Downloading and deleting, on a server without keys whose operator allows one repository."""

import threading

import pytest

from tests.models.hub import Hub
from tests.router.support import next_event, refusal, statuses, watching
from tests.support.server import serving, wait_for

THEIRS, OURS, PROJECTOR = "tiny-Q4_0.gguf", "tiny-Q8_0.gguf", "mmproj-F16.gguf"


@pytest.fixture(scope="module")
def hub(echo_model):
    with Hub() as hub:
        hub.files = {THEIRS: b"GGUF theirs", OURS: echo_model.read_bytes(), PROJECTOR: b"GGUF projector"}
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


@pytest.fixture(scope="module")
def cache(tmp_path_factory, hub):
    hub.download_as_llama_server(cache := tmp_path_factory.mktemp("hub"), THEIRS)
    return cache


@pytest.fixture(scope="module")
def server(tmp_path_factory, hub, cache):
    env = {"LLAMA_CACHE": str(cache), "MODEL_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "", "no_proxy": "*"}
    with serving(tmp_path_factory.mktemp("downloads"), "--models-download", "acme/*", "-c", 2048, env=env) as server:
        yield server


def blobs(cache):
    return {path.read_bytes() for path in cache.glob("models--*/blobs/*")}


def test_a_download_is_stopped_resumed_served_and_deleted(server, hub, cache):
    name, before = "acme/tiny:Q8_0", blobs(cache)
    hub.held[OURS] = threading.Event()
    with watching(server) as events:
        try:
            server.post("/models", model="acme/tiny:q8_0", sidecars=[])
            assert statuses(server)[name] == "downloading"
            assert "already downloading" in refusal(server.http.post("/models", json={"model": name}))[1]
            wait_for(lambda: list(cache.rglob("*.incomplete")))
            server.post("/models/unload", model=name)
        finally:
            hub.held[OURS].set()
        assert next_event(events, "download_failed")["data"] == {"stopped": True}
        assert statuses(server)[name] == "incomplete"
        [part] = cache.rglob("*.incomplete")
        part.write_bytes(hub.files[OURS][:1000])

        server.post("/models", model=name, sidecars=[])
        size = len(hub.files[OURS])
        next(event for event in events if event.get("data") == {OURS: {"done": size, "total": size}})
        assert next_event(events, "download_finished")["model"] == name
        assert hub.starts[-1] == 1000
        assert server.post("/tokenize", model=name, content="a")["tokens"]
        assert PROJECTOR not in hub.downloads
        assert "unload it first" in refusal(server.http.post("/models", json={"model": name}))[1]

        assert server.http.delete("/models", params={"model": name}).json() == {"success": True}
        assert next_event(events, "model_remove")["model"] == name

        hub.held[OURS] = threading.Event()
        try:
            server.post("/models", model=name, sidecars=[])
            wait_for(lambda: list(cache.rglob("*.incomplete")))
            server.http.delete("/models", params={"model": name})
        finally:
            hub.held[OURS].set()
    assert (statuses(server), blobs(cache)) == ({"acme/tiny:Q4_0": "unloaded"}, before)


def test_a_file_that_was_there_before_is_never_deleted(server, cache):
    name = "acme/tiny:Q4_0"
    assert server.http.delete("/models", params={"model": name}).status_code == 403
    with watching(server) as events:
        server.post("/models", model=name, sidecars=[])
        next_event(events, "download_finished")
    assert server.http.delete("/models", params={"model": name}).status_code == 200
    assert b"GGUF theirs" in blobs(cache)
    assert name in statuses(server)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"model": "other/tiny"}, 403, "allows only acme/*"),
        ({"model": "acme/../tiny"}, 400, "takes a Hugging Face repository"),
        ({"model": "acme/tiny", "sidecars": ["mtp"]}, 400, "sidecars"),
        ({"model": "acme/tiny:Q9_Z"}, 400, f"resolves no file to download; the repository has {THEIRS}"),
    ],
)
def test_a_bad_download_is_refused_by_name(server, body, status, message):
    response = server.http.post("/models", json=body)
    assert response.status_code == status
    assert message in refusal(response)[1]
