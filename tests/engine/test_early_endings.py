"""However a request ends, it is shown, logged and counted with the work that was done for it."""

import contextlib
import itertools

import pytest

from api.monitor import usage_file
from api.monitor.usage import FILE_NAME
from api.monitor.usage_file import UsageSelection
from tests.support.recital import letters, recite
from tests.support.server import PATIENCE, serving, wait_for

CACHED = 1100
FLAGS = ("-np", 1, "-c", 131072, "--drain-timeout", 0)


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_model):
    with serving(tmp_path_factory.mktemp("endings"), "-m", echo_model, *FLAGS) as server:
        yield server


@contextlib.contextmanager
def in_prefill(server, user):
    """Begin a very long prompt whose start is cached. Gives how many of its tokens are known to be evaluated."""
    recite(server, start := letters(user, CACHED), count=1)
    prompt = start + letters("rest", 120_000)
    with server.stream("/completion", prompt=prompt, user=user, return_progress=True) as events:
        progress = (event["prompt_progress"] for event in events)
        yield next(step["processed"] - CACHED for step in progress if step["processed"] > CACHED)


@contextlib.contextmanager
def generating(server, user):
    """Begin an endless reply to a prompt of which 50 tokens are not cached, and read 300 tokens of it."""
    recite(server, start := letters(user, CACHED), count=1)
    with server.stream("/completion", prompt=start + letters("rest", 50), user=user) as events:
        assert len(list(itertools.islice(events, 300))) == 300
        yield


def listed(server, state, user):
    return wait_for(lambda: [request for request in server.get("/requests")[state] if request["user"] == user])[-1]


def cancel(server, state, user):
    server.http.delete(f"/requests/{listed(server, state, user)['id']}").raise_for_status()


def logged(server, user):
    [line] = [line for line in server.log().splitlines() if f" user={user}" in line]
    return dict(field.split("=", 1) for field in line.split() if "=" in field)


def assert_logged_as_shown(server, request):
    line = logged(server, request["user"])
    assert (int(line["cached"]), int(line["generated"])) == (request["cached_tokens"], request["generated_tokens"])
    assert float(line["prompt_per_second"]) == request["prompt_per_second"] > 0


@pytest.mark.parametrize("user", ["cancels", "leaves"])
def test_a_request_that_ends_in_its_prefill_has_evaluated_part_of_its_prompt(server, user):
    before = server.get("/usage")["total"]
    with in_prefill(server, user) as evaluated:
        if user == "cancels":
            cancel(server, "running", user)
    request, after = listed(server, "recent", user), server.get("/usage")["total"]
    assert (request["outcome"], request["cached_tokens"], request["generated_tokens"]) == ("cancelled", CACHED, 0)
    assert evaluated <= request["evaluated_tokens"] < 120_000
    assert_logged_as_shown(server, request)
    assert f" evaluated={request['evaluated_tokens']} " in server.log()
    assert after["prompt_tokens"] - before["prompt_tokens"] == 2 * CACHED + request["evaluated_tokens"]
    assert after["cached_tokens"] - before["cached_tokens"] >= CACHED


@pytest.mark.parametrize("state", ["running", "queued"])
def test_a_reply_that_is_cancelled_in_its_slot_or_set_aside_keeps_its_counts(server, state):
    before = server.get("/usage")["total"]
    with generating(server, state), contextlib.ExitStack() as stack:
        if state == "queued":
            rival = stack.enter_context(server.stream("/completion", prompt=letters(0, 1100), user=state, priority=-9))
            next(rival)
            assert listed(server, "queued", state)["set_aside"]
        cancel(server, state, state)
        request, after = listed(server, "recent", state), server.get("/usage")["total"]
        assert_logged_as_shown(server, request)
    assert (request["cached_tokens"], request["evaluated_tokens"]) == (CACHED, 50)
    assert request["generated_tokens"] >= 300
    assert request["generated_per_second"] > 0
    assert after["generated_tokens"] - before["generated_tokens"] == 1 + request["generated_tokens"]


def test_a_reply_that_fails_keeps_its_counts_though_its_slot_is_taken_at_once(server):
    dead_end = {"grammar": "root ::= [a-zA-Z]{20} [!?]", "logit_bias": [[ord("!"), False], [ord("?"), False]]}
    body = {"prompt": [letters("first", 1100), letters("second", 1100)], "user": "fails", **dead_end}
    assert server.http.post("/completion", json=body).status_code == 400
    ended = [request for request in server.get("/requests")["recent"] if request["user"] == "fails"]
    first = min(ended, key=lambda request: request["job"])
    assert (first["cached_tokens"] + first["evaluated_tokens"], first["generated_tokens"]) == (1100, 20)


def test_a_request_that_a_shutdown_ends_is_logged_and_counted(serve, echo_model, tmp_path):
    server = serve("-m", echo_model, *FLAGS)
    with in_prefill(server, "outlasts") as evaluated:
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    line = logged(server, "outlasts")
    assert int(line["cached"]) == CACHED
    assert float(line["prompt_per_second"]) > 0
    counts = usage_file.read(tmp_path / "data" / FILE_NAME, UsageSelection("0", "9", None, None)).values()
    assert 2 * CACHED + evaluated <= sum(row.prompt_tokens for row in counts) < 120_000
