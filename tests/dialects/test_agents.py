"""Tool calls, reasoning and structured output, end to end through the official SDKs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import ResponseCompletedEvent
from werkzeug.datastructures import Headers

from api.dialects.custom import CustomInput
from api.http.context import conversation_key
from runtime.request.prompts import Message, ToolCall, ToolChoice
from tests.dialects.routes import CHAT, MESSAGES, RESPONSES, both_ways, call, every_route, refusal, user
from tests.support.echo import cue

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CHAT_TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
MESSAGES_TOOLS = [{"name": "weather", "input_schema": SCHEMA}]
RESPONSES_TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
CITIES = [{"city": "Zürich"}, {"city": "Oslo"}]
RESULTS = ["rain", cue("<think>\nBoth known.\n</think>\n\nWet.")]


TURN = "<think>\nTwo cities.\n</think>\n\nLooking.\n" + "\n".join(call("weather", city) for city in CITIES)


def respond(gpt, stream, **asked):
    if not stream:
        return gpt.responses.create(model="any", **asked)
    with gpt.responses.stream(model="any", **asked) as events:
        return events.get_final_response()


@both_ways
def test_a_chat_tool_loop(gpt, stream):
    def ask(messages):
        if not stream:
            return gpt.chat.completions.create(model="any", messages=messages, tools=CHAT_TOOLS)
        options = {"stream_options": {"include_usage": True}}
        with gpt.chat.completions.stream(model="any", messages=messages, tools=CHAT_TOOLS, **options) as events:
            return events.get_final_completion()

    first = ask(user(TURN))
    message = first.choices[0].message
    assert first.choices[0].finish_reason == "tool_calls"
    assert (message.reasoning_content, message.content) == ("Two cities.", "Looking.")
    assert [json.loads(each.function.arguments) for each in message.tool_calls] == CITIES
    assert len({each.id for each in message.tool_calls}) == 2

    pairs = zip(message.tool_calls, RESULTS, strict=True)
    results = [{"role": "tool", "tool_call_id": each.id, "content": result} for each, result in pairs]
    second = ask([*user(TURN), message.model_dump(), *results])
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Wet.", "stop")
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


@both_ways
def test_a_messages_tool_loop(claude, stream):
    def ask(messages):
        asked = {"model": "any", "max_tokens": 999, "messages": messages, "tools": MESSAGES_TOOLS}
        if not stream:
            return claude.messages.create(**asked)
        with claude.messages.stream(**asked) as events:
            return events.get_final_message()

    first = ask(user(TURN))
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == ("Two cities.", "Looking.", "tool_use")
    assert thinking.signature
    assert [each.input for each in calls] == CITIES

    pairs = zip(calls, RESULTS, strict=True)
    results = [{"type": "tool_result", "tool_use_id": each.id, "content": result} for each, result in pairs]
    second = ask([*user(TURN), {"role": "assistant", "content": first.content}, {"role": "user", "content": results}])
    assert (second.content[1].text, second.stop_reason) == ("Wet.", "end_turn")
    assert second.usage.cache_read_input_tokens > first.usage.input_tokens + first.usage.cache_read_input_tokens


@both_ways
def test_a_responses_tool_loop(gpt, stream):
    first = respond(gpt, stream, input=user(TURN), tools=[*RESPONSES_TOOLS, {"type": "web_search"}])
    reasoning, _, *calls = first.output
    assert (reasoning.content[0].text, first.output_text) == ("Two cities.", "Looking.")
    assert [json.loads(each.arguments) for each in calls] == CITIES
    assert first.usage.output_tokens_details.reasoning_tokens >= len("Two cities.")

    pairs = zip(calls, RESULTS, strict=True)
    results = [{"type": "function_call_output", "call_id": each.call_id, "output": result} for each, result in pairs]
    second = respond(gpt, stream, input=[*user(TURN), *first.output, *results], tools=RESPONSES_TOOLS)
    assert second.output_text == "Wet."
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1


@both_ways
def test_namespaced_and_custom_tools(gpt, stream):
    inner = [{"type": "function", "name": name} for name in ("search", "open")]
    tools = [
        {"type": "namespace", "name": "docs", "tools": inner},
        {"type": "namespace", "name": "mail", "tools": inner[:1]},
        {"type": "custom", "name": "apply_patch"},
    ]
    patch = '*** Begin\n+print("😀")\\n'
    script = "\n".join([call("mail__search", {}), call("open", {}), call("apply_patch", {"input": patch})])
    first = respond(gpt, stream, input=user(script), tools=tools)
    assert [(item.namespace, item.name) for item in first.output[:2]] == [("mail", "search"), ("docs", "open")]
    custom = first.output[2]
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", patch)

    result = {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": cue("done")}
    second = respond(gpt, stream, input=[*user(script), *first.output, result], tools=tools)
    assert second.output_text == "done"
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1


@given(st.text('a"\\\né😀u'), st.booleans(), st.integers(1, 9))
def test_custom_input_streams_whole_characters_however_it_is_split(text, escaped, size):
    arguments, reader = json.dumps({"input": text}, ensure_ascii=escaped), CustomInput()
    assert "".join(reader.feed(arguments[at : at + size]) for at in range(0, len(arguments), size)) == text


def test_a_call_streams_its_name_first_and_its_arguments_as_they_come(server):
    events = CHAT.events(server, call("weather", CITIES[1]), tools=CHAT_TOOLS)
    first, *rest = [each for event in events for each in event["choices"][0]["delta"].get("tool_calls", [])]
    assert first["function"] == {"name": "weather", "arguments": ""}
    assert len(rest) > 4
    assert all(each.keys() == {"index", "function"} and each["function"].keys() == {"arguments"} for each in rest)


def test_stop_strings_leave_reasoning_alone(server):
    reply = server.post(CHAT.path, **CHAT.body("<think>\n3, 4\n</think>\n\n3, 4"), stop="4")
    message = reply["choices"][0]["message"]
    assert (message["content"], message["reasoning_content"]) == ("3, ", "3, 4")


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": {"const": "é"}}}}),
        (CHAT, {"response_format": {"schema": {"const": "é"}}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "x", "schema": {"const": "é"}}}}),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema", "schema": {"const": "é"}}}}),
    ],
)
def test_each_dialects_schema_binds_the_answer(server, route, fields):
    assert json.loads(route.say(server, '"é", I say', **fields)) == "é"


def test_the_latest_format_in_a_conversation_binds_the_answer(server):
    first, latest = ({"format": {"type": "json_schema", "schema": {"const": word}}} for word in ("first", "latest"))
    messages = [{"role": "system", "output_config": latest}, *MESSAGES.body('"first"')["messages"]]
    assert MESSAGES.say(server, "", messages=messages, output_config=first) == '"latest"'


def test_a_schema_in_the_place_of_its_wrapper_is_refused(server):
    bare = {"type": "json_schema", "json_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}
    response = CHAT.send(server, response_format=bare)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "json_schema")


def test_the_wrappers_schema_counts_even_when_it_is_empty(server):
    both = {"type": "json_schema", "json_schema": {"schema": {}}, "schema": {"const": 7}}
    assert json.loads(CHAT.say(server, '{"a": 1}', response_format=both)) == {"a": 1}


@every_route
def test_response_format_works_everywhere(server, route):
    schema = {"type": "json_object", "schema": {"const": 7}}
    assert json.loads(route.say(server, "7, I say", response_format=schema)) == 7


def test_a_bound_beyond_64_bits_does_not_lose_the_tool(server):
    parameters = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 2**70}}}
    reply = server.post(
        MESSAGES.path, **MESSAGES.body(call("count", {"n": 5})), tools=[{"name": "count", "input_schema": parameters}]
    )
    assert reply["content"][0]["input"] == {"n": 5}


def test_the_three_dialects_read_one_history_alike():
    arguments, hi, late = '{"city":"Oslo"}', {"role": "user", "content": "hi"}, {"role": "system", "content": "late"}
    chat = [
        {"role": "developer", "content": "one\n\ntwo"},
        hi,
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "hm",
            "tool_calls": [{"id": "c", "function": {"name": "weather", "arguments": arguments}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "rain"},
        hi,
        late,
    ]
    said = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "thinking", "thinking": "hm", "signature": "any"},
        {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}},
    ]
    answered = [
        {"type": "text", "text": "hi"},
        {"type": "tool_result", "tool_use_id": "c", "content": [{"text": "rain"}]},
    ]
    turns = [hi, {"role": "assistant", "content": said}, {"role": "user", "content": answered}, late]
    system = [{"text": "x-anthropic-billing-header: cc_version=2.1; cch=9f;"}, {"text": "one\n\ntwo"}]
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "two"}]},
        hi,
        {"type": "reasoning", "content": None, "summary": [{"type": "summary_text", "text": "hm"}]},
        {"type": "function_call", "call_id": "c", "name": "weather", "arguments": arguments},
        {"type": "function_call_output", "call_id": "c", "output": "rain"},
        hi,
        late,
    ]
    expected = (
        Message("system", "one\n\ntwo"),
        Message("user", "hi"),
        Message("assistant", "", "hm", (ToolCall("c", "weather", arguments),)),
        Message("tool", "rain", call_id="c", name="weather"),
        Message("user", "hi"),
        Message("system", "late"),
    )
    assert CHAT.conversation(messages=chat).messages == expected
    assert MESSAGES.conversation(messages=turns, system=system).messages == expected
    assert RESPONSES.conversation(input=items, instructions="one").messages == expected


def test_a_billing_header_merged_into_the_prompt_loses_only_its_fields():
    system = "x-anthropic-billing-header: cc_version=2.1; cch=9f;You are helpful; a=b;"
    assert MESSAGES.conversation(messages=user(""), system=system).messages[0].content == "You are helpful; a=b;"


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"tools": CHAT_TOOLS, "tool_choice": {"function": {"name": "weather"}}, "reasoning_effort": "none"}),
        (
            RESPONSES,
            {
                "tools": RESPONSES_TOOLS,
                "tool_choice": {"type": "function", "name": "weather"},
                "reasoning": {"effort": "none"},
            },
        ),
        (
            MESSAGES,
            {
                "tools": MESSAGES_TOOLS,
                "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
                "thinking": {"type": "disabled"},
            },
        ),
    ],
)
def test_each_dialect_can_force_one_call_without_thinking(route, fields):
    chat = route.conversation(messages=user(""), input="hi", parallel_tool_calls=False, **fields)
    assert (chat.tool_choice, chat.thinking) == (ToolChoice("required", "weather", parallel=False), False)


def allowing(route, name, mode):
    """A request's fields that offer `weather` and `clock`, and allow one."""
    if route is CHAT:
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
        tools = [*CHAT_TOOLS, {"type": "function", "function": {"name": "clock"}}]
        return {"tools": tools, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
    allowed = {"mode": mode, "tools": [{"type": "function", "name": name}, {"type": "web_search"}]}
    tools = [*RESPONSES_TOOLS, {"type": "function", "name": "clock"}, {"type": "web_search"}]
    return {"tools": tools, "tool_choice": {"type": "allowed_tools", **allowed}}


@pytest.mark.parametrize("route", [CHAT, RESPONSES], ids=lambda route: route.path)
def test_only_allowed_tools_are_called(server, route):
    def first_call(script, mode):
        reply = server.post(route.path, **route.body(script), **allowing(route, "clock", mode), max_tokens=60)
        called = reply["choices"][0]["message"]["tool_calls"][0]["function"] if route is CHAT else reply["output"][0]
        return called["name"]

    assert first_call(call("clock", {}), "auto") == "clock"
    assert first_call("Sunny.", "required") == "clock"
    assert route.say(server, "Sunny.", **allowing(route, "clock", "auto")) == "Sunny."
    assert "`clok`" in refusal(route.send(server, **allowing(route, "clok", "auto")))


@pytest.mark.parametrize("route", [CHAT, RESPONSES], ids=lambda route: route.path)
def test_a_call_to_a_tool_that_is_not_allowed_stays_text(server, route):
    script = call("weather", CITIES[1])
    reply = server.post(route.path, **route.body(script), **allowing(route, "clock", "auto"))
    assert "call_" not in json.dumps(reply)
    assert route.whole_text(reply) == script


@pytest.mark.parametrize("result", [{"celsius": 17}, [{"celsius": 17}]])
def test_a_result_sent_as_bare_json_is_written_as_json(result):
    for route, fields in (
        (CHAT, {"messages": [{"role": "tool", "content": result}]}),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": result}]}),
        (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": result}]}]}),
    ):
        assert route.conversation(**fields).messages == (Message("tool", '{"celsius":17}'),)


def test_the_model_is_told_that_a_tool_failed():
    results = [{"type": "tool_result", "content": "no such city", "is_error": flag} for flag in (True, False, None)]
    told = MESSAGES.conversation(messages=[{"role": "user", "content": results}]).messages
    assert [message.content for message in told] == ["Error: no such city", "no such city", "no such city"]


def test_a_past_call_in_the_deprecated_form_is_kept():
    said = {"role": "assistant", "function_call": {"name": "weather", "arguments": "{}"}}
    assert CHAT.conversation(messages=[said]).messages[0].calls == (ToolCall("", "weather", "{}"),)


def test_a_completed_response_has_every_field_that_the_sdk_requires(server):
    last = RESPONSES.events(server, TURN, tools=RESPONSES_TOOLS)[-1]
    assert ResponseCompletedEvent.model_validate(last).response.output_text == "Looking."


def test_headers_name_the_conversation():
    def key(headers):
        return conversation_key(Headers(headers))

    assert key({"X-Claude-Code-Session-Id": "s", "X-Claude-Code-Agent-Id": "a"}) == "s/a"
    assert key({"Session-Id": "s", "Thread-Id": "t"}) == "t"
    assert key({"User-Agent": "curl"}) == ""


def test_a_thinking_budget_ends_the_reasoning(claude):
    thinking = {"type": "enabled", "budget_tokens": 10}
    reply = claude.messages.create(model="any", max_tokens=40, thinking=thinking, messages=user("<think>" + "a" * 99))
    assert [block.type for block in reply.content] == ["thinking", "text"]
    assert 0 < len(reply.content[0].thinking) <= 10
