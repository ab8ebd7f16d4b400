"""The web page in Chromium, against real servers."""

import shutil

import pytest

from tests.support.server import PATIENCE

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE * 1000 / 2)
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Open a server's page in a new tab. A script error, a breach of the content policy or another host fails."""
    context, problems = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(PATIENCE * 1000 / 2)

    def visit(server, key=None):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        # The browser logs every refused or broken connection, and tests cause those on purpose.
        page.on("console", lambda line: "Failed to load resource" in line.text or problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((server.url, "data:")) or problems.append(sent.url))
        page.goto(server.url)
        if key:
            page.get_by_role("dialog").get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
        return page

    yield visit
    context.close()
    assert problems == []
