import json
import subprocess

import pytest

from tests.support import echo
from tests.support.server import ROOT, SLOTWISE, free_port, sse_events


def chat(server, request_id, *texts, **body):
    """Send a conversation of `texts`, and return the request as /requests lists it."""
    messages = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]
    response = server.http.post(
        "/v1/chat/completions", json={"messages": messages, **body}, headers={"X-Request-Id": request_id}
    )
    assert response.status_code == 200, response.text
    return next(request for request in server.get("/requests")["recent"] if request["id"] == request_id)


def top(*arguments):
    return subprocess.run([*SLOTWISE, "top", *arguments], cwd=ROOT, capture_output=True, text=True)


def test_a_slot_keeps_llama_servers_shape_after_its_request(server):
    server.post("/completion", prompt="shape" + echo.cue("abcdefgh", 0), id_slot=1, n_predict=5, top_k=7)
    slots = server.get("/slots")
    slot = slots[1]
    assert [entry["id"] for entry in slots] == [0, 1]
    assert (slot["n_ctx"], slot["is_processing"], slot["state"], slot["params"]["top_k"]) == (8192, False, "idle", 7)
    assert slot["next_token"] == [{"has_next_token": False, "has_new_line": False, "n_remain": -1, "n_decoded": 0}]
    assert slot["n_prompt_tokens_processed"] + slot["n_prompt_tokens_cache"] == 5 + echo.DISTANCE
    assert (slot["request"]["outcome"], slot["request"]["dialect"]) == ("limit", "native")
    assert "model" not in slot
    assert server.get("/slots/1") == slot


@pytest.mark.parametrize("text", ["a", "a\n"])
def test_a_slot_says_whether_its_reply_has_a_line_break(server, text):
    with server.stream("/completion", prompt=text * echo.DISTANCE, id_slot=0, temperature=0) as events:
        for _ in range(3):
            next(events)
        assert server.get("/slots/0")["next_token"][0]["has_new_line"] == ("\n" in text)


@pytest.mark.parametrize("number", ["2", "-1", "9" * 30])
def test_an_unknown_slot_is_a_404_that_gives_the_range(server, number):
    response = server.http.get(f"/slots/{number}")
    assert response.status_code == 404
    assert "0 to 1" in response.json()["error"]["message"]


def test_busy_slots_say_who_holds_them_what_they_share_and_who_waits(server, occupy):
    occupy(server, "first", text="common " * 200 + "1", user="alpha")
    occupy(server, "second", text="common " * 200 + "2", user="beta")
    # Another user would take turns with these two.
    occupy(server, "third", state="queued", user="alpha")
    slots = {slot["request"]["user"]: slot for slot in server.get("/slots")}
    assert {user: slot["request"]["id"] for user, slot in slots.items()} == {"alpha": "first", "beta": "second"}
    assert all(slot["is_processing"] and slot["state"] == "generating" for slot in slots.values())
    assert slots["beta"]["request"]["cache"]["shared"] >= 1400
    assert [(request["user"], request["slot"]) for request in server.get("/requests")["queued"]] == [("alpha", None)]
    [load] = server.get("/v1/loads")["loads"]
    assert (load["num_running_reqs"], load["num_waiting_reqs"], load["utilization"]) == (2, 1, 1)
    assert load["num_waiting_uncached_tokens"] >= 1000
    assert 0 < load["token_usage"] <= 1


def test_idle_slots_show_a_shared_prefix_and_are_no_load(server):
    for slot in (0, 1):
        server.post("/completion", prompt="prefix " * 100 + f"{slot}" + echo.cue("x", 0), id_slot=slot)
    assert [slot["shared_tokens"] for slot in server.get("/slots")] == [700, 700]
    assert server.get("/v1/loads")["loads"][0]["token_usage"] == 0


def test_fail_on_no_slot_fails_only_when_every_slot_is_busy(server, occupy):
    occupy(server, "one")
    assert server.http.get("/slots?fail_on_no_slot=1").status_code == 200
    occupy(server, "two")
    response = server.http.get("/slots?fail_on_no_slot=1")
    assert (response.status_code, response.json()["error"]["message"]) == (503, "no slot available")


def test_the_views_answer_while_the_engine_cannot(server, occupy):
    occupy(server, "frozen")
    [engine] = server.engines()
    engine.suspend()
    try:
        assert [request["id"] for request in server.get("/requests")["running"]] == ["frozen"]
        assert sum(slot["is_processing"] for slot in server.get("/slots")) == 1
        assert "llamacpp:requests_processing 1" in server.http.get("/metrics").text
    finally:
        engine.resume()


def test_cancelling_ends_that_stream_with_an_error_and_no_other(server, occupy):
    running = occupy(server, "a/running")
    occupy(server, "bystander")
    queued = occupy(server, "queued", state="queued")
    for request_id, events in (("queued", queued), ("a/running", running)):
        assert server.http.delete(f"/requests/{request_id}").json() == {"id": request_id, "cancelled": True}
        assert "cancel" in list(events)[-1]["error"]["message"]
    listed = server.get("/requests")
    assert [request["id"] for request in listed["running"] + listed["queued"]] == ["bystander"]
    assert [(r["id"], r["outcome"]) for r in listed["recent"][:2]] == [
        ("a/running", "cancelled"),
        ("queued", "cancelled"),
    ]
    assert server.http.delete("/requests/queued").status_code == 404


def test_recent_requests_explain_their_cache_misses(server):
    opening, closing = "misses " * 50, echo.cue("fine")
    assert chat(server, "cold", opening + closing, cache_salt="misses")["miss"]["reason"] == "cold"
    assert chat(server, "next", opening + closing, "fine", closing, cache_salt="misses")["miss"] is None
    edited = chat(server, "edited", opening + closing, "fine", "edit" + closing, cache_salt="misses")
    assert edited["miss"] == {
        "reason": "diverged",
        "detail": f"differs from the cache at token {edited['cached_tokens']}, in messages[2]",
    }
    assert chat(server, "off", opening + closing, cache_prompt=False)["miss"]["reason"] == "disabled"


def test_each_request_is_one_log_line(server):
    listed = chat(server, "logged", "log" + echo.cue("four"), user="line\nbreak")
    [line] = [json.loads(line) for line in server.log().splitlines() if '"logged"' in line]
    assert (line["route"], line["user"], line["finish"]) == ("/v1/chat/completions", "line\nbreak", "eos")
    assert (line["slot"], line["prompt"], line["generated"]) == tuple(
        listed[name] for name in ("slot", "prompt_tokens", "generated_tokens")
    )
    assert line["queue_ms"] <= line["first_token_ms"]


def test_no_view_and_no_log_line_holds_the_clients_text(server):
    texts = {"stop": ["SECRET"], "dry_sequence_breakers": ["SECRET"], "logit_bias": [["SECRET", 0.1]]}
    chat(server, "private", "SECRET" + echo.cue("SECRE"), grammar='root ::= "SECRE" | "SECRET"', **texts)
    with server.http.stream("GET", "/slots/live") as feed:
        frame = next(feed.iter_lines())
    shown = [frame, server.log(), *(server.http.get(route).text for route in ("/slots", "/requests", "/metrics"))]
    assert [text for text in shown if "SECRE" in text] == []


def test_the_feed_reports_each_ended_request_once(server):
    chat(server, "before-feed", echo.cue("a"))
    with server.http.stream("GET", "/slots/live") as feed:
        frames = sse_events(feed.iter_lines())
        assert next(frames)["ended"][0]["id"] == "before-feed"
        chat(server, "during-feed", echo.cue("b"))
        frame = next(frame for frame in frames if frame["ended"])
        assert [request["id"] for request in frame["ended"]] == ["during-feed"]
        assert next(frames)["ended"] == []


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_a_new_server_shows_its_defaults_and_its_feed_ends_at_shutdown(serve, echo_model, loop):
    server = serve("-m", echo_model, "-c", 2048, "--temp", 0.25, "--loop", loop)
    slot = server.get("/slots/0")
    assert (slot["params"]["temperature"], slot["request"], slot["id_task"]) == (0.25, None, -1)
    with server.http.stream("GET", "/slots/live") as feed:
        frames = sse_events(feed.iter_lines())
        assert next(frames)["models"][0]["state"] == "loaded"
        server.process.terminate()
        # A connection that was dropped, not ended, would raise here.
        list(frames)
    assert server.process.wait() == 0


def test_flags_turn_the_views_off(serve, echo_model):
    server = serve("-m", echo_model, "-c", 2048, "--no-slots", "--no-ui")
    expected = dict.fromkeys(["/slots", "/slots/0", "/slots/live", "/requests", "/metrics"], 501)
    expected |= {"/": 404, "/ui/main.js": 404, "/v1/loads": 200}
    assert {route: server.http.get(route).status_code for route in expected} == expected
    assert "--no-slots" in top(server.url).stderr


def test_only_the_page_is_open_without_a_key(serve, echo_model):
    server = serve("-m", echo_model, "-c", 2048, "--api-key", "sesame", "--metrics")
    expected = dict.fromkeys(["/slots", "/slots/0", "/slots/live", "/requests", "/metrics", "/v1/loads"], 401)
    expected |= {"/": 200, "/ui/main.js": 200, "/ui/missing.js": 404}
    assert {route: server.http.get(route).status_code for route in expected} == expected
    assert server.http.delete("/requests/any").status_code == 401
    assert "default-src 'none'" in server.http.get("/").headers["Content-Security-Policy"]
    assert "--api-key" in top(server.url).stderr
    assert "SLOT" in top(server.url, "--api-key", "sesame").stdout


def test_top_prints_one_view_into_a_pipe(server, occupy):
    occupy(server, "watched", user="alpha")
    [row] = [line for line in top(server.url).stdout.splitlines() if "generating" in line]
    assert "alpha watched" in row


def test_top_names_a_server_that_it_cannot_reach():
    url = f"http://127.0.0.1:{free_port()}"
    done = top(url)
    assert done.returncode == 1
    assert done.stderr.startswith(f"slotwise: cannot reach {url}")
    assert len(done.stderr.splitlines()) == 1


def test_several_models_are_named_filtered_and_never_loaded_by_looking(serve, echo_models):
    server = serve("--models-dir", echo_models["llama"].parent, "-c", 4096, "-np", 2, "--metrics")
    names = [model["id"] for model in server.get("/v1/models")["data"]]
    first, second, unused = names
    for name in (first, second):
        chat(server, f"to-{name}", echo.cue("hello"), model=name)

    assert [(slot["model"], slot["id"]) for slot in server.get("/slots")] == [(m, n) for m in names[:2] for n in (0, 1)]
    assert [slot["model"] for slot in server.get(f"/slots?model={second}")] == [second, second]
    assert server.get(f"/slots?model={unused}") == []
    assert server.get(f"/slots/1?model={second}")["model"] == second
    assert server.http.get("/slots/1").status_code == 400
    assert [request["id"] for request in server.get(f"/requests?model={first}")["recent"]] == [f"to-{first}"]
    unknown = server.http.get("/slots?model=nope")
    assert unknown.status_code == 404
    assert all(name in unknown.text for name in names)

    metrics = server.http.get("/metrics").text
    assert metrics.count("# TYPE llamacpp:requests_processing ") == 1
    assert f'slotwise_requests_total{{finish="eos",model="{second}"}} 1.0' in metrics
    assert f'slotwise_model_loaded{{model="{unused}"}} 0.0' in metrics
    assert second not in server.http.get(f"/metrics?model={first}").text
    assert len(server.engines()) == 2
