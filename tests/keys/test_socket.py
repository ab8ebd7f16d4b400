"""A key's rights and limits hold for each message on a WebSocket, as they stand when it comes."""

import pytest
from websockets.exceptions import ConnectionClosedError

from tests.keys.conftest import KEYS
from tests.responses.sockets import LAST, open_socket
from tests.support.recital import letters
from tests.support.server import wait_for

SHORT = {"model": "chat", "input": "p" * 100, "max_output_tokens": 10, "ignore_eos": True, "store": False}


def test_each_message_is_a_request_of_its_key(team):
    with open_socket(team.server, "secret-of-cat") as socket:
        for _ in range(2):
            assert socket.events(**SHORT, user="on a socket")[-1]["response"]["usage"]["output_tokens"] == 5
        assert socket.refusal(**SHORT | {"model": "other"})[0] == team.complete("cat", model="other").status_code
    made = [each for each in team.get("root", "/requests")["recent"] if each["user"] == "on a socket"]
    assert [(each["key"], each["route"]) for each in made] == [("cat", "/v1/responses")] * 2
    assert made[0]["id"] != made[1]["id"]


def test_a_quota_that_a_reload_brings_holds_on_an_open_socket(team):
    with open_socket(team.server, "secret-of-bob") as socket:
        team.reload(KEYS.replace('key = "secret-of-bob"', 'key = "secret-of-bob"\ntokens-per-minute = 10'))
        assert socket.events(**SHORT)[-1]["type"] == "response.incomplete"
        [refusal] = socket.events(**SHORT)
        assert (refusal["status"], refusal["error"]["code"]) == (429, "rate_limit_exceeded")
        assert int(refusal["error"]["headers"]["retry-after"]) > 0
        team.reload()
        assert socket.events(**SHORT)[-1]["type"] == "response.incomplete"


def test_a_quota_that_the_summary_spends_does_not_refuse_the_answer(team):
    team.reload(KEYS.replace('key = "secret-of-ann"', 'key = "secret-of-ann"\ntokens-per-minute = 10'))
    turns = [("user", "Hi"), ("assistant", letters("otters", 1500)), ("user", "More")]
    request = SHORT | {"input": [{"role": role, "content": text} for role, text in turns]}
    with open_socket(team.server, "secret-of-ann") as socket:
        last = socket.events(**request, context_management=[{"type": "compaction", "compact_threshold": 1000}])[-1]
    assert (last["type"], last["response"]["output"][0]["type"]) == ("response.incomplete", "compaction")
    jobs = sorted(team.get("ann", "/requests")["recent"], key=lambda each: each["job"])[-2:]
    assert sum(job["prompt_tokens"] for job in jobs) == last["response"]["usage"]["input_tokens"]


def test_revoking_a_key_ends_its_response_refuses_what_waits_and_closes_the_socket(team):
    with open_socket(team.server, "secret-of-old") as socket:
        socket.send(model="chat", input="p" * 100, ignore_eos=True, store=False)
        socket.send(**SHORT)
        wait_for(team.live, "the first response")
        team.reload(key_file="secret-of-new\n")
        assert "revoked" in socket.until(*LAST)[-1]["response"]["error"]["message"]
        assert socket.receive()["status"] == 401
        with pytest.raises(ConnectionClosedError, match="1008"):
            socket.receive()
