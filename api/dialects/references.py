"""Files as a request names them. A dialect only says where they stand; `api.media` gets their bytes."""

from typing import Any

from api.dialects.documents import is_inline_pdf
from api.dialects.wire import Json
from api.files.records import is_file_id
from runtime.request.media import Media, Modality
from runtime.request.prompts import RawPrompt

# Where the dialects, MCP and the frameworks put a file: in the part itself, or in an object under one of these keys.
_SOURCE_KEYS = ("image_url", "audio_url", "input_audio", "source", "image", "audio", "url", "data", "base64")
_ID_HOLDERS = (*_SOURCE_KEYS, "image_file", "file")
NO_SOURCE = "has no data, URL or `file_id`"


class Reference(Media, frozen=True):
    """`source` is a URL or base64, and `file_id` names a stored file. With neither the file is `data`, as in a form.

    `modality` is what the client calls it, and `problem` is why no model can take it. A `strict` file is refused by a
    model that cannot take it, where another becomes a note. `api.media.placing` sets that by where the file stands.
    """

    source: str = ""
    file_id: str = ""
    strict: bool = False
    problem: str = ""

    @property
    def kind(self) -> str:
        """What notes, errors and the log call it."""
        return self.modality


class Document(Reference, frozen=True):
    """A PDF, or a file whose kind is known only once it has been loaded. Its `modality` means nothing."""

    filename: str = ""

    @property
    def kind(self) -> str:
        return "document"


class Unreadable(Reference, frozen=True):
    """Content that no model can be given. If it is `strict`, `problem` refuses it; otherwise `note` takes its place."""

    part_type: str = ""
    note: str = ""

    @property
    def kind(self) -> str:
        return self.part_type


class PromptWithFiles(RawPrompt, frozen=True):
    """If it is `marked`, the first piece is text with a marker for each of the others."""

    marked: bool = False


def reference_in(part: Json, modality: Modality, place: str) -> Reference:
    """Some proxies send a PDF as a picture. Where a part has only a string for its file, that may be a file's id."""
    source = _source(part)
    if is_inline_pdf(source):
        return Document(modality, b"", place, source)
    match part:
        case {"transformations": {"oversized_image": "error"}}:
            problem = "forbids scaling with `oversized_image`, but a projector scales pictures to its own sizes"
            return Reference(modality, b"", place, problem=problem)
    if is_file_id(source):
        return Reference(modality, b"", place, file_id=source)
    if source:
        return Reference(modality, b"", place, source)
    file_id = _file_id(part)
    return Reference(modality, b"", place, file_id=file_id, problem="" if file_id else NO_SOURCE)


def unreadable(place: str, kind: str, refusal: str, note: str) -> Unreadable:
    """It stands in a message as a picture would, until `api.media` refuses it or puts the note there."""
    return Unreadable("image", b"", place, problem=refusal, part_type=kind, note=note)


def refusal_of(place: str, kind: str, problem: str) -> str:
    """`problem` completes a sentence about the content."""
    return f"{kind} input is not supported (`{place}`): it {problem}"


def named_file(source: Any, place: str) -> Reference:
    """For a list of bare URLs, base64 or ids, which does not say what kind of file each is."""
    return reference_in({"data": source}, "image", place)


def _source(value: Any) -> str:
    if isinstance(value, dict):
        return next(filter(None, (_source(value.get(key)) for key in _SOURCE_KEYS)), "")
    return value if isinstance(value, str) else ""


def _file_id(value: Any) -> str:
    match value:
        case {"file_id": str(file_id)}:
            return file_id
        case dict():
            return next(filter(None, (_file_id(value.get(key)) for key in _ID_HOLDERS)), "")
    return ""
