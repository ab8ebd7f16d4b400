"""Loading a tool costs its own tokens, and not the conversation's."""

import pytest

from tests.dialects import TEMPLATE
from tests.dialects.routes import CHAT, MESSAGES, RESPONSES, both_ways, call, user
from tests.support.echo import cue
from tests.support.server import serving

HI = {"role": "user", "content": "hi"}
PURPOSE = "Counts the otters. " * 10
SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools", "parameters": {"type": "object"}}


def function(name, **fields):
    return {"type": "function", "name": name, **fields}


def listed(conversation):
    return [tool.name for tool in conversation.tools if not tool.deferred]


def described(conversation):
    return sum(message.content.count(PURPOSE) for message in conversation.messages)


@pytest.fixture(scope="module", params=["llama", "lfm2"])
def any_memory(request, server, echo_models, tmp_path_factory):
    if request.param == "llama":
        yield server
        return
    flags = "-m", echo_models[request.param], "-np", 1, "-c", 8192, "--chat-template-file", TEMPLATE
    with serving(tmp_path_factory.mktemp("deferred"), *flags) as hybrid:
        yield hybrid


def test_claude_codes_tool_search_evaluates_only_what_is_new(any_memory):
    tools, history = [{"name": "ToolSearch"}, {"name": "Write"}], user(call("ToolSearch", {"query": "otters"}))
    first = any_memory.post(MESSAGES.path, messages=history, tools=tools)
    held = sum(first["usage"][key] for key in ("input_tokens", "cache_read_input_tokens", "output_tokens"))

    tools.insert(1, {"name": "count", "description": PURPOSE, "defer_loading": True})
    found = [{"type": "tool_reference", "tool_name": "count"}, {"type": "text", "text": cue(call("count", {}))}]
    result = {"type": "tool_result", "tool_use_id": first["content"][0]["id"], "content": found}
    history += [{"role": "assistant", "content": first["content"]}, {"role": "user", "content": [result]}]
    second = any_memory.post(MESSAGES.path, messages=history, tools=tools, verbose=True)
    assert second["usage"]["cache_read_input_tokens"] >= held - 1
    assert second["__verbose"]["prompt"].count(PURPOSE) == 1
    assert (second["content"][0]["name"], second["stop_reason"]) == ("count", "tool_use")


@both_ways
def test_codexs_tool_search_evaluates_only_what_is_new(any_memory, stream):
    def ask(items):
        asked = {"input": items, "tools": [SEARCH, function("count")]}
        if not stream:
            return any_memory.post(RESPONSES.path, **asked)
        events = RESPONSES.events(any_memory, "", **asked)
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert done == events[-1]["response"]["output"]
        return events[-1]["response"]

    history = user(call("tool_search", {"query": "otters"}))
    first = ask(history)
    (search,) = first["output"]
    assert (search["type"], search["execution"]) == ("tool_search_call", "client")
    assert search["arguments"] == {"query": "otters"}

    zoo = {"type": "namespace", "name": "zoo", "tools": [function("count", description=PURPOSE, defer_loading=True)]}
    found = {"type": "tool_search_output", "call_id": search["call_id"], "execution": "client", "tools": [zoo]}
    second = ask([*history, search, found, *user(call("zoo__count", {}))])
    assert second["usage"]["input_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 1
    assert (second["output"][0]["namespace"], second["output"][0]["name"]) == ("zoo", "count")


@pytest.mark.parametrize(
    ("others", "fields", "expected"),
    [
        ([{"name": "find"}], {}, ["find"]),
        ([{"name": "find"}], {"tool_choice": {"type": "tool", "name": "count"}}, ["find", "count"]),
        ([{"name": "find"}, {"type": "tool_search_tool_bm25_20251119", "name": "search"}], {}, ["find", "count"]),
        ([], {}, ["count"]),
    ],
    ids=["the client can load it", "it is forced", "the search is hosted", "nothing else is listed"],
)
def test_a_deferred_tool_is_listed_if_nothing_would_ever_describe_it(others, fields, expected):
    conversation = MESSAGES.conversation(
        messages=[HI], tools=[*others, {"name": "count", "defer_loading": True}], **fields
    )
    assert listed(conversation) == expected
    assert conversation.tools[-1].name == "count"


@pytest.mark.parametrize(
    ("search", "expected"), [(SEARCH, ["f", "tool_search"]), ({"type": "tool_search"}, ["f", "g"])]
)
def test_only_a_search_that_the_client_runs_keeps_tools_deferred(search, expected):
    tools = [function("f"), search, function("g", defer_loading=True)]
    assert listed(RESPONSES.conversation(input="hi", tools=tools)) == expected


def test_a_tool_is_described_once_however_often_it_is_referred_to():
    result = {"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "count"}] * 50}
    tools = [{"name": "find"}, {"name": "count", "description": PURPOSE, "defer_loading": True}]
    assert described(MESSAGES.conversation(messages=[{"role": "user", "content": [result]}], tools=tools)) == 1


def test_tools_that_are_added_and_withdrawn_leave_the_list_as_it_was():
    count = function("count", description=PURPOSE)
    updates = [{"add": [{"definition": count}]}, {"remove": [function("count")]}, {"replace": [{"reference": count}]}]
    items = [HI, *({"type": "configuration_update", "tools": update} for update in updates)]
    added, removed, replaced = (RESPONSES.conversation(input=items[:end], tools=[function("f")]) for end in (2, 3, 4))
    assert [listed(each) for each in (added, removed, replaced)] == [["f"]] * 3
    assert [len(each.tools) for each in (added, removed, replaced)] == [2, 1, 2]
    assert (described(replaced), replaced.messages[:3]) == (1, removed.messages)
    assert replaced.messages[-1].content == "The tool count is available.\nThe tool f is no longer available."


def test_chat_defers_a_tool_in_llama_servers_spelling():
    count = {"function": {"name": "count", "description": PURPOSE, "defer_loading": True}}
    tools = [{"function": {"name": "search"}}, count]
    found = {"role": "tool", "content": [{"type": "tool_reference", "name": "count"}]}
    loaded = CHAT.conversation(messages=[HI, found], tools=tools)
    assert (listed(loaded), described(loaded)) == (["search"], 1)
    assert listed(CHAT.conversation(messages=[HI], tools=tools, tool_choice=count)) == ["search", "count"]
