"""The web page in Chromium, against real servers."""

import shutil

import pytest

from tests.support import echo
from tests.support.server import PATIENCE

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=PATIENCE * 1000 / 4)

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
THINKING = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Open a server's page. A script error, a breach of the content policy or another host fails the test."""
    pages, problems = [], []

    def visit(server, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: is_expected(line.text) or problems.append(line.text))
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
        page.goto(server.url)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert problems == []


def is_expected(message):
    """The browser logs every refused or broken connection, and tests cause those on purpose."""
    return any(words in message for words in ("Failed to load resource", "Failed to fetch", "network error"))


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_slots_and_queue_are_live_and_can_be_cancelled_by_keyboard(server, visit, occupy):
    page = visit(server)
    expect(page.locator("#slots > li")).to_have_count(2)
    for user in ("alpha", "beta"):
        occupy(server, f"page/{user}", user=user)
    occupy(server, "page-gamma", state="queued", user="gamma")
    expect(page.locator("#queue")).to_contain_text("gamma")
    expect(page.locator("#slots > li", has_text="alpha").locator("i.generating").last).to_be_visible()

    button = page.get_by_role("button", name="Cancel the request of alpha")
    button.focus()
    waited = page.locator("#queue .quiet")
    expect(waited).not_to_have_text(waited.inner_text())
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#recent tr").first).to_contain_text("alphacancelled")
    expect(page.locator("#slots")).to_contain_text("gamma")
    expect(page.locator("#queue-note")).to_have_text("Nobody is waiting.")


def test_the_pool_shows_a_shared_prefix_and_the_table_a_miss(server, visit):
    for slot in (0, 1):
        server.post("/completion", prompt="drawn " * 200 + f"{slot}" + echo.cue("x", 0), id_slot=slot)
    page = visit(server)
    expect(page.locator("#prefix-blocks .shared")).to_have_text("1,200 × 2")
    expect(page.locator("#recent tr").first).to_contain_text("differs from the cache at token 1200")


def test_markup_from_users_and_models_stays_text(server, visit):
    server.post("/v1/chat/completions", messages=[{"role": "user", "content": echo.cue("x")}], user=MARKUP)
    page = visit(server)
    expect(page.locator("#recent tr").first).to_contain_text(MARKUP)
    send(page, echo.cue(MARKUP))
    expect(page.locator(".reply")).to_contain_text(MARKUP)
    expect(page.locator(".layout img, #transcript b, #recent b")).to_have_count(0)


def test_the_chat_shows_reasoning_and_tool_calls(serve, echo_model, visit, tmp_path):
    template = tmp_path / "thinking.jinja"
    template.write_text(echo.CHATML.replace("{{ m.content }}", THINKING + "{{ m.content }}"))
    server = serve(
        "-m", echo_model, "-c", 16384, "-n", 200, "--chat-template-file", template, "--tool-syntax", "hermes"
    )
    page = visit(server)
    page.get_by_label("Offer a clock tool").check()
    call = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'
    send(page, echo.cue(f"<think>\nI need the time.\n</think>\n\n{call}"))
    reply = page.locator(".reply").first
    expect(reply.locator("details")).to_contain_text("I need the time.")
    expect(reply.locator(".call")).to_contain_text("get_time{}→")
    expect(page.locator(".reply").nth(1)).to_contain_text("cached")


def test_a_refused_message_is_explained_and_does_not_spoil_the_chat(server, visit):
    page = visit(server)
    send(page, "long " * 2000)
    expect(page.locator(".reply .failed")).to_contain_text("exceeds the available context size")
    send(page, echo.cue("still here"))
    expect(page.locator(".reply").last).to_contain_text("still here")


def test_the_page_asks_for_a_key_and_notices_a_stopped_server(serve, echo_model, visit):
    server = serve("-m", echo_model, "-c", 4096, "--api-key", "sesame")
    page = visit(server)
    for key, reason in (("wrong", "needs one"), ("sesame", "refused")):
        expect(page.get_by_role("dialog")).to_contain_text(reason)
        page.keyboard.type(key)
        page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("Live")
    page.reload()
    send(page, echo.cue("let in"))
    expect(page.locator(".reply")).to_contain_text("let in")
    server.process.terminate()
    expect(page.locator("#connection")).to_have_text("Reconnecting")


def test_the_chat_goes_to_the_chosen_model(serve, echo_models, visit):
    server = serve("--models-dir", echo_models["llama"].parent, "-c", 4096)
    page = visit(server)
    choice = page.locator("#models button", has_text="lfm2")
    choice.click()
    expect(page.locator("#no-slots")).to_contain_text("loads on its first request")
    send(page, echo.cue("hybrid"))
    expect(page.locator("#recent tr")).to_have_count(1)
    expect(choice).to_contain_text("busy")
    assert "lfm2" in server.get("/requests")["recent"][0]["model"]


def test_a_narrow_dark_screen_needs_no_sideways_scrolling(server, visit, occupy):
    occupy(server, "narrow", user="a-name-far-too-long-for-a-phone-" * 2)
    page = visit(server, viewport={"width": 340, "height": 700}, color_scheme="dark")
    expect(page.locator("#slots")).to_contain_text("a-name")
    assert page.locator("html").evaluate("html => html.scrollWidth") == 340
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 21)")
    page.get_by_role("button", name="Use the light theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")
