"""A client can have a prompt evaluated before it needs the reply."""

import pytest

from tests.dialects.routes import CHAT, COMPLETIONS, MESSAGES, NATIVE, RESPONSES, refusal
from tests.support.echo import cue
from tests.support.recital import evaluated, latest, letters, recite


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES, COMPLETIONS, NATIVE], ids=lambda route: route.path)
@pytest.mark.parametrize("fields", [{"generate": False}, {"generate": True, "prompt_cache_options": {"prewarm": True}}])
def test_a_prewarm_generates_nothing_and_leaves_its_prompt_cached(echo_server, route, fields):
    script = letters(f"{route.path} {fields}", 50)
    echo_server.post(route.path, **route.body(script), **fields)
    assert (latest(echo_server)["generated_tokens"], latest(echo_server)["outcome"]) == (0, "eos")
    assert route.say(echo_server, script) == script
    assert latest(echo_server)["evaluated_tokens"] == 1


def test_a_prewarm_is_a_complete_reply_in_each_dialect(echo_server):
    warm = {"prompt_cache_options": {"prewarm": True, "ttl": "30m"}}
    response = RESPONSES.events(echo_server, "ok", **warm)[-1]["response"]
    assert (response["status"], response["output"], response["usage"]["output_tokens"]) == ("completed", [], 0)
    assert CHAT.send(echo_server, **warm).json()["choices"][0]["finish_reason"] == "stop"
    assert MESSAGES.send(echo_server, **warm).json()["usage"]["output_tokens"] == 0
    assert CHAT.say(echo_server, "ok", prompt_cache_options={"prewarm": False}) == "ok"
    assert "takes true or false" in refusal(CHAT.send(echo_server, prompt_cache_options={"prewarm": "yes"}))
    assert "takes an object" in refusal(CHAT.send(echo_server, prompt_cache_options=True))


@pytest.mark.device
def test_a_prewarmed_system_prompt_serves_a_hybrids_first_turn(serve, echo_models):
    server, rules = serve("-m", echo_models["lfm2"]), {"role": "system", "content": letters("rules", 3000)}
    server.post(CHAT.path, messages=[rules], generate=False, store=False)
    assert CHAT.say(server, "", messages=[rules, {"role": "user", "content": cue("ok")}]) == "ok"
    assert latest(server)["cached_tokens"] >= 3000


def test_it_is_evaluated_though_another_reply_runs_and_conversations_hold_the_other_slots(serve, echo_model):
    server = serve("-m", echo_model, "-np", 2, "-c", 8192, "--cache-ram", 0, "--context-shift")
    prompt = letters("late", 5000)
    recite(server, letters("idle", 1100))
    with server.stream("/completion", prompt=letters("busy", 1024)) as reply:
        next(reply)
        server.post("/completion", prompt=prompt, generate=False)
        assert evaluated(recite(server, prompt)) == 1
