"""A client's messages as a template's. Calls, results and reasoning come out of the content, into their own places."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from api.dialects.fields import as_json, string
from api.dialects.parts import THOUGHT_PARTS, Content, PartReader
from api.dialects.tools import Toolset
from api.dialects.wire import Json, encode
from runtime.request.files import holding, pieces_of
from runtime.request.prompts import Message, ToolCall

Role = Literal["system", "user", "assistant"]

CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
# The `content` of the first is made of parts, and that of the second is an object of the tool's own.
RESULT_BLOCKS = ("tool_result", "mcp_tool_result", "tool_search_tool_result")
HOSTED_RESULT_BLOCKS = tuple(
    f"{tool}_tool_result"
    for tool in "web_search web_fetch advisor code_execution bash_code_execution text_editor_code_execution".split()  # noqa: SIM905
)
_ALL_RESULT_BLOCKS = RESULT_BLOCKS + HOSTED_RESULT_BLOCKS
# A service puts these into the assistant's message, but the model did not write them.
_SERVICE_BLOCKS = ("compaction", "tool_addition", "tool_removal", "mcp_tool_listing")


def read_message(role: Role, content: Content, tools: Toolset, place: str) -> list[Message]:
    if content is None or isinstance(content, str):
        return [Message(role, content or "")]
    listed = content if isinstance(content, list) else [content]
    parts = [(f"{place}.content[{index}]", part) for index, part in enumerate(listed)]
    if role == "assistant":
        return list(join_assistant(_assistant_pieces(parts, tools), "\n")) or [Message(role)]
    results = [_result(part, tools, at) for at, part in parts if isinstance(part, dict) and _is_result(part)]
    rest = [(at, part) for at, part in parts if not _is_result(part)]
    pieces = [piece for at, part in rest for piece in PartReader(tools, place=at).pieces(part)]
    return [*results, holding(Message(role), pieces)] if any(pieces) or not results else results


def join_assistant(messages: Iterable[Message], separator: str) -> Iterator[Message]:
    """Adjacent pieces of the assistant's are one turn."""
    for role, run in itertools.groupby(messages, lambda message: message.role):
        if role == "assistant":
            yield joined(list(run), separator)
        else:
            yield from run


def joined(pieces: Sequence[Message], separator: str) -> Message:
    reasoning = separator.join(piece.reasoning for piece in pieces if piece.reasoning)
    calls = tuple(call for piece in pieces for call in piece.calls)
    whole = Message(pieces[0].role, "", reasoning, calls, place=pieces[0].place)
    return holding(whole, [each for piece in pieces for each in pieces_of(piece)], separator)


def placed(messages: Iterable[Message], place: str) -> list[Message]:
    return [replace(message, place=place) for message in messages]


def past_call(call_id: str, name: str, arguments: Any) -> ToolCall:
    text = arguments if isinstance(arguments, str) else encode({} if arguments is None else arguments).decode()
    return ToolCall(call_id, name, text)


def _assistant_pieces(parts: Sequence[tuple[str, str | Json]], tools: Toolset) -> Iterator[Message]:
    said, told = PartReader(tools, assistant=True), PartReader(tools)
    for place, part in parts:
        kind = _type(part)
        if isinstance(part, dict) and kind in CALL_BLOCKS:
            name = "__".join(filter(None, (string(part, key) for key in ("server_name", "toolset_name", "name"))))
            yield Message("assistant", calls=(past_call(string(part, "id"), name, part.get("input")),))
        elif isinstance(part, dict) and _is_result(part):
            yield _result(part, tools, place)
        elif kind in THOUGHT_PARTS:
            yield Message("assistant", reasoning=said.text(part))
        elif kind not in _SERVICE_BLOCKS:
            yield Message("assistant", said.text(part))
        elif text := told.text(part):
            yield Message("user", text)


def _result(block: Json, tools: Toolset, place: str) -> Message:
    content, reader = block.get("content"), PartReader(tools, place=f"{place}.content")
    pieces = reader.pieces(content if block["type"] in RESULT_BLOCKS else as_json(content))
    text = pieces.pop(0) if pieces and isinstance(pieces[0], str) else ""
    # Chat templates have no place for these, so the text must say them.
    if block.get("is_error") or block.get("status") == "failed":
        text = f"Error: {text}"
    elif block.get("status") == "running":
        text = f"Still running: {text}"
    return holding(Message("tool", call_id=string(block, "tool_use_id")), [text, *pieces])


def _type(part: str | Json) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _is_result(part: str | Json) -> bool:
    return isinstance(part, dict) and part.get("type") in _ALL_RESULT_BLOCKS
