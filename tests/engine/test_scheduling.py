"""Which slot a request gets, and when."""

import contextlib
from pathlib import Path

import openai
import pytest

from runtime.machine import usable_cpus
from tests.support.echo import cue
from tests.support.recital import evaluated, letters, metric, recital, recite, together
from tests.support.server import serving, wait_for

ENDLESS = letters("endless", 1100)


@pytest.fixture(scope="module", params=["asyncio", "trio"])
def server(request, tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("scheduling")
    flags = ["-np", 3, "-c", 8192, "--loop", request.param, "--context-shift", "--spec-type", "none", "--metrics"]
    with serving(folder, "-m", echo_model, *flags, "--slot-save-path", folder) as server:
        yield server


@pytest.fixture(autouse=True)
def empty_slots(request):
    if "server" in request.fixturenames:
        for slot in range(3):
            request.getfixturevalue("server").post(f"/slots/{slot}?action=erase")


@contextlib.contextmanager
def occupying(server, slot):
    with server.stream("/completion", prompt=ENDLESS, id_slot=slot) as events:
        next(events)
        yield


def queued(server):
    return [request["id"] for request in server.get("/requests")["queued"]]


def test_a_slot_is_taken_as_asked_and_too_large_a_number_wraps(server):
    assert [recite(server, ENDLESS, id_slot=slot)["id_slot"] for slot in (2, 1, 3, 8)] == [2, 1, 0, 2]


def test_a_conversation_returns_to_its_slot_and_displaces_none_while_one_is_empty(server):
    shared = letters("shared", 1100)
    prompts = [shared + letters(i, 100) for i in range(3)]
    slots = [recite(server, prompt)["id_slot"] for prompt in prompts]
    assert sorted(slots) == [0, 1, 2]
    assert [recite(server, prompt + "more")["id_slot"] for prompt in reversed(prompts)] == slots[::-1]


def test_a_hint_keeps_a_conversation_in_its_slot_and_its_slot_from_others(server):
    named = recite(server, letters("named", 1100), prompt_cache_key="mine")["id_slot"]
    assert named not in [recite(server, letters(f"other {i}", 1100))["id_slot"] for i in range(4)]
    rewritten = recite(server, letters("rewritten", 1100), prompt_cache_key="mine")
    assert (rewritten["id_slot"], evaluated(rewritten)) == (named, 1100)


def test_waiting_for_a_busy_slot_holds_up_nobody(server):
    with contextlib.ExitStack() as waiting:
        with occupying(server, 0):
            events = waiting.enter_context(server.stream("/completion", prompt=ENDLESS, id_slot=0, n_predict=5))
            assert recite(server, letters("behind", 1100))["id_slot"] != 0
            assert len(queued(server)) == 1
        assert "".join(event["content"] for event in events) == recital(ENDLESS, 5)


def test_requests_queue_in_order_and_one_that_leaves_is_gone(server):
    def ask(name):
        """As the caller who holds the slots, since another would be given one."""
        body = {"messages": [{"role": "user", "content": cue(name)}], "stream": True}
        return server.http.stream("POST", "/v1/chat/completions", json=body, headers={"X-Request-Id": name})

    with occupying(server, 0), occupying(server, 1), contextlib.ExitStack() as stack:
        with occupying(server, 2):
            first = stack.enter_context(ask("first"))
            with ask("leaves"):
                last = stack.enter_context(ask("last"))
                assert queued(server) == ["first", "leaves", "last"]
            wait_for(lambda: queued(server) == ["first", "last"])
        assert b"[DONE]" in first.read()
        assert b"[DONE]" in last.read()
    ended = {
        request["id"]: request["arrived"] + request["age_ms"] / 1000 for request in server.get("/requests")["recent"]
    }
    assert ended["first"] <= ended["last"]


def test_a_client_that_leaves_frees_its_slot_and_its_prefix_stays(server):
    with occupying(server, 1):
        assert server.get("/slots")[1]["is_processing"]
    wait_for(lambda: not server.get("/slots")[1]["is_processing"])
    assert evaluated(recite(server, ENDLESS[:1050], id_slot=1)) == 1


def test_replies_share_their_decodes(server):
    before = metric(server, "llamacpp:n_decode_total")
    prompts = [letters(f"batched {i}", 1100) for i in range(3)]
    replies = server.post("/completion", prompt=prompts, n_predict=200)
    assert [reply["content"] for reply in replies] == [recital(prompt, 200) for prompt in prompts]
    assert metric(server, "llamacpp:n_decode_total") - before < 230


@pytest.mark.skipif(usable_cpus() < 2, reason="one core runs one sampler at a time")
def test_slow_samplers_run_side_by_side(serve, echo_model):
    """Neither of the two returns until the other has begun."""
    env = {"PYTHONPATH": str(Path(__file__).with_name("side_by_side"))}
    server = serve("-m", echo_model, "-c", 8192, "--spec-type", "none", env=env)
    prompts = [letters(f"wide {i}", 30) for i in range(2)]
    replies = server.post("/completion", prompt=prompts, n_predict=5, top_k=0, ignore_eos=True)
    assert [reply["tokens_predicted"] for reply in replies] == [5, 5]


@pytest.mark.parametrize("arch", ["llama", "lfm2"])
def test_replies_are_exact_when_the_step_is_run_as_on_a_gpu(serve, echo_models, arch):
    """The engine warms up, and takes arrivals in while a batch runs. The pool is too small for all of them."""
    env = {"PYTHONPATH": str(Path(__file__).with_name("gpu_profile"))}
    server = serve("-m", echo_models[arch], "-np", 3, "-c", 4096, "--metrics", env=env)
    together(lambda i: recite(server, letters(f"gpu {i}", 1100), 600), range(4))
    assert metric(server, "slotwise_engine_restarts_total") == 0


def test_n_indent_ends_a_completion_where_its_block_does(server):
    reply = server.post("/completion", prompt=cue("a:\n    b\n\n    c\n  d\n", tail=0), n_indent=4)
    assert (reply["content"], reply["stop_type"]) == ("a:\n    b\n\n    c\n  ", "limit")


def test_several_people_chat_with_a_real_model(smol_server):
    client = openai.OpenAI(base_url=f"{smol_server.url}/v1", api_key="none")

    def ask(country):
        messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
        with client.chat.completions.stream(model="any", messages=messages, temperature=0, max_tokens=12) as stream:
            return "".join(event.delta for event in stream if event.type == "content.delta")

    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    for capital, answer in zip(capitals.values(), together(ask, capitals), strict=True):
        assert capital in answer


def test_a_sampler_may_be_named_once(echo_server):
    refused = echo_server.http.post("/completion", json={"prompt": "a", "samplers": ["dry", "dry"]})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "samplers")
