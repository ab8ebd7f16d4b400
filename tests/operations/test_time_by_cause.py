"""GET /requests/ID: where a request's time went. No test asserts a duration, only which causes had one."""

import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.request.timing import CAUSES, Stopwatch
from tests.support import echo
from tests.support.server import ROOT, wait_for

HELLO = [{"role": "user", "content": echo.cue("Hello there.")}]


def send(server, request_id, route, **body):
    return server.http.post(route, json=body, headers={"X-Request-Id": request_id})


def trace(server, request_id):
    found = server.get(f"/requests/{request_id}")
    assert sum(found["causes"].values()) == pytest.approx(found["total_ms"], abs=0.02)
    assert list(found["causes"]) == [cause for cause in CAUSES if cause in found["causes"]]
    return found


def trace_at(server, request_id, cause):
    """Wait until the request's time goes to `cause`, or with None until it has ended."""

    def reached():
        if server.http.get(f"/requests/{request_id}").status_code == 404:
            return None
        found = trace(server, request_id)
        return found if found["cause"] == cause else None

    return wait_for(reached, f"{request_id} to reach {cause}")


@given(st.lists(st.tuples(st.sampled_from(CAUSES), st.integers(0, 9)), min_size=1), st.data())
def test_stopwatches_that_follow_each_other_lose_no_time(laps, data):
    cut = data.draw(st.integers(0, len(laps) - 1))
    now = 0
    watches = [Stopwatch.start("reading", now)]
    for number, (cause, seconds) in enumerate(laps):
        if number == cut:
            watches.append(Stopwatch.start(cause, now))
        watches[-1].run_until(now)
        watches[-1].cause = cause
        now += seconds
    joined = watches[0].followed_by(watches[1])
    joined.run_until(now)
    expected = {cause: total for cause in CAUSES if (total := sum(s for c, s in laps if c == cause))}
    assert {cause: spent.seconds for cause, spent in joined.spent.items()} == expected


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/chat/completions", {"messages": HELLO}),
        ("/v1/chat/completions", {"messages": HELLO, "stream": True}),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 50}),
        ("/v1/responses", {"input": HELLO, "stream": True}),
        ("/v1/responses", {"input": HELLO, "background": True}),
        ("/api/chat", {"messages": HELLO, "model": "any"}),
    ],
)
def test_a_lone_request_waits_for_nobody(server, request, route, body):
    name = f"lone-{request.node.callspec.id[-1]}"
    assert send(server, name, route, **body, cache_prompt=False).status_code == 200
    found = trace_at(server, name, None)
    assert (found["outcome"], found["route"], found["job"]["id"]) == ("eos", route, name)
    assert {"reading", "preparing", "slot", "prefill", "decode", "replying"} <= found["causes"].keys()
    assert not {"other_requests", "set_aside", "restart", "model", "prefix"} & found["causes"].keys()
    prefill, decode = found["batches"]["prefill"], found["batches"]["decode"]
    assert prefill["count"] * prefill["tokens"] == pytest.approx(found["job"]["prompt_tokens"] - 1, abs=1)
    assert prefill["requests"] == decode["requests"] == 1
    assert decode["depth"] >= found["job"]["prompt_tokens"] - 1
    assert found["total_ms"] >= found["job"]["age_ms"] - 0.1


def test_requests_that_share_the_engine_see_each_other(server, occupy):
    occupy(server, "early")
    send(server, "late", "/completion", prompt="late " * 300, n_predict=40, ignore_eos=True)
    assert trace_at(server, "late", None)["batches"]["decode"]["requests"] == 2
    running = trace(server, "early")
    assert running["causes"]["other_requests"] > 0
    assert (running["outcome"], running["job"]["state"]) == (None, "generating")


def test_a_queued_request_waits_for_a_slot_and_keeps_its_time_when_cancelled(server, occupy):
    occupy(server, "one")
    occupy(server, "two")
    occupy(server, "three", state="queued")
    waiting = trace_at(server, "three", "slot")
    server.http.delete("/requests/three")
    ended = trace_at(server, "three", None)
    assert (ended["outcome"], ended["batches"]) == ("cancelled", {})
    assert ended["causes"]["slot"] > waiting["causes"]["slot"]


def test_a_request_that_gives_way_to_another_user_is_set_aside(server, occupy):
    occupy(server, "mine-1", user="greedy")
    occupy(server, "mine-2", user="greedy")
    occupy(server, "theirs", user="modest")
    assert any("set_aside" in trace(server, name)["causes"] for name in ("mine-1", "mine-2"))


def test_a_request_is_timed_by_the_choice_that_ends_last(server):
    send(server, "choices", "/completion", prompt="choices " * 200, n=2, n_predict=5)
    found = trace_at(server, "choices", None)
    jobs = [view["job"] for view in server.get("/requests")["recent"] if view["id"] == "choices"]
    assert found["job"]["job"] == jobs[0]
    assert server.get(f"/requests?id=choices&job={jobs[1]}") == found


def test_a_follower_waits_for_the_prefix_that_its_leader_evaluates(server):
    prompt = "a common start " * 200
    send(server, "pair", "/completion", prompt=[prompt + "1", prompt + "2" * 1500], n_predict=1)
    assert "prefix" in trace_at(server, "pair", None)["causes"]


def test_a_grammar_has_its_own_cause(server):
    send(server, "masked", "/completion", prompt="x", grammar="root ::= [a-z]{30}")
    assert "grammar" in trace_at(server, "masked", None)["causes"]


def test_a_client_that_does_not_read_is_the_cause_once_the_engine_is_done(server):
    body = json.dumps({"prompt": "x", "n_predict": 1500, "ignore_eos": True, "n_probs": 100}).encode()
    head = (
        f"POST /completion HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: stalled\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(head.encode() + body)
        client.recv(1)
        stalled = trace_at(server, "stalled", "reader")
        assert stalled["outcome"] == "limit"
    assert trace_at(server, "stalled", None)["causes"]["reader"] > stalled["causes"]["reader"]


@pytest.mark.restarts(1)
def test_a_crash_is_a_cause_and_loses_none_of_the_earlier_time(server, occupy):
    occupy(server, "survivor")
    before = trace(server, "survivor")
    server.engines()[0].kill()
    trace_at(server, "survivor", "restart")
    after = trace_at(server, "survivor", "decode")
    assert after["causes"]["restart"] > 0
    assert after["batches"]["prefill"]["count"] > before["batches"]["prefill"]["count"]


def test_a_refused_request_is_listed_with_its_cause(server):
    assert send(server, "too-long", "/completion", prompt="secret " * 2000).status_code == 400
    found = trace_at(server, "too-long", None)
    assert (found["job"], list(found["causes"])) == (None, ["reading", "preparing"])
    listed = server.get("/requests")["recent"][0]
    assert (listed["id"], listed["outcome"], listed["slot"]) == ("too-long", found["outcome"], None)
    assert "context" in listed["cause"]


def test_an_id_may_be_given_in_the_query_and_a_cancel_may_name_the_arrival(server, occupy):
    occupy(server, ".", text="dot " * 50)
    job = server.get("/requests?id=.")["job"]
    query = {"id": ".", "job": job["job"]}
    assert server.http.delete("/requests", params=query | {"arrived": job["arrived"] - 1}).status_code == 404
    assert server.http.delete("/requests", params=query | {"arrived": "soon"}).status_code == 400
    assert server.http.delete("/requests").status_code == 400
    assert server.http.delete("/requests", params=query | {"arrived": job["arrived"]}).status_code == 200
    assert server.http.get("/requests/never-sent").status_code == 404


def test_the_manual_explains_every_cause():
    manual = (ROOT / "docs" / "monitoring.md").read_text(encoding="utf-8")
    assert [cause for cause in CAUSES if f"| `{cause}` |" not in manual] == []
