import pytest

from tests.adapters.files import CASE, LOWEST, flipped, lora, swapped
from tests.dialects.routes import CHAT, COMPLETIONS, MESSAGES, NATIVE, RESPONSES, both_ways, refusal
from tests.support.recital import evaluated, letters, recital, together

SETS = [({}, ()), ({0: 1}, (CASE,)), ({1: 1}, (LOWEST,)), ({0: 1, 1: 0.9}, (CASE, LOWEST)), ({0: 0.25}, ())]
every_dialect = pytest.mark.parametrize(
    "route", [CHAT, COMPLETIONS, RESPONSES, MESSAGES, NATIVE], ids=lambda route: route.path
)


def recite(server, prompt, scales, bits, count=8, **fields):
    reply = server.post("/completion", prompt=prompt, n_predict=count, temperature=0, lora=lora(scales), **fields)
    assert reply["content"] == flipped(recital(prompt, count), *bits)
    return reply


@every_dialect
@both_ways
def test_a_request_chooses_its_adapter(server, route, stream):
    assert route.say(server, "Plain", stream=stream) == "Plain"
    for asked in ({"lora": lora({0: 1})}, {"extra_params": {"lora": lora({0: 1})}}, {"model": "swap"}):
        assert route.say(server, swapped("Adapted"), stream=stream, **asked) == "Adapted"


def test_an_adapter_is_listed_as_a_model_and_names_its_replies(server):
    listed = [(model["id"], model.get("parent")) for model in server.get("/v1/models")["data"]]
    assert listed == [("echo", None), ("swap", "echo"), ("lowest", "echo")]
    assert server.get("/v1/models/swap")["id"] == "swap"
    server.post("/completion", model="swap", prompt="Hi", n_predict=1)
    assert [row["model"] for row in server.get("/usage?model=swap")["data"][:1]] == ["echo"]
    assert server.post(CHAT.path, **CHAT.body(swapped("a")), model="swap")["model"] == "swap"
    assert server.post(CHAT.path, **CHAT.body("a"), model="anything")["model"] == "echo"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"lora": lora({2: 1})}, "no adapter 2: the ids are 0 to 1"),
        ({"lora": lora({0: 1}) * 2}, "each adapter at most once"),
        ({"lora": lora({0: 1e30})}, "a `scale` from -10 to 10"),
        ({"lora": [{"id": 0}]}, "`lora` takes a list of objects"),
        ({"lora": "swap"}, "`lora` takes a list of objects"),
        ({"lora": lora({1: 1}), "model": "swap"}, "`model` names adapter 0, and `lora` turns it off"),
    ],
)
def test_a_wrong_choice_is_refused(server, fields, cause):
    assert cause in refusal(CHAT.send(server, **fields))


def test_a_server_without_adapters_says_so(echo_server):
    assert "no adapter 0: --lora loads them" in refusal(CHAT.send(echo_server, lora=lora({0: 1})))
    assert CHAT.say(echo_server, "ok", lora=lora({0: 0})) == "ok"
    assert "no adapter 0" in refusal(echo_server.http.post("/lora-adapters", json=lora({0: 1})))


def test_the_defaults_apply_to_requests_that_choose_nothing(server, adapter_files):
    first = {"id": 0, "name": "swap", "path": str(adapter_files[0]), "task_name": "shouting", "prompt_prefix": ""}
    assert server.get("/lora-adapters")[0] == first | {"scale": 0}
    prompt = letters("defaults", 1100)
    try:
        assert server.http.post("/lora-adapters", json=[first | {"scale": 0.75}]).json() == {"success": True}
        assert [adapter["scale"] for adapter in server.get("/lora-adapters")] == [0.75, 0]
        assert recite(server, prompt, {}, [CASE])["generation_settings"]["lora"] == lora({0: 0.75})
        recite(server, prompt, {0: 0}, [])
        recite(server, prompt, {1: 1}, [LOWEST])
        recite(server, prompt, {}, [LOWEST], model="lowest")
        assert "no adapter 7" in refusal(server.http.post("/lora-adapters", json=lora({7: 1})))
        assert "must be a JSON array" in refusal(server.http.post("/lora-adapters", json={"id": 0}))
        recite(server, prompt, {}, [CASE])
    finally:
        server.http.post("/lora-adapters", json=[])
    recite(server, prompt, {}, [])


def test_each_set_has_a_cache_of_its_own_that_outlasts_a_switch(server):
    prompt = letters("cache", 1100)
    assert [evaluated(recite(server, prompt, *chosen)) for chosen in SETS] == [1100] * len(SETS)
    assert [evaluated(recite(server, prompt, *chosen)) for chosen in SETS] == [1] * len(SETS)
    assert evaluated(recite(server, prompt, {1: 0.9, 0: 1.0}, [CASE, LOWEST])) == 1
    assert evaluated(recite(server, prompt, {}, [CASE], model="swap")) == 1


def test_different_sets_run_together_exactly(server):
    """The draft model has no adapter, so it guesses right for some of these and wrong for the others."""
    prompt = letters("together", 1100)
    replies = together(lambda chosen: recite(server, prompt, *chosen, count=200), SETS * 2)
    assert sum(reply["timings"].get("draft_n", 0) for reply in replies)


def test_no_set_waits_for_another_to_end(server):
    endless = {"prompt": letters("endless", 1100), "ignore_eos": True, "lora": lora({0: 1}), "n": 3}
    with server.stream("/completion", **endless) as events:
        next(events)
        for chosen in SETS:
            recite(server, letters("short", 1100), *chosen)
        assert sum(slot["is_processing"] for slot in server.get("/slots")) >= 3


@pytest.mark.restarts(1)
def test_a_crash_is_replayed_under_the_same_adapter(server):
    prompt, text = letters("crash", 1100), ""
    with server.stream("/completion", prompt=prompt, n_predict=4096, temperature=0, model="swap") as events:
        for event in events:
            if not text:
                server.engines()[0].kill()
            text += event["content"]
    # What the model has said comes round again, and is flipped back.
    assert text == (recital(prompt, 1024).swapcase() + recital(prompt, 1024)) * 2
