"""Plain replies, usage and context overflow, as each dialect's own client sees them."""

import anthropic
import openai
import pytest

from tests.dialects.routes import CHAT, COMPLETIONS, INFILL, MESSAGES, NATIVE, RESPONSES, both_ways, user
from tests.support.echo import cue

TOO_LONG = "x" * 9000


def test_a_chat_stream_accumulates_to_the_whole_reply(gpt):
    asked = {"model": "any", "messages": user("héllo"), "n": 2, "logprobs": True, "top_logprobs": 3}
    whole = gpt.chat.completions.create(**asked)
    with gpt.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    prompt = len(cue("")) + 19
    for reply in (whole, streamed):
        assert [(c.index, c.message.role, c.message.content, c.finish_reason) for c in reply.choices] == [
            (index, "assistant", "héllo", "stop") for index in (0, 1)
        ]
        odds = reply.choices[1].logprobs.content
        assert bytes(byte for entry in odds for byte in entry.bytes).decode() == "héllo"
        assert {len(entry.top_logprobs) for entry in odds} == {3}
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt, 14)
    assert streamed.usage.prompt_tokens_details.cached_tokens == prompt - 1


def test_a_chat_stream_has_one_id_one_finish_and_then_done(server):
    text = CHAT.send(server, stream=True, max_tokens=1).text
    events = CHAT.events(server, "abc", max_completion_tokens=2)
    assert text.endswith("}\n\ndata: [DONE]\n\n")
    assert len({(event["id"], event["object"]) for event in events}) == 1
    assert [event["choices"][0]["finish_reason"] for event in events] == [None, None, None, "length"]


def test_logprobs_alone_gives_no_alternatives(gpt):
    reply = gpt.chat.completions.create(model="any", messages=user("a"), logprobs=True)
    assert [(entry.token, entry.top_logprobs) for entry in reply.choices[0].logprobs.content] == [("a", [])]


@both_ways
def test_a_last_assistant_message_is_continued(server, stream):
    messages = [{"role": "user", "content": cue(" world", 13 + 5)}, {"role": "assistant", "content": "Hello"}]
    assert MESSAGES.say(server, "", stream=stream, messages=messages) == " world"
    assert CHAT.say(server, "", stream=stream, messages=messages, echo=True) == "Hello world"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_number_their_choices_prompt_by_prompt(gpt):
    prompts = [list(cue("one", 0).encode()), list(cue("two", 0).encode())]
    reply = gpt.completions.create(model="any", prompt=prompts, n=2, logprobs=2)
    assert [choice.text for choice in reply.choices] == ["one", "one", "two", "two"]
    assert reply.usage.prompt_tokens == 2048
    odds = reply.choices[2].logprobs
    assert (odds.tokens, odds.text_offset) == (["t", "w", "o"], [0, 1, 2])
    assert odds.top_logprobs[0]["t"] == odds.token_logprobs[0]


@both_ways
def test_completions_echo_and_suffix(server, stream):
    assert COMPLETIONS.say(server, "é", stream=stream, echo=True) == cue("é", 0) + "é"
    assert COMPLETIONS.say(server, "", stream=stream, prompt="def ", suffix=cue("f():", 1), echo=True) == "def f():"


def test_a_prompt_with_a_suffix_is_kept_whole_or_refused(server):
    suffix = cue("ok", 1).rjust(2000, "x")
    reply = server.post(COMPLETIONS.path, prompt="a" * 4000, suffix=suffix)
    assert (reply["choices"][0]["text"], reply["usage"]["prompt_tokens"]) == ("ok", 6003)
    too_long = COMPLETIONS.send(server, prompt="a" * 7000, suffix=suffix)
    assert too_long.json()["error"]["code"] == "context_length_exceeded"


def test_infill_takes_other_files(server):
    reply = server.post("/infill", **INFILL.body("ok"), input_extra=[{"filename": "b.py", "text": "import os"}])
    assert reply["content"] == "ok"
    assert 0 <= reply["prompt"].index("import os") < reply["prompt"].index("<|fim_prefix|>a<|fim_suffix|>ok")


@pytest.mark.parametrize(
    ("fields", "content", "stop_type", "word"),
    [({}, "abc", "eos", ""), ({"n_predict": 0}, "", "limit", ""), ({"stop": "bc"}, "a", "word", "bc")],
)
def test_a_native_reply_says_why_it_ended(server, fields, content, stop_type, word):
    *partials, last = NATIVE.events(server, "abc", **fields)
    assert "".join(event["content"] for event in partials) == content
    assert not any(event["stop"] for event in partials)
    assert (last["stop"], last["stop_type"], last["stopping_word"]) == (True, stop_type, word)
    assert last["timings"]["cache_n"] + last["timings"]["prompt_n"] == last["tokens_evaluated"] == 1024


def test_native_prompts_fields_and_probabilities(server):
    fields = ["tokens", "generation_settings/n_probs", "completion_probabilities", "content/absent"]
    prompts = [cue("ab", 0), [65, cue("cd", 0)]]
    options = {"n_predict": 2, "n_probs": 2, "post_sampling_probs": True, "return_tokens": True}
    replies = server.post("/completion", prompt=prompts, response_fields=fields, **options)
    assert [list(reply) for reply in replies] == [fields[:3]] * 2
    assert [bytes(reply["tokens"]) for reply in replies] == [b"ab", b"cd"]
    assert [(odds["token"], odds["prob"]) for odds in replies[0]["completion_probabilities"]] == [("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("fields", "text", "reason", "sequence"),
    [
        ({"max_tokens": 16000}, "abc", "end_turn", None),
        ({"max_tokens": 2}, "ab", "max_tokens", None),
        ({"max_tokens": 9, "stop_sequences": ["c"]}, "ab", "stop_sequence", "c"),
    ],
)
def test_a_messages_stream_accumulates_to_the_whole_reply(claude, fields, text, reason, sequence):
    asked = {"model": "any", "system": "Be brief.", "messages": user("abc")}
    whole = claude.messages.create(**asked, **fields)
    with claude.messages.stream(**asked, **fields) as stream:
        streamed = stream.get_final_message()
    prompt = claude.messages.count_tokens(**asked).input_tokens
    for reply in (whole, streamed):
        assert ([block.text for block in reply.content], reply.stop_reason) == ([text], reason)
        assert reply.stop_sequence == sequence
        assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == prompt
    assert streamed.usage.cache_read_input_tokens == prompt - 1


def test_a_reply_that_fills_the_context_says_so(server):
    reply = MESSAGES.send(server, messages=[{"role": "user", "content": "x" * 8160}], max_tokens=32000).json()
    assert reply["stop_reason"] == "model_context_window_exceeded"


def test_a_responses_stream_accumulates_to_the_whole_reply(gpt):
    asked = {"model": "any", "instructions": "Be brief.", "input": cue("abc")}
    odds = {"include": ["message.output_text.logprobs"]}
    whole = gpt.responses.create(**asked, **odds)
    with gpt.responses.stream(**asked, **odds) as stream:
        streamed = stream.get_final_response()
    for reply in (whole, streamed):
        assert (reply.status, reply.output_text, reply.usage.output_tokens) == ("completed", "abc", 4)
        assert [entry.token for entry in reply.output[0].content[0].logprobs] == list("abc")
        assert reply.usage.input_tokens == gpt.responses.input_tokens.count(**asked).input_tokens


def test_a_cut_response_closes_its_item_and_is_incomplete(server):
    events = RESPONSES.events(server, "abc", max_output_tokens=1)
    assert [event["type"].removeprefix("response.") for event in events] == [
        "created", "in_progress", "output_item.added", "content_part.added", "output_text.delta", "output_text.done",
        "content_part.done", "output_item.done", "incomplete",
    ]  # fmt: skip
    assert [event["sequence_number"] for event in events] == list(range(9))
    assert events[-1]["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


@both_ways
def test_overflow_is_worded_as_each_client_expects(server, gpt, claude, stream):
    messages = [{"role": "user", "content": TOO_LONG}]
    with pytest.raises(openai.BadRequestError, match=r"maximum context length is 8192 tokens.*\(9019 tokens\)") as chat:
        gpt.chat.completions.create(model="any", messages=messages, stream=stream)
    assert (chat.value.code, chat.value.type) == ("context_length_exceeded", "exceed_context_size_error")
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 9019 tokens > 8192 maximum"):
        claude.messages.create(model="any", messages=messages, max_tokens=1, stream=stream)
    error = NATIVE.send(server, prompt=TOO_LONG, stream=stream).json()["error"]
    assert (error["code"], error["n_prompt_tokens"], error["n_ctx"]) == (400, 9000, 8192)


@pytest.mark.parametrize(
    ("path", "field", "prompt"),
    [
        ("/chat/completions", "messages", [{"role": "user", "content": TOO_LONG}]),
        ("/v1/completions", "prompt", TOO_LONG),
        ("/v1/responses", "input", TOO_LONG),
    ],
    ids=["chat", "completions", "responses"],
)
def test_overflow_names_the_field_that_holds_the_prompt(server, path, field, prompt):
    error = server.http.post(path, json={field: prompt}).json()["error"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", field)


def test_overflow_in_a_responses_stream_is_a_failed_response(server):
    events = RESPONSES.events(server, "", input=TOO_LONG)
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
    assert RESPONSES.send(server, input=TOO_LONG).json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("route", ["/v1/messages/count_tokens", "/chat/completions/input_tokens"])
def test_counting_works_beyond_the_context(server, route):
    assert server.post(route, messages=[{"role": "user", "content": TOO_LONG}])["input_tokens"] == 9019


def test_tokens_make_the_round_trip(server):
    tokens = server.post("/tokenize", content="é<|im_end|>")["tokens"]
    assert len(tokens) == 3
    assert server.post("/detokenize", tokens=tokens)["content"] == "é<|im_end|>"
    assert len(server.post("/tokenize", content="<|im_end|>", parse_special=False)["tokens"]) == 10
    pieces = server.post("/tokenize", content=["a", 0xC3], with_pieces=True)["tokens"]
    assert pieces == [{"id": 97, "piece": "a"}, {"id": 0xC3, "piece": [0xC3]}]
    assert server.http.post("/detokenize", json={"tokens": [99999]}).status_code == 400
