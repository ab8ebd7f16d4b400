import math
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import inspect

from runtime.errors import RequestError
from runtime.request.params import RANDOM_SEED, Bias, SamplingParams
from runtime.request.reading import KNOWN_KEYS, describe, read_params, read_placement
from runtime.request.spellings import ALIASES, NO_EFFECT, UNSUPPORTED
from tests.dialects.parameters_page import PAGE, current_page
from tests.dialects.routes import CHAT, MESSAGES, NATIVE, RESPONSES, both_ways, every_route, refusal

DEFAULTS = SamplingParams()
INFO = {field.name: field for field in inspect.type_info(SamplingParams).fields}
# Values for the fields whose type and range do not suggest one. A new field of such a type fails until it has a row.
CHOSEN = {
    "n_predict": 3,
    "repetition_detection": {"max_pattern_size": 9, "min_pattern_size": 2, "min_count": 50},
    "dry_sequence_breakers": ["private breaker"],
    "samplers": ["top_k", "temperature"],
    "logit_bias": [{"token": 7, "bias": -1.5}],
    "lora": [{"id": 0, "scale": 0}],
    "stop": ["private stop"],
    "grammar": 'root ::= "private grammar"',
    "json_schema": {"const": "private schema"},
    "reasoning_format": "none",
    "reasoning_budget_message": "private message",
}


def unusual(name):
    """A valid value other than the default."""
    if name in CHOSEN:
        return CHOSEN[name]
    default, kind = INFO[name].default, INFO[name].type.type
    match kind:
        case inspect.BoolType():
            return not default
        case inspect.IntType():
            return max(default, 0) + 1 if default < kind.le else default - 1
        case inspect.FloatType():
            return default + 0.25 if default + 0.25 <= kind.le else default - 0.25
    raise LookupError(f"give {name} a row in CHOSEN")


def read(**body):
    return read_params(body, DEFAULTS)


def find_settings(reply):
    """`generation_settings`, which the dialects other than the native one give under `__verbose`."""
    reply = reply[0] if isinstance(reply, list) else reply
    return reply.get("__verbose", reply)["generation_settings"]


@every_route
@both_ways
@pytest.mark.parametrize("nested", [False, True], ids=["top level", "extra_params"])
def test_every_parameter_reaches_the_slot(server, route, stream, nested):
    # A request takes a grammar or a schema, and the two placements share them out.
    sent = {name: unusual(name) for name in INFO if name != ("grammar" if nested else "json_schema")}
    # Neither goes with ignore_eos, which would also add to the biases that are shown.
    for name in ("grammar", "json_schema", "logit_bias") if stream else ("ignore_eos",):
        sent.pop(name, None)
    if route in (MESSAGES, RESPONSES):
        del sent["n_cmpl"]
    fields = {"extra_params": {**sent, "slot_id": 2}} if nested else {**sent, "id_slot": 2}
    if stream:
        reply = route.events(server, "ok", verbose=True, **fields)[-2 if route is MESSAGES else -1]
    else:
        reply = server.post(route.path, **route.body("ok"), verbose=True, **fields)

    assert {name: find_settings(reply)[name] for name in sent} == sent
    slots = server.get("/slots")
    public = {name: value for name, value in sent.items() if "private" not in str(value) and name != "logit_bias"}
    assert {name: slots[2]["params"][name] for name in public} == public
    assert slots[2]["params"]["stream"] == stream
    assert "private" not in str(slots)


@every_route
def test_a_request_without_parameters_has_the_defaults(server, route):
    route.say(server, "ok", id_slot=2)
    shown = server.get("/slots")[2]["params"]
    assert (shown["seed"], shown["min_p"], shown["presence_penalty"]) == (4294967295, 0.05, 0.0)


@every_route
def test_a_bad_parameter_is_refused_on_every_route(server, route):
    assert "`top_p` takes a number from 0 to 1" in refusal(route.send(server, top_p=1.5, stream=True))
    assert "did you mean `min_p`" in refusal(route.send(server, extra_params={"minp": 0.1}))
    assert "`best_of` is not supported" in refusal(route.send(server, best_of=2))
    assert "vocabulary" in refusal(route.send(server, logit_bias={"999999": 1}))


def test_a_route_with_one_choice_refuses_more(server):
    assert "`n`" in refusal(MESSAGES.send(server, n=2))
    assert "`n`" in refusal(RESPONSES.send(server, extra_params={"n_cmpl": 2}))


def test_an_unknown_key_is_logged_once_and_ignored(server):
    assert [route.say(server, "ok", flux_capacitor=1) for route in (CHAT, NATIVE, CHAT)] == ["ok"] * 3
    assert server.log().count("flux_capacitor") == 1


def test_a_ban_changes_the_text(server):
    assert "b" not in NATIVE.say(server, "abc", logit_bias=[["b", False]], n_predict=3)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("presence_penalty", 2.5),
        ("stop", 4),
        ("temperature", "hot"),
        ("temperature", 1e39),
        ("temperature", True),
        ("top_k", 1.5),
        ("max_tokens", 2**31),
        ("seed", -2),
        ("seed", 2**64),
        ("n", 0),
        ("ignore_eos", "yes"),
        ("samplers", ["top_q"]),
        ("logit_bias", [[1]]),
        ("logit_bias", {"1": True}),
        ("logprobs", -1),
        ("dry_base", "high"),
        ("dry_sequence_breakers", "[:"),
        ("json_schema", "{}"),
    ],
)
def test_a_bad_value_names_its_key_and_what_it_takes(key, value):
    with pytest.raises(RequestError, match=f"`{key}` takes {re.escape(describe(ALIASES.get(key, key)))}") as caught:
        read(**{key: value})
    assert caught.value.param == key


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"seed": -1}, {"seed": RANDOM_SEED}),
        ({"seed": 0, "temperature": 0}, {"seed": 0, "temperature": 0.0}),
        ({"seed": 2 * RANDOM_SEED}, {"seed": 0}),
        ({"top_k": 50.0, "top_p": None}, {"top_k": 50}),
        ({"top_k": -1}, {"top_k": 0}),
        ({"max_tokens": 1, "max_completion_tokens": 2}, {"n_predict": 2}),
        ({"max_tokens": 1, "n_predict": 3}, {"n_predict": 3}),
        ({"n_predict": 3, "extra_params": {"max_tokens": 4}}, {"n_predict": 4}),
        ({"stop": "x"}, {"stop": ("x",)}),
        ({"stop": ["", "x"]}, {"stop": ("x",)}),
        ({"stop": ""}, {}),
        ({"samplers": "kpt"}, {"samplers": ("top_k", "top_p", "temperature")}),
        ({"samplers": ["Top-K", "nucleus", "temp"]}, {"samplers": ("top_k", "top_p", "temperature")}),
        ({"samplers": "top_k; tfs_z;temperature"}, {"samplers": ("top_k", "temperature")}),
        ({"samplers": "kfyt"}, {"samplers": ("top_k", "typ_p", "temperature")}),
        ({"dry_penalty_last_n": -1, "repeat_last_n": -1}, {"dry_penalty_last_n": -1, "repeat_last_n": -1}),
        ({"dry_sequence_breakers": '["\\n", "*"]'}, {"dry_sequence_breakers": ("\n", "*")}),
        ({"dry_sequence_breakers": ""}, {"dry_sequence_breakers": ()}),
        ({"dry_multiplier": 0, "dry_base": 0, "xtc_threshold": 2, "n_predict": -2}, {}),
        ({"mirostat_mode": 2}, {"mirostat": 2}),
        ({"logit_bias": {"5": 1, "hi": False}}, {"logit_bias": (Bias(5, 1.0), Bias("hi", -math.inf))}),
        ({"logit_bias": [[5.0, False], ["5", 2]]}, {"logit_bias": (Bias(5, -math.inf), Bias("5", 2.0))}),
        ({"logprobs": True, "top_logprobs": 4}, {"n_probs": 4}),
        ({"logprobs": True}, {"n_probs": 1}),
        ({"logprobs": False, "top_logprobs": 0}, {}),
        ({"json_schema": {}}, {"json_schema": {"type": "object"}}),
        ({"json_schema": {}, "grammar": ""}, {}),
        ({"lora": [], "best_of": 1, "grammar_lazy": False, "modalities": ["text"]}, {}),
    ],
)
def test_other_spellings_mean_the_same(body, expected):
    assert read(**body) == SamplingParams(**expected)


def test_a_samplers_setting_is_checked_once_that_sampler_is_on():
    for body, defaults in (({"dry_multiplier": 0.8}, DEFAULTS), ({}, SamplingParams(dry_multiplier=0.8))):
        with pytest.raises(RequestError, match="`dry_base` takes"):
            read_params(body | {"dry_base": 0}, defaults)


@pytest.mark.parametrize("window", ["repeat_last_n", "dry_penalty_last_n"])
def test_a_window_of_minus_one_reaches_the_start_of_the_prompt(server, window):
    penalty = {"repeat_penalty": 1e6, "presence_penalty": 2} if "repeat" in window else {"dry_multiplier": 1e6}
    asked = {"prompt": "abcdabcd" + "_" * 1016 + "abc", "n_predict": 1, "temperature": 0, **penalty}
    assert [NATIVE.say(server, "", **asked, **{window: size}) == "d" for size in (64, -1)] == [True, False]


def test_no_opinion_keeps_the_operators_settings():
    operators = SamplingParams(n_predict=9, stop=("x",), grammar='root ::= "a"')
    assert read_params({"max_tokens": -1, "stop": [], "grammar": ""}, operators) == operators


def test_a_requests_schema_replaces_the_operators_grammar():
    schema = {"type": "string"}
    assert read_params({"json_schema": schema}, SamplingParams(grammar="g")) == SamplingParams(json_schema=schema)
    with pytest.raises(RequestError, match="not both"):
        read(json_schema=schema, grammar="g")


def test_the_bodys_cache_key_wins_over_a_headers():
    assert read_placement({}, "header").prompt_cache_key == "header"
    assert read_placement({"prompt_cache_key": "body"}, "header").prompt_cache_key == "body"


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("1²a"), inner), max_leaves=6)


@given(st.sampled_from(sorted(KNOWN_KEYS - NO_EFFECT - {"json_schema"} - UNSUPPORTED.keys())), values)
def test_whatever_is_accepted_reaches_the_engine_unchanged(key, value):
    try:
        accepted = read(**{key: value}), read_placement({key: value})
    except RequestError:
        return
    for struct in accepted:
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(struct), type=type(struct)) == struct


def test_the_reference_lists_every_parameter():
    page = PAGE.read_text(encoding="utf-8")
    assert page == current_page(), "run python -m tests.dialects.parameters_page"
    assert [key for key in KNOWN_KEYS if f"`{key}`" not in page] == []
