"""What a person does on the page."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def send(page, text):
    """Return the messages that the page posts."""
    expect(page.locator("#send")).to_have_text("Send")
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/v1/chat/completions") as posted:
        page.keyboard.press("Enter")
    return posted.value.post_data_json["messages"]


def cancel(row):
    row.get_by_role("button", name="Cancel").click()
    row.page.get_by_role("button", name="Cancel it").click()
    expect(row.page.get_by_role("dialog")).to_be_hidden()


def cut_off(page, selector):
    """The texts under `selector` that are clipped, or reach past the side of their card."""
    return page.locator(selector).evaluate_all(
        """roots => roots.flatMap(root => [root, ...root.querySelectorAll("*")]).filter(node =>
            node.scrollWidth > node.clientWidth + 1
            || node.getBoundingClientRect().right > node.closest(".card").getBoundingClientRect().right
        ).map(node => node.textContent)"""
    )
