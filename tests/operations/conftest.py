import contextlib

import pytest

from tests.support.server import serving, sse_events, wait_for


@pytest.fixture(scope="package")
def two_slots(tmp_path_factory, echo_model):
    """With --context-shift a reply can go on for ever, so a test decides when its slot is free again."""
    flags = ("-m", echo_model, "-np", 2, "-c", 8192, "--context-shift", "--metrics", "--log-format", "json")
    with serving(tmp_path_factory.mktemp("two-slots"), *flags) as server:
        yield server


@pytest.fixture
def server(two_slots):
    wait_for(lambda: not any(slot["is_processing"] for slot in two_slots.get("/slots")), "idle slots")
    return two_slots


@pytest.fixture
def occupy():
    """Start a chat that never ends, wait until it is in `state`, and return its events."""
    with contextlib.ExitStack() as stack:

        def occupy(server, request_id, *, state="generating", text=None, **body):
            messages = [{"role": "user", "content": text or request_id * 200}]
            body = {"messages": messages, "stream": True, "ignore_eos": True, **body}
            reply = server.http.stream("POST", "/v1/chat/completions", json=body, headers={"X-Request-Id": request_id})
            response = stack.enter_context(reply)
            assert response.status_code == 200, response.read()

            def arrived():
                listed = server.get("/requests")
                return (request_id, state) in {(r["id"], r["state"]) for r in listed["running"] + listed["queued"]}

            wait_for(arrived, f"{request_id} to be {state}")
            return sse_events(response.iter_lines())

        yield occupy
