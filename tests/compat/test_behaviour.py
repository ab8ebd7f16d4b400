"""What clients of llama-server rely on, beyond the dialects' own specifications."""

import pytest

from tests.support.echo import cue
from tests.support.server import serving

FOREIGN = "https://foreign.example"


@pytest.fixture(scope="module")
def own_page_only(tmp_path_factory, echo_model):
    with serving(tmp_path_factory.mktemp("own"), "-m", echo_model, "-c", 512, "--cors-origins", "localhost") as server:
        yield server


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/props", {}, 200),
        ("/props", {"Host": "[::1]:1", "Origin": "http://[::1]:1"}, 200),
        ("/props", {"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ("/props", {"Origin": "vscode-webview://abc"}, 403),
        ("/props", {"Host": "rebound.example:1", "Sec-Fetch-Site": "same-origin"}, 403),
        ("/props", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
    ],
)
def test_cors_origins_localhost_admits_only_the_servers_own_page(own_page_only, path, headers, status):
    assert own_page_only.http.get(path, headers=headers).status_code == status


def test_a_foreign_pages_preflight_is_answered_without_permission(echo_server):
    response = echo_server.http.options("/completion", headers={"Origin": FOREIGN})
    assert response.status_code == 200
    assert "Access-Control-Allow-Origin" not in response.headers


def test_headers_have_llama_servers_spelling(echo_server):
    names = {name for name, _ in echo_server.http.get("/metrics").headers.raw}
    assert {b"Content-Type", b"Process-Start-Time-Unix"} <= names


@pytest.mark.parametrize("count", [1, 9])
def test_the_speed_of_generation_leaves_out_the_first_token(echo_server, count):
    timings = echo_server.post("/completion", prompt=cue("x" * 20, 0), n_predict=count)["timings"]
    assert timings["predicted_n"] == count
    assert timings["predicted_per_second"] * timings["predicted_ms"] / 1000 == pytest.approx(count - 1)


def test_progress_carries_timings_on_request(echo_server):
    asked = {"prompt": cue("x", 0), "cache_prompt": False, "return_progress": True, "timings_per_token": True}
    with echo_server.stream("/completion", **asked) as events:
        progress = [event for event in events if "prompt_progress" in event]
    assert progress[0]["timings"]["prompt_ms"] == 0
    assert [event["timings"]["prompt_n"] for event in progress] == [e["prompt_progress"]["processed"] for e in progress]


def test_ignore_eos_shows_as_a_ban_and_cannot_go_with_a_grammar(echo_server):
    asked = {"prompt": "a", "n_predict": 1, "ignore_eos": True}
    [ban] = echo_server.post("/completion", **asked)["generation_settings"]["logit_bias"]
    assert ban["bias"] is None
    assert echo_server.post("/detokenize", tokens=[ban["token"]])["content"] == "<|im_end|>"
    refusal = echo_server.http.post("/completion", json=asked | {"grammar": 'root ::= "a"'})
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "ignore_eos")


@pytest.mark.parametrize(("schema", "opening"), [({"properties": {"a": {}}}, "{"), ({"items": {}}, "[")])
def test_a_schemas_keywords_imply_its_type(echo_server, schema, opening):
    reply = echo_server.post("/completion", prompt=cue('"text"', 0), json_schema=schema, n_predict=2)
    assert reply["content"].startswith(opening)


def test_drafts_are_counted(echo_server):
    echo_server.post("/completion", prompt=cue("abcdefgh" * 40, 0))
    lines = dict(line.rsplit(" ", 1) for line in echo_server.http.get("/metrics").text.splitlines())
    drafts, tokens = (float(lines[f"llamacpp:spec_decode_num_{name}_total"]) for name in ("drafts", "draft_tokens"))
    assert 0 < drafts < tokens
