"""What a named key may see and do."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from api.keys.jobs import limited
from runtime.request.job import Job, Share
from runtime.request.params import SamplingParams
from runtime.settings.keys import Key
from tests.keys.conftest import KEYS, auth
from tests.support.server import wait_for


def test_a_named_key_sees_only_its_own_requests_and_an_admin_all(team):
    next(team.endless("ann", "anns", user="anns-user", top_k=7))
    next(team.endless("bob", "bobs"))
    team.complete("ann", id="anns-ended", user="anns-user", top_k=7)
    for name in ("root", "old"):
        assert {(request["key"], request["id"]) for request in team.live(name)} == {("ann", "anns"), ("bob", "bobs")}
    frame = next(team.stream("bob", "GET", "/slots/live"))
    assert frame["viewer"] == {"name": "bob", "admin": False}
    slots = team.get("bob", "/slots")
    assert sum(slot["is_processing"] for slot in slots) == 2
    assert 7 not in [slot["params"]["top_k"] for slot in slots]
    for view in (frame, slots, team.get("bob", "/requests")):
        assert "bobs" in json.dumps(view)
        assert '"ann' not in json.dumps(view)
    assert team.get("bob", "/v1/loads")["loads"][0]["num_running_reqs"] == 2


def test_a_named_key_cancels_only_its_own_even_under_one_id(team):
    for name in ("ann", "bob", "root"):
        next(team.endless(name, "same"))
    anns = team.live("ann")[0]["job"]
    assert team.send("bob", "DELETE", f"/requests/same?job={anns}").status_code == 404
    assert team.send("bob", "DELETE", "/requests/same").status_code == 200
    assert [request["key"] for request in team.live()] == ["ann", "root"]
    assert team.send("old", "DELETE", "/requests/same").status_code == 200
    assert not team.live()


def test_a_job_picks_one_of_the_requests_that_share_an_id(team):
    for _ in range(3):
        team.endless("ann", "same")
    first, second, third = (request["job"] for request in sorted(team.live(), key=lambda request: request["job"]))
    statuses = [
        team.send("ann", "DELETE", f"/requests/same?job={job}").status_code for job in (second, second, "", "x")
    ]
    assert statuses == [200, 404, 400, 400]
    assert {request["job"] for request in team.live()} == {first, third}


def test_only_keys_of_one_group_share_cached_prompts(team):
    cached = {
        name: team.complete(name, "g" * 200).json()["timings"]["cache_n"] for name in ("ann", "bob", "old", "cat")
    }
    assert cached == {"ann": 0, "bob": 0, "old": 0, "cat": 199}


def test_a_key_uses_only_its_models(team):
    refused = team.complete("cat", model="other")
    assert refused.status_code == 404
    assert "this key may use: chat" in refused.text
    assert team.send("cat", "GET", "/props?model=other").status_code == 404
    assert [model["name"] for model in next(team.stream("cat", "GET", "/slots/live"))["models"]] == ["chat"]
    assert [model["id"] for model in team.get("cat", "/v1/models")["data"]] == ["chat"]


@pytest.mark.parametrize(("asked", "got"), [(None, 5), (-1, 5), (100, 5), (3, 3)])
def test_max_tokens_is_a_cap(team, asked, got):
    reply = team.complete("cat", n_predict=asked).json()
    assert (reply["tokens_predicted"], reply["stop_type"]) == (got, "limit")
    assert reply["generation_settings"]["n_predict"] == got


def test_a_reply_that_the_cap_cut_says_so_in_each_dialect(team):
    messages = [{"role": "user", "content": "m" * 1100}]
    chat = team.send("cat", "POST", "/v1/chat/completions", model="chat", messages=messages).json()
    message = team.send("cat", "POST", "/v1/messages", model="chat", messages=messages, max_tokens=99).json()
    response = team.send("cat", "POST", "/v1/responses", model="chat", input=messages).json()
    assert (chat["choices"][0]["finish_reason"], message["stop_reason"]) == ("length", "max_tokens")
    assert (response["incomplete_details"], response["max_output_tokens"]) == ({"reason": "max_output_tokens"}, 5)


def test_a_key_at_max_running_queues_while_another_takes_the_free_slot(team):
    team.reload(KEYS + '[keys.one]\nkey = "secret-of-one"\nmax-running = 1')
    next(team.endless("one", "first"))
    team.endless("one", "second")
    assert team.complete("bob").status_code == 200
    assert [request["state"] for request in team.live("one")] == ["generating", "queued"]


def test_a_request_that_is_set_aside_for_another_key_is_shown_without_a_slot(team):
    for number in range(3):
        next(team.endless("ann", f"ann-{number}"))
    next(team.endless("bob", "newcomer"))
    waiting = wait_for(lambda: team.get("ann", "/requests")["queued"], "one to be set aside")
    assert all(r["set_aside"] and r["slot"] is None and r["generated_tokens"] for r in waiting)


def test_a_job_gets_its_keys_share_and_keeps_its_priority():
    job = Job(choice=0, prompt=b"", params=SamplingParams(), seed=0, share=Share(priority=7))
    [job] = limited([job], Key(owner="key:ann", weight=2.5, max_running=4), "agent")
    assert job.share == Share(owner="key:ann", user="agent", weight=2.5, max_running=4, priority=7)


def test_a_key_saves_restores_and_erases_only_its_own(team):
    def act(name, action, slot, **body):
        return team.send(name, "POST", f"/slots/{slot}?action={action}", model="chat", filename="mine", **body)

    team.complete("ann", "a" * 100, id_slot=0, n_predict=1)
    team.complete("bob", "b" * 200, id_slot=1, n_predict=1)
    assert (act("ann", "save", 0).json()["n_saved"], act("bob", "save", 1).json()["n_saved"]) == (100, 200)
    assert [act("bob", action, 0).status_code for action in ("save", "restore", "erase")] == [403] * 3
    assert act("bob", "restore", 1, key="ann").status_code == 403
    assert act("old", "restore", 1).status_code == 400
    assert act("bob", "restore", 1).json()["n_restored"] == 200
    # What an admin restores for a key is that key's.
    assert act("root", "restore", 1, key="ann").json()["n_restored"] == 100
    assert act("ann", "erase", 1).json()["n_erased"] == 100
    assert act("old", "save", 0).json()["n_saved"] == 100
    saved = {str(path.relative_to(team.folder / "slots")) for path in team.folder.glob("slots/**/mine")}
    assert saved == {"mine", ".key-ann/mine", ".key-bob/mine"}


def test_a_request_that_waits_for_its_model_is_listed_and_its_wait_is_queue_time(team):
    next(team.endless("ann", "in-the-way"))
    with ThreadPoolExecutor() as pool:
        kept, dropped = (pool.submit(team.complete, "bob", model="other", id=id) for id in ("kept", "dropped"))
        wait_for(lambda: len(team.live("bob")) == 2, "both to be listed")
        assert {(r["state"], r["waits_for_model"], r["model"]) for r in team.live("bob")} == {("queued", True, "other")}
        assert team.get("bob", "/v1/loads")["loads"][0]["num_waiting_reqs"] == 2
        assert 'waiting_for_model{model="other"} 2' in team.server.http.get("/metrics", headers=auth("root")).text
        assert team.send("ann", "DELETE", "/requests/dropped").status_code == 404
        team.send("bob", "DELETE", "/requests/dropped")
        assert dropped.result().status_code == 499
        waited = team.live("bob")[0]["queue_ms"]
        team.send("ann", "DELETE", "/requests/in-the-way")
        assert kept.result().status_code == 200
    recent = {request["id"]: request for request in team.get("bob", "/requests")["recent"]}
    assert recent["dropped"]["outcome"] == "cancelled"
    assert recent["kept"]["first_token_ms"] >= recent["kept"]["queue_ms"] > waited


@pytest.mark.parametrize(
    ("route", "field", "turns"), [("messages", "system", "messages"), ("responses", "instructions", "input")]
)
def test_a_miss_names_the_part_of_the_request_that_changed(team, route, field, turns):
    def miss(system, said):
        body = {field: f"{route * 20} {system}", turns: [{"role": "user", "content": f"{'q' * 99} {said}"}]}
        team.send("bob", "POST", f"/v1/{route}", model="chat", max_tokens=1, **body)
        return team.get("bob", "/requests")["recent"][0]["miss"]["detail"]

    miss("one", "one")
    assert miss("one", "two").endswith(f"in {turns}[0]")
    assert miss("two", "two").endswith(f"in {field}")


def test_a_request_that_is_refused_before_its_model_is_known_is_listed_for_its_key(team):
    assert team.complete("ann", id="no-model", model="missing").is_client_error
    assert team.send("ann", "POST", "/v1/chat/completions", id="no-body", messages=5).status_code == 400
    assert team.complete("nobody", id="no-key").status_code == 401

    def listed(name, query=""):
        recent = team.get(name, f"/requests{query}")["recent"]
        return [(each["id"], each["model"]) for each in recent if each["id"].startswith("no-")]

    assert listed("ann") == listed("root") == [("no-body", ""), ("no-model", "")]
    assert listed("bob") == listed("ann", "?model=chat") == []
