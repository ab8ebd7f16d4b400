"""Log-probabilities spell the text that they stand beside."""

import codecs
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api.dialects.choice import BlockKind, Choice, Probs
from runtime.errors import RequestError
from runtime.output.parser import OutputParser
from runtime.request.events import Candidate, Delta, Ending, Finish, PromptProbs, Text, TokenProbs, Usage
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams
from runtime.request.prompts import Tool
from tests.dialects.routes import CHAT, COMPLETIONS, MESSAGES, NATIVE, RESPONSES, both_ways, call, chat_routes
from tests.support.echo import cue
from tests.support.server import sse_events

TOOLS = {CHAT: {"function": {"name": "f"}}, RESPONSES: {"type": "function", "name": "f"}, MESSAGES: {"name": "f"}}
SPEC = OutputSpec(tool_syntax="hermes", reasoning_syntax="think", tools=(Tool("f"),))


def spelled(entries):
    return bytes(byte for entry in entries for byte in entry["bytes"]).decode()


def probs(token, piece, value=-1.0):
    return TokenProbs(Candidate(token, piece, value), [Candidate(token, piece, value)])


def finish(stop_word=None):
    return Finish(choice=0, ending=Ending.EOS, usage=Usage(), slot=0, stop_word=stop_word)


def aligned(pieces, stops=(), shown=Probs.OF_TEXT):
    """A choice that read `pieces` through the real parser. Each token's id is its position."""
    parser, choice = OutputParser(SPEC, stop=stops), Choice(0, shown)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    for token, piece in enumerate([*pieces, b""]):
        text = "" if piece == b"<|control|>" else decoder.decode(piece)
        parts = parser.feed(text) if piece else parser.finish(cut=False)
        choice.add(Delta(0, token, parts, probs(token, piece)))
        if parser.done:
            break
    choice.close(finish(parser.stop_word))
    return choice


words = st.sampled_from(["<", "t", "think", ">", " ", "\n", "é", "a", "ab", "<tool", call("f", {"a": "a"})])


@settings(max_examples=150)
@given(
    st.lists(words, max_size=3), st.lists(words), st.sets(st.integers(1, 90)), st.sampled_from([(), ("ab",), ("aa ",)])
)
def test_any_split_into_tokens_spells_each_text(thought, answer, cuts, stops):
    data = (f"<think>{''.join(thought)}</think>\n\n" * bool(thought) + "".join(answer)).encode()
    pieces = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None]) if data[start:end]]
    choice = aligned(pieces, stops)
    for block in choice.blocks:
        assert (
            b"".join(each.chosen.piece for each in block.probs).decode() == (block.kind is BlockKind.TEXT) * block.text
        )
        assert all(set(each.chosen.piece.strip()) <= set(pieces[each.chosen.token]) for each in block.probs)


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        ([b"<think>", b"Yes", b"</think>", b"\n\nYes"], (), [(3, b"Yes")]),
        ([b"<think>", b"t", b"</think>", b"t", b"t"], (), [(3, b"t"), (4, b"t")]),
        ([b"<think>", b"</think>", b"<", b"<", b"x"], (), [(2, b"<"), (3, b"<"), (4, b"x")]),
        ([b"a", b"a", b"a", b"b"], ("aab",), [(0, b"a")]),
        ([b"x", b"ya", b"b"], ("ab",), [(0, b"x"), (1, b"y")]),
        ([b"a", b" ", b"<|control|>", b"b"], (), [(0, b"a"), (1, b" "), (3, b"b")]),
        ([b"a", b"\xff", b"\xe2\x82", b"b"], (), [(0, b"a"), (1, b"\xff"), (2, b"\xe2\x82"), (3, b"b")]),
    ],
)
def test_each_text_gets_the_token_that_wrote_it(pieces, stops, expected):
    assert [(each.chosen.token, each.chosen.piece) for each in aligned(pieces, stops).take_probs()] == expected


def whole_entries(route, reply):
    if route is RESPONSES:
        return [entry for item in reply["output"] if "role" in item for entry in item["content"][0]["logprobs"]]
    return reply["choices"][0]["logprobs"]["content"] if route is CHAT else reply["logprobs"]


@chat_routes
def test_reasoning_markers_and_calls_have_no_entries(server, route):
    script, fields = f"<think>\nYes, I think.\n</think>\n\nYes <3\n{call('f', {})}", {"tools": [TOOLS[route]]}
    reply = route.send(server, **route.body(script), **fields, logprobs=True).json()
    assert spelled(whole_entries(route, reply)) == "Yes <3"
    pairs = []
    for event in route.events(server, script, **fields, logprobs=True):
        entries = (event["choices"][0].get("logprobs") or {}).get("content") if route is CHAT else event.get("logprobs")
        if entries and not event.get("type", "").endswith(".done"):
            pairs.append((spelled(entries), route.event_text(event)))
    assert "".join(text for text, _ in pairs) == "Yes <3"
    assert all(text == beside for text, beside in pairs)


def test_a_native_reply_keeps_an_entry_for_the_end_token(server):
    for stop in ([], ["x"]):
        entries = NATIVE.send(server, n_probs=1, stop=stop).json()["completion_probabilities"]
        assert [entry["token"] for entry in entries] == ["o", "k", ""]


def joined(choices):
    lists = [choice["logprobs"] for choice in choices if choice["logprobs"]]
    logprobs = {key: [item for each in lists for item in each[key]] for key in lists[0]}
    return "".join(choice["text"] for choice in choices), logprobs


@both_ways
def test_a_scored_prompt_has_an_entry_for_every_token(stream):
    tokens = "^aéb".encode()
    reply = COMPLETIONS.reply(SamplingParams(n_probs=1), [tokens], stream=stream, prompt="aéb", echo=True, logprobs=1)
    scored = [probs(token, bytes([token]), -at) for at, token in enumerate(tokens)]
    said = [Delta(0, 99, [Text("c")], probs(99, b"c", -5)), Delta(0, 0, [], probs(0, b"", -6))]
    events = [PromptProbs(0, scored[1:3]), PromptProbs(0, scored[3:]), *said, finish()]
    if stream:
        frames = reply.start() + b"".join(map(reply.write, events))
        choices = [event["choices"][0] for event in sse_events(frames.decode().splitlines())]
    else:
        list(map(reply.record, events))
        choices = reply.whole()["choices"]
    text, logprobs = joined(choices)
    assert (text, logprobs["tokens"]) == ("aébc", ["", "a", "", "", "b", "c", ""])
    assert logprobs["token_logprobs"] == [None, -1, -2, -3, -4, -5, -6]
    assert logprobs["top_logprobs"][:2] == [None, {"a": -1}]
    assert logprobs["text_offset"] == [0, 0, 1, 2, 2, 3, 4]


def test_the_size_of_a_scored_reply_is_bounded():
    with pytest.raises(RequestError, match="fewer alternatives"):
        COMPLETIONS.reply(SamplingParams(n_probs=1024), [b"a" * 1024], echo=True, logprobs=1024)


@both_ways
@pytest.mark.parametrize("limit", [0, 1])
def test_the_engine_scores_every_prompt_of_a_batch(server, stream, limit):
    # Past 1,024 bytes the model expects the text to start again, and the second prompt surprises it.
    prompts = [cue("abc", 0) + "abc", cue("abc", 0) + "aXc"]
    asked = {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": limit, "n": 2}
    replies = COMPLETIONS.events(server, "", **asked) if stream else [server.post(COMPLETIONS.path, **asked)]
    for index in range(4):
        text, logprobs = joined([each for reply in replies for each in reply["choices"] if each["index"] == index])
        assert text == "".join(logprobs["tokens"]) == prompts[index // 2]
        values, tops = logprobs["token_logprobs"], logprobs["top_logprobs"]
        assert (len(values), values[0], tops[0]) == (1027 + limit, None, None)
        assert [list(top) for top in tops[1024:1027]] == [["a"], ["b"], ["c"]]
        assert [value > -0.01 for value in values[1024:1027]] == [True, index < 2, True]


def test_tokenizer_info_names_the_tokens_that_lm_eval_looks_for(server):
    info = server.get("/tokenizer_info")
    assert (info["bos_token"], info["eos_token"]) == ("<|im_start|>", "<|im_end|>")
    assert info["chat_template"] == server.get("/props")["chat_template"]


def test_lm_evals_remote_tokenizer_makes_the_round_trip(server):
    tokens = server.post("/tokenize", prompt="ab", add_special_tokens=False)["tokens"]
    assert tokens == [97, 98]
    assert server.post("/detokenize", tokens=tokens)["prompt"] == "ab"
