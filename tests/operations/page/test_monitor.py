"""Watching slots and requests, and cancelling them."""

import pytest

from tests.operations.page.browsing import cancel, cut_off, expect
from tests.support import echo
from tests.support.server import wait_for

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
LONG_NAME = "a-name-far-too-long-for-a-phone-" * 2


def live_ids(server):
    listed = server.get("/requests")
    return sorted(request["id"] for request in listed["running"] + listed["queued"])


def test_slots_and_queue_are_live_and_can_be_cancelled_by_keyboard(server, watch, occupy):
    page = watch(server)
    expect(page.locator("#slots > li")).to_have_count(2)
    occupy(server, "page/alpha", id_slot=0)
    occupy(server, "gamma", state="queued", id_slot=0)
    expect(page.locator("#queue")).to_contain_text("gamma")
    expect(page.locator("#slots > li", has_text="alpha").locator("i.generating").last).to_be_visible()

    button = page.get_by_role("button", name="Cancel the request of page/alpha")
    button.focus()
    waited = page.locator("#queue .quiet")
    expect(waited).not_to_have_text(waited.inner_text())
    expect(button).to_be_focused()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#recent tr").first).to_contain_text("alphacancelled")
    expect(page.locator("#slots")).to_contain_text("gamma")
    expect(page.locator("#queue-note")).to_have_text("Nobody is waiting.")


def test_cancel_never_reaches_the_next_request(server, watch, occupy):
    occupy(server, "holder", id_slot=0)
    for name in ("first", "second"):
        occupy(server, name, state="queued", id_slot=0)
    page = watch(server)
    dialog, confirm = page.get_by_role("dialog"), page.get_by_role("button", name="Cancel it")
    page.get_by_role("button", name="Cancel the request of first").dblclick()
    expect(dialog).to_contain_text("first")
    confirm.dblclick()
    expect(page.locator("#queue li")).to_have_count(1)
    expect(dialog).to_be_hidden()
    assert live_ids(server) == ["holder", "second"]

    page.get_by_role("button", name="Cancel the request of holder").click()
    server.http.delete("/requests/holder")
    expect(page.locator("#slots")).to_contain_text("second")
    confirm.click()
    expect(dialog).to_contain_text("It has already ended.")
    assert live_ids(server) == ["second"]


def test_one_of_several_requests_with_the_same_id_is_cancelled(server, watch, occupy):
    occupy(server, "same", id_slot=0, user="one")
    for user in ("two", "three"):
        occupy(server, "same", state="queued", id_slot=0, user=user)
    page = watch(server)
    expect(page.locator("#queue li")).to_have_count(2)
    cancel(page.locator("#queue li", has_text="two"))
    expect(page.locator("#queue .name")).to_have_text(["three"])
    assert live_ids(server) == ["same", "same"]


@pytest.mark.parametrize("request_id", ["/lead", ".", "..", "a?b#c&d=%2F"])
def test_a_request_is_cancelled_whatever_its_id(server, watch, occupy, request_id):
    occupy(server, request_id, text="odd " * 300, user="odd")
    cancel(watch(server).locator("#slots > li", has_text="odd"))
    wait_for(lambda: not live_ids(server), "the request to end")


def test_a_request_shows_its_time_by_cause(server, watch, occupy):
    occupy(server, "holder", id_slot=0)
    occupy(server, "/patient", state="queued", id_slot=0, max_tokens=5)
    page = watch(server)
    page.get_by_role("button", name="Show the time of /patient by cause").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("so far. Now: waiting for a slot.")
    server.http.delete("/requests/holder")
    expect(dialog).to_contain_text("in all")
    expect(dialog.locator("li", has_text="Waiting for a slot")).to_contain_text("%")
    expect(dialog).to_contain_text("Prefill batches")
    page.keyboard.press("Escape")
    page.locator("#recent").get_by_role("button", name="Show the time of holder by cause").first.click()
    expect(dialog.locator("li", has_text="Generating")).to_be_visible()


def test_a_refused_request_is_listed_with_its_cause(server, watch):
    page = watch(server)
    refused = server.http.post("/v1/chat/completions", json={"messages": [], "temperature": "hot"})
    assert refused.status_code == 400
    expect(page.locator("#recent tr").first).to_contain_text("temperature")
    assert server.http.post("/v1/chat/completions", json={"messages": 5}).status_code == 400
    expect(page.locator("#recent tr").first).to_contain_text("messages")


def test_a_failed_cancel_is_explained_and_can_be_tried_again(server, watch, occupy):
    occupy(server, "stubborn")
    page = watch(server)
    page.route("**/requests?id=stubborn*", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Cancel the request of stubborn").click()
    page.get_by_role("button", name="Cancel it").click()
    expect(page.get_by_role("dialog")).to_contain_text("Could not cancel it. The server cannot be reached.")
    page.get_by_role("button", name="Cancel it").click()
    expect(page.locator("#recent tr").first).to_contain_text("stubborncancelled")
    expect(page.get_by_text("Could not cancel")).to_be_hidden()


def test_every_waiting_request_is_named_in_full_and_can_be_cancelled(server, watch, occupy):
    occupy(server, "holder", id_slot=0)
    names = [f"{LONG_NAME[:60]}-{number:02}" for number in range(35)]
    for name in names:
        occupy(server, name[-2:], state="queued", id_slot=0, user=name)
    page = watch(server)
    expect(page.locator("#queue-note")).to_have_text("35 waiting, 3 of them not shown")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator("#queue .name")).to_have_text(names)
    assert cut_off(page, "#queue") == []
    cancel(page.locator("#queue li").last)
    expect(page.locator("#queue .name")).to_have_text(names[:-1])


def test_the_pool_shows_a_shared_prefix_and_the_table_a_miss(server, watch):
    for slot in (0, 1):
        server.post("/completion", prompt="drawn " * 200 + f"{slot}" + echo.cue("x", 0), id_slot=slot)
    page = watch(server)
    expect(page.locator("#prefix-blocks .shared")).to_have_text("1,200 × 2")
    expect(page.locator("#recent tr").first).to_contain_text("differs from the cache at token 1200")
    server.post("/completion", prompt="named", n_predict=1, user=LONG_NAME)
    expect(page.locator("#recent tr").first).to_contain_text(LONG_NAME)
    for width in (1600, 1280, 1130, 800, 340):
        page.set_viewport_size({"width": width, "height": 720})
        assert cut_off(page, ".scroll") == [], width


def test_the_bytes_that_sharing_saves_are_shown(server, watch):
    for letter in "abcd":
        server.post("/completion", prompt="stored " * 200 + letter * 1500, n_predict=1, id_slot=0)
    expect(watch(server).locator("#stored-once")).to_contain_text("iB in RAM and on disk")


def test_markup_from_users_stays_text(server, watch):
    server.post("/v1/chat/completions", messages=[{"role": "user", "content": echo.cue("x")}], user=MARKUP)
    page = watch(server)
    expect(page.locator("#recent tr").first).to_contain_text(MARKUP)
    expect(page.locator("#watch img, #recent b")).to_have_count(0)


def test_the_median_of_an_even_number_of_values_is_between_the_middle_two(server, watch):
    medians = "import('./ui/watch/summary.js').then(({median}) => [[30, 100], [9, 100, 20], []].map(median))"
    assert watch(server).evaluate(medians) == [65, 20, None]


def test_a_narrow_dark_screen_needs_no_sideways_scrolling(server, watch, occupy):
    occupy(server, "narrow", user=LONG_NAME, id_slot=0)
    occupy(server, "behind", state="queued", user=LONG_NAME, id_slot=0)
    page = watch(server)
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#queue")).to_contain_text(LONG_NAME)
    assert cut_off(page, ".who, #queue") == []
    assert page.locator("html, #watch").evaluate_all("nodes => nodes.map(node => node.scrollWidth)") == [340, 340]
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 21)")
    page.get_by_role("button", name="Use the light theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")
