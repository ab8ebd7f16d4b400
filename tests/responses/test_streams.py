"""llama-server's resumable streams."""

import secrets

import pytest

from tests.responses.conftest import ENDLESS, say
from tests.responses.test_stored import idle
from tests.support.server import sse_events, wait_for

ROUTES = {
    "/v1/chat/completions": lambda text: {"messages": [{"role": "user", "content": text}]},
    "/v1/messages": lambda text: {"messages": [{"role": "user", "content": text}], "max_tokens": 50},
    "/v1/responses": lambda text: {"input": text},
    "/completion": lambda text: {"prompt": text, "n_predict": 50},
}
CHAT = "/v1/chat/completions"


@pytest.fixture
def name():
    return f"{secrets.token_hex(4)}::org/modèle"


def begin(server, name, text, route=CHAT, **fields):
    body = ROUTES[route](text) | {"stream": True} | fields
    return server.http.stream("POST", route, json=body, headers={"X-Conversation-Id": name.encode()})


def resume(server, name, offset=0, **options):
    return server.http.get("/v1/stream", params={"conv_id": name, "from": offset}, **options)


def lookup(server, *names):
    return server.post("/v1/streams/lookup", conversation_ids=names)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("store", [None, False])
def test_a_named_stream_is_read_again_from_any_byte(server, other, name, route, store):
    with begin(server, name, say("Grüße."), route, store=store) as response:
        sent = response.read()
    for offset in 0, 77, len(sent), len(sent) + 1:
        assert resume(server, name, offset).content == sent[offset:]
    assert resume(other[0], name).content == sent if store is None else resume(other[0], name).status_code == 404
    (found,) = lookup(server, name.partition("::")[0], "unknown", name[:3])
    assert (found["conversation_id"], found["is_done"], found["total_bytes"]) == (name, True, len(sent))
    assert 0 < found["started_at"] <= found["completed_at"]


@pytest.mark.parametrize("where", ["here", "on the other server"])
def test_a_named_stream_goes_on_without_its_client_until_it_is_stopped(server, other, name, where):
    later = server if where == "here" else other[0]
    with begin(server, name, ENDLESS) as response:
        seen = next(response.iter_bytes())
    wait_for(lambda: lookup(later, name)[0]["total_bytes"] > len(seen) + 1000)
    assert lookup(later, name)[0]["is_done"] is False

    as_bob = {"params": {"conv_id": name}, "headers": {"Authorization": "Bearer bob"}}
    assert later.http.get("/v1/stream", **as_bob).status_code == 404
    assert later.http.post("/v1/streams/lookup", json={"conversation_ids": [name]}, **as_bob).json() == []
    assert later.http.delete("/v1/stream", **as_bob).status_code == 204

    with later.http.stream("GET", "/v1/stream", params={"conv_id": name, "from": len(seen)}) as response:
        assert later.http.delete("/v1/stream", params={"conv_id": name}).status_code == 204
        *chunks, last = sse_events((seen + response.read()).decode().splitlines())
    assert "error" in last
    said = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert said
    assert said[:500] in ENDLESS
    assert resume(later, name).status_code == 404
    wait_for(lambda: idle(server))


def test_a_new_stream_takes_the_name_and_the_old_one_ends_with_its_reader(server, name):
    with begin(server, name, ENDLESS) as old:
        with begin(server, name, say("New.")) as new:
            sent = new.read()
        assert resume(server, name).content == sent
        assert not idle(server)
        old.close()
    wait_for(lambda: idle(server))
    assert resume(server, name).content == sent


def test_a_bad_query_is_refused(server):
    assert resume(server, "").status_code == resume(server, "a", "x").status_code == 400
    assert server.http.delete("/v1/stream").status_code == 400
