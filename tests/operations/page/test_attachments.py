"""Pictures, PDFs and text files in the chat."""

import base64
import io
import random
import re

import pytest
from PIL import Image

from tests.files import pdfs
from tests.operations.page.browsing import converse, expect, posted, send
from tests.support import echo, projector
from tests.support.server import children

pytestmark = pytest.mark.slow

HAND_OVER = """(target, [kind, name, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name));
    const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
    target.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options));
}"""
# After this, the echo model recites what stands shortly before it.
RECITE = echo.END + "_" * 900


def hand_over(page, kind, name, data):
    page.locator("#message").evaluate(HAND_OVER, [kind, name, list(data)])


def choose(page, name, data, media_type="application/octet-stream"):
    page.locator("#files").set_input_files({"name": name, "mimeType": media_type, "buffer": data})


def attach(page, *arguments):
    files = page.locator("#attachments li")
    before = files.count()
    choose(page, *arguments)
    expect(files).to_have_count(before + 1)


def test_pictures_are_chosen_pasted_and_dropped_whatever_their_names(able, visit):
    page = visit(able)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Attach").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": projector.picture("chosen, ")})
    for count, (kind, text) in enumerate([("paste", "pasted, "), ("drop", "wrong, "), ("drop", "dropped.")], 1):
        expect(page.locator("#attachments img")).to_have_count(count)
        hand_over(page, kind, text[0], projector.picture(text))
    expect(page.locator("#attachments img")).to_have_count(4)
    page.get_by_role("button", name="Remove w").click()
    send(page, echo.END + "_" * 980)
    expect(page.locator(".reply")).to_contain_text(re.compile(r"chosen,\s*pasted,\s*dropped\."))
    expect(page.locator("#attachments img")).to_have_count(0)
    page.reload()
    expect(page.locator(".question img")).to_have_count(3)


def test_a_large_photo_is_scaled_down_and_stays_upright(able, visit):
    photo, file = Image.frombytes("L", (4000, 3000), random.Random(1).randbytes(4000 * 3000)), io.BytesIO()
    turned = Image.Exif()
    turned[0x0112] = 6
    photo.save(file, "JPEG", quality=60, exif=turned)
    assert file.tell() > 4 * 2**20
    page = visit(able)
    attach(page, "photo.jpg", file.getvalue())
    page.route("**/v1/chat/completions", lambda route: None)
    [part] = posted(page, page.locator("#send").click)["messages"][0]["content"]
    assert Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2]))).size == (1774, 2365)


@pytest.mark.parametrize(
    ("name", "media_type", "data"),
    [
        ("notes.ts", "video/mp2t", "Malmö is a city".encode("utf-8-sig")),
        ("notes.txt", "text/plain", "Malmö is a city\r\n".encode("utf-16")),
        ("notes", "application/octet-stream", pdfs.pdf(pdfs.lines("Malmö is a city"))),
    ],
    ids=["typescript", "utf-16", "pdf"],
)
def test_a_documents_text_reaches_the_model(server, visit, name, media_type, data):
    page = visit(server)
    attach(page, "filler.txt", b"filler " * 100)
    attach(page, name, data, media_type)
    send(page, RECITE)
    expect(page.locator(".reply")).to_contain_text("Malmö is a city")
    expect(page.locator(".question")).to_contain_text(name)


def test_a_file_that_cannot_be_sent_is_explained(able, server, visit):
    page = visit(able)
    problem = page.locator("#chat-problem")
    for name, data, cause in [
        ("old.csv", "Malmö;3".encode("cp1252"), "save it as UTF-8"),
        ("archive.zip", b"PK\3\4\0\0", "is not a picture, a PDF or text"),
        ("broken.png", projector.picture("cut")[:20], "damaged"),
        ("nothing.txt", b"", "is empty"),
        ("huge.txt", b"x" * 4 * 2**20, "--max-body-size"),
    ]:
        choose(page, name, data)
        expect(problem).to_contain_text(re.compile(f"{name} .*{cause}"))
    expect(page.locator("#attachments li")).to_have_count(0)

    attach(page, "locked.pdf", pdfs.pdf(pdfs.lines("secret"), password=b"sesame"))
    page.locator("#send").click()
    expect(problem).to_contain_text("password")
    expect(page.locator("#attachments li")).to_have_count(1)

    page = visit(server)
    hand_over(page, "paste", "a.png", projector.picture("unseen"))
    expect(page.locator("#chat-problem")).to_contain_text("this model does not take pictures")


def test_files_that_overflow_the_context_get_advice_that_fits(server, visit):
    page = visit(server)
    attach(page, "long.txt", b"long " * 2000)
    send(page, "Sum it up.")
    expect(page.locator("#chat-problem")).to_contain_text(re.compile(r"context size.* Send fewer or smaller files\.$"))
    expect(page.locator("#attachments")).to_contain_text("long.txt")


def test_a_file_can_be_taken_out_of_an_earlier_message(server, visit):
    page = visit(server)
    attach(page, "a.txt", b"words")
    converse(page, "read")
    page.get_by_role("button", name="Edit").click()
    page.get_by_role("button", name="Remove a.txt").click()
    assert posted(page, lambda: page.keyboard.press("Enter"))["messages"][0]["content"] == echo.cue("read")


def test_a_picture_that_takes_long_shows_what_it_waits_for(able, visit):
    page = visit(able)
    picture = projector.picture("at last")
    attach(page, "slow.png", picture)
    # The encoder also measures a picture, which is done here so that only the encoding has to wait.
    part = {"type": "image_url", "image_url": {"url": projector.data_url(picture)}}
    able.post("/v1/chat/completions/input_tokens", messages=[{"role": "user", "content": [part]}])
    [encoder] = children(able.process.pid, "actors.encoder")
    encoder.suspend()
    try:
        send(page, echo.END + "_" * 1000)
        expect(page.locator(".progress")).to_contain_text(re.compile(r"Encoding a picture or audio · .*\d s$"))
    finally:
        encoder.resume()
    expect(page.locator(".reply")).to_contain_text("at last")
