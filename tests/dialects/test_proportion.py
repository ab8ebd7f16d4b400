"""What a request's choices and messages share is held and sent once."""

import tracemalloc

import pytest

from api.dialects.wire import encode
from runtime.chat.marks import Shield
from runtime.chat.turns import read_turns
from runtime.errors import RequestError
from runtime.request.events import Ending, Finish, Usage
from runtime.request.params import SamplingParams
from runtime.request.prompts import Message, ToolCall
from tests.dialects.routes import CHAT, COMPLETIONS, NATIVE, RESPONSES, refusal

STOPS = tuple(f"{at:04}" * 256 for at in range(256))


def finished(params, prompts):
    reply = NATIVE.reply(params, prompts, stream=False)
    for choice in reply.choices:
        reply.record(Finish(choice=choice.index, ending=Ending.EOS, usage=Usage(), slot=0))
    return reply.whole()


def test_choices_do_not_copy_the_stop_strings():
    tracemalloc.start()
    try:
        COMPLETIONS.reply(SamplingParams(stop=STOPS, n_probs=1), [b"a"] * 200)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200 * 4096


@pytest.mark.parametrize(("name", "value"), [("stop", STOPS), ("json_schema", {"description": "x" * 2**18})])
def test_large_settings_are_repeated_only_for_a_few_choices(name, value):
    few, many = (finished(SamplingParams(**{name: value}), [b"a"] * count) for count in (4, 1000))
    assert all(name in choice["generation_settings"] for choice in few)
    assert [name in choice["generation_settings"] for choice in many[:2]] == [True, False]
    assert many[1]["generation_settings"]["top_k"] == 40
    assert len(encode(many)) < 4 << 20


def test_a_long_prompt_is_repeated_only_for_a_few_choices():
    few, many = (finished(SamplingParams(n_cmpl=count), [b"a" * 2**16, b"b"]) for count in (4, 128))
    assert [len(choice["prompt"]) for choice in few] == [2**16] * 4 + [1] * 4
    assert [choice["index"] for choice in many if choice["prompt"]] == [0, 128]


def test_text_that_goes_into_every_prompt_counts_for_each(strict_server):
    shared = "x" * 30_000
    assert "--max-body-size" in refusal(COMPLETIONS.send(strict_server, prompt=["a"] * 4, suffix=shared))
    ranking = strict_server.http.post("/rerank", json={"query": shared, "texts": ["a"] * 4})
    assert "--max-body-size" in refusal(ranking)


def test_a_calls_name_is_not_copied_into_every_result():
    said = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f" * 10_000}}]}
    results = [{"role": "tool", "tool_call_id": "c"}] * 100
    assert len(encode(CHAT.conversation(messages=[said, *results]))) < 40_000


def test_references_to_a_namespace_are_bounded():
    zoo = {"type": "namespace", "name": "zoo", "tools": [{"type": "function", "name": f"f{at}"} for at in range(300)]}
    update = {"type": "configuration_update", "tools": {"remove": [{"type": "namespace", "name": "zoo"}] * 300}}
    with pytest.raises(RequestError, match="loads or withdraws"):
        RESPONSES.conversation(input=[update], tools=[zoo])


def test_a_result_finds_its_call_without_a_search():
    class Id(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Id.comparisons += 1
            return str.__eq__(self, other)

    calls = tuple(ToolCall(Id(at), f"f{at}", "{}") for at in range(500))
    results = [Message("tool", call_id=Id(at)) for at in reversed(range(500))]
    turns = read_turns([Message("assistant", calls=calls), *results], Shield([], ""), "given")
    assert [turn.call.name for turn in turns[1:]] == [each.name for each in reversed(calls)]
    assert Id.comparisons < 5000
