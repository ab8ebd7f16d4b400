"""Default limits, expiry and the guest."""

import signal
from datetime import UTC, datetime

import pytest

from api.cli import main
from api.keys.keyring import Keyring
from runtime.errors import StartupError
from tests.keys.conftest import KEYS
from tests.settings.support import refusal, settings
from tests.support.server import wait_for

ANN = '[keys.ann]\nkey = "a"\n'
GUEST = '[guest]\nnetworks = ["127.0.0.0/8"]\nmax-tokens = 3\nmodels = ["chat"]\n'


@pytest.fixture
def flags(tmp_path):
    def flags(text):
        (tmp_path / "config.toml").write_text(text)
        return f"--config {tmp_path / 'config.toml'} --data-dir {tmp_path}"

    return flags


def test_defaults_hold_for_every_key_that_does_not_say_otherwise(flags):
    defaults = '[key-defaults]\ntokens-per-day = "5k"\nmax-running = 2\nmodels = ["chat"]\n'
    own = '[keys.bob]\nkey = "b"\ntokens-per-day = "unlimited"\nmax-running = 7\nmodels = "*"\n'
    keys = settings(flags(ANN + own + defaults + '[guest]\nnetworks = "::1"\nmax-running = 1')).keys
    limits = [(key.tokens_per_day, key.max_running, key.models, key.admin) for key in keys]
    assert limits == [(5120, 2, ("chat",), False), (0, 7, None, False), (5120, 1, ("chat",), False)]


@pytest.mark.parametrize("given", ["2027-03-31", '"2027-03-31"', "2027-04-01T02:00:00+02:00", '"2027-04-01 00:00Z"'])
def test_a_day_of_expiry_is_the_last_valid_one(flags, given):
    assert settings(flags(f"{ANN}expires = {given}")).keys[0].expires == datetime(2027, 4, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ANN + "expires = 2027-03-31T18:00:00", "with its zone"),
        (ANN + 'expires = "03/04/2027"', "such as 2027-03-31"),
        (ANN + "expires = 9999-12-31", "such as 2027-03-31"),
        (ANN + "[key-defaults]\nadmin = true", "is for a [keys.NAME] table"),
        ("[key-defaults]\nmax-running = 1", "the server has neither"),
        ("[guest]", "say where guests may call from"),
        ("guest = true", "write it as a table"),
        ('[guest]\nnetworks = ["192.168.1.7/24"]', "such as 192.168.1.0/24"),
        ('[guest]\nnetworks = ["::1"]\nadmin = true', "is for a [keys.NAME] table"),
    ],
)
def test_a_mistake_is_named(flags, text, cause):
    assert cause in refusal(flags(text))


def test_a_daily_quota_needs_the_usage_counts(flags):
    with pytest.raises(StartupError, match="remove --no-usage"):
        Keyring(settings(flags(ANN + "tokens-per-day = 5") + " --no-usage"), {})


def test_the_defaults_hold_for_keys_without_a_name_which_share_one_quota(team):
    team.reload(KEYS + '[key-defaults]\nmax-tokens = 3\nmodels = ["talk"]\n')
    assert team.complete("old").json()["tokens_predicted"] == 3
    assert team.complete("old", model="other").status_code == 404
    team.reload(KEYS + "[key-defaults]\ntokens-per-day = 1\n", "secret-of-old\nsecret-of-older\n")
    refused = team.complete("older")
    assert (refused.status_code, refused.headers["x-ratelimit-limit-tokens"]) == (429, "1")
    assert "the keys without a name together have 1 tokens per day" in refused.text
    for outsider in team.server.http.get("/health"), team.complete("nobody"):
        assert "x-ratelimit-limit-tokens" not in outsider.headers
    assert "[key-defaults] names the model chit" in team.reload(KEYS + '[key-defaults]\nmodels = ["chit"]\n')


def test_a_key_that_has_expired_is_told_so_and_a_new_secret_renews_it(team, capsys):
    team.reload(KEYS.replace("[keys.bob]", "[keys.bob]\nexpires = 2001-01-31"))
    refused = team.complete("bob")
    assert (refused.status_code, "expired at 2001-02-01 00:00 UTC" in refused.text) == (401, True)
    assert main(["keys", "rotate", "bob", "--expires", "30d", "--config", str(team.folder / "config.toml")]) == 0
    team.server.process.send_signal(signal.SIGHUP)
    headers = {"X-Api-Key": capsys.readouterr().out.strip()}
    wait_for(lambda: team.server.http.get("/requests", headers=headers).is_success)


def test_a_new_teammate_joins_while_others_are_generating(team, capsys):
    replies = [team.endless(name, name) for name in ("ann", "bob")]
    assert main(["keys", "add", "dan", "--max-tokens", "4", "--config", str(team.folder / "config.toml")]) == 0
    team.server.process.send_signal(signal.SIGHUP)
    headers = {"X-Api-Key": capsys.readouterr().out.strip()}
    wait_for(lambda: team.server.http.get("/requests", headers=headers).is_success)
    body = {"model": "chat", "prompt": "p" * 100, "ignore_eos": True}
    assert team.server.http.post("/completion", json=body, headers=headers).json()["tokens_predicted"] == 4
    written = max(request["generated_tokens"] for request in team.live())
    assert all("error" not in next(reply) for reply in replies for _ in range(written + 10))


def chat_as_guest(team, **headers):
    body = {"model": "chat", "messages": [{"role": "user", "content": "x" * 1100}], "stream": False}
    return team.server.http.post(
        "/api/chat", json=body, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )


def test_a_guest_needs_no_key_and_has_limits_of_its_own(team):
    http = team.server.http
    assert chat_as_guest(team).status_code == 401
    team.reload(KEYS + GUEST)
    assert chat_as_guest(team).json()["eval_count"] == 3
    assert http.post("/completion", json={"model": "other", "prompt": "Hi"}).status_code == 404
    assert http.post("/models/unload", json={"model": "chat"}).status_code == 403
    team.complete("bob")
    assert {row["key"] for row in http.get("/usage").json()["data"]} == {"(guest)"}
    team.reload(KEYS + GUEST.replace("127.0.0.0/8", "192.0.2.0/24"))
    assert [chat_as_guest(team, **sent).status_code for sent in ({}, {"X_Forwarded_For": "192.0.2.1"})] == [401, 401]


def test_a_wrong_key_a_foreign_page_and_a_proxys_client_are_no_guests(team):
    team.reload(KEYS + GUEST)
    assert chat_as_guest(team, X_Forwarded_For="127.0.0.2", Origin="http://localhost:3000").status_code == 200
    for headers in (
        {"Authorization": "Bearer mistyped"},
        {"Authorization": "Bearer (guest)"},
        {"Origin": "https://example.com"},
        {"Host": "rebound.example.com"},
        {"X_Forwarded_For": "127.0.0.1, 192.0.2.1"},
        {"X_Real_IP": "192.0.2.1"},
        {"Forwarded": 'for="[2001:db8::1]";proto=https'},
    ):
        assert chat_as_guest(team, **headers).status_code == 401, headers
