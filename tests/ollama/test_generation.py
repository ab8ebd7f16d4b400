import json
import math

import pytest

from api.dialects.base import Exchange
from api.dialects.ollama.body import ChatBody
from api.dialects.ollama.common import CommonFields
from api.dialects.ollama.reply import ChatReply
from api.dialects.ollama.tokens import after
from api.dialects.wire import typed
from runtime.errors import RequestError
from runtime.request.job import Job
from runtime.request.media import MediaChunk
from runtime.request.params import SamplingParams
from tests.dialects.routes import call, user
from tests.ollama.conftest import PICTURE, POOR, lines, prompt_of, refusal, whole
from tests.support.echo import cue

WEATHER = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}]


def joined(messages, key):
    return "".join(message.get(key, "") for message in messages)


def test_a_chat_streams_by_default_and_agrees_with_the_whole_reply(server):
    script = f"<think>\nBoth.\n</think>\n\nWait.{call('weather', {'city': 'Köln'})}\n{call('weather', {})}"
    body = {"model": "Echo:latest", "messages": user(script), "tools": WEATHER, "think": True}
    *chunks, last = lines(server, "/api/chat", **body)
    reply, messages = whole(server, "/api/chat", **body), [chunk["message"] for chunk in chunks]
    assert joined(messages, "thinking") == reply["message"]["thinking"] == "Both."
    assert joined(messages, "content") == reply["message"]["content"] == "Wait."
    expected = [
        {"index": 0, "name": "weather", "arguments": {"city": "Köln"}},
        {"index": 1, "name": "weather", "arguments": {}},
    ]
    assert [each["function"] for message in messages for each in message.get("tool_calls", ())] == expected
    assert [each["function"] for each in reply["message"]["tool_calls"]] == expected
    assert not any(chunk["done"] for chunk in chunks)
    for end in last, reply:
        assert (end["model"], end["done"], end["done_reason"]) == ("Echo:latest", True, "stop")
        assert end["eval_count"] == len(script.encode()) + 1
        assert end["total_duration"] > end["eval_duration"] > 0
    assert reply["prompt_eval_cached_count"] == reply["prompt_eval_count"] - 1


def test_a_call_that_is_cut_is_left_out(server):
    body = {"messages": user(call("weather", {"city": "Oslo"})), "tools": WEATHER, "options": {"num_predict": 54}}
    for reply in *lines(server, "/api/chat", **body)[-1:], whole(server, "/api/chat", **body):
        assert (reply["message"], reply["done_reason"]) == ({"role": "assistant", "content": ""}, "length")


def test_results_without_ids_find_their_calls_by_name():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aba"]
    results = [{"role": "Tool", "tool_name": name, "content": ""} for name in "baa"]
    said, *told = (
        typed({"messages": [{"role": "assistant", "tool_calls": calls}, *results]}, ChatBody).translate().messages
    )
    assert [message.call_id for message in told] == [said.calls[index].id for index in (1, 0, 2)]
    assert len({each.id for each in said.calls}) == 3


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"num_predict": 3}, "one"),
        ({"stop": [" two"], "temperature": None}, "one"),
        ({"max_tokens": 2}, "on"),
        ({"num_predict": 0, "num_ctx": 16, "num_gpu": 0, "tfs_z": 1, "num_keep": 4, "seed": -1}, "one two"),
        ([], "one two"),
        ({"num_predict": 3.9, "repeat_penalty": 0, "seed": -7, "num_keep": -5, "temperature": -1}, "one"),
        ({"n": 2, "logit_bias": "none", "id_slot": "any"}, "one two"),
    ],
)
def test_options(server, options, text):
    assert whole(server, "/api/generate", prompt=cue("one two"), options=options)["response"] == text


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"options": {"num_predict": "many"}}, "`num_predict` takes an integer"),
        ({"options": {"top_p": "all"}}, "`top_p` takes"),
        ({"template": "{{ range .Messages }}{{ .Content }}{{ end }}"}, "`template` may use only"),
        ({"raw": True, "system": "x"}, "`system` cannot go with `raw`"),
        ({"template": "{{ .Prompt }}" * 64, "prompt": "x" * 600_000}, "--max-template-output"),
        ({"context": [10**6]}, "outside the vocabulary"),
        ({"context": [1] * 4096, "truncate": False}, "exceeds the context length"),
        ({"format": "yaml"}, "`format`"),
        ({"think": "hard"}, "`think`"),
        ({"keep_alive": "soon"}, "`keep_alive`"),
        ({"runner": "mlx"}, "`runner`"),
        ({"images": ["bm90aGluZw=="]}, "`images[0]`"),
        ({"images": [PICTURE], "raw": True, "prompt": "[img-1]?"}, "`[img-1]`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, named):
    assert named in refusal(server, "/api/generate", **{"prompt": "hi"} | fields)


def test_what_ollama_ignores_is_ignored_and_logged(server):
    options = {"keep_alive": "5m", "stream": True, "num_gqa": 8, "tfs_z": 0.95, "penalize_newline": False, "top_p": 2}
    fields = {"shift": True, "conversation": "c1", "format": [], "options": options}
    assert whole(server, "/api/chat", messages=user("ok"), **fields)["message"]["content"] == "ok"
    ignored = [line for line in server.log().splitlines() if "ignoring" in line]
    for name in *options, "shift", "conversation":
        assert any(f"name={name}" in line for line in ignored), name


def test_content_may_be_parts(server):
    parts = [{"type": "image_url", "image_url": {"url": PICTURE}}, {"type": "text", "text": cue("seen")}]
    history = [{"role": role, "content": [{"type": "text", "text": role}]} for role in ("system", "user", "assistant")]
    reply = whole(server, "/api/chat", messages=[*history, {"role": "user", "content": parts}])
    plain = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    same = whole(server, "/api/chat", messages=[*plain, user("seen")[0] | {"images": [PICTURE]}])
    assert reply["message"]["content"] == "seen"
    assert same["prompt_eval_cached_count"] == reply["prompt_eval_count"] - 1


def test_any_role_and_the_empty_values_of_other_languages(server):
    empty = {"type": "", "required": None, "properties": None}
    tools = [{"type": "", "function": {"name": name, "parameters": each}} for name, each in (("a", empty), ("b", []))]
    messages = [
        {"role": "control", "content": "thinking"},
        {"role": "document 1", "content": "Otters float."},
        {"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": []}}]},
        {"role": "function", "name": "a", "content": {"count": 3}},
        *user("ok"),
    ]
    assert whole(server, "/api/chat", messages=messages, tools=tools)["message"]["content"] == "ok"
    chat = typed({"messages": messages, "tools": tools}, ChatBody).translate()
    assert [message.role for message in chat.messages] == ["user", "assistant", "tool", "user"]
    _, said, told, _ = chat.messages
    assert (said.calls[0].arguments, told.call_id, json.loads(told.content)) == ("{}", said.calls[0].id, {"count": 3})
    assert [tool.parameters for tool in chat.tools] == [{"type": "object", "properties": {}}] * 2
    assert chat.thinking


def test_format(server):
    schema = {"type": "object", "properties": {"a": {"const": 7}}, "required": ["a"], "additionalProperties": False}
    body = {"prompt": cue("no JSON", 0), "raw": True, "options": {"num_predict": 200, "seed": 1}}
    assert json.loads(whole(server, "/api/generate", format=schema, **body)["response"]) == {"a": 7}
    assert whole(server, "/api/generate", format="json", **body)["response"].lstrip().startswith("{")


def test_raw_prompts_and_suffixes_skip_the_template(server):
    for fields in {"raw": True}, {"template": "{{ .Prompt }}"}:
        reply = whole(server, "/api/generate", prompt=cue("raw", 0), **fields)
        assert (reply["response"], reply["prompt_eval_count"], "context" in reply) == ("raw", 1024, "raw" not in fields)
    assert whole(server, "/api/generate", prompt=cue("middle", 3), suffix="x")["response"] == "middle"


def test_a_request_may_bring_a_simple_go_template(server):
    template = "{{ if .System }}[{{ .System }}] {{ end -}}\n {{ .Prompt }} => {{ .Response }}</s>"
    assert prompt_of(server, template=template, system="Be brief.", prompt="Hi") == "[Be brief.] Hi => "
    assert prompt_of(server, template=template, prompt="Hi") == "Hi => "
    shown = server.post("/api/show", model="echo")["template"]
    assert prompt_of(server, template=shown, prompt="Hi") == prompt_of(server, prompt="Hi")


def test_a_context_continues_the_conversation_from_the_cache(server):
    first = whole(server, "/api/generate", system="Be brief.", prompt=cue("one"))
    second = lines(server, "/api/generate", prompt=cue("two"), context=first["context"])
    assert joined(second, "response") == "two"
    assert second[-1]["prompt_eval_cached_count"] >= len(first["context"]) - 1
    turn = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>"
    expected = (
        f"<|im_start|>system\nBe brief.<|im_end|>\n{turn.format(cue('one'), 'one')}{turn.format(cue('two'), 'two')}"
    )
    assert server.post("/detokenize", model="echo", tokens=second[-1]["context"])["content"] == expected


def test_a_context_brings_no_second_bos_and_moves_the_pictures():
    prompt = b"".join(token.to_bytes(4, "little", signed=True) for token in (0, -5, 2))
    job = Job(choice=0, prompt=prompt, params=SamplingParams(), seed=0, media=(MediaChunk(b"", 1, 1),))
    moved = after([0, 1], job, bos=0)
    assert (list(moved.tokens), moved.media[0].start) == ([0, 1, -5, 2], 2)


def test_logprobs(server):
    body = {"prompt": cue("ab"), "logprobs": True}
    streamed = [
        each for line in lines(server, "/api/generate", **body, top_logprobs=2) for each in line.get("logprobs", ())
    ]
    assert [(each["token"], each["bytes"], len(each["top_logprobs"])) for each in streamed] == [
        ("a", [97], 2),
        ("b", [98], 2),
    ]
    assert [each["top_logprobs"] for each in whole(server, "/api/generate", **body)["logprobs"]] == [[], []]


def test_a_picture_stands_where_it_does_in_chat_completions(server):
    parts = [{"type": "image_url", "image_url": {"url": PICTURE}}, {"type": "text", "text": cue("seen")}]
    same = server.post("/v1/chat/completions", model="echo:latest", messages=[{"role": "user", "content": parts}])
    chat = whole(server, "/api/chat", messages=[user("seen")[0] | {"images": [PICTURE]}])
    generated = whole(server, "/api/generate", prompt=cue("seen"), images=[PICTURE])
    assert chat["message"]["content"] == generated["response"] == "seen"
    assert (
        chat["prompt_eval_cached_count"] == generated["prompt_eval_cached_count"] == same["usage"]["prompt_tokens"] - 1
    )
    raw = whole(server, "/api/generate", prompt="[img-0]" + cue("seen", 0), images=[PICTURE], raw=True)
    assert (raw["response"], raw["prompt_eval_count"] > 1024) == ("seen", True)


def test_errors_have_ollamas_shape(server):
    assert refusal(server, "/api/chat", 401, {"Authorization": "Bearer wrong"}) == "Invalid API Key"
    assert "model 'absent' not found" in refusal(server, "/api/chat", 404, model="absent", messages=user("x"))
    server.http.post("/api/chat", json={"model": "echo", "messages": user("x")}, headers=POOR)
    assert "Rate limit" in refusal(server, "/api/chat", 429, POOR, messages=user("x"))
    exchange = Exchange(model="m", vocabulary=None, params=SamplingParams(), jobs=[None], stream=True)
    assert ChatReply(exchange).error(RequestError("lost")) == b'{"error":"lost"}\n'


def test_embeddings(server):
    texts = ["one", "", "x" * 5000]
    reply = whole(server, "/api/embed", model="embedder", input=texts)
    usual = server.post("/v1/embeddings", model="embedder", input=texts, truncate=True)
    for vector, entry in zip(reply["embeddings"], usual["data"], strict=True):
        assert vector == pytest.approx(entry["embedding"], abs=1e-4)
    assert reply["prompt_eval_count"] == usual["usage"]["prompt_tokens"]
    assert "too large" in refusal(server, "/api/embed", model="embedder", input=texts, truncate=False)
    (short,) = whole(server, "/api/embed", model="embedder", input="one", dimensions=8)["embeddings"]
    assert (len(short), math.hypot(*short)) == (8, pytest.approx(1))
    assert "embedding only the start of long inputs" in server.log()
    (longer,) = whole(server, "/api/embed", model="embedder", input="one", dimensions=1536)["embeddings"]
    assert longer == pytest.approx(reply["embeddings"][0], abs=1e-4)
    old = whole(server, "/api/embeddings", model="embedder", prompt="one")["embedding"]
    assert math.hypot(*old) > 1.5
    assert [each / math.hypot(*old) for each in old] == pytest.approx(reply["embeddings"][0], abs=1e-4)
    assert whole(server, "/api/embed", model="embedder")["embeddings"] == []
    assert "--embeddings" in refusal(server, "/api/embed", 501, input="one")


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("5m", 300),
        ("1h30m", 5400),
        ("1.5s", 1.5),
        ("250ms", 0.25),
        ("0", 0),
        ("-1m", -60),
        (7, 7),
        (1e300, -1),
        ("", None),
    ],
)
def test_durations(given, seconds):
    assert typed({"keep_alive": given}, CommonFields).idle_seconds() == seconds
