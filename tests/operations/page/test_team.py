"""The page of a server with named keys."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.keys.conftest import KEYS, team_server
from tests.operations.page.browsing import cancel, converse, enter_key, expect
from tests.support.server import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def one_at_a_time(tmp_path_factory, echo_model):
    with team_server(tmp_path_factory.mktemp("team"), echo_model, "--models-max", 1) as team:
        yield team


@pytest.fixture
def team(one_at_a_time):
    with one_at_a_time.streams:
        yield one_at_a_time
    wait_for(lambda: not one_at_a_time.live(), "an idle server")


def test_an_admin_sees_every_key_and_a_named_key_only_itself(team, watch):
    for name in ("ann", "bob", "bob"):
        team.complete(name, prompt=name * 40)
    next(team.endless("ann", "of-ann"))
    root, bob = watch(team.server, "secret-of-root"), watch(team.server, "secret-of-bob")
    expect(root.locator("#slots .key:visible")).to_have_text("ann")
    expect(root.locator("#recent .key")).to_have_text(["bob", "bob", "ann"])
    expect(root.locator("#usage tr", has_text="bob").locator("td")).to_have_text(
        ["bob", "chat", "2", "240", "50%", "20"]
    )

    def assert_sees_only_bob(page):
        expect(page.locator("#open-key")).to_have_text("Key: bob")
        expect(page.locator("#own-only")).to_be_visible()
        expect(page.locator("#usage .key")).to_have_text(["bob"])
        expect(page.locator("#slots > li", has_text="Another key").locator("i.generating").last).to_be_visible()
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        expect(page.get_by_role("button", name="load")).to_have_count(0)
        assert "of-ann" not in page.content()
        assert ">ann<" not in page.content()

    assert_sees_only_bob(bob)
    root.get_by_role("button", name="Pause").click()
    root.locator("#open-key").click()
    enter_key(root, "secret-of-bob")
    assert_sees_only_bob(root)


def test_a_reply_that_was_set_aside_is_shown_in_the_queue(team, watch):
    for number in range(3):
        next(team.endless("ann", f"long-{number}"))
    page = watch(team.server, "secret-of-root")
    expect(page.locator("#slots .key:visible")).to_have_text(["ann"] * 3)
    next(team.endless("bob", "newcomer"))
    expect(page.locator("#queue li", has_text="ann")).to_contain_text("set aside after")
    # Its time in the slot stays on the timeline.
    expect(page.locator("#slots > li", has_text="newcomer").locator("i[title*=long-]").first).to_be_visible()


def test_a_request_that_waits_for_its_model_is_shown_and_can_be_cancelled(team, watch):
    next(team.endless("ann", "in-the-way"))
    page = watch(team.server, "secret-of-bob")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(team.complete, "bob", model="other")
        page.locator("#models a", has_text="1 waiting").click()
        expect(page.locator("#summary")).to_contain_text("Waiting1")
        cancel(page.locator("#queue li", has_text="waits for the model to load"))
        assert waiting.result().status_code == 499


def test_a_key_without_models_is_told_so_and_a_revoked_one_is_locked_out(team, watch):
    team.reload(KEYS + '[keys.dan]\nkey = "secret-of-dan"\nmodels = []\n')
    page = watch(team.server, "secret-of-dan")
    expect(page.locator("#notice")).to_contain_text("none of the server's models")
    team.reload()
    expect(page.get_by_role("dialog")).to_contain_text("refused this key")


def test_conversations_and_drafts_belong_to_their_key(team, visit):
    page = visit(team.server, "secret-of-ann")
    converse(page, "for ann alone")
    page.locator("#message").fill("a draft of ann's")
    page.locator("#open-key").click()
    enter_key(page, "secret-of-bob")
    expect(page.locator("#no-conversations")).to_have_text("No conversations yet.")
    expect(page.locator("#message")).to_have_value("")
    assert "for ann alone" not in page.content()

    # A new secret for the same name is still ann.
    team.reload(KEYS.replace("secret-of-ann", "rotated"))
    try:
        page.locator("#open-key").click()
        enter_key(page, "rotated")
        page.get_by_role("link", name="for ann alone").click()
        expect(page.locator(".reply")).to_contain_text("for ann alone")
        expect(page.locator("#message")).to_have_value("a draft of ann's")
    finally:
        team.reload()
    expect(page.get_by_role("dialog")).to_contain_text("refused this key")
    assert "for ann alone" not in page.content()


def test_a_key_is_kept_for_one_tab_unless_it_is_to_be_remembered(team, visit):
    visit(team.server, "secret-of-bob")
    page = visit(team.server)
    page.get_by_label("Remember it").check()
    enter_key(page, "secret-of-bob")
    page = visit(team.server)
    page.get_by_role("button", name="Key: bob").click()
    page.get_by_role("button", name="Forget it").click()
    expect(page.get_by_role("dialog")).to_contain_text("needs one")
