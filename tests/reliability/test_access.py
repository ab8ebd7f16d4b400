import shutil
import ssl
import subprocess

import httpx
import pytest

from api.access import is_loopback, origin_allowed
from runtime.settings.schema import HttpSettings
from tests.reliability.dialects import CHAT, DIALECTS
from tests.reliability.saboteur import restarts
from tests.support.server import PATIENCE, serving, wait_for

KEY, FILED_KEY = "key-from-the-flag", "clé-from-the-file"
FOREIGN = "https://foreign.example"


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "keys").write_text(f"# one key a line\n{FILED_KEY}\n", encoding="utf-8")
    flags = "--api-key", KEY, "--api-key-file", folder / "keys", "--metrics", "-c", 4096
    with serving(folder, "-m", echo_model, *flags) as server:
        yield server


def bearer(key):
    return {"Authorization": f"Bearer {key}".encode()}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (bearer(KEY), 200),
        (bearer(FILED_KEY), 200),
        ({"x-api-key": KEY}, 200),
        (bearer("a proxy's own") | {"x-api-key": KEY}, 200),
        ({}, 401),
        ({"x-api-key": ""}, 401),
        ({"Authorization": f"Basic {KEY}"}, 401),
        (bearer(KEY[:-1]), 401),
        (bearer(KEY + "x"), 401),
        (bearer("# one key a line"), 401),
    ],
)
def test_only_a_whole_key_opens(keyed, headers, status):
    assert keyed.http.post(CHAT.path, json=CHAT.asking("ok"), headers=headers).status_code == status


def test_a_key_guards_everything_but_health_models_and_the_page(keyed):
    for path in ("/health", "/v1/health", "/models", "/v1/models", "/", "/ui/main.js"):
        assert keyed.http.get(path).status_code == 200, path
    for path in ("/props", "/slots", "/slots/0", "/slots/live", "/requests", "/metrics", "/nowhere"):
        assert keyed.http.get(path).status_code == 401, path
    for path in (*(dialect.path for dialect in DIALECTS), "/v1/embeddings", "/tokenize", "/slots/0?action=erase"):
        assert keyed.http.post(path, json={}).status_code == 401, path
    assert keyed.http.delete("/requests/any").status_code == 401
    for path in ("/ui/%2e%2e/props", "/ui/..%2faccess.py"):
        assert keyed.http.get(path).status_code == 404, path


def test_one_key_cannot_learn_of_anothers_prompts_from_the_cache(keyed):
    def cached(key):
        reply = keyed.http.post(CHAT.path, json=CHAT.asking("a private prompt"), headers=bearer(key)).json()
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    cached(KEY)
    assert cached(FILED_KEY) < 20 < cached(KEY)


@pytest.mark.restarts(1)
def test_no_key_and_no_text_reaches_the_log_even_in_a_crash(keyed):
    keyed.engines()[0].kill()
    for key in (KEY, FILED_KEY, "a-mistyped-key"):
        keyed.http.post(CHAT.path, json=CHAT.asking("confidential"), headers=bearer(key))
    keyed.http.post(CHAT.path, json=CHAT.asking("confidential", temperature="confidential"), headers=bearer(KEY))
    assert restarts(keyed) == 1
    assert [word for word in (KEY, "from-the-file", "a-mistyped-key", "confidential") if word in keyed.log()] == []


def test_a_preflight_needs_no_key_and_a_page_can_read_a_401(keyed):
    asking = {"Origin": FOREIGN, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    answer = keyed.http.options(CHAT.path, headers=asking)
    assert answer.status_code == 200
    assert answer.headers["Access-Control-Allow-Origin"] == FOREIGN
    assert answer.headers["Access-Control-Allow-Headers"] == "x-api-key"
    refusal = keyed.http.post(CHAT.path, headers={"Origin": FOREIGN})
    assert (refusal.status_code, refusal.headers["Access-Control-Allow-Origin"]) == (401, FOREIGN)


def test_a_foreign_page_cannot_drive_a_keyless_server_even_without_a_preflight(echo_server):
    headers = {"Origin": FOREIGN, "Content-Type": "text/plain"}
    refusal = echo_server.http.post(CHAT.path, json=CHAT.asking("no"), headers=headers)
    assert refusal.status_code == 403
    assert "Access-Control-Allow-Origin" not in refusal.headers


def test_a_proxy_may_call_a_keyless_server_by_any_name(echo_server):
    reply = echo_server.http.post(CHAT.path, json=CHAT.asking("yes"), headers={"Host": "llm.example.com"})
    assert CHAT.whole_text(reply.json()) == "yes"


@pytest.mark.parametrize(
    ("origin", "host", "settings", "allowed"),
    [
        ("http://localhost:5173", "127.0.0.1:8080", {}, True),
        ("http://[::1]:3000", "127.0.0.1:8080", {}, True),
        ("vscode-webview://abc", "127.0.0.1:8080", {}, True),
        ("chrome-extension://abc", "127.0.0.1:8080", {}, True),
        ("http://192.0.2.5:8080", "192.0.2.5:8080", {}, True),
        ("http://gpubox:8080", "gpubox:8080", {}, True),
        ("http://gpubox.local:8080", "gpubox.local:8080", {}, True),
        ("http://192.0.2.9", "192.0.2.5:8080", {}, False),
        ("http://rebound.example:8080", "rebound.example:8080", {}, False),
        ("http://localhost.example", "127.0.0.1:8080", {}, False),
        ("http://127.0.0.1.example", "127.0.0.1:8080", {}, False),
        ("http://rebound.example:8080", "rebound.example:8080", {"cors_origins": ("localhost",)}, False),
        ("http://localhost:5173", "localhost:8080", {"cors_origins": ("localhost",)}, False),
        ("http://localhost:8080", "localhost:8080", {"cors_origins": ("localhost",)}, True),
        ("null", "127.0.0.1:8080", {}, False),
        ("http://[", "127.0.0.1:8080", {}, False),
        (FOREIGN, "127.0.0.1:8080", {"cors_origins": ("*",)}, True),
        (FOREIGN, "127.0.0.1:8080", {"cors_origins": (FOREIGN,)}, True),
        (FOREIGN, "127.0.0.1:8080", {"api_key": (KEY,)}, True),
        (FOREIGN, "llm.example", {"api_key": (KEY,), "cors_origins": ("https://app.example",)}, False),
        ("https://llm.example", "llm.example", {"api_key": (KEY,), "cors_origins": ("https://app.example",)}, True),
    ],
)
def test_which_pages_may_call(origin, host, settings, allowed):
    assert origin_allowed(origin, host, HttpSettings(**settings), keyed="api_key" in settings) is allowed


def test_a_wildcard_address_is_beyond_loopback():
    assert [host for host in ("0.0.0.0", "::", "192.0.2.5", "127.0.0.1", "::1") if is_loopback(host)] == [
        "127.0.0.1",
        "::1",
    ]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_streams_and_plain_http_gets_nothing(serve, echo_model, tmp_path, loop):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    flags = "--ssl-cert-file", cert, "--ssl-key-file", key, "--loop", loop, "-c", 4096
    server = serve("-m", echo_model, *flags, wait=False)
    plain, trust = server.http, ssl.create_default_context(cafile=cert)
    url = server.url.replace("http:", "https:")
    with httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=PATIENCE) as server.http:
        wait_for(server.healthy)
        with pytest.raises(httpx.TransportError):
            plain.get("/health")
        assert CHAT.text(CHAT.stream(server, "in private")) == "in private"
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0
    assert "Traceback" not in server.log()
