"""An engine's death costs its clients a pause and nothing else."""

import json
import signal

import pytest

from tests.reliability.dialects import CHAT, DIALECTS, MESSAGES, NATIVE, RESPONSES, error_of
from tests.reliability.saboteur import FLAGS, POISON, Saboteur, background, has_ended, strike, unfinished
from tests.responses.sockets import open_socket, text_of
from tests.support.echo import cue
from tests.support.server import serving, wait_for

pytestmark = pytest.mark.device

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CALL = '<tool_call>[{"name": "weather", "arguments": {"city": "Reykjavik"}}]</tool_call>'


@pytest.fixture(scope="module")
def saboteur(tmp_path_factory):
    return Saboteur(tmp_path_factory.mktemp("replay"))


@pytest.fixture(scope="module")
def server(saboteur, echo_model):
    with serving(saboteur.folder, "-m", echo_model, *FLAGS, env=saboteur.env) as server:
        yield server


@pytest.fixture
def crashing(server, saboteur):
    """Stream a script, and kill the engine once the front has exactly the tokens up to the end of `place`."""

    def crashing(dialect, script, place, number, **fields):
        reply, engine = saboteur.freeze(server, place, lambda: dialect.stream(server, script, **fields))
        said = script.encode().index(place) + len(place)
        wait_for(lambda: unfinished(server)[0]["generated_tokens"] == said, f"{said} tokens")
        strike(engine, number)
        events = reply.result()
        assert "stopped answering" not in server.log()
        assert not error_of(dialect.ending(events))
        return events

    return crashing


@pytest.mark.restarts(1)
def test_a_character_cut_by_a_crash_arrives_whole(crashing):
    events = crashing(CHAT, "a 🦙 spits", "a 🦙".encode()[:-2], signal.SIGKILL)
    assert CHAT.text(events) == "a 🦙 spits"


@pytest.mark.parametrize(("script", "expected"), [("one STOP two", "one "), ("one STOW two", "one STOW two")])
@pytest.mark.restarts(1)
def test_text_held_back_for_a_stop_string_is_neither_lost_nor_leaked(crashing, script, expected):
    events = crashing(NATIVE, script, b"one STO", signal.SIGSEGV, stop=["STOP"])
    assert NATIVE.text(events) == expected
    assert events[-1]["tokens_predicted"] == min(len(expected) + len("STOP"), len(script) + 1)


@pytest.mark.restarts(1)
def test_a_grammar_goes_on_from_where_it_was(crashing):
    # Started afresh the grammar would demand another "<"; forgotten, it would let the rest of the script through.
    events = crashing(NATIVE, "<abcdef> and more", b"<abc", signal.SIGABRT, grammar='root ::= "<" [a-z]+ ">"')
    assert NATIVE.text(events) == "<abcdef>"


def _chat_call(events):
    calls = [call["function"] for event in events for call in event["choices"][0]["delta"].get("tool_calls", [])]
    return [call["name"] for call in calls if "name" in call], "".join(call.get("arguments", "") for call in calls)


def _messages_call(events):
    names = [event["content_block"].get("name") for event in events if "content_block" in event]
    return names, "".join(event.get("delta", {}).get("partial_json", "") for event in events)


def _responses_call(events):
    names = [event["item"].get("name") for event in events if event["type"] == "response.output_item.added"]
    return names, "".join(event.get("delta", "") for event in events)


@pytest.mark.parametrize(
    ("dialect", "tool", "read"),
    [
        (CHAT, {"type": "function", "function": {"name": "weather", "parameters": CITY}}, _chat_call),
        (MESSAGES, {"name": "weather", "input_schema": CITY}, _messages_call),
        (RESPONSES, {"type": "function", "name": "weather", "parameters": CITY}, _responses_call),
    ],
    ids=["chat", "messages", "responses"],
)
@pytest.mark.restarts(1)
def test_a_tool_call_cut_by_a_crash_is_one_call(crashing, dialect, tool, read):
    names, arguments = read(crashing(dialect, CALL, b"Reyk", signal.SIGSEGV, tools=[tool]))
    assert (names, json.loads(arguments)) == (["weather"], {"city": "Reykjavik"})


@pytest.mark.restarts(1)
def test_a_stream_on_a_websocket_goes_on_and_so_does_its_conversation(server, saboteur):
    with open_socket(server) as socket:
        reply, engine = saboteur.freeze(
            server, b"half ", lambda: socket.events(input=cue("half and half"), store=False)
        )
        strike(engine, signal.SIGKILL)
        events = reply.result()
        assert "".join(event.get("delta", "") for event in events) == "half and half"
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        later = socket.create(input=cue("later"), previous_response_id=events[-1]["response"]["id"], store=False)
        assert text_of(later) == "later"


@pytest.mark.restarts(1)
def test_queued_requests_survive_and_new_ones_wait(server, saboteur):
    first, engine = saboteur.freeze(server, b"firs", lambda: NATIVE.say(server, "first"))
    streams = [background(dialect.stream, server, f"in {dialect.path}") for dialect in DIALECTS]
    wholes = [background(dialect.say, server, f"all of {dialect.path}") for dialect in DIALECTS]
    wait_for(lambda: len(unfinished(server)) == 11)
    strike(engine, signal.SIGKILL)
    wait_for(lambda: has_ended(engine))
    assert CHAT.say(server, "late") == "late"
    assert first.result() == "first"
    for dialect, stream, whole in zip(DIALECTS, streams, wholes, strict=True):
        assert dialect.text(stream.result()) == f"in {dialect.path}"
        assert whole.result() == f"all of {dialect.path}"


@pytest.mark.restarts
def test_a_request_that_crashes_the_engine_fails_alone(server, saboteur):
    running, engine = saboteur.freeze(server, b"inno", lambda: CHAT.stream(server, "innocent " * 50))
    guilty = {dialect: background(dialect.stream, server, POISON) for dialect in (CHAT, MESSAGES, RESPONSES)}
    bystanders = [background(NATIVE.say, server, f"bystander {number}") for number in range(3)]
    wait_for(lambda: len(unfinished(server)) == 7)
    engine.resume()
    for dialect, reply in guilty.items():
        assert "crashes the engine" in error_of(dialect.ending(reply.result()))["message"]
    assert guilty[MESSAGES].result()[-1]["type"] == "error"
    assert guilty[RESPONSES].result()[-1]["type"] == "response.failed"
    assert CHAT.text(running.result()) == "innocent " * 50
    assert [reply.result() for reply in bystanders] == [f"bystander {number}" for number in range(3)]


@pytest.mark.restarts
def test_a_hung_engine_is_replaced(serve, saboteur, echo_model):
    server = serve("-m", echo_model, *FLAGS, "--hang-timeout", 0.5, "--loop", "trio", env=saboteur.env)
    reply, engine = saboteur.freeze(server, b"before", lambda: CHAT.stream(server, "before and after"))
    assert CHAT.text(reply.result()) == "before and after"
    assert has_ended(engine)
    assert "stopped answering" in server.log()
