"""Asking and being answered in the Chat view."""

import re

import pytest

from tests.operations.page.browsing import ENDLESS, cancel, configure, converse, expect, posted, send, switch_to
from tests.support import echo
from tests.support.server import wait_for

pytestmark = pytest.mark.slow

CALL = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'


def test_the_chat_shows_reasoning_and_tool_calls(able, visit):
    page = visit(able)
    configure(page, {"Offer a clock tool": True})
    send(page, echo.cue(f"<think>\nI need the *time*.\n</think>\n\n{CALL}"))
    reply = page.locator(".reply").first
    expect(reply.locator(".call")).to_contain_text("get_time{}→")
    reply.get_by_text("Reasoning").click()
    expect(reply.locator("details em")).to_have_text("time")
    expect(reply).not_to_contain_text("<")
    expect(page.locator(".reply").nth(1)).to_contain_text("cached")
    _, called, result, *_ = send(page, echo.cue("thanks"))
    assert called["reasoning_content"].strip() == "I need the *time*."
    assert result["tool_call_id"] == called["tool_calls"][0]["id"]


def test_a_call_that_the_length_limit_cuts_is_not_run(able, visit):
    page = visit(able)
    configure(page, {"Offer a clock tool": True})
    send(page, echo.cue("<think>\n" + "hm " * 41 + f"\n</think>\n\n{CALL}"))
    expect(page.locator(".ending")).to_contain_text("a limit on its length")
    expect(page.locator(".call")).to_contain_text("not run")
    assert "tool_calls" not in send(page, echo.cue("next"))[1]
    expect(page.locator(".reply").last).to_contain_text("next")


def test_settings_reach_the_request_and_stay_with_their_conversation(able, visit):
    page = visit(able)
    configure(page, {"System prompt": "Be brief.", "Temperature": 0, "Top K": 7, "Thinking": "high"})
    page.reload()
    page.locator("#message").fill(echo.cue("set"))
    body = posted(page, page.locator("#send").click)
    assert body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (body["temperature"], body["top_k"], body["reasoning_effort"]) == (0, 7, "high")
    assert "top_p" not in body
    expect(page.locator(".reply")).to_contain_text("set")

    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#settings-summary")).to_have_text("")
    configure(page, {"Min P": 0.2, "Start new chats with these": True})
    converse(page, "second")
    page.get_by_role("link", name="set").click()
    expect(page.locator("#settings-summary")).to_have_text("system prompt · thinking high · temperature 0 · top_k 7")
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#settings-summary")).to_have_text("min_p 0.2")
    page.get_by_role("button", name="Settings").click()
    expect(page.get_by_label("Top P")).to_have_attribute("placeholder", "0.95")


def test_editing_and_asking_again_keep_the_earlier_versions(server, visit):
    page = visit(server)
    converse(page, "first")
    converse(page, "follow-up")
    page.locator(".question").first.get_by_role("button", name="Edit").click()
    page.get_by_label("Edited message").fill(echo.cue("edited"))
    body = posted(page, lambda: page.keyboard.press("Enter"))
    assert body["messages"] == [{"role": "user", "content": echo.cue("edited")}]
    texts = page.locator(".reply > .markdown")
    expect(texts).to_have_text(["edited"])

    assert posted(page, page.get_by_role("button", name="Ask again").click)["messages"] == body["messages"]
    expect(page.locator(".versions:visible")).to_have_text(["2 / 2", "2 / 2"])
    page.reload()
    back = page.locator(".question").first.get_by_role("button", name="Previous version")
    back.click()
    expect(texts).to_have_text(["first", "follow-up"])
    expect(back).to_be_focused()
    assert len(send(page, echo.cue("third"))) == 5


@pytest.mark.parametrize("script", ["The quick brown fox jumps.", "<think>The quick brown fox</think>jumps."])
def test_a_reply_that_was_cut_goes_on_where_it_ended(able, visit, script):
    page = visit(able)
    configure(page, {"Longest reply": 15})
    reply = converse(page, script)
    configure(page, {"Longest reply": ""})
    page.get_by_role("button", name="Continue").click()
    expect(reply.locator("> .markdown")).to_contain_text("jumps.")
    expect(reply.locator(".ending")).to_be_hidden()
    _, said, _ = send(page, echo.cue("next"))
    assert f"{said.get('reasoning_content', '')} {said['content']}".strip() == "The quick brown fox jumps."


def test_a_refused_message_is_explained_in_view_and_kept(server, visit):
    page = visit(server)
    converse(page, "a line\n" * 80)
    send(page, "long " * 2000)
    problem = page.locator("#chat-problem")
    expect(problem).to_contain_text("exceeds the available context size")
    expect(problem).to_contain_text("Start a new chat, or write less.")
    expect(problem).to_be_in_viewport(ratio=1)
    expect(page.locator("#message")).to_have_value("long " * 2000)

    page.route("**/v1/chat/completions", lambda route: route.abort(), times=1)
    send(page, echo.cue("still here"))
    expect(problem).to_have_text("The server cannot be reached. Try again in a moment.")
    page.keyboard.press("Enter")
    expect(page.locator(".reply").last).to_contain_text("still here")
    expect(page.locator(".said")).to_have_count(2)
    expect(problem).to_be_hidden()


def test_a_turn_that_was_cancelled_in_its_slot_stays_in_the_conversation(server, visit):
    page = visit(server)
    configure(page, {"Longest reply": 10**9})
    send(page, ENDLESS)
    expect(page.locator(".reply")).to_contain_text("on and")
    switch_to(page, "Watch")
    cancel(page.locator("#slots > li", has_text="web page"))
    switch_to(page, "Chat")
    expect(page.locator(".ending .failed")).to_have_text("The request was cancelled.")
    expect(page.locator(".ending .failed")).to_be_in_viewport()
    asked, said, _ = send(page, "and then?")
    assert asked["content"] == ENDLESS
    assert "on and on and" in said["content"]


def test_a_double_click_sends_once_and_escape_then_stops(server, visit):
    page = visit(server)
    page.locator("#message").fill(ENDLESS)
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".reply")).to_contain_text("on and")
    expect(page.locator("#send")).to_have_text("Stop")
    page.keyboard.press("Escape")
    expect(page.locator(".ending")).to_contain_text("Stopped.")
    wait_for(lambda: not server.get("/requests")["running"], "the server to stop too")


def test_a_message_that_waits_says_why_and_leaves_no_turn_if_it_is_stopped(server, visit, occupy):
    for name in ("one", "two"):
        occupy(server, name, user="web page")
    page = visit(server)
    send(page, "too soon")
    expect(page.locator(".progress")).to_contain_text("Waiting for a slot")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#message")).to_have_value("too soon")
    expect(page.locator("#transcript")).to_be_empty()
    wait_for(lambda: not server.get("/requests")["queued"], "the server to drop it")


def test_a_long_prompt_shows_its_progress(serve, echo_model, visit):
    page = visit(serve("-m", echo_model, "-c", 131072))
    send(page, "word " * 25_000)
    progress = re.compile(r"Reading the prompt · [1-9]\d?% of 125,0\d\d tokens · about .* left")
    expect(page.locator(".progress")).to_have_text(progress)
    page.keyboard.press("Escape")


def test_a_full_context_is_named_with_the_way_out(serve, echo_model, visit):
    page = visit(serve("-m", echo_model, "-c", 2048, "--no-slots"))
    converse(page, "short")
    expect(page.locator("#context")).to_have_text("1,036 of 2,048 tokens")
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#context")).to_be_hidden()
    send(page, ENDLESS)
    expect(page.locator(".ending")).to_contain_text("the context is full")
    expect(page.locator("#context")).to_have_text("2,048 of 2,048 tokens")
    expect(page.get_by_role("button", name="Continue")).to_be_hidden()
    send(page, echo.cue("afresh"))
    expect(page.locator("#chat-problem")).to_contain_text("Start a new chat")


@pytest.mark.parametrize("width", [340, 390, 1100, 1920])
def test_both_views_are_a_click_away_and_the_message_box_grows(server, visit, width):
    page = visit(server)
    page.set_viewport_size({"width": width, "height": 700})
    converse(page, "```\n" + "wide " * 60 + "\n```\n\n|a|b|\n|-|-|\n|" + "x" * 200 + "|y|\n\n" + "z" * 200)
    box = page.locator("#message")
    low = box.bounding_box()["height"]
    box.fill("line\n" * 5)
    assert box.bounding_box()["height"] > 4 * low / 1.5
    box.fill("line\n" * 40)
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)
    assert page.locator("#transcript").bounding_box()["width"] >= min(width - 20, 780)
    assert page.locator("html, #scroller").evaluate_all("nodes => nodes.every(n => n.scrollWidth <= n.clientWidth)")

    address = page.url
    switch_to(page, "Watch")
    assert page.url.endswith("#/watch")
    expect(page.locator("#summary")).to_be_in_viewport()
    page.go_back()
    expect(box).to_be_in_viewport()
    assert page.url == address


def test_a_reader_who_scrolls_up_is_left_there(server, visit):
    page = visit(server)
    send(page, "a line\n\n" * 200)
    expect(page.locator(".reply p").nth(100)).to_be_attached()
    scroller = page.locator("#scroller")
    scroller.hover()
    page.mouse.wheel(0, -(10**7))
    expect(page.locator(".question")).to_be_in_viewport()
    expect(page.locator(".reply p").nth(page.locator(".reply p").count() + 100)).to_be_attached()
    expect(page.locator(".question")).to_be_in_viewport()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Go to the end").click()
    expect(page.locator(".ending")).to_be_in_viewport()


def test_the_keys_that_end_an_input_methods_word_neither_send_nor_stop(server, visit):
    page = visit(server)
    message = page.locator("#message")
    # Safari ends the composition before it reports the key, and marks that only with the code 229.
    marks = [{"isComposing": True}, {"keyCode": 229}]
    message.fill("にほん")
    for mark in marks:
        message.dispatch_event("keydown", {"key": "Enter", **mark})
    expect(message).to_have_value("にほん")
    send(page, ENDLESS)
    expect(page.locator(".reply")).to_contain_text("on and")
    for mark in marks:
        message.dispatch_event("keydown", {"key": "Escape", **mark})
    page.reload()
    expect(page.locator("#send")).to_have_text("Stop")
