"""One visit in Firefox. The other tests use Chromium."""

import os
import shutil

import pytest

from tests.operations.page.browsing import configure, expect, switch_to
from tests.support import echo, projector

pytestmark = pytest.mark.slow

REPLY = "<think>\nHm.\n</think>\n\n```python\nimport os\n```\n\n|a|\n|-|\n|$x^2$|\n\n"
CALL = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'


@pytest.fixture(scope="module")
def browser(driver, tmp_path_factory):
    path = shutil.which("firefox") or shutil.which("firefox-esr")
    if path is None:
        pytest.skip("Firefox is not on PATH")
    environment = {"HOME": str(tmp_path_factory.mktemp("home")), "PATH": os.defpath, "LANG": "C.UTF-8"}
    # This channel drives an ordinary Firefox, in place of Playwright's own build.
    with driver.firefox.launch(channel="moz-firefox", executable_path=path, env=environment) as browser:
        yield browser


def say(page, text):
    expect(page.locator("#send")).to_have_text("Send")
    page.locator("#message").fill(text)
    page.locator("#send").click()


def test_a_conversation_in_firefox(able, visit, tmp_path):
    page = visit(able)
    configure(page, {"Offer a clock tool": True})
    (tmp_path / "picture").write_bytes(projector.picture("seen"))
    page.locator("#files").set_input_files(tmp_path / "picture")
    expect(page.locator("#attachments img")).to_have_count(1)
    say(page, echo.cue(REPLY + CALL))
    expect(page.locator(".reply").nth(1)).to_contain_text("cached")
    expect(page.locator("#send")).to_have_text("Send")
    page.reload()
    reply = page.locator(".reply").first
    expect(reply.locator("summary")).to_have_text("Reasoning")
    expect(reply.locator(".hljs-keyword")).to_have_text("import")
    expect(reply.locator("td msup")).to_be_visible()
    expect(reply.locator(".call")).to_contain_text("get_time{}→")
    expect(page.locator(".question img")).to_have_count(1)
    switch_to(page, "Watch")
    expect(page.locator("#recent tr").first).to_contain_text("web page")


def test_a_reply_streams_on_through_a_reload_in_firefox(server, visit):
    page = visit(server)
    say(page, "on and\n\n" * 200)
    paragraphs = page.locator(".reply .markdown p")
    expect(paragraphs.first).to_be_attached()
    page.reload()
    expect(paragraphs.first).to_be_attached()
    expect(paragraphs.nth(paragraphs.count() + 100)).to_be_attached()
    page.locator("#send").click()
    expect(page.locator(".ending")).to_contain_text("Stopped.")
