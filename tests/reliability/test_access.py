import re
import shutil
import socket
import ssl

import httpx
import pytest
from quart import Quart

from api.app import ROUTES
from api.http.access import host_allowed, is_loopback, origin_allowed
from runtime.settings.schema import HttpSettings
from tests.reliability.dialects import CHAT, DIALECTS
from tests.reliability.saboteur import restarts
from tests.reliability.wire import write_certificate
from tests.support.server import PATIENCE, serving, wait_for

KEY, FILED_KEY = "key-from-the-flag", "clé-from-the-file"
FOREIGN = "https://foreign.example"
REBOUND = {"Host": "rebound.example:8080"}
BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"}
LINK = BROWSER | {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
PICTURE = BROWSER | {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "keys").write_text(f"# one key a line\n{FILED_KEY}\n", encoding="utf-8")
    flags = "--api-key", KEY, "--api-key-file", folder / "keys", "--metrics", "-c", 4096
    with serving(folder, "-m", echo_model, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def keyless(tmp_path_factory, echo_model):
    """It offers the models a and b, and has loaded neither."""
    folder = tmp_path_factory.mktemp("keyless")
    (models := folder / "models").mkdir()
    for name in "ab":
        (models / f"{name}.gguf").write_bytes(echo_model.read_bytes())
    flags = "--models-dir", models, "--metrics", "-c", 4096, "--allowed-hosts", "LLM.example.com:443,*.gpus.example"
    with serving(folder, *flags) as server:
        yield server


def every_route():
    app = Quart("routes", static_folder=None)
    for module in ROUTES:
        app.register_blueprint(module.blueprint)
    return [(method, re.sub("<.*?>", "0", rule.rule)) for rule in app.url_map.iter_rules() for method in rule.methods]


def status_of(server, method, path, headers):
    """Some routes never end, so the body is not read."""
    with server.http.stream(method, path, headers=headers) as response:
        return response.status_code


def state_of(server, model):
    return next(entry["status"]["value"] for entry in server.get("/models")["data"] if entry["id"] == model)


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


def test_a_keyless_server_refuses_a_foreign_name_on_every_route(keyless):
    assert {status_of(keyless, method, path, REBOUND) for method, path in every_route()} == {403}
    message = keyless.http.get("/props", headers=REBOUND).json()["error"]["message"]
    assert "rebound.example" in message
    assert "--allowed-hosts" in message


@pytest.mark.parametrize("host", ["llm.example.com", "one.gpus.example:8081", "host.docker.internal:8080", "slotwise"])
def test_proxies_and_containers_reach_a_keyless_server(keyless, host):
    headers = {"Host": host, "Origin": f"https://{host}"}
    reply = keyless.http.post(CHAT.path, json=CHAT.asking("yes", model="a"), headers=headers)
    assert CHAT.whole_text(reply.json()) == "yes"


@pytest.mark.parametrize(
    "headers",
    [
        LINK,
        PICTURE,
        PICTURE | {"Sec-Fetch-Site": "same-site"},
        BROWSER | {"Sec-Fetch-Site": "none", "Sec-Purpose": "prefetch"},
        # Over plain HTTP to another machine, a browser sends no Sec-Fetch headers, and a page can hide its Referer.
        BROWSER | {"Host": "192.0.2.5:8080", "Referer": f"{FOREIGN}/"},
        BROWSER | {"Host": "192.0.2.5:8080"},
    ],
)
def test_another_sites_link_picture_or_script_loads_nothing(keyless, headers):
    for method, path in every_route():
        if method in ("GET", "HEAD"):
            status_of(keyless, method, f"{path}?model=b&autoload=1", headers)
    assert state_of(keyless, "b") == "unloaded"
    assert status_of(keyless, "GET", "/models?reload=1", headers) == 403


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/", LINK),
        ("/metrics", BROWSER),
        ("/props?model=a", {}),
        ("/props?model=a", {"User-Agent": "Mozilla/5.0 (Windows NT 10.0) WindowsPowerShell/5.1"}),
        ("/props?model=a", BROWSER | {"Sec-Fetch-Site": "none", "Sec-Fetch-Mode": "navigate"}),
        ("/props?model=a", BROWSER | {"Host": "192.0.2.5:8080", "Referer": "http://192.0.2.5:8080/"}),
        ("/props?model=a", BROWSER | {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost:5173"}),
        ("/props?model=a", BROWSER | {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "cors"}),
    ],
)
def test_the_users_own_browser_scripts_and_apps_are_served(keyless, path, headers):
    assert status_of(keyless, "GET", path, headers) == 200


@pytest.mark.parametrize("headers", [REBOUND, {"Origin": FOREIGN}, PICTURE])
def test_a_foreign_page_needs_the_key_to_list_the_models(keyed, headers):
    for path in ("/models", "/v1/models"):
        assert status_of(keyed, "GET", path, headers) == 401
        assert status_of(keyed, "GET", path, headers | bearer(KEY)) == 200


def test_a_keyed_server_answers_probes_and_shows_its_page_under_any_name(keyed):
    for path in ("/health", "/", "/ui/main.js"):
        assert status_of(keyed, "GET", path, REBOUND) == 200


@pytest.mark.parametrize(
    ("host", "settings", "allowed"),
    [
        ("", {}, True),
        ("192.0.2.5:8080", {}, True),
        ("[2001:db8::1]:8080", {}, True),
        ("LocalHost.:8080", {}, True),
        ("slotwise.default.svc.cluster.local", {}, True),
        (socket.gethostname(), {}, True),
        ("rebound.example", {"host": "0.0.0.0"}, False),
        ("rebound.example.", {}, False),
        ("127.0.0.1.example", {}, False),
        ("localhost.example", {}, False),
        ("notlocal.examplelocal", {}, False),
        ("gpu.example:8080", {"host": "::1, gpu.example"}, True),
        ("llm.example", {"cors_origins": ("https://llm.example:8443",)}, True),
        ("rebound.example", {"cors_origins": ("https://llm.example", "null")}, False),
        ("rebound.example", {"cors_origins": ("*",)}, True),
        ("evilgpus.example", {"allowed_hosts": ("*.gpus.example",)}, False),
        ("rebound.example", {"allowed_hosts": ("*",)}, True),
    ],
)
def test_which_names_a_keyless_server_answers_to(host, settings, allowed):
    assert host_allowed(host, HttpSettings(**settings)) is allowed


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
    cert, key = write_certificate(tmp_path)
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
