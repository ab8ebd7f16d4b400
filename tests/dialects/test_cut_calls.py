"""A call that the model did not finish never looks like one that a client may run."""

import json

import pytest

from api.dialects.wire import encode
from runtime.errors import Fault, RequestError
from runtime.request.events import Arguments, CallStart, Delta, Ending, Finish, Text, Usage
from tests.dialects.routes import CHAT, MESSAGES, RESPONSES, both_ways, call
from tests.support.server import sse_events

WHOLE = {"input": "rm -rf build/tmp"}
OFFERS = {
    "chat function": (CHAT, {"function": {"name": "tool_search"}}),
    "chat custom": (CHAT, {"type": "custom", "custom": {"name": "tool_search"}}),
    "messages": (MESSAGES, {"name": "tool_search"}),
    "responses function": (RESPONSES, {"type": "function", "name": "tool_search"}),
    "responses custom": (RESPONSES, {"type": "custom", "name": "tool_search"}),
    "responses search": (RESPONSES, {"type": "tool_search", "execution": "client"}),
}
every_offer = pytest.mark.parametrize(("route", "tool"), OFFERS.values(), ids=OFFERS)


def parsed(arguments):
    """As clients do, takes no arguments at all for an empty object."""
    try:
        return [json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments]
    except ValueError:
        return []


def runnable(route, reply):
    """The arguments of each call that a client would run, if it paid no heed to why the reply ended."""
    events = reply if isinstance(reply, list) else []
    if route is MESSAGES:
        stopped = [event["index"] for event in events if event["type"] == "content_block_stop"]
        deltas = [[e["delta"] for e in events if e.get("index") == at and "delta" in e] for at in stopped]
        texts = ["".join(delta.get("partial_json", "") for delta in each) for each in deltas if "text" not in str(each)]
        inputs = [(parsed(text) or [{}])[0] for text in texts]
        return inputs if events else [block["input"] for block in reply["content"] if "input" in block]
    if route is CHAT:
        changes = [event["choices"][0]["delta"] for event in events if "choices" in event]
        calls = {} if events else dict(enumerate(reply["choices"][0]["message"].get("tool_calls", [])))
        for each in (each for change in changes for each in change.get("tool_calls", [])):
            if calls.setdefault(each["index"], each) is not each:
                calls[each["index"]]["function"]["arguments"] += each["function"]["arguments"]
        items = [each.get("function") or each["custom"] for each in calls.values()]
    elif events:
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert all(item["status"] == "completed" for item in items if "call_id" in item)
        assert runnable(route, events[-1]["response"]) == runnable(route, {"output": items})
    else:
        items = reply["output"]
    calls = (item for item in items if item.keys() & {"input", "arguments"})
    return [one for item in calls for one in parsed(item.get("arguments", {"input": item.get("input")}))]


def said_cut(route, reply):
    last = json.dumps(reply[-2:] if isinstance(reply, list) else reply)
    return {CHAT: '"length"', MESSAGES: '"max_tokens"', RESPONSES: '"max_output_tokens"}'}[route] in last


def fed(route, tool, parts, ending, stream):
    reply = route.reply(stream=stream, tools=[tool])
    events = [Delta(0, 0, [part]) for part in parts]
    if isinstance(ending, Ending):
        events.append(Finish(choice=0, ending=ending, usage=Usage(), slot=0))
    if not stream:
        list(map(reply.record, events))
        return json.loads(encode(reply.whole()))
    frames = [reply.start(), *map(reply.write, events)]
    if isinstance(ending, Fault):
        frames.append(reply.error(RequestError("stopped", fault=ending)))
    return list(sse_events(b"".join(frames).decode().splitlines()))


@every_offer
@pytest.mark.parametrize(
    ("ending", "stream"),
    [
        *((ending, stream) for ending in (Ending.LIMIT, Ending.CONTEXT, Ending.TOOL_CALLS) for stream in (False, True)),
        (Fault.INTERNAL, True),
        (Fault.CANCELLED, True),
    ],
)
def test_wherever_and_however_a_call_is_cut_only_the_whole_one_can_run(route, tool, ending, stream):
    text = json.dumps(WHOLE)
    for end in range(len(text)):
        parts = [CallStart("tool_search"), Arguments(text), CallStart("tool_search"), *map(Arguments, text[:end])]
        reply = fed(route, tool, parts, ending, stream)
        assert runnable(route, reply) == [WHOLE], end
        assert said_cut(route, reply) or ending in (Ending.CONTEXT, Fault.INTERNAL, Fault.CANCELLED)


@every_offer
@both_ways
@pytest.mark.parametrize("broken", ["", '{"input": "rm -rf bui'])
def test_a_broken_call_is_not_closed_by_what_follows_it(route, tool, stream, broken):
    start = CallStart("tool_search")
    parts = [start, Arguments(broken), Text("Again."), start, Arguments(json.dumps(WHOLE))]
    reply = fed(route, tool, parts, Ending.TOOL_CALLS, stream)
    assert (runnable(route, reply), said_cut(route, reply)) == ([WHOLE], True)


@every_offer
@both_ways
def test_a_call_runs_only_if_the_token_limit_let_it_end(server, route, tool, stream):
    script = call("tool_search", WHOLE)

    def ask(limit):
        fields = {"tools": [tool], "max_tokens": limit}
        return (
            route.events(server, script, **fields)
            if stream
            else route.send(server, **route.body(script), **fields).json()
        )

    cut, whole = ask(script.index("ld/tmp")), ask(999)
    assert (runnable(route, cut), said_cut(route, cut)) == ([], True)
    assert (runnable(route, whole), said_cut(route, whole)) == ([WHOLE], False)


@pytest.mark.parametrize(
    ("arguments", "text"), [('{"patch": "a"}', "a"), ('{"cwd": "/", "input": "a"}', '{"cwd":"/","input":"a"}')]
)
def test_a_custom_call_with_other_keys_loses_nothing(arguments, text):
    parts = [CallStart("tool_search"), *map(Arguments, arguments)]
    events = fed(*OFFERS["responses custom"], parts, Ending.TOOL_CALLS, stream=True)
    assert "".join(event.get("delta", "") for event in events) == events[-1]["response"]["output"][0]["input"] == text
