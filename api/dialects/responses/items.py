"""Responses' input items, as messages. `ITEMS` has the rule for each type."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from api.dialects.base import OutputFormat, note_ignored
from api.dialects.fields import as_json, child, children, encrypted_content, readable, record, string
from api.dialects.history import Role, join_assistant, joined, past_call, placed, read_message
from api.dialects.parts import PartReader
from api.dialects.responses.compacted import TRIGGER
from api.dialects.responses.tools import SEARCH, NamedTool, ResponsesTool, Toolbox
from api.dialects.wire import Json, typed
from runtime.errors import RequestError
from runtime.request.files import holding
from runtime.request.media import Piece
from runtime.request.prompts import Message

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class History:
    """A request's items, read in order. `effort` and `format` are those that a `configuration_update` last set.

    The first `recalled` items are those of the previous response, and not of this request's `input`. `reader` is at
    the item that is being read.

    The instructions and the opening system and developer messages become one system turn. With `first_alone`, that
    holds only the first of them, and the others are said by the user.
    """

    def __init__(
        self,
        instructions: str | None,
        tools: Sequence[ResponsesTool],
        items: Sequence[Json],
        recalled: int = 0,
        *,
        first_alone: bool = False,
    ) -> None:
        self.toolbox = Toolbox()
        self.effort: str | None = None
        self.format: OutputFormat | None = None
        self.reader = PartReader(self.toolbox.toolset)
        self._recalled = recalled
        self.last = items[-1] if items else None

        # Codex can send its tools as the first item, in place of `tools`.
        opening = list(itertools.takewhile(lambda item: _speaker(item) == "system", items))
        declared = [item for item in opening if item.get("type") == "additional_tools"]
        self.toolbox.declare([*tools, *(tool for item in declared for tool in _tools(item))])
        said = [(at, item) for at, item in enumerate(opening, -recalled) if item.get("type") != "additional_tools"]
        system = [Message("system", instructions, place="instructions")] if instructions else []
        system += self._read(said)
        rest = list(join_assistant(self._read(enumerate(items[len(opening) :], len(opening) - recalled)), "\n\n"))
        if first_alone:
            rest[:0] = [replace(message, role="user") for message in system[1:]]
            del system[1:]
        self.messages = (joined(system, "\n\n"), *rest) if system else tuple(rest)

    def _read(self, items: Iterable[tuple[int, Json]]) -> list[Message]:
        messages: list[Message] = []
        for index, item in items:
            place = f"input[{index}]" if index >= 0 else f"previous_response_id[{index + self._recalled}]"
            self.reader = PartReader(self.toolbox.toolset, place=place)
            messages += placed(ITEMS.get(string(item, "type") or "message", _unknown)(self, item), place)
        return messages


def _speaker(item: Json) -> str:
    kind = string(item, "type") or "message"
    if kind == "additional_tools":
        return "system"
    return _ROLES.get(string(item, "role"), "") if kind == "message" else "tool"


def _tools(item: Json) -> list[ResponsesTool]:
    return [typed(tool, ResponsesTool) for tool in children(item, "tools")]


def _said(role: Role, *pieces: Piece) -> list[Message]:
    return [holding(Message(role), pieces)] if any(pieces) else []


def _called(item: Json, name: str, arguments: object) -> Message:
    return Message("assistant", calls=(past_call(_call_id(item), name, arguments),))


def _answered(item: Json, *pieces: Piece, name: str = "") -> Message:
    return holding(Message("tool", call_id=_call_id(item), name=name), pieces)


def _field(history: History, item: Json, key: str) -> list[Piece]:
    return history.reader.at(f".{key}").pieces(item.get(key))


def _call_id(item: Json) -> str:
    return string(item, "call_id") or string(item, "id")


def _function_name(history: History, item: Json) -> str:
    return history.toolbox.model_name(string(item, "namespace"), string(item, "name"))


def _message(history: History, item: Json) -> list[Message]:
    if (role := _ROLES.get(string(item, "role"))) is None:
        raise RequestError(f"A message in `input` needs a `role`, one of {', '.join(_ROLES)}", param="input")
    if not isinstance(content := item.get("content"), str | list | dict | None):
        raise RequestError("A message's `content` takes a string or a list of parts", param="input")
    return read_message(role, content, history.toolbox.toolset, history.reader.place)


def _agent_message(history: History, item: Json) -> list[Message]:
    """What another agent wrote to this one."""
    ends = [f"{word} {name}" for word, key in (("from", "author"), ("to", "recipient")) if (name := string(item, key))]
    heading = f"Message {' '.join(ends)}:" if ends else ""
    return _said("user", heading, *_field(history, item, "content"))


def _reasoning(history: History, item: Json) -> list[Message]:
    reader = PartReader(history.toolbox.toolset, assistant=True)
    reasoning = reader.text(item.get("content")) or reader.text(item.get("summary"))
    return [Message("assistant", reasoning=reasoning)] if reasoning else _left_out(history, item)


def _function_call(history: History, item: Json) -> list[Message]:
    custom = item["type"] == "custom_tool_call"
    arguments = {"input": item.get("input") or ""} if custom else item.get("arguments")
    return [_called(item, _function_name(history, item), arguments)]


def _function_output(history: History, item: Json) -> list[Message]:
    return [_answered(item, *_field(history, item, "output"), name=_function_name(history, item))]


def _search_call(history: History, item: Json) -> list[Message]:
    return [_called(item, history.toolbox.model_name(None, SEARCH), item.get("arguments"))]


def _load(history: History, item: Json) -> str:
    return history.toolbox.toolset.add(history.toolbox.functions(_tools(item)))


def _built_in_call(_: History, item: Json) -> list[Message]:
    """A call to a tool that has an item of its own. The item's fields are the arguments."""
    return [_called(item, item["type"].removesuffix("_call"), readable(item, "status"))]


def _built_in_output(history: History, item: Json) -> list[Message]:
    rest = readable(item, "output", *(["status"] if item.get("status") == "completed" else []))
    return [_answered(item, *_field(history, item, "output"), as_json(rest) if rest else "")]


def _hosted_call(outcome: tuple[str, ...], _: History, item: Json) -> list[Message]:
    """One item holds both the call and, in the fields `outcome`, its result."""
    fields = readable(item)
    result = {key: fields.pop(key) for key in ("status", "error", *outcome) if key in fields}
    return [_called(item, item["type"].removesuffix("_call"), fields), _answered(item, as_json(result))]


def _generated_image(history: History, item: Json) -> list[Message]:
    call, answer = _hosted_call((), history, item | {"result": None})
    picture = history.reader.at(".result").file({"data": item["result"]}, "image") if item.get("result") else ""
    return [call, holding(answer, [answer.content, picture])]


def _configuration(history: History, item: Json) -> list[Message]:
    history.effort = string(child(item, "reasoning"), "effort") or history.effort
    if output_format := child(child(item, "text"), "format"):
        history.format = typed(output_format, OutputFormat)
    update, toolbox = child(item, "tools"), history.toolbox
    lines: list[str] = []
    kept: set[str] = set()
    for entry in (*children(update, "replace"), *children(update, "add")):
        if definition := child(entry, "definition"):
            functions = toolbox.functions([typed(definition, ResponsesTool)])
            lines.append(toolbox.toolset.add(functions))
            kept.update(function.name for function in functions)
        else:
            names = toolbox.model_names(typed(child(entry, "reference"), NamedTool))
            lines += map(toolbox.toolset.refer, names)
            kept.update(names)
    for reference in children(update, "remove"):
        lines += map(toolbox.toolset.withdraw, toolbox.model_names(typed(reference, NamedTool)))
    if update.get("replace") is not None:
        lines.append(toolbox.toolset.withdraw_all_but(kept))
    return _said("system", history.reader.text(lines))


def _notice(_: History, item: Json) -> list[Message]:
    return [Message("system", record(item))]


def _left_out(_: History, item: Json) -> list[Message]:
    note_ignored("an input item that a model cannot read", item["type"])
    return []


def _compaction(history: History, item: Json) -> list[Message]:
    """The item stands for all the turns before it, so the model is told of it even where it cannot read it."""
    if summary := encrypted_content(item):
        return _said("user", f"Summary of the conversation so far:\n{summary}")
    return _left_out(history, item)


def _unknown(_: History, item: Json) -> list[Message]:
    """Who wrote it is not known, so it is shown as something that the model was told."""
    note_ignored("the meaning of an unknown type of input item", item["type"])
    return _said("user", record(item) if readable(item) else "")


_BUILT_IN = ("computer", "local_shell", "shell", "apply_patch", "clock", "video_metadata", "video_read", "multi_agent")
_HOSTED = {"web_search": "results", "file_search": "results", "code_interpreter": "outputs", "mcp": "output"}
ITEMS: dict[str, Callable[[History, Json], list[Message]]] = {
    "message": _message,
    "agent_message": _agent_message,
    "reasoning": _reasoning,
    **dict.fromkeys(("function_call", "custom_tool_call"), _function_call),
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), _function_output),
    "tool_search_call": _search_call,
    "tool_search_output": lambda history, item: [_answered(item, _load(history, item) or "No tool was found.")],
    "additional_tools": lambda history, item: _said("system", _load(history, item)),
    "configuration_update": _configuration,
    **dict.fromkeys(("program", *(f"{tool}_call" for tool in _BUILT_IN)), _built_in_call),
    **dict.fromkeys(("program_output", *(f"{tool}_call_output" for tool in _BUILT_IN)), _built_in_output),
    **{f"{tool}_call": functools.partial(_hosted_call, (outcome,)) for tool, outcome in _HOSTED.items()},
    "image_generation_call": _generated_image,
    **dict.fromkeys(("current_time_reminder", "reasoning_deadline"), _notice),
    **dict.fromkeys(("mcp_list_tools", "mcp_approval_request", "mcp_approval_response"), _notice),
    **dict.fromkeys(("compaction", "compaction_summary", "context_compaction"), _compaction),
    **dict.fromkeys(("ghost_snapshot", "other"), _left_out),
    TRIGGER: lambda history, item: [] if item is history.last else _left_out(history, item),
}
