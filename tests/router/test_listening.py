"""Where and how the server answers: a Unix socket, a prefix, CORS and the log's file. One server has them all."""

import socket
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.router.support import refusal
from tests.support.server import serving, wait_for

PAGE = "https://chat.example.com"


@pytest.fixture(scope="module")
def folder():
    # The path of a socket has about 100 bytes at most.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="module", params=["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def client(request, folder):
    path = folder / "llm.sock"
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(path))
    flags = ["--host", path, "--api-prefix", "/team/llm/", "--log-file", folder / "log", "--loop", request.param]
    flags += ["--cors-origins", PAGE, "--cors-methods", "GET,POST", "--cors-headers", "X-A", "--no-cors-credentials"]
    # Should a download be allowed after all, it finds nothing on loopback.
    env = {"MODEL_ENDPOINT": "http://127.0.0.1:9"}
    with (
        serving(folder, "--models-dir", folder, *flags, wait=False, env=env) as server,
        httpx.Client(transport=httpx.HTTPTransport(uds=str(path)), base_url="http://localhost") as client,
    ):
        wait_for(lambda: "listening" in server.log() or server.process.poll(), "the socket")
        assert server.process.poll() is None, server.log()
        yield client
    assert not path.exists()


def test_every_route_is_under_the_prefix(client):
    assert client.get("/team/llm/health").json() == {"status": "ok"}
    assert client.get("/team/llm", follow_redirects=True).url.path == "/team/llm/"
    assert client.get("/team/llm/ui/main.js").status_code == 200
    assert client.post("/team/llm/v1/messages", json={}).json()["type"] == "error"
    for outside in "/health", "/team/llmx/health", "/a/team/llm/health":
        assert refusal(client.get(outside)) == (404, "Not Found: this server's routes are under /team/llm/")


def test_the_cors_flags_shape_a_preflight(client):
    headers = client.options(
        "/team/llm/props", headers={"Origin": PAGE, "Access-Control-Request-Headers": "X-B"}
    ).headers
    allowed = {name.removeprefix("access-control-allow-"): headers[name] for name in headers if "-allow-" in name}
    assert allowed == {"origin": PAGE, "methods": "GET, POST", "headers": "X-A"}


def test_the_log_file_can_be_rotated(client, folder):
    assert "listening" in (folder / "log").rename(folder / "log.1").read_text()
    client.get("/team/llm/absent")
    assert "route=/absent" in (folder / "log").read_text()


def test_a_server_without_keys_downloads_nothing_unasked(client):
    status, message = refusal(client.post("/team/llm/models", json={"model": "acme/tiny"}))
    assert status == 403
    assert "has no API keys" in message
