"""What a template takes, and the variables that give it a history in that form."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from runtime.chat.turns import Turn, TurnCall


class Traits(Struct, frozen=True, kw_only=True):
    """A flag is set if the template renders that shape of history, and loses nothing of it."""

    # Turns
    parts: bool = False
    system: bool = False
    late_system: bool = False
    repeated_user: bool = False
    repeated_assistant: bool = False
    empty_assistant: bool = False
    assistant_first: bool = False
    no_user: bool = False

    # Tools. With `functions`, the template wants them as JSON text in a variable of that name.
    functions: bool = False
    lists_tools: bool = False
    writes_calls: bool = False
    writes_results: bool = False
    parallel_calls: bool = False
    text_beside_calls: bool = False
    user_after_result: bool = False
    ids: str = "given"
    arguments: Literal["object", "text"] = "object"
    broken_arguments: bool = False

    # Reasoning. The field is a key of the message, or "block" for a part of its content.
    reasoning_field: str | None = None
    reasoning_required: bool = False
    reasoning_beside_text_and_calls: bool = False

    def plainest(self) -> "Traits":
        """The traits that ask least of the same template: alternating turns of text."""
        return Traits(
            parts=self.parts,
            system=self.system,
            functions=self.functions,
            parallel_calls=True,
            reasoning_field=self.reasoning_field,
            reasoning_required=self.reasoning_required,
        )


def history_variables(turns: Sequence[Turn], tools: list[dict[str, Any]], traits: Traits) -> dict[str, Any]:
    variables: dict[str, Any] = {"messages": [_message(turn, traits) for turn in turns]}
    if traits.functions:
        variables["functions"] = json.dumps(tools, indent=2, ensure_ascii=False)
    # Left undefined without any: some templates loop over `tools` unasked, and others test that it is not none.
    return variables | {"tools": tools} if tools else variables


def _message(turn: Turn, traits: Traits) -> dict[str, Any]:
    text = [{"type": "text", "text": turn.content}]
    message: dict[str, Any] = {"role": turn.role, "content": text if traits.parts else turn.content}
    if turn.name:
        message["name"] = turn.name
    if turn.call:
        message |= {"tool_call_id": turn.call.id, "name": turn.call.name}
    if turn.calls:
        message["tool_calls"] = [_call(call, traits) for call in turn.calls]
    if traits.reasoning_field and (turn.reasoning or (traits.reasoning_required and turn.role == "assistant")):
        if traits.reasoning_field == "block":
            message["content"] = [{"type": "thinking", "thinking": turn.reasoning}, *text]
        else:
            message[traits.reasoning_field] = turn.reasoning
    return message


def _call(call: TurnCall, traits: Traits) -> dict[str, Any]:
    arguments = call.arguments
    if isinstance(arguments, str) and not traits.broken_arguments:
        arguments = {"arguments": arguments}
    if isinstance(arguments, dict) and traits.arguments == "text":
        arguments = json.dumps(arguments, ensure_ascii=False)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
