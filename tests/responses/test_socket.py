"""The Responses API over a WebSocket, on both event loops."""

import json
import sys

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from api.dialects.responses.socket_events import EventSplitter
from api.dialects.wire import named_frame
from api.store.unstored import UnstoredHistories
from tests.dialects.routes import RESPONSES, call
from tests.responses.conftest import ENDLESS, keyed, say
from tests.responses.sockets import LAST, open_socket, text_of
from tests.support.server import wait_for

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}
NOT_FOUND = 400, "previous_response_not_found"
# The engine would end the repetition, and these tests decide when a reply ends.
FOR_EVER = {"input": ENDLESS, "ignore_eos": True}
WITH_A_SHORT_HOUR = """
import runpy
from api.routes import responses_socket
responses_socket._IDLE_SECONDS = 2.0
runpy.run_module("api", run_name="__main__")
"""


@pytest.fixture
def socket(server):
    with open_socket(server) as socket:
        yield socket


def running(server):
    listed = server.get("/requests")
    return listed["running"] + listed["queued"]


def test_the_sdk_runs_a_tool_loop_without_sending_its_history_or_storing_it(server, gpt):
    def answer(**fields):
        connection.response.create(model="m", store=False, tools=[WEATHER], **fields)
        return next(event for event in connection if event.type in LAST).response

    question = [{"role": "user", "content": say(call("weather", {"city": "Tromsø"}))}]
    with gpt.responses.connect(websocket_connection_options={"proxy": None}) as connection:
        first = answer(input=question)
        [made] = first.output
        result = {"type": "function_call_output", "call_id": made.call_id, "output": say("It snows.")}
        second = answer(input=[result], previous_response_id=first.id)
    assert (json.loads(made.arguments), second.output_text) == ({"city": "Tromsø"}, "It snows.")
    whole = gpt.responses.input_tokens.count(input=[*question, made.to_dict(), result], tools=[WEATHER])
    assert second.usage.input_tokens == whole.input_tokens
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
    assert server.http.get(f"/v1/responses/{second.id}").status_code == 404


@pytest.mark.parametrize("store", [True, False])
def test_the_events_are_those_of_http(server, socket, store):
    def outline(events):
        return [(event["type"], event["sequence_number"], event.get("delta")) for event in events]

    with server.stream("/v1/responses", input=say("Grüß\n\ndich"), store=store) as over_http:
        assert outline(socket.events(input=say("Grüß\n\ndich"), store=store)) == outline(over_http)


def test_a_prewarm_fills_the_cache_and_can_be_continued(socket, loop):
    instructions = f"You serve {loop}. " * 50
    warm = socket.create(instructions=instructions, input=[], generate=False, store=False)
    assert (warm["output"], warm["usage"]["output_tokens"]) == ([], 0)
    turn = socket.create(instructions=instructions, input=say("Ready."), previous_response_id=warm["id"], store=False)
    assert text_of(turn) == "Ready."
    assert turn["usage"]["input_tokens_details"]["cached_tokens"] >= len(instructions)


def test_codexs_further_developer_messages_leave_the_system_turn_as_it_was_prewarmed():
    items = [{"role": role, "content": text} for role, text in [("developer", "a"), ("developer", "b"), ("user", "c")]]

    def said(**fields):
        return [(message.role, message.content) for message in RESPONSES.conversation(input=items, **fields).messages]

    assert said(client_metadata={}) == [("system", "a"), ("user", "b"), ("user", "c")]
    assert said() == [("system", "a\n\nb"), ("user", "c")]


def test_a_stored_response_is_continued_from_the_store_until_it_is_deleted(server, socket, other):
    first = socket.create(input=say("One."))
    with open_socket(other[0], path="/responses") as elsewhere:
        second = elsewhere.create(input=say("Two."), previous_response_id=first["id"])
    assert second["usage"]["input_tokens"] > 2 * first["usage"]["input_tokens"]
    assert server.http.delete(f"/v1/responses/{first['id']}").status_code == 200
    assert socket.refusal(input="Hi", previous_response_id=first["id"]) == NOT_FOUND


def test_an_unstored_response_lasts_until_the_next_one_or_a_failure_and_only_on_its_socket(server, socket):
    first = socket.create(input=say("One."), store=False)
    with open_socket(server) as elsewhere:
        assert elsewhere.refusal(input="Hi", previous_response_id=first["id"]) == NOT_FOUND
    second = socket.create(input=say("Two."), previous_response_id=first["id"], store=False)
    assert socket.refusal(input="Hi", previous_response_id=first["id"]) == NOT_FOUND
    assert socket.refusal(input="Hi", previous_response_id=second["id"], temperature="hot") == (400, "invalid_request")
    assert socket.refusal(input="Hi", previous_response_id=second["id"]) == NOT_FOUND


def test_a_result_of_a_call_that_the_history_lacks_is_refused(server, socket, gpt):
    result = {"type": "function_call_output", "call_id": "call_lost", "output": "It snows."}
    unstored = socket.create(input="Hi", generate=False, store=False)
    assert socket.refusal(input=[result], previous_response_id=unstored["id"]) == (400, "invalid_request")
    assert socket.refusal(input="Hi", previous_response_id=unstored["id"]) == NOT_FOUND
    stored = socket.create(input="Hi", generate=False)
    for history in {"previous_response_id": stored["id"]}, {"conversation": gpt.conversations.create().id}:
        refusal = server.http.post("/v1/responses", json={"input": [result], **history})
        assert (refusal.status_code, "call_lost" in refusal.text) == (400, True)


def test_messages_are_answered_in_order(socket):
    for number in range(4):
        socket.send(input=say(f"Reply {number}."), store=False, **({"top_p": 7} if number == 2 else {}))
    ends = [socket.until(*LAST)[-1] for _ in range(4)]
    said = [text_of(end["response"]) if "response" in end else end["error"]["param"] for end in ends]
    assert said == ["Reply 0.", "Reply 1.", "top_p", "Reply 3."]


def test_lanes_run_side_by_side_and_fork_from_each_other(server, socket):
    first = socket.create(input=say("One."), store=False, stream_id="main")
    socket.send(**FOR_EVER, store=False, stream_id="slow")
    socket.send(input=say("Fork."), previous_response_id=first["id"], store=False, stream_id="fork")
    events = socket.until(*LAST)
    assert (events[-1]["stream_id"], text_of(events[-1]["response"])) == ("fork", "Fork.")
    assert {event["stream_id"] for event in events} <= {"slow", "fork"}
    socket.send(input="Hi", previous_response_id=first["id"], top_p=7, stream_id="fork")
    assert socket.until(*LAST)[-1]["stream_id"] == "fork"
    again = socket.create(input=say("Two."), previous_response_id=first["id"], store=False, stream_id="main")
    assert text_of(again) == "Two."


@pytest.mark.parametrize("store", [True, False])
def test_a_client_that_leaves_cancels_what_runs_and_what_waits(server, store):
    with open_socket(server) as socket:
        socket.send(**FOR_EVER, store=store, user=f"leaves {store}")
        socket.send(**FOR_EVER, store=store, user=f"leaves {store}")
        socket.until("response.output_text.delta")
        socket.connection.close_socket()
    wait_for(lambda: not running(server), "an idle server")
    ended = [each for each in server.get("/requests")["recent"] if each["user"] == f"leaves {store}"]
    assert [each["outcome"] for each in ended] == ["cancelled"]


def test_a_bad_message_is_refused_and_the_socket_goes_on(socket):
    for data, param in [
        ("{", None),
        ("[]", None),
        ("{}", "type"),
        ('{"type": "content_part_buffer.create"}', "type"),
        ('{"type": "response.create"}', "input"),
        ('{"type": "response.create", "input": "Hi", "background": true}', "background"),
        ('{"type": "response.create", "input": "Hi", "stream_id": "a b"}', "stream_id"),
    ]:
        socket.connection.send(data)
        event = socket.receive()
        assert (event["type"], event["status"], event["error"]["param"]) == ("error", 400, param), data
        assert isinstance(event["error"]["code"], str)
    socket.send(type="response.steer", previous_response_id="resp_1", input="Faster")
    refused = socket.receive()
    assert (refused["error"]["code"], refused["steer"]["input"]) == ("steering_not_supported", "Faster")
    overflow = socket.events(input="x" * 20_000)[-1]
    assert overflow["response"]["error"]["code"] == "context_length_exceeded"
    message = json.dumps({"type": "response.create", "input": say("Pieces.")})
    socket.connection.send([message[:10], message[10:500], message[500:]])
    assert text_of(socket.until(*LAST)[-1]["response"]) == "Pieces."


def test_a_message_longer_than_one_write_arrives_whole_beside_another_lane(socket):
    metadata = {"padding": "ø" * 400_000}
    socket.send(input=say("One."), metadata=metadata, store=False, stream_id="a")
    socket.send(input=say("Two."), metadata=metadata, store=False, stream_id="b")
    ends = [socket.until(*LAST)[-1]["response"] for _ in range(2)]
    assert sorted(map(text_of, ends)) == ["One.", "Two."]
    assert [end["metadata"] for end in ends] == [metadata] * 2


def test_a_client_that_sends_without_end_is_closed(server, socket):
    def flood():
        for _ in range(300):
            socket.send(**FOR_EVER, store=False)
        socket.until("nothing")

    with pytest.raises(ConnectionClosed):
        flood()
    wait_for(lambda: not running(server), "an idle server")


@pytest.mark.parametrize(
    ("options", "status"),
    [({"key": ""}, 401), ({"key": "eve"}, 401), ({"path": "/v1/nothing"}, 404), ({"path": "/v1/realtime"}, 501)],
)
def test_a_handshake_is_refused_as_any_request_is(server, options, status):
    with pytest.raises(InvalidStatus) as refused, open_socket(server, **options):
        pass
    assert refused.value.response.status_code == status
    assert json.loads(refused.value.response.body)["error"]["message"]


@pytest.mark.slow
def test_an_idle_socket_is_told_so_and_closed_but_a_busy_one_is_not(tmp_path, echo_model):
    command = [sys.executable, "-c", WITH_A_SHORT_HOUR]
    with keyed(tmp_path, echo_model, "--context-shift", command=command) as (server, _), open_socket(server) as busy:
        busy.send(**FOR_EVER)
        busy.until("response.output_text.delta")
        for _ in range(2):
            with open_socket(server) as idle:
                assert idle.receive()["error"]["code"] == "websocket_connection_limit_reached"
                with pytest.raises(ConnectionClosed, match="1000"):
                    idle.receive()
        busy.send(input=say("Still here."), stream_id="other")
        assert text_of(busy.until(*LAST)[-1]["response"]) == "Still here."


def test_a_get_that_has_lost_its_upgrade_header_is_told_so(server):
    response = server.http.get("/v1/responses")
    assert response.status_code == 426
    assert "Upgrade" in response.json()["error"]["message"]


def test_a_foreign_page_cannot_open_a_socket_to_a_server_without_keys(echo_server):
    with pytest.raises(InvalidStatus, match="403"), open_socket(echo_server, key="", Origin="https://example.com"):
        pass
    with open_socket(echo_server, key="", Origin="http://localhost:3000") as socket:
        assert socket.create(input="Hi", generate=False)["output"] == []


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_events_are_the_same_however_their_bytes_are_split(size):
    events = [{"type": "response.output_text.delta", "delta": "a\n\nb"}, {"type": "response.failed", "response": {}}]
    log, splitter = b"".join(map(named_frame, events)), EventSplitter()
    found = [event for start in range(0, len(log), size) for event in splitter.feed(log[start : start + size])]
    assert (list(map(json.loads, found)), splitter.response) == (events, {})


def test_the_key_that_keeps_the_most_in_memory_loses_its_oldest_history():
    histories = UnstoredHistories(size=40_000)
    histories.keep("ann's socket", "", "ann", "first", bytes(10_000))
    for lane in "abc":
        histories.keep("bob's socket", lane, "bob", lane, bytes(10_000))
    assert histories.find("ann's socket", "first")
    assert [bool(histories.find("bob's socket", lane)) for lane in "abc"] == [False, True, True]
    histories.drop_all("bob's socket")
    histories.keep("ann's socket", "other", "ann", "second", bytes(25_000))
    assert histories.find("ann's socket", "first")
