"""Keys, proxies, many tabs, and a server that goes away."""

import pytest

from tests.operations.page.browsing import cancel, expect, send
from tests.operations.page.proxy import proxying
from tests.support import echo

pytestmark = pytest.mark.slow


def test_the_page_asks_for_a_key_and_notices_a_dead_server(serve, echo_model, visit):
    server = serve("-m", echo_model, "-c", 4096, "--api-key", "sesame", "--no-usage")
    page = visit(server)
    for key, reason in (("wrong", "needs one"), ("sesame", "refused")):
        expect(page.get_by_role("dialog")).to_contain_text(reason)
        page.keyboard.type(key)
        page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("Live")
    page.reload()
    send(page, echo.cue("let in"))
    expect(page.locator(".reply")).to_contain_text("let in")
    expect(page.locator("#usage-card")).to_have_attribute("hidden", "")
    server.process.kill()
    expect(page.locator("#connection")).to_have_text("Reconnecting")


def test_a_shutdown_is_shown_until_the_last_request_has_ended(serve, echo_model, visit):
    server = serve("-m", echo_model, "-c", 4096, "--context-shift", "--drain-timeout", 600)
    page = visit(server)
    send(page, "on and " * 200)
    expect(page.locator("#slots")).to_contain_text("web page")
    server.process.terminate()
    expect(page.locator("#connection")).to_have_text("Shutting down")
    page.keyboard.press("Escape")
    expect(page.locator("#connection")).to_have_text("Stopped")
    expect(page.locator("#recent tr")).to_contain_text(["web pagecancelled"])


def test_more_tabs_than_a_browser_has_connections_all_work(server, visit, occupy):
    occupy(server, "watched")
    tabs = [visit(server) for _ in range(7)]
    for tab in tabs:
        expect(tab.locator("#slots")).to_contain_text("watched")
    cancel(tabs[0].locator("#slots > li", has_text="watched"))
    for tab in tabs[1:]:
        expect(tab.locator("#recent tr").first).to_contain_text("watchedcancelled")
    for tab in tabs[1:]:
        tab.close()
    send(tabs[0], echo.cue("alone"))
    expect(tabs[0].locator("#recent tr").first).to_contain_text("web pagedone")


def test_the_page_works_under_a_proxys_prefix(server, visit, occupy):
    occupy(server, "proxied")
    with proxying(server, "/team/llm/") as proxy:
        page = visit(proxy)
        cancel(page.locator("#slots > li", has_text="proxied"))
        send(page, echo.cue("from afar"))
        expect(page.locator(".reply")).to_contain_text("from afar")
        expect(page.locator("#usage")).to_contain_text("unnamed")
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")
