"""Content as texts and files. One table serves every dialect, since proxies and agents mix their types of part."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from api.dialects.base import note_ignored
from api.dialects.documents import content_type_in, is_inline_pdf, is_pdf, media_type_of, modality_of, text_of
from api.dialects.fields import as_json, child, children, encrypted_content, omitted, readable, record, string
from api.dialects.messages.tools import read_tools
from api.dialects.references import NO_SOURCE, Document, Reference, Unreadable, reference_in, refusal_of, unreadable
from api.dialects.tools import Toolset
from api.dialects.wire import Json
from runtime.media.errors import Unusable
from runtime.media.sources import inline_bytes, scheme_of
from runtime.request.files import merged
from runtime.request.media import Modality, Piece

Content = str | Json | list[str | Json] | None

TEXT_PARTS = ("text", "input_text", "output_text")
_MODALITIES: dict[str, Modality] = {"image": "image", "screenshot": "image", "audio": "audio"}
# A whole word of a type's name, so that `user_profile` is no file.
_MEDIUM = re.compile(rf"(?<![a-z])({'|'.join(_MODALITIES)}|video|file)s?(?![a-z])")


class PartReader(Struct, frozen=True):
    """Reads the content at `place` in a request. What no model can read becomes an `Unreadable`.

    The `assistant`'s reader leaves that out, and pictures too: a note there would be words that the model believes it
    has said.
    """

    tools: Toolset = field(default_factory=Toolset)
    assistant: bool = False
    place: str = "content"

    def at(self, step: str) -> "PartReader":
        return PartReader(self.tools, self.assistant, self.place + step)

    def pieces(self, content: Any) -> list[Piece]:
        match content:
            case None | str():
                return [content] if content else []
            case list():
                return merged(piece for at, part in enumerate(content) for piece in self.at(f"[{at}]").pieces(part))
            case dict() if isinstance(kind := content.get("type"), str):
                read = PARTS.get(kind, _unknown)(self, content)
                return read if isinstance(read, list) else [read]
            case {"text": str(text)} if content.keys() <= {"text", "cache_control"}:
                return [text]
        # Most likely a tool's result that was never serialised.
        text = as_json(content)
        if omitted("file") in text and not self.assistant:
            refusal = f"`{self.place}` holds a file, but has no `type` that says what kind"
            return [unreadable(self.place, "file", refusal, text)]
        return [text]

    def text(self, content: Any) -> str:
        """For a place where no file can stand."""
        return _lines(*map(_as_text, self.pieces(content)))

    def file(self, part: Json, modality: Modality) -> Piece:
        if self.assistant:
            return self.unreadable(modality, "is in a message of the assistant's")
        return reference_in(part, modality, self.place)

    def document(self, *, source: str = "", file_id: str = "", filename: str = "") -> Piece:
        """For a file that a worker must read, or that is not in the request."""
        if self.assistant:
            return self.unreadable("document", "is in a message of the assistant's")
        return Document("image", b"", self.place, source, file_id, filename=filename)

    def unreadable(self, medium: str, problem: str) -> Piece:
        """`problem` completes a sentence about the content."""
        if self.assistant:
            note_ignored("content that is not text", medium)
            return ""
        return unreadable(self.place, medium, refusal_of(self.place, medium, problem), omitted(medium))


def _as_text(piece: Piece) -> str:
    if isinstance(piece, str):
        return piece
    assert isinstance(piece, Reference)
    note_ignored("content that is not text", piece.kind)
    return piece.note if isinstance(piece, Unreadable) else omitted(piece.kind)


def _lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _headings(part: Json, *keys: str) -> str:
    return _lines(*(f"{key.capitalize()}: {text}" for key in keys if (text := string(part, key))))


def _text(reader: PartReader, part: Json) -> str:
    if "text" not in part and (rest := readable(part, "citations", "annotations", "logprobs")):
        return as_json(rest) if not reader.assistant else _left_out(reader, part)
    for key in ("citations", "annotations"):
        if part.get(key):
            note_ignored("the sources that a text cites", key)
    return string(part, "text")


def _thought(reader: PartReader, part: Json) -> str:
    """Mistral's `thinking` is itself a list of parts."""
    return reader.text(part.get("thinking") or part.get("text") or part.get("reasoning") or part.get("summary"))


def _medium(reader: PartReader, part: Json) -> Piece:
    medium = _MEDIUM.findall(part["type"])[0]
    if medium in _MODALITIES:
        return reader.file(part, _MODALITIES[medium])
    instead = "some of its frames as pictures" if medium == "video" else "it as a part of type `file`"
    return reader.unreadable(medium, f"cannot be read; send {instead}")


def _file(reader: PartReader, part: Json) -> list[Piece]:
    file = part["file"] if isinstance(part.get("file"), dict) else part
    source, filename = string(file, "file_data") or string(file, "file_url"), string(file, "filename")
    return [_headings(file, "filename"), _held(reader, "file", source, string(file, "file_id"), filename)]


def _held(reader: PartReader, medium: str, source: str, file_id: str = "", filename: str = "") -> Piece:
    """What a part holds or names. Only text that is in the request is read here."""
    if not source:
        return reader.document(file_id=file_id, filename=filename) if file_id else reader.unreadable(medium, NO_SOURCE)
    media_type, charset = media_type_of(content_type_in(source), filename)
    if modality := modality_of(media_type):
        return reader.file({"url": source}, modality)
    if scheme_of(source) != "data" or is_inline_pdf(source):
        return reader.document(source=source, filename=filename)
    try:
        data = inline_bytes(source)
        return reader.document(source=source, filename=filename) if is_pdf(data, media_type) else text_of(data, charset)
    except Unusable as problem:
        return reader.unreadable(medium, str(problem))


def _document(reader: PartReader, part: Json) -> list[Piece]:
    headings = _headings(part, "title", "context")
    if part.get("citations") == {"enabled": True}:
        note_ignored("a wish for citations, which replies do not have", "citations")
    source, file_id = "", ""
    match part.get("source"):
        case {"type": "text", "data": str(data)}:
            return [headings, data]
        case {"type": "content", "content": content}:
            return [headings, *reader.at(".source.content").pieces(content)]
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            source = f"data:{media_type};base64,{data}"
        case {"type": "url", "url": str(url)}:
            source = url
        case {"type": "file", "file_id": str(named)}:
            file_id = named
    return [headings, _held(reader, "document", source, file_id)]


def _search_result(reader: PartReader, part: Json) -> list[Piece]:
    return [_headings(part, "title", "source"), *reader.at(".content").pieces(part.get("content"))]


def _compaction(reader: PartReader, part: Json) -> str:
    summary = string(part, "content")
    return _lines(summary and f"Summary of the conversation so far:\n{summary}", reader.text(part.get("tool_changes")))


def _tool_change(reader: PartReader, part: Json) -> str:
    tool = child(part, "tool")
    match part["type"], tool.get("type"):
        case "tool_addition", "tool_definition":
            return reader.tools.add(read_tools([child(tool, "definition")]))
        case "tool_addition", "tool_reference":
            return reader.tools.refer(string(tool, "name"))
        case "tool_removal", "tool_reference":
            return reader.tools.withdraw(string(tool, "name"))
    note_ignored("a change to a hosted tool", string(tool, "type"))
    return ""


def _record(_: PartReader, part: Json) -> str:
    return record(part)


def _left_out(_: PartReader, part: Json) -> str:
    note_ignored("content that a model cannot read", part["type"])
    return ""


def _unknown(reader: PartReader, part: Json) -> Piece:
    kind = part["type"][:64]
    if _MEDIUM.search(part["type"]) and not any(part.get(key) for key in ("text", "transcript", "content", "results")):
        return _medium(reader, part)
    note_ignored("the meaning of an unknown type of content", kind)
    if reader.assistant:
        return ""
    return unreadable(reader.place, kind, f"A content part of type `{kind}` is not supported", record(part))


THOUGHT_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text", "reasoning.text", "reasoning.summary")
PARTS: dict[str, Callable[[PartReader, Json], Piece | list[Piece]]] = {
    **dict.fromkeys(TEXT_PARTS, _text),
    **dict.fromkeys(THOUGHT_PARTS, _thought),
    "refusal": lambda _, part: string(part, "refusal"),
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), _medium),
    **dict.fromkeys(("input_audio", "audio_url", "input_video_reference"), _medium),
    **dict.fromkeys(("file", "input_file", "container_upload"), _file),
    "document": _document,
    "search_result": _search_result,
    "compaction": _compaction,
    "tool_reference": lambda reader, part: reader.tools.refer(string(part, "tool_name") or string(part, "name")),
    "tool_search_tool_search_result": lambda reader, part: reader.text(children(part, "tool_references")),
    **dict.fromkeys(("tool_addition", "tool_removal"), _tool_change),
    **dict.fromkeys(("browser_state", "mcp_tool_listing", "tool_search_tool_result_error"), _record),
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), _record),
    **dict.fromkeys(("redacted_thinking", "reasoning.encrypted", "fallback"), _left_out),
    "encrypted_content": lambda reader, part: _left_out(reader, part) if reader.assistant else encrypted_content(part),
}
