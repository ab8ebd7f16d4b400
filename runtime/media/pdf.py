"""A PDF's pages as text, and as pictures. PDFium runs no script of a file's, and opens nothing that a file names."""

import contextlib
import ctypes
import io
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pypdfium2  # type: ignore[import-untyped]
import pypdfium2.raw as pdfium  # type: ignore[import-untyped]

from runtime.media.errors import Unusable
from runtime.request.tasks import Page

# Claude Code knows these two sentences, and "maximum of N PDF pages". It then tells its user, and drops the file.
_ENCRYPTED = "is an encrypted PDF; save a copy without its password (The PDF specified is password protected)"
_DAMAGED = "is not a PDF, or is damaged or cut short (The PDF specified was not valid)"

# A scanner or a clerk may stamp a page with this many characters, such as a date or a number.
_STAMP_CHARACTERS = 100
# A font that does not say which characters its shapes are gives control characters, or those for private use.
_UNKNOWN_CHARACTERS = re.compile("[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd\uffff]")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
# A4 at 150 dots an inch, at which small print is legible. Scanners give a page any size, so its own is no guide.
_PIXELS = 1240 * 1754
_LONGEST_SIDE = 8192
_JPEG_QUALITY = 90
_DRAWING_SECONDS = 1.0
_HIDDEN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
# A link's text describes its target, and a popup's repeats that of the comment which it belongs to.
_SILENT_ANNOTATIONS = (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_POPUP)


def read_pages(data: bytes, max_pages: int) -> list[Page]:
    """Raises Unusable."""
    with _opened(data) as document:
        if len(document) > max_pages:
            limit = f"a maximum of {max_pages} PDF pages is allowed by --max-pdf-pages"
            raise Unusable(f"has {len(document)} pages; {limit}")
        # Its one page only says that the viewer cannot show the form.
        if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL and len(document) == 1:
            raise Unusable("is a dynamic XFA form, which only Adobe's programs can show; print it to a new PDF")
        return [_read(page) for page in _pages(document, range(len(document)))]


def draw_pages(data: bytes, indices: Sequence[int]) -> list[bytes]:
    """Return JPEG files of the first of these pages, and of as many more as take about a second. Raises Unusable."""
    pictures = []
    deadline = time.process_time() + _DRAWING_SECONDS
    with _opened(data) as document:
        for page in _pages(document, indices):
            pictures.append(_draw(page))
            if time.process_time() > deadline:
                break
    return pictures


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[pypdfium2.PdfDocument]:
    try:
        with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
            if _is_cut_short(data):
                raise Unusable(_DAMAGED)
            document.init_forms()
            yield document
    except pypdfium2.PdfiumError as error:
        encrypted = error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
        raise Unusable(_ENCRYPTED if encrypted else _DAMAGED) from error


def _is_cut_short(data: bytes) -> bool:
    """Whether an object begins after the last trailer.

    PDFium opens what there is of such a file. Its missing pages would be blank, and its last changes undone.
    """
    end = max(0, *map(data.rfind, (b"trailer", b"startxref", b"%%EOF")))
    return b" obj" in data[end:]


def _pages(document: pypdfium2.PdfDocument, indices: Sequence[int]) -> Iterator[pypdfium2.PdfPage]:
    """Each is closed before the next is opened, so that only one is in memory."""
    for index in indices:
        with contextlib.closing(document[index]) as page:
            yield page


def _read(page: pypdfium2.PdfPage) -> Page:
    printed = _printed_text(page)
    characters = sum(map(len, printed.split()))
    if len(_UNKNOWN_CHARACTERS.findall(printed)) > characters / 3:
        printed = ""
        pictorial = True
    elif characters:
        pictorial = characters <= _STAMP_CHARACTERS and _is_covered_by_pictures(page)
    else:
        pictorial = _shows_anything(page)
    lines = "\n".join([printed.strip(), *_annotations(page)]).splitlines()
    return Page(_CONTROLS.sub("", "\n".join(line.rstrip() for line in lines)).strip(), pictorial)


def _printed_text(page: pypdfium2.PdfPage) -> str:
    with contextlib.closing(page.get_textpage()) as text_page:
        text: str = text_page.get_text_range(errors="replace")
    # PDFium marks a hyphen at the end of a line. Nobody knows whether it belongs to the word, so it stays as printed.
    return text.replace("\ufffe", "-\n")


def _shows_anything(page: pypdfium2.PdfPage) -> bool:
    """For a page without text, where a word processor still leaves a space."""
    drawn = any(each.type != pdfium.FPDF_PAGEOBJ_TEXT for each in page.get_objects(max_depth=1))
    return drawn or bool(pdfium.FPDFPage_GetAnnotCount(page))


def _is_covered_by_pictures(page: pypdfium2.PdfPage) -> bool:
    """Some scanners store a page as strips, and a program that stamps a page wraps it in a form object."""
    area = 0.0
    for picture in page.get_objects(filter=[pdfium.FPDF_PAGEOBJ_IMAGE]):
        scale, each = 1.0, picture
        while each is not None:
            a, b, c, d, _, _ = each.get_matrix().get()
            scale *= abs(a * d - b * c)
            each = each.container
        area += scale
    return area > math.prod(page.get_size()) / 2


def _annotations(page: pypdfium2.PdfPage) -> Iterator[str]:
    """What people have typed into a form, or as comments. It is no part of the page's own text."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        try:
            kind = pdfium.FPDFAnnot_GetSubtype(annotation)
            if kind in _SILENT_ANNOTATIONS or pdfium.FPDFAnnot_GetFlags(annotation) & _HIDDEN:
                continue
            if kind == pdfium.FPDF_ANNOT_WIDGET:
                yield from _form_field(page.formenv, annotation)
            elif comment := _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents"):
                yield f"[Comment] {comment}"
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)


def _form_field(form: Any, widget: Any) -> Iterator[str]:
    """Nothing for a field that is empty, or for a box that is not ticked."""
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, widget)
    is_box = kind in (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
    if is_box and not pdfium.FPDFAnnot_IsChecked(form, widget):
        return
    if value := _string(pdfium.FPDFAnnot_GetFormFieldValue, form, widget):
        label = _string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, widget)
        yield f"[Form field] {label or _string(pdfium.FPDFAnnot_GetFormFieldName, form, widget)}: {value}"


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16, and say how large it must be."""
    size = function(*arguments, None, 0)
    buffer = (pdfium.FPDF_WCHAR * (size // 2))()
    function(*arguments, buffer, ctypes.sizeof(buffer))
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").strip()


def _draw(page: pypdfium2.PdfPage) -> bytes:
    width, height = (max(side, 1.0) for side in page.get_size())
    scale = min(math.sqrt(_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))
    file = io.BytesIO()
    page.render(scale).to_pil().save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()
