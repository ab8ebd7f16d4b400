import pytest

from tests.keys.conftest import KEY_FILE, KEYS
from tests.support.server import wait_for


def let_in(team, *names):
    return [team.send(name, "GET", "/requests").status_code == 200 for name in names]


def test_a_reload_revokes_and_adds_keys_and_drops_no_other_reply(team):
    reply, feed = team.endless("ann", "goes-on"), team.stream("bob", "GET", "/slots/live")
    next(reply)
    team.reload(KEYS.replace("bob", "dan"), "secret-of-new # carol\n")
    assert let_in(team, "bob", "old", "ann", "dan", "new") == [False, False, True, True, True]
    list(feed)
    written = team.live()[0]["generated_tokens"]
    assert all("error" not in next(reply) for _ in range(written + 10))


def test_all_that_a_revoked_key_has_begun_ends(team):
    endless = {"model": "chat", "input": "r" * 100, "ignore_eos": True, "background": True}
    ids = [team.send("bob", "POST", "/v1/responses", **endless).json()["id"] for _ in range(20)]
    unnamed, restricted = team.endless("old", "unnamed"), team.endless("ann", "restricted")
    assert len(team.live()) == 22
    team.reload(KEYS.replace("bob", "dan").replace("[keys.ann]", '[keys.ann]\nmodels = ["other"]'), "secret-of-new")
    assert team.live() == []
    assert all("revoked" in list(reply)[-1]["error"]["message"] for reply in (unnamed, restricted))
    team.reload()
    wait_for(lambda: {team.get("bob", f"/v1/responses/{id}")["status"] for id in ids} == {"failed"})


def test_a_new_secret_keeps_what_the_name_had(team):
    team.complete("bob", "r" * 100)
    next(team.endless("bob", "goes-on"))
    team.reload(KEYS.replace("secret-of-bob", "secret-of-rotated"))
    assert team.complete("rotated", "r" * 100).json()["timings"]["cache_n"] == 99
    assert [request["id"] for request in team.live("rotated")] == ["goes-on"]


def test_a_name_that_was_removed_passes_nothing_to_its_next_holder(team):
    team.reload(KEYS + '[keys.intern]\nkey = "secret-of-first"')
    id = team.send("first", "POST", "/v1/responses", model="chat", input="Hi", max_output_tokens=1).json()["id"]
    team.complete("first", "i" * 100, id_slot=0)
    assert team.send("first", "POST", "/slots/0?action=save", model="chat", filename="draft").is_success
    team.reload()
    team.reload(KEYS + '[keys.intern]\nkey = "secret-of-second"')

    assert team.get("second", "/requests")["recent"] == []
    assert team.get("second", "/usage?key=intern")["data"] == []
    assert team.send("second", "GET", f"/v1/responses/{id}").status_code == 404
    assert not team.send("second", "POST", "/slots/1?action=restore", model="chat", filename="draft").is_success
    assert team.complete("second", "i" * 100).json()["timings"]["cache_n"] == 0
    assert {"intern", "intern#2"} <= {row["key"] for row in team.get("root", "/usage")["data"]}


@pytest.mark.parametrize(
    ("keys", "key_file", "cause"),
    [
        (KEYS + "[keys.new", KEY_FILE, "not valid TOML"),
        (KEYS + "weight = 0", KEY_FILE, "[keys.root]: weight takes"),
        (KEYS + 'models = ["chatt"]', KEY_FILE, "did you mean chat?"),
        (KEYS, "secret-of-bob", "[keys.bob] is also in"),
        (KEYS, "", "at least one key"),
    ],
)
def test_a_bad_file_changes_nothing_and_the_log_says_why(team, keys, key_file, cause):
    said = team.reload(keys.replace("ann", "eve"), key_file)
    assert cause in said
    assert "secret-of" not in said
    assert let_in(team, "ann", "old", "eve") == [True, True, False]
