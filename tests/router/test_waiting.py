"""Requests that wait for a model, while another one has the only place."""

import contextlib
import http.client
import json
import os

import pytest

from tests.router.support import statuses, wait_until
from tests.support.recital import letters, recital, recite
from tests.support.server import serving, sse_events, wait_for

PROMPT = letters("waiting", 1100)


@pytest.fixture(scope="module", params=["asyncio", "trio"])
def server(request, tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("waiting")
    (models := folder / "models").mkdir()
    for name in ("busy", "wanted"):
        os.link(echo_model, models / f"{name}.gguf")
    flags = "--models-max", 1, "-c", 4096, "--context-shift", "--max-queue", 1, "--loop", request.param
    with serving(folder, "--models-dir", models, *flags) as server:
        yield server
    assert "Traceback" not in server.log()


@contextlib.contextmanager
def occupied(server):
    with server.stream("/completion", prompt=PROMPT, model="busy") as events:
        next(events)
        yield


def waiting(server):
    return [request["id"] for request in server.get("/requests")["queued"] if request["waits_for_model"]]


@contextlib.contextmanager
def asking(server, id, name=None, count=20):
    """A connection whose request is waiting."""
    body = {"model": "wanted", "prompt": PROMPT, "n_predict": count, "stream": True}
    headers = {"X-Request-Id": id} | ({"X-Conversation-Id": name} if name else {})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/completion", json.dumps(body), headers)
        wait_for(lambda: id in waiting(server), "the request to wait")
        yield connection


def test_a_request_that_leaves_costs_no_model_its_place(server):
    with occupied(server):
        with asking(server, "leaves"):
            pass
        wait_for(lambda: not waiting(server))
    assert recite(server, PROMPT, model="busy")["timings"]["cache_n"] > 0
    assert statuses(server) == {"busy": "loaded", "wanted": "unloaded"}


def test_a_named_stream_is_stopped_before_it_begins(server):
    with occupied(server), asking(server, "stopped", "draft") as connection:
        assert server.http.delete("/v1/stream?conv_id=draft").status_code == 204
        assert connection.getresponse().status == 499
        assert (waiting(server), server.http.get("/v1/stream?conv_id=draft").status_code) == ([], 404)


def test_the_latest_stream_of_a_name_begins_without_its_client(server):
    with occupied(server):
        for id, count in ("earlier", 10), ("later", 20):
            with asking(server, id, "story", count):
                pass
        with asking(server, "beyond-max-queue", "another"):
            pass
        wait_for(lambda: waiting(server) == ["later"], "the others to end")
        assert server.http.get("/v1/stream?conv_id=story").status_code == 503
    wait_until(server, wanted="loaded")
    wait_for(lambda: server.http.get("/v1/stream?conv_id=story").status_code != 503)
    events = sse_events(server.http.get("/v1/stream?conv_id=story").text.splitlines())
    assert "".join(event["content"] for event in events) == recital(PROMPT, 20)
