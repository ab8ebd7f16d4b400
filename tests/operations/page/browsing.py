"""What a person does on the page."""

import json

import pytest

from tests.support import echo

expect = pytest.importorskip("playwright.sync_api").expect

ENDLESS = "on and " * 200


def posted(page, action):
    """Return the body that the page posts when `action` is called."""
    with page.expect_request("**/v1/chat/completions") as request:
        action()
    return request.value.post_data_json


def send(page, text):
    """Return the messages that the page posts."""
    expect(page.locator("#send")).to_have_text("Send")
    page.locator("#message").fill(text)
    return posted(page, lambda: page.keyboard.press("Enter"))["messages"]


def converse(page, script):
    """Have the echo model say `script`, and return the reply once it is whole."""
    send(page, echo.cue(script))
    expect(page.locator("#transcript")).to_have_attribute("aria-busy", "false")
    return page.locator(".reply").last


def configure(page, settings):
    """`settings` has the values by their fields' labels."""
    page.get_by_role("button", name="Settings").click()
    for label, value in settings.items():
        field = page.get_by_role("dialog").get_by_label(label)
        if value is True:
            field.check()
        elif label == "Thinking":
            field.select_option(value)
        else:
            field.fill(str(value))
    page.get_by_role("button", name="Save").click()


def switch_to(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def enter_key(page, key):
    """The page loads afresh with a key that the server takes."""
    page.get_by_role("dialog").get_by_label("API key").fill(key)
    with page.expect_event("load"):
        page.keyboard.press("Enter")


def export_all(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export all").click()
    return json.loads(download.value.path().read_text())


def import_file(page, content):
    page.locator("#import-file").set_input_files({"name": "old.json", "mimeType": "text/plain", "buffer": content})


def cancel(row):
    row.get_by_role("button", name="Cancel").click()
    row.page.get_by_role("button", name="Cancel it").click()
    expect(row.page.get_by_role("dialog")).to_be_hidden()


def cut_off(page, selector):
    """The texts under `selector` that are clipped, or reach past the side of their card."""
    return page.locator(selector).evaluate_all(
        """roots => roots.flatMap(root => [root, ...root.querySelectorAll("*")]).filter(node =>
            node.scrollWidth > node.clientWidth + 1
            || node.getBoundingClientRect().right > node.closest(".card, main").getBoundingClientRect().right
        ).map(node => node.textContent)"""
    )
