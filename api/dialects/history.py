"""A client's messages as a template's. Calls, results and reasoning come out of the content, into their own places."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from api.dialects.fields import as_json, string
from api.dialects.parts import TEXT_PARTS, THOUGHT_PARTS, Content, PartReader
from api.dialects.references import Piece, holding, pieces_of
from api.dialects.tools import Toolset
from api.dialects.wire import Json, encode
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


def newest_input(roles: Sequence[str | None]) -> int | None:
    """The index of the message that a person has just written, the only one that they can write differently.

    A message that follows a tool's result is the client's own: that is how agents pass on a picture from a tool.
    """
    spoken = [index for index, role in enumerate(roles) if role not in ("system", "developer")]
    if spoken and roles[spoken[-1]] == "assistant":
        spoken.pop()
    if not spoken or roles[spoken[-1]] != "user":
        return None
    before = next((roles[index] for index in reversed(spoken) if roles[index] != "user"), "assistant")
    return spoken[-1] if before == "assistant" else None


def holds_results(content: Content) -> bool:
    return isinstance(content, list) and any(map(_is_result, content))


def read_message(role: Role, content: Content, tools: Toolset, place: str, *, fresh: bool = False) -> list[Message]:
    """Media that ends a `fresh` message is refused by a model that cannot take it.

    Clients send the history again with every turn, and some join a refused message to the next one. So refusing a
    picture in any other place would end the conversation for good.
    """
    if content is None or isinstance(content, str):
        return [Message(role, content or "")]
    listed = content if isinstance(content, list) else [content]
    parts = [(f"{place}.content[{index}]", part) for index, part in enumerate(listed)]
    if role == "assistant":
        return list(join_assistant(_assistant_pieces(parts, tools), "\n")) or [Message(role)]
    results = [_result(part, tools, at) for at, part in parts if isinstance(part, dict) and _is_result(part)]
    rest = [(at, part) for at, part in parts if not _is_result(part)]
    end = max((index for index, (_, part) in enumerate(rest) if _is_text(part)), default=0) if fresh else 0
    pieces: list[Piece] = []
    for index, (at, part) in enumerate(rest):
        pieces += PartReader(tools, strict=fresh and not results and index >= end, place=at).pieces(part)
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


def _is_text(part: str | Json) -> bool:
    match part:
        case {"type": "search_result"} | {"type": "document", "source": {"type": "text" | "content"}}:
            return True
    return bool(part if isinstance(part, str) else _type(part) in (None, *TEXT_PARTS) and part.get("text"))
