"""Content as texts and files. One table serves every dialect, since proxies and agents mix their types of part."""

import base64
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from api.dialects.base import note_ignored
from api.dialects.fields import as_json, child, children, omitted, readable, record, string
from api.dialects.messages.tools import read_tools
from api.dialects.references import Piece, merged, reference_in
from api.dialects.tools import Toolset
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.media import Modality

Content = str | Json | list[str | Json] | None

TEXT_PARTS = ("text", "input_text", "output_text")
_MODALITIES: dict[str, Modality] = {"image": "image", "screenshot": "image", "audio": "audio"}
_INSTEAD = {
    "video": "send some of its frames as pictures",
    "file": "send its text, or its pages as pictures",
    "document": "send its text, or its pages as pictures",
}
# A whole word of a type's name, so that `user_profile` is no file.
_MEDIUM = re.compile(rf"(?<![a-z])({'|'.join(_MODALITIES)}|video|file)s?(?![a-z])")
_TEXT_FILE = re.compile(r"data:(?:text/|application/(?:json|xml|yaml))[^,]{0,256};base64,")
_MEDIA_FILE = re.compile(r"data:(image|audio)/")


class PartReader(Struct, frozen=True):
    """Reads the content at `place` in a request. What no model can read becomes a note.

    A `strict` reader refuses it instead. The `assistant`'s reader leaves it out, and pictures too: a note there would
    be words that the model believes it has said.
    """

    tools: Toolset = field(default_factory=Toolset)
    strict: bool = False
    assistant: bool = False
    place: str = "content"

    def at(self, step: str) -> "PartReader":
        return PartReader(self.tools, self.strict, self.assistant, self.place + step)

    def pieces(self, content: Any) -> list[Piece]:
        match content:
            case None | str():
                return [content] if content else []
            case list():
                return merged(piece for at, part in enumerate(content) for piece in self.at(f"[{at}]").pieces(part))
            case dict() if isinstance(kind := content.get("type"), str):
                read = PARTS.get(kind, _unknown)(self, content)
                return read if isinstance(read, list) else [read]
            case {"text": str(text)} if len(readable(content)) == 1:
                return [text]
        # Most likely a tool's result that was never serialised.
        return [as_json(content)]

    def text(self, content: Any) -> str:
        """For a place where no file can stand."""
        pieces = self.pieces(content)
        return _lines(*[piece if isinstance(piece, str) else self.unreadable(piece.modality) for piece in pieces])

    def file(self, part: Json, modality: Modality) -> Piece:
        if self.assistant:
            return self.unreadable(modality)
        return reference_in(part, modality, self.place, strict=self.strict)

    def unreadable(self, medium: str) -> str:
        if self.strict:
            instead = _INSTEAD.get(medium, "only text can stand there")
            raise RequestError(f"{medium} input is not supported (`{self.place}`): {instead}", param="content")
        note_ignored("content that is not text", medium)
        return "" if self.assistant else omitted(medium)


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
    return reader.file(part, _MODALITIES[medium]) if medium in _MODALITIES else reader.unreadable(medium)


def _file(reader: PartReader, part: Json) -> list[Piece]:
    file = part["file"] if isinstance(part.get("file"), dict) else part
    held = _held(reader, string(file, "file_data"))
    return [_headings(file, "filename"), reader.unreadable("file") if held is None else held]


def _held(reader: PartReader, url: str) -> Piece | None:
    """The text, picture or audio in a data URL."""
    if media_type := _MEDIA_FILE.match(url):
        return reader.file({"url": url}, _MODALITIES[media_type[1]])
    try:
        return base64.b64decode(url[start.end() :]).decode() if (start := _TEXT_FILE.match(url)) else None
    except ValueError:
        return None


def _document(reader: PartReader, part: Json) -> list[Piece]:
    headings = _headings(part, "title", "context")
    held: Piece | None = None
    match part.get("source"):
        case {"type": "text", "data": str(data)}:
            held = data
        case {"type": "content", "content": content}:
            return [headings, *replace(reader, strict=False).at(".source.content").pieces(content)]
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            held = _held(reader, f"data:{media_type};base64,{data}")
    return [headings, reader.unreadable("document") if held is None else held]


def _search_result(reader: PartReader, part: Json) -> str:
    return _lines(_headings(part, "title", "source"), reader.text(part.get("content")))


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
    if reader.strict:
        raise RequestError(f"A content part of type `{kind}` is not supported", param="content")
    note_ignored("the meaning of an unknown type of content", kind)
    return "" if reader.assistant else record(part)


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
    **dict.fromkeys(("redacted_thinking", "reasoning.encrypted", "encrypted_content", "fallback"), _left_out),
}
