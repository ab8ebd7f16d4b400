"""Keys, proxies, many tabs, and a server that goes away."""

import pytest

from tests.operations.page.browsing import ENDLESS, cancel, converse, expect, send, switch_to
from tests.operations.page.proxy import proxying
from tests.support import echo
from tests.support.server import free_port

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
    expect(converse(page, "let in")).to_contain_text("let in")
    switch_to(page, "Watch")
    expect(page.locator("#summary")).to_be_visible()
    expect(page.locator("#usage-card")).to_have_attribute("hidden", "")
    server.process.kill()
    expect(page.locator("#connection")).to_have_text("Reconnecting")


def test_a_shutdown_is_shown_until_the_last_request_has_ended(serve, echo_model, visit):
    server = serve("-m", echo_model, "-c", 4096, "--context-shift", "--drain-timeout", 600)
    page = visit(server)
    send(page, ENDLESS)
    switch_to(page, "Watch")
    expect(page.locator("#slots")).to_contain_text("web page")
    server.process.terminate()
    expect(page.locator("#connection")).to_have_text("Shutting down")
    switch_to(page, "Chat")
    page.keyboard.press("Escape")
    switch_to(page, "Watch")
    expect(page.locator("#connection")).to_have_text("Stopped")
    expect(page.locator("#recent tr")).to_contain_text(["web pagecancelled"])


def test_more_tabs_than_a_browser_has_connections_all_work(server, watch, occupy):
    occupy(server, "watched")
    tabs = [watch(server) for _ in range(7)]
    for tab in tabs:
        expect(tab.locator("#slots")).to_contain_text("watched")
    cancel(tabs[0].locator("#slots > li", has_text="watched"))
    for tab in tabs[1:]:
        expect(tab.locator("#recent tr").first).to_contain_text("watchedcancelled")
    for tab in tabs[1:]:
        tab.close()
    switch_to(tabs[0], "Chat")
    send(tabs[0], echo.cue("alone"))
    switch_to(tabs[0], "Watch")
    expect(tabs[0].locator("#recent tr").first).to_contain_text("web pagedone")


def test_the_page_works_under_a_proxys_prefix(server, visit, occupy):
    occupy(server, "proxied")
    with proxying(server, "/team/llm/") as proxy:
        page = visit(proxy)
        expect(converse(page, "from afar")).to_contain_text("from afar")
        switch_to(page, "Watch")
        cancel(page.locator("#slots > li", has_text="proxied"))
        expect(page.locator("#usage")).to_contain_text("unnamed")
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")


@pytest.fixture
def restart(serve, echo_model, monkeypatch):
    """Kill the last server, if there is one, and start another on its port."""
    port, servers = free_port(), []
    monkeypatch.setattr("tests.support.server.free_port", lambda: port)

    def restart(*flags):
        if servers:
            servers[-1].process.kill()
            servers[-1].process.wait()
        servers.append(serve("-m", echo_model, "-c", 4096, "--context-shift", *flags))
        return servers[-1]

    return restart


def test_the_page_follows_a_restart_with_other_flags(restart, watch):
    page = watch(restart("--api-key", "sesame"))
    expect(page.locator("#connection")).to_have_text("Locked")
    restart("--no-slots")
    expect(page.locator("#watch")).to_contain_text("--no-slots")
    expect(page.get_by_role("dialog")).to_be_hidden()
    restart("--no-usage")
    expect(page.locator("#summary")).to_be_visible()
    expect(page.locator("#usage-card")).to_be_hidden()
    restart()
    expect(page.locator("#usage-card")).to_be_visible()


def test_a_dialog_that_outlives_the_server_cancels_nothing_of_the_next(restart, watch, occupy):
    server = restart()
    occupy(server, "same")
    page = watch(server)
    page.get_by_role("button", name="Cancel the request of same").click()
    server = restart()
    occupy(server, "same")
    page.get_by_role("button", name="Cancel it").click()
    expect(page.get_by_role("dialog")).to_contain_text("It has already ended.")
    assert [request["id"] for request in server.get("/requests")["running"]] == ["same"]


def test_a_reply_that_a_restart_cuts_is_kept_and_can_be_continued(restart, visit):
    page = visit(restart())
    send(page, ENDLESS)
    expect(page.locator(".reply .markdown").last).to_contain_text("on and")
    restart()
    expect(page.locator(".ending .failed")).to_be_visible()
    expect(page.locator(".reply .markdown").last).to_contain_text("on and")
    page.get_by_role("button", name="Continue").click()
    expect(page.locator(".ending")).to_be_hidden()
