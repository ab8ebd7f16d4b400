"""The chat pane."""

import re

import pytest

from tests.operations.page.browsing import cancel, expect, send
from tests.support import echo, projector
from tests.support.server import serving

pytestmark = pytest.mark.slow

THINKING = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
CALL = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'
ENDLESS = "on and " * 200
HAND_OVER = """(target, [kind, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, {type}));
    const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
    target.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options));
}"""


@pytest.fixture(scope="module")
def able(tmp_path_factory, echo_model):
    """A model that reasons, calls tools and sees."""
    folder = tmp_path_factory.mktemp("able")
    (folder / "chat.jinja").write_text(echo.CHATML.replace("{{ m.content }}", THINKING + "{{ m.content }}"))
    projector.write(str(folder / "mmproj.gguf"))
    files = "-m", echo_model, "--mmproj", folder / "mmproj.gguf", "--chat-template-file", folder / "chat.jinja"
    with serving(folder, *files, "-c", 16384, "-n", 200, "--tool-syntax", "hermes", "--max-body-size", "1M") as server:
        yield server


def hand_over(page, kind, name, data, media_type="image/png"):
    page.get_by_label("Message").evaluate(HAND_OVER, [kind, name, media_type, list(data)])


def test_the_chat_shows_reasoning_and_tool_calls(able, visit):
    page = visit(able)
    page.get_by_label("Offer a clock tool").check()
    send(page, echo.cue(f"<think>\nI need the time.\n</think>\n\n{CALL}"))
    reply = page.locator(".reply").first
    expect(reply.locator("details")).to_contain_text("I need the time.")
    expect(reply.locator(".call")).to_contain_text("get_time{}→")
    expect(reply).not_to_contain_text("<")
    expect(page.locator(".reply").nth(1)).to_contain_text("cached")
    _, called, result, *_ = send(page, echo.cue("thanks"))
    assert called["reasoning_content"].strip() == "I need the time."
    assert result["tool_call_id"] == called["tool_calls"][0]["id"]


def test_a_call_that_the_length_limit_cuts_is_not_run(able, visit):
    page = visit(able)
    page.get_by_label("Offer a clock tool").check()
    send(page, echo.cue("<think>\n" + "hm " * 41 + f"\n</think>\n\n{CALL}"))
    expect(page.locator(".reply .failed")).to_contain_text("limit on a reply's length")
    expect(page.locator(".call")).to_contain_text("not run")
    assert "tool_calls" not in send(page, echo.cue("next"))[1]
    expect(page.locator(".reply").last).to_contain_text("next")


def test_a_refused_message_is_explained_in_view_and_kept(server, visit):
    page = visit(server)
    send(page, echo.cue("a line\n" * 80))
    expect(page.locator(".reply")).to_contain_text("cached")
    send(page, "long " * 2000)
    problem = page.locator("#chat-problem")
    expect(problem).to_contain_text("exceeds the available context size")
    expect(problem).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Message")).to_have_value("long " * 2000)

    page.route("**/v1/chat/completions", lambda route: route.abort(), times=1)
    send(page, echo.cue("still here"))
    expect(problem).to_contain_text("The server cannot be reached.")
    page.keyboard.press("Enter")
    expect(page.locator(".reply").last).to_contain_text("still here")
    expect(page.locator(".said")).to_have_count(2)
    expect(problem).to_be_hidden()


def test_a_turn_that_was_cancelled_in_its_slot_stays_in_the_conversation(server, visit):
    page = visit(server)
    send(page, ENDLESS)
    expect(page.locator(".reply")).to_contain_text("on and")
    cancel(page.locator("#slots > li", has_text="web page"))
    expect(page.locator(".reply .failed")).to_have_text("The request was cancelled.")
    expect(page.locator(".reply .failed")).to_be_in_viewport()
    shown = page.locator(".reply > p").first.text_content()
    assert [message["content"] for message in send(page, "and then?")] == [ENDLESS, shown, "and then?"]


def test_a_double_click_sends_once_and_escape_then_stops(server, visit):
    page = visit(server)
    page.get_by_label("Message").fill(ENDLESS)
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".reply")).to_contain_text("on and")
    expect(page.locator("#send")).to_have_text("Stop")
    page.keyboard.press("Escape")
    expect(page.locator(".reply .failed")).to_have_text("Stopped.")


def test_a_message_that_is_stopped_before_its_reply_leaves_no_turn(server, visit):
    page = visit(server)
    page.route("**/v1/chat/completions", lambda route: None)
    send(page, "too soon")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_label("Message")).to_have_value("too soon")
    expect(page.locator("#transcript")).to_be_empty()


def test_a_full_context_is_named_with_the_way_out(serve, echo_model, visit):
    page = visit(serve("-m", echo_model, "-c", 2048, "--no-slots"))
    expect(page.locator("#notice")).to_contain_text("--no-slots")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#notice")).to_be_hidden()
    send(page, ENDLESS)
    expect(page.locator(".reply .failed")).to_contain_text("the context is full")
    send(page, echo.cue("afresh"))
    expect(page.locator("#chat-problem")).to_contain_text("Start a new chat")
    page.get_by_role("button", name="New chat").click()
    page.keyboard.press("Enter")
    expect(page.locator(".reply")).to_have_text(re.compile("afresh"))


def test_pictures_are_chosen_pasted_and_dropped(able, visit):
    page = visit(able)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add a picture").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": projector.picture("chosen, ")})
    for count, (kind, text) in enumerate([("paste", "pasted, "), ("drop", "wrong, "), ("drop", "dropped.")], 1):
        expect(page.locator("#pictures img")).to_have_count(count)
        hand_over(page, kind, f"{text[0]}.png", projector.picture(text))
    expect(page.locator("#pictures img")).to_have_count(4)
    page.get_by_role("button", name="Remove w.png").click()
    send(page, echo.END + "_" * 980)
    expect(page.locator(".reply")).to_contain_text(re.compile(r"chosen, \s*pasted, \s*dropped\."))
    expect(page.locator(".said img")).to_have_count(3)
    expect(page.locator("#pictures img")).to_have_count(0)


def test_a_file_that_cannot_be_sent_is_explained(able, server, visit):
    page = visit(able)
    expect(page.locator("#attach")).to_be_visible()
    for name, media_type in (("notes.txt", "text/plain"), ("broken.png", "image/png")):
        hand_over(page, "drop", name, b"words", media_type)
        expect(page.locator("#chat-problem")).to_contain_text(f"{name} cannot be read")
    huge = projector.picture("huge") + bytes(8 * 2**20)
    page.locator("#files").set_input_files({"name": "huge.png", "mimeType": "image/png", "buffer": huge})
    expect(page.locator("#pictures img")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator("#chat-problem")).to_contain_text("--max-body-size")
    expect(page.locator("#pictures img")).to_have_count(1)

    page = visit(server)
    hand_over(page, "paste", "a.png", projector.picture("unseen"))
    expect(page.locator("#chat-problem")).to_have_text("This model does not take pictures.")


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
