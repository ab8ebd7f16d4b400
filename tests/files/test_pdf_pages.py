"""What is read from a PDF's pages, with no server."""

import contextlib
import io
from types import SimpleNamespace

import anyio
import pytest
from PIL import Image

from actors.front.results import Results
from api.media.pdfs import Pdf, is_scan
from runtime.errors import Fault, RequestError
from runtime.media import pdf as reading
from runtime.media.decoding import read_pdf
from runtime.media.errors import Unusable
from runtime.request.tasks import DrawPages, Page, ReadPdf
from runtime.settings.media import MediaSettings
from tests.files.pdfs import DRAWING, SCAN, lines, pdf

PROSE = lines(*["A line of the text that a scanner has recognised."] * 3)


def read(data):
    return reading.read_pages(data, 10)


@pytest.mark.parametrize(
    ("content", "page"),
    [
        (lines("Malmö ~", "second"), Page("Malmö 😀\nsecond")),
        (lines("a well-", "known fact"), Page("a well-\nknown fact")),
        (b"", Page("")),
        (lines(" "), Page("")),
        (lines("Title") + DRAWING, Page("Title")),
        (SCAN, Page("", pictorial=True)),
        (DRAWING, Page("", pictorial=True)),
        (SCAN + lines("Scanned 12"), Page("Scanned 12", pictorial=True)),
        (lines("^^^^ ^^^"), Page("", pictorial=True)),
        (SCAN + PROSE, Page("\n".join(["A line of the text that a scanner has recognised."] * 3))),
    ],
)
def test_a_page_gives_its_text_or_needs_a_picture(content, page):
    assert read(pdf(content)) == [page]


def test_what_people_have_filled_in_or_remarked_is_read():
    annotations = (
        b"/Subtype /Widget /FT /Tx /T (f1) /TU (Surname) /V (Lovelace)",
        b"/Subtype /Widget /FT /Tx /T (empty)",
        b"/Subtype /Widget /FT /Tx /T (hidden) /V (no) /F 2",
        b"/Subtype /Widget /FT /Btn /T (married) /V /Yes /AS /Yes /AP << /N << /Yes 3 0 R >> >>",
        b"/Subtype /Widget /FT /Btn /T (minor) /V /Off /AS /Off /AP << /N << /Yes 3 0 R >> >>",
        b"/Subtype /FreeText /Contents (Approved)",
        b"/Subtype /Link /Contents (Go to page 2)",
    )
    (page,) = read(pdf(lines("Form"), annotations=annotations))
    assert page.text == "Form\n[Form field] Surname: Lovelace\n[Form field] married: Yes\n[Comment] Approved"


def test_a_file_that_viewers_open_is_read():
    data = pdf(lines("text"))
    without_table = data[: data.index(b"xref")] + b"trailer << /Root 1 0 R >>"
    for variant in (pdf(lines("text"), password=b""), b"\xef\xbb\xbf\r\n" + data, data + bytes(5000), without_table):
        assert read(variant) == [Page("text")]


def test_a_file_that_is_cut_anywhere_is_whole_or_refused():
    data = pdf(lines("one"), lines("two"))
    for length in range(0, len(data), 7):
        with contextlib.suppress(Unusable):
            assert read(data[:length]) == [Page("one"), Page("two")]
    with pytest.raises(Unusable, match="cut short"):
        read(data + b"9 0 obj\n<< /V (a later change")


def test_a_dynamic_form_is_refused():
    with pytest.raises(Unusable, match="XFA"):
        read(pdf(lines("Please wait"), catalog=b"/NeedsRendering true /AcroForm << /Fields [] /XFA 3 0 R >>"))


@pytest.mark.parametrize("box", [b"612 792", b"6 7.920", b"9999 99"])
def test_a_page_is_drawn_legibly_whatever_its_size(box):
    width, height = box.split()
    data = pdf(b"", b"q %b 0 0 %b 0 0 cm /I Do Q" % (width, height)).replace(b"612 792]", box + b"]")
    picture = Image.open(io.BytesIO(reading.draw_pages(data, [1])[0]))
    assert picture.width == 8192 or picture.width * picture.height == pytest.approx(1240 * 1754, rel=0.01)
    assert picture.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=8)
    assert picture.getpixel((picture.width - 5, 5)) == pytest.approx((0, 0, 255), abs=8)


@pytest.mark.parametrize(
    ("pages", "scan"),
    [
        ([SCAN], True),
        ([SCAN, b"", b""], True),
        ([lines("Cover sheet"), SCAN, SCAN], True),
        ([SCAN + lines("Scanned, page 1"), SCAN + lines("Scanned, page 2")], True),
        ([SCAN + lines("Goals"), SCAN + lines("Results"), SCAN], False),
        ([SCAN, PROSE], False),
        ([b""], False),
    ],
)
def test_a_document_is_a_scan_if_most_of_it_is(pages, scan):
    assert is_scan(read(pdf(*pages))) is scan


class Workers:
    """They do each task here, or fail with the next of `errors`."""

    def __init__(self, *errors):
        self.results, self.tasks, self._errors = Results(), [], list(errors)
        self.model = SimpleNamespace(workers=self, settings=SimpleNamespace(media=MediaSettings(max_media=3)))

    async def run(self, task):
        self.tasks.append(type(task))
        await anyio.sleep(0.01)
        if self._errors:
            raise self._errors.pop(0)
        return read_pdf(task)

    async def open(self, data, tenant="ada", salt=""):
        document = await Pdf.of(data, self.model, tenant, salt)
        return await document.pictures(await document.pages())


async def test_a_document_is_read_once_for_all_who_share_a_cache(monkeypatch):
    monkeypatch.setattr(reading, "_DRAWING_SECONDS", -1)
    workers, data = Workers(), pdf(SCAN, PROSE, DRAWING)
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(workers.open, data)
    assert await workers.open(data) == [*reading.draw_pages(data, [0]), *reading.draw_pages(data, [2])]
    assert workers.tasks == [ReadPdf, DrawPages, DrawPages]
    await workers.open(data, tenant="bob")
    await workers.open(data, salt="pinch")
    assert workers.tasks.count(ReadPdf) == 3


async def test_a_file_past_the_budget_costs_it_once_but_a_lost_worker_is_no_fault_of_the_file():
    workers = Workers(RequestError("ended", fault=Fault.UNAVAILABLE), RequestError("takes over 10 s"))
    with pytest.raises(RequestError, match="ended"):
        await workers.open(pdf(PROSE))
    for _ in range(2):
        with pytest.raises(Unusable, match="takes over 10 s"):
            await workers.open(pdf(PROSE))
    assert len(workers.tasks) == 2


async def test_too_many_scanned_pages_are_refused_before_any_is_drawn():
    workers = Workers()
    with pytest.raises(Unusable, match="--max-media"):
        await workers.open(pdf(*[SCAN] * 4))
    assert workers.tasks == [ReadPdf]
