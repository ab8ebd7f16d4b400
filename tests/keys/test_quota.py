import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.keys.quota import Quotas
from api.keys.quota_headers import quota_headers
from runtime.errors import RateLimited
from runtime.settings.keys import Key
from tests.keys.conftest import KEYS

HELLO = [{"role": "user", "content": "hello"}]


def quotas(per_minute):
    made = Quotas()
    made.load([Key(name="ann", tokens_per_minute=per_minute)], now=0)
    return made


def wait(quotas, now):
    try:
        quotas.check("ann", now)
    except RateLimited as refusal:
        return refusal.seconds
    return 0


def test_retry_after_is_the_first_whole_second_that_is_let_in():
    spent = quotas(600)
    spent.spend("ann", 900, now=0)
    assert (wait(spent, 0), wait(spent, 30), wait(spent, 31)) == (31, 1, 0)


@given(st.lists(st.tuples(st.floats(0, 200), st.integers(0, 2000))))
def test_a_key_gets_no_more_than_its_rate_one_minutes_burst_and_one_request(arrivals):
    limited, now, served = quotas(600), 0, []
    for pause, tokens in arrivals:
        now += pause
        if not wait(limited, now):
            limited.spend("ann", tokens, now)
            served.append((now, tokens))
    for first, (began, _) in enumerate(served):
        assert sum(tokens for _, tokens in served[first:-1]) <= 600 + 10 * (served[-1][0] - began)


@pytest.mark.parametrize(("limit", "level"), [(600, -300), (1000, 100), (100, -800)])
def test_a_reload_forgives_nothing(limit, level):
    spent = quotas(600)
    spent.spend("ann", 900, now=0)
    spent.load([Key(name="ann", tokens_per_minute=limit)], now=0)
    assert spent.bucket("ann", 0).level == level


def test_the_reset_header_says_when_the_quota_is_whole():
    spent = quotas(600)
    spent.spend("ann", 900, now=0)
    assert list(quota_headers(spent.allowance("ann", 0), "/v1/responses").values()) == ["600", "0", "1m30s"]


def test_a_days_tokens_come_back_at_midnight_and_the_tighter_quota_is_shown():
    clock = [10 * 86400 - 3700]
    spent = Quotas(calendar=lambda: clock[0])
    spent.spend("ann", 700, now=0)
    spent.load([Key(name="ann", tokens_per_minute=600, tokens_per_day=1000)], now=0)
    assert list(quota_headers(spent.allowance("ann", 0), "/v1/responses").values()) == ["1000", "300", "1h1m40s"]
    spent.spend("ann", 900, now=0)
    assert (wait(spent, 0), wait(spent, 100)) == (3700, 3700)
    clock[0] += 3700
    spent.spend("ann", -500, now=3700)
    assert spent.allowance("ann", 3700)[:3] == (600, "minute", 600)
    spent.spend("ann", 1000, now=3700)
    assert wait(spent, 3700) == 86400


def limit(team, name, tokens):
    team.reload(KEYS + f'[keys.{name}]\nkey = "secret-of-{name}"\ntokens-per-minute = {tokens}')


def test_a_spent_quota_is_each_sdks_own_error(team):
    limit(team, "poor", 6)
    assert team.complete("poor").json()["tokens_predicted"] == 10
    options = {"api_key": "secret-of-poor", "max_retries": 0}
    with (
        openai.OpenAI(base_url=f"{team.server.url}/v1", **options) as client,
        pytest.raises(openai.RateLimitError) as e,
    ):
        client.chat.completions.create(model="chat", messages=HELLO, stream=True)
    headers = e.value.response.headers
    assert (e.value.code, headers["x-ratelimit-limit-tokens"]) == ("rate_limit_exceeded", "6")
    assert 0 < int(headers["retry-after"]) <= 1050
    with (
        anthropic.Anthropic(base_url=team.server.url, **options) as client,
        pytest.raises(anthropic.RateLimitError) as e,
    ):
        client.messages.create(model="other", messages=HELLO, max_tokens=1)
    assert e.value.body["error"]["type"] == "rate_limit_error"
    assert e.value.response.headers["anthropic-ratelimit-tokens-remaining"] == "0"
    assert [slot["model"] for slot in team.get("root", "/slots")] == ["chat"] * 3
    assert team.send("poor", "POST", "/tokenize", model="chat", content="free").status_code == 200
    assert 'key_rate_limited_total{key="poor",model="chat"} 1' in team.send("poor", "GET", "/metrics").text
    assert team.complete("bob").status_code == 200


def test_cached_tokens_cost_nothing(team):
    limit(team, "agent", 1500)
    assert [team.complete("agent", "c" * 1000).status_code for _ in range(5)] == [200] * 5


def test_a_reply_is_charged_as_it_is_written_and_never_cut(team):
    limit(team, "long", 300)
    events = team.endless("long", "l")
    assert all("error" not in next(events) for _ in range(400))
    assert team.complete("long").status_code == 429


def test_a_prompt_counts_from_its_arrival_and_is_given_back_if_it_never_ran(team):
    team.reload(KEYS + '[keys.q]\nkey = "secret-of-q"\ntokens-per-minute = 2000')
    team.complete("q")
    engine = team.server.engines()[0]
    engine.suspend()
    try:
        team.endless("q", "q" * 100)
        assert team.complete("q").status_code == 429
        cancelled = team.send("q", "DELETE", f"/requests/{'q' * 100}")
    finally:
        engine.resume()
    assert int(cancelled.headers["x-ratelimit-remaining-tokens"]) >= 2000 - 110
