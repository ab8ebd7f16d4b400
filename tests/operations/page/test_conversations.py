"""Conversations that last: through reloads, in several tabs, and as files."""

import json
from pathlib import Path

import pytest

from tests.operations.page.browsing import ENDLESS, converse, expect, export_all, import_file, send
from tests.support import echo
from tests.support.server import wait_for

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[2] / "released" / "conversations-1.json"
STORED = """async kind => {
    const { createStore, keys } = await import("./ui/vendor/idb-keyval.js");
    const { name } = (await indexedDB.databases()).find(({ name }) => name.endsWith(kind));
    return (await keys(createStore(name, kind))).length;
}"""
FULL_WHEN_TOLD = """
    const { put } = IDBObjectStore.prototype;
    IDBObjectStore.prototype.put = function (...given) {
        if (window.full) throw new DOMException("", "QuotaExceededError");
        return put.apply(this, given);
    };
"""
# What a tab saves when it wakes from sleep with a part of a reply, and finds that its stream has expired.
SAVE_A_PART = """async () => {
    const { conversations, save } = await import("./ui/chat/store.js");
    const [conversation] = conversations.values();
    const part = { ...conversation.messages[conversation.leaf], text: "the wh", ending: "failed" };
    await save(conversation, { messages: { [part.id]: part } });
}"""


def start_chat(page, script):
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#welcome")).to_be_visible()
    return converse(page, script)


def row(page, title):
    found = page.locator("#conversations li", has_text=title)
    found.hover()
    return found


def wait_for_growth(page):
    text = page.locator(".reply > .markdown")
    length = len(text.text_content())
    wait_for(lambda: len(text.text_content()) > length + 100, "more of the reply", every=0.1)


def test_conversations_are_listed_searched_and_renamed(server, visit):
    page = visit(server)
    start_chat(page, "about otters")
    converse(page, "They live in Malmö")
    start_chat(page, "about beavers")
    row(page, "otters").get_by_role("button", name="Rename").click()
    page.keyboard.type("<b>Rivers</b>\n")
    # A read waits for the write, which a reload in the same millisecond would abort.
    assert page.evaluate(STORED, "conversations") == 2
    page.reload()
    titles = page.locator("#conversations a")
    expect(titles).to_contain_text(["about beavers", "<b>Rivers</b>"])
    expect(page.locator(".reply")).to_contain_text("about beavers")
    page.get_by_label("Search conversations").fill("MALMÖ otters")
    expect(titles).to_have_text(["<b>Rivers</b>"])
    titles.click()
    expect(page.locator(".reply > .markdown")).to_have_text(["about otters", "They live in Malmö"])


def test_a_deletion_can_be_undone_for_a_while_and_then_leaves_nothing(server, visit):
    page = visit(server)
    page.locator("#files").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"private"})
    expect(page.locator("#attachments li")).to_have_count(1)
    converse(page, "doomed")
    page.locator("#message").fill("its draft")
    row(page, "doomed").get_by_role("button", name="Delete").click()
    expect(page.locator("#welcome")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Undo deleting doomed").click()
    page.keyboard.press("Enter")
    expect(page.locator(".reply")).to_contain_text("doomed")

    row(page, "doomed").get_by_role("button", name="Delete").click()
    assert [page.evaluate(STORED, kind) for kind in ("conversations", "files")] == [1, 1]
    page.clock.set_system_time(page.evaluate("Date.now() / 1000") + 600)
    page.reload()
    expect(page.locator("#no-conversations")).to_have_text("No conversations yet.")
    assert [page.evaluate(STORED, kind) for kind in ("conversations", "files")] == [0, 0]
    assert "its draft" not in page.evaluate("JSON.stringify(localStorage)")


def test_each_conversation_has_a_draft_that_survives_a_reload(server, visit):
    page = visit(server)
    converse(page, "begun")
    page.locator("#message").fill("for the old one")
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#message")).to_have_value("")
    page.locator("#files").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"words"})
    expect(page.locator("#attachments")).to_contain_text("a.txt")
    page.keyboard.type("for the new one")
    page.reload()
    expect(page.locator("#message")).to_have_value("for the new one")
    expect(page.locator("#attachments")).to_contain_text("a.txt")
    page.get_by_role("link", name="begun").click()
    expect(page.locator("#message")).to_have_value("for the old one")


def test_a_reply_streams_on_exactly_through_a_reload_another_chat_and_a_closed_tab(server, visit):
    page = visit(server)
    send(page, "".join(f"{number} " for number in range(400)))
    wait_for_growth(page)
    [before] = server.get("/requests")["running"]
    page.reload()
    wait_for_growth(page)
    start_chat(page, "meanwhile")
    other = visit(server)
    other.get_by_role("link", name="0 1 2 3").click()
    wait_for_growth(other)
    page.close()
    for _ in range(2):
        wait_for_growth(other)
    assert [request["job"] for request in server.get("/requests")["running"]] == [before["job"]]
    other.get_by_role("button", name="Stop").click()
    expect(other.locator(".ending")).to_be_visible()
    replies = [message for each in export_all(other)["conversations"] for message in each["messages"].values()]
    text = max((message["text"] for message in replies if message["role"] == "assistant"), key=len)
    assert "398 399" in text[: echo.DISTANCE]
    assert text[echo.DISTANCE :] == text[: -echo.DISTANCE]


def test_a_reply_whose_stream_has_expired_keeps_what_was_seen(server, visit):
    page = visit(server)
    send(page, ENDLESS)
    other = visit(server)
    other.get_by_role("link", name="on and").click()
    expect(other.locator(".reply")).to_contain_text("on and")
    address = other.url
    other.close()
    page.goto(f"{server.url}/ui/icon.svg")
    [request] = server.get("/requests")["running"]
    server.http.delete("/v1/stream", params={"conv_id": request["id"]})
    page.goto(address)
    expect(page.locator(".ending")).to_contain_text("the server no longer has the rest")
    expect(page.locator(".reply")).to_contain_text("on and")
    expect(page.get_by_role("button", name="Continue")).to_be_visible()


def test_two_tabs_do_not_undo_each_others_changes(server, visit):
    writer, renamer = visit(server), visit(server)
    send(writer, ENDLESS)
    row(renamer, "on and").get_by_role("button", name="Rename").click()
    renamer.keyboard.type("Renamed\n")
    wait_for_growth(writer)
    writer.keyboard.press("Escape")
    renamer.get_by_role("link", name="Renamed").click()
    expect(renamer.locator(".ending")).to_contain_text("Stopped.")
    writer.reload()
    expect(writer.locator("#conversations a")).to_have_text(["Renamed"])


def test_conversations_are_exported_as_markdown_and_as_json(server, visit):
    page = visit(server)
    import_file(page, b"\xef\xbb\xbf" + RELEASED.read_bytes())
    page.get_by_role("link", name="Otters").click()
    expect(page.locator(".reply > .markdown")).to_have_text(["Otters swim."])
    expect(page.locator(".versions:visible")).to_have_text("2 / 2")
    assert export_all(page) == json.loads(RELEASED.read_text())
    with page.expect_download() as download:
        row(page, "Otters").get_by_role("button", name="Export as Markdown").click()
    assert download.value.suggested_filename == "Otters.md"
    assert download.value.path().read_text().endswith("\n\nOtters **swim**.\n")

    converse(page, "newer than the file")
    import_file(page, RELEASED.read_bytes())
    page.reload()
    expect(page.locator("#conversations li")).to_have_count(1)
    expect(page.locator(".reply").last).to_contain_text("newer than the file")


def test_a_file_that_cannot_be_imported_is_explained(server, visit):
    page = visit(server)
    good = json.loads(RELEASED.read_text())
    circular = json.loads(RELEASED.read_text())
    for message in circular["conversations"][0]["messages"].values():
        message["parent"] = message["id"]
    cases = {"is not JSON": b"{", "Export all": b"[]"}
    cases["later version"] = json.dumps(good | {"version": 2}).encode()
    cases["is damaged"] = json.dumps(circular).encode()
    for cause, content in cases.items():
        import_file(page, content)
        expect(page.locator("#notice")).to_contain_text(cause)
    for damage in ({"settings": "none"}, {"leaf": "missing"}, {"updated": None}):
        page.get_by_role("button", name="Dismiss").click()
        import_file(page, json.dumps(good | {"conversations": [good["conversations"][0] | damage]}).encode())
        expect(page.get_by_role("alert").filter(has_text="is damaged")).to_be_visible()
    expect(page.locator("#conversations li")).to_have_count(0)


def test_a_browser_that_stores_nothing_says_so_and_still_chats(server, context, visit):
    context.add_init_script("IDBObjectStore.prototype.put = () => { throw new DOMException('', 'QuotaExceededError') }")
    page = visit(server)
    expect(converse(page, "unsaved")).to_contain_text("unsaved")
    expect(page.locator("#notice")).to_contain_text("its storage is full")


def test_on_a_phone_the_list_is_a_drawer_that_the_keyboard_can_work(server, visit):
    page = visit(server)
    page.set_viewport_size({"width": 390, "height": 700})
    start_chat(page, "older")
    start_chat(page, "newer")
    expect(page.locator("#sidebar")).to_be_hidden()
    page.get_by_role("button", name="Conversations").press("Enter")
    for key in ["Tab"] * 4 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#sidebar")).to_be_hidden()
    expect(page.locator(".reply")).to_contain_text("older")


def test_what_a_full_storage_refused_is_stored_once_there_is_room(server, context, visit):
    context.add_init_script(FULL_WHEN_TOLD)
    context.clock.install()
    page = visit(server)
    converse(page, "before")
    page.evaluate("window.full = true")
    page.locator("#files").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"words"})
    expect(page.locator("#attachments li")).to_have_count(1)
    converse(page, "meanwhile")
    import_file(page, RELEASED.read_bytes())
    expect(page.locator("#notice")).to_contain_text("0 of 1")
    page.evaluate("window.full = false")
    converse(page, "after")
    page.clock.fast_forward("01:00")
    wait_for(lambda: [page.evaluate(STORED, kind) for kind in ("conversations", "files")] == [2, 2], every=0.1)
    page.reload()
    expect(page.locator(".reply > .markdown")).to_have_text(["before", "meanwhile", "after"])


def test_a_conversation_that_went_on_in_another_browser_shows_what_was_added(server, visit):
    page = visit(server)
    import_file(page, RELEASED.read_bytes())
    page.get_by_role("link", name="Otters").click()
    later = json.loads(RELEASED.read_text())
    [conversation] = later["conversations"]
    reply = conversation["messages"][conversation["leaf"]]
    reply["text"] += " And dive."
    question = {"id": "z", "parent": reply["id"], "role": "user", "text": "Why?", "attachments": []}
    conversation["messages"]["z"] = question
    conversation |= {"leaf": "z", "updated": conversation["updated"] + 1}
    for content in (json.dumps(later).encode(), RELEASED.read_bytes()):
        page.get_by_role("button", name="Dismiss").click()
        import_file(page, content)
        expect(page.locator("#notice")).to_be_visible()
        expect(page.locator(".reply > .markdown")).to_have_text(["Otters swim. And dive."])
        expect(page.locator(".said").last).to_have_text("Why?")


def test_a_tab_that_was_cut_off_does_not_shorten_a_reply_that_another_has_read(server, visit):
    page, other = visit(server), visit(server)
    converse(page, "the whole reply")
    other.get_by_role("link", name="the whole").click()
    expect(other.locator(".reply > .markdown")).to_have_text("the whole reply")
    page.evaluate(SAVE_A_PART)
    for tab in (page, other):
        tab.reload()
        expect(tab.locator(".reply > .markdown")).to_have_text("the whole reply")
