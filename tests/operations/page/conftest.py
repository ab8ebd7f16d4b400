"""The web page in a browser, against real servers."""

import contextlib
import os
import shutil

import httpx
import pytest

from tests.support import echo, projector
from tests.support.server import PATIENCE, Server, serving

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# A name that is not loopback's. Browsers keep some of their functions from a page that it serves over plain HTTP.
OTHER_MACHINE = "gpu-1"
THINKING = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"


@pytest.fixture(scope="package")
def driver():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE * 1000 / 2)
    with playwright.sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="module")
def browser(driver, tmp_path_factory):
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    flags = [*FLAGS, f"--host-resolver-rules=MAP {OTHER_MACHINE} 127.0.0.1"]
    environment = {"HOME": str(tmp_path_factory.mktemp("home")), "PATH": os.defpath, "LANG": "C.UTF-8"}
    with driver.chromium.launch(executable_path=path, args=flags, env=environment) as browser:
        yield browser


@pytest.fixture
def context(browser):
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(PATIENCE * 1000 / 2)
        yield context


def cancel_replies(server):
    """The page's replies go on without it, and many a test's would never end."""
    if not isinstance(server, Server) or server.http.is_closed:
        return
    with contextlib.suppress(httpx.TransportError):
        for request in server.http.get("/requests").json().get("running", []):
            if request["user"] == "web page":
                server.http.delete(f"/requests/{request['id']}")


@pytest.fixture
def visit(context):
    """Open a server's page in a new tab. A script error, a breach of the content policy or another host fails."""
    from tests.operations.page.browsing import enter_key

    problems, servers = [], []

    def note(line):
        # The browser logs every refused or broken connection, and tests cause those on purpose.
        if line.type in ("error", "warning") and "Failed to load resource" not in line.text:
            problems.append(line.text)

    def visit(server, key=None, view="chat"):
        servers.append(server)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", note)
        page.on("request", lambda sent: sent.url.startswith((server.url, "data:")) or problems.append(sent.url))
        page.goto(f"{server.url}#/{view}")
        if key:
            enter_key(page, key)
        page.wait_for_selector("main:visible, dialog[open]")
        return page

    yield visit
    context.close()
    for server in servers:
        cancel_replies(server)
    assert problems == []


@pytest.fixture
def watch(visit):
    return lambda server, key=None: visit(server, key, view="watch")


@pytest.fixture(scope="package")
def able(tmp_path_factory, echo_model):
    """A model that reasons, calls tools and sees."""
    folder = tmp_path_factory.mktemp("able")
    (folder / "chat.jinja").write_text(echo.CHATML.replace("{{ m.content }}", THINKING + "{{ m.content }}"))
    projector.write(str(folder / "mmproj.gguf"))
    files = "-m", echo_model, "--mmproj", folder / "mmproj.gguf", "--chat-template-file", folder / "chat.jinja"
    with serving(folder, *files, "-c", 16384, "-n", 200, "--tool-syntax", "hermes", "--max-body-size", "4M") as server:
        yield server
