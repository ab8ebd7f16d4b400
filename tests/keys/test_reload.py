import pytest

from tests.keys.conftest import KEY_FILE, KEYS


def let_in(team, *names):
    return [team.send(name, "GET", "/requests").status_code == 200 for name in names]


def test_a_reload_revokes_and_adds_keys_and_drops_no_reply(team):
    reply, feed = team.endless("bob", "goes-on"), team.stream("bob", "GET", "/slots/live")
    next(reply)
    team.reload(KEYS.replace("bob", "dan"), "secret-of-new # carol\n")
    assert let_in(team, "bob", "old", "ann", "dan", "new") == [False, False, True, True, True]
    list(feed)
    written = team.live()[0]["generated_tokens"]
    assert all("error" not in next(reply) for _ in range(written + 10))


def test_a_new_secret_keeps_what_the_name_had(team):
    team.complete("bob", "r" * 100)
    team.reload(KEYS.replace("secret-of-bob", "secret-of-rotated"))
    assert team.complete("rotated", "r" * 100).json()["timings"]["cache_n"] == 99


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


def test_a_setting_that_needs_a_restart_is_pointed_out(team):
    assert "need a restart" not in team.reload()
    assert "need a restart" in team.reload("ctx-checkpoints = 3\n" + KEYS)
