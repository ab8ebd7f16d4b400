"""Choosing, loading and unloading models, and following batches."""

import re
import shutil

import pytest

from tests.batches import support as batches
from tests.operations.page.browsing import converse, cut_off, expect, send, switch_to
from tests.support.server import serving

pytestmark = pytest.mark.slow

LONG_NAME = "Some-Coder-30B-A3B-Instruct-with-a-name-too-long-for-a-phone-UD-Q4_K_XL"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, echo_models):
    folder = tmp_path_factory.mktemp("offered")
    shutil.copy(echo_models["llama"], folder / "plain.gguf")
    shutil.copy(echo_models["lfm2"], folder / f"{LONG_NAME}.gguf")
    (folder / "truncated.gguf").write_bytes(echo_models["llama"].read_bytes()[:30_000])
    return folder


@pytest.fixture(scope="module")
def router(tmp_path_factory, folder):
    with serving(tmp_path_factory.mktemp("router"), "--models-dir", folder, "-c", 4096) as server:
        yield server


def test_the_chosen_model_is_asked_and_survives_a_reload(router, visit):
    page = visit(router)
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_label("Model", exact=True).select_option(LONG_NAME)
    switch_to(page, "Watch")
    page.get_by_role("link", name=LONG_NAME).click()
    page.reload()
    expect(page.locator("#about")).to_have_text(LONG_NAME)
    expect(page.locator("#no-slots")).to_contain_text("loads on its first request")
    assert cut_off(page, "#models") == []
    switch_to(page, "Chat")
    expect(converse(page, "hybrid")).to_contain_text(LONG_NAME)
    expect(page.get_by_role("button", name="New chat")).to_be_in_viewport(ratio=1)
    switch_to(page, "Watch")
    expect(page.locator("#recent tr")).to_have_count(1)


def test_a_failed_load_shows_its_cause_in_both_views(router, visit):
    page = visit(router)
    page.get_by_label("Model", exact=True).select_option("truncated")
    send(page, "hello")
    expect(page.locator("#chat-problem")).to_contain_text("truncated")
    expect(page.locator("#model-state")).to_contain_text("corrupted or incomplete")
    switch_to(page, "Watch")
    page.get_by_role("link", name="truncated failed to load").click()
    expect(page.locator("#no-slots")).to_contain_text("corrupted or incomplete")


def test_an_admin_loads_and_unloads_a_model(serve, folder, watch):
    server = serve("--models-dir", folder, "-c", 4096, "-np", 2, "--no-models-autoload")
    page = watch(server)
    expect(page.locator("#no-slots")).to_contain_text("an admin has to load it")
    page.get_by_role("button", name="Load plain").click()
    expect(page.locator("#slots > li")).to_have_count(2)
    page.get_by_role("button", name="Unload plain").click()
    expect(page.get_by_role("dialog")).to_contain_text("No request is using it.")
    page.get_by_role("button", name="Unload it").click()
    expect(page.locator("#slots > li")).to_have_count(0)
    server.process.terminate()
    expect(page.locator("#no-slots")).to_have_text(re.compile("has shut down|is not answering"))


def test_names_that_share_a_model_show_its_slots_and_all_its_requests(serve, echo_model, tmp_path, watch):
    tables = f"[models.coder]\nmodel = '{echo_model}'\n[models.thinker]\nmodel = '{echo_model}'\ntemp = 0.1\n"
    (tmp_path / "config.toml").write_text(tables)
    server = serve("--config", tmp_path / "config.toml", "-c", 4096, "-np", 2)
    for name in ("coder", "thinker"):
        server.post("/completion", model=name, prompt="p", n_predict=1)
    page = watch(server)
    page.get_by_role("link", name="thinker shares coder").click()
    expect(page.locator("#slots > li")).to_have_count(2)
    expect(page.locator("#recent tr")).to_have_count(2)
    page.get_by_role("button", name="Unload thinker").click()
    expect(page.get_by_role("dialog")).to_contain_text("coder, thinker")


def test_a_first_chat_does_not_go_to_the_embedding_model(serve, echo_model, tmp_path, visit):
    tables = f"[models.embed]\nmodel = '{echo_model}'\nembeddings = true\n[models.talk]\nmodel = '{echo_model}'\n"
    (tmp_path / "config.toml").write_text(tables)
    page = visit(serve("--config", tmp_path / "config.toml"))
    expect(page.get_by_label("Model", exact=True)).to_have_value("talk")


def test_a_batch_shows_its_progress_and_can_be_cancelled(server, watch):
    user = batches.User(server)
    bodies = [{"prompt": "p", "max_tokens": 1}] * 3 + [batches.ENDLESS]
    lines = [batches.line(f"line-{number}", body, batches.COMPLETIONS) for number, body in enumerate(bodies)]
    batch = user.start(lines, batches.COMPLETIONS)
    page = watch(server)
    row = page.locator("#batches li", has_text=batch)
    expect(row).to_contain_text("in progress · 3 of 4 (75%)")
    row.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel it").click()
    expect(row).to_contain_text("cancelled")
    assert user.batch(batch)["status"] == "cancelled"
