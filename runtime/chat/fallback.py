"""Writes tools, past calls and their results as text, for a template that would leave them out."""

import json
from collections.abc import Sequence
from typing import Any, assert_never

from runtime.chat.marks import END_MARK, FILE_MARK
from runtime.chat.turns import Turn, TurnCall
from runtime.output.notation import HOLE, ArgumentStyle, BareKeys, Envelope, Json, Pythonic, Tags, ToolSyntax

# Small models know this one best, and its row also reads a call without the brackets.
FALLBACK_SYNTAX = "smollm"

_EXAMPLE = TurnCall("call00000", "function_name", {"argument_name": "value"})
# After slight changes to these words, a small model calls for everything or repeats its call. Run bench/tool_loop.py
# and tests/agents.
_OFFER = """\
Answer from your own knowledge, in plain text, whenever you can. Call a function only when you need information that \
you cannot know, or have an action to take. Write a call like this:
{example}
Any other reply is plain text.

The functions are:
{tools}"""
# Successive results are followed by each of these in turn. A small model that reads the same words again replies as it
# did the last time, with the same call.
_REMINDERS = (
    "Now answer {request} in plain text, unless you need another function.",
    "First say in a sentence what the answer is, unless you need another function.",
    "Say in plain words what you have learnt, and go on only if my request needs it.",
)
# In characters. The quote recurs throughout a tool loop, so a long request would fill the context.
_LONGEST_QUOTE = 200
_IMPLIED_BY_SIGNATURE = (("type", "object"), ("additionalProperties", False))
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def offer_tools(turns: Sequence[Turn], tools: Sequence[dict[str, Any]], syntax: ToolSyntax) -> list[Turn]:
    """Add a system turn that lists the tools, after any that the history starts with."""
    functions = "\n".join(_describe(tool["function"]) for tool in tools)
    offer = _OFFER.format(tools=functions, example=write_calls([_EXAMPLE], syntax))
    at = next((at for at, turn in enumerate(turns) if turn.role != "system"), len(turns))
    return [*turns[:at], Turn("system", offer), *turns[at:]]


def _describe(function: dict[str, Any]) -> str:
    """Write a signature and the description, and indented below them whatever else the schema says.

    Shown the schema as JSON, a small model takes its "type" and "properties" for the names of arguments.
    """
    rest = dict(function["parameters"])
    properties, required = _take(rest, "properties", dict), _take(rest, "required", list)
    arguments, lines = [], [function["description"]]
    for name, schema in properties.items():
        keywords = dict(schema) if isinstance(schema, dict) else {} if schema else {"not": {}}
        arguments.append(f"{name}{'' if name in required else '?'}: {_take(keywords, 'type', str) or 'any'}")
        notes = [_take(keywords, "description", str), _json(keywords) if keywords else ""]
        if any(notes):
            lines.append(f"{name}: {' '.join(filter(None, notes))}")
    if unlisted := [name for name in required if not (isinstance(name, str) and name in properties)]:
        rest["required"] = unlisted
    if rest := {key: value for key, value in rest.items() if (key, value) not in _IMPLIED_BY_SIGNATURE}:
        lines.append(_json(rest))
    return f"- {function['name']}({', '.join(arguments)}): " + "\n".join(lines).replace("\n", "\n  ")


def _take(schema: dict[str, Any], keyword: str, kind: type) -> Any:
    """Remove and return a keyword's value if it is of this kind. Otherwise return the kind's empty value."""
    return schema.pop(keyword) if isinstance(schema.get(keyword), kind) else kind()


def write_results(results: Sequence[Turn], request: str, step: int) -> str:
    """`request` is the user's last message, and `step` counts the turns of results between that and these."""
    written = "\n".join(map(_result, results))
    if not any(result.call for result in results):
        return written
    return f"{written}\n\n{_REMINDERS[step % len(_REMINDERS)].format(request=_quote(request))}"


def _quote(request: str) -> str:
    """A message's end and its files may each be marked only once in a prompt."""
    text = END_MARK.sub("", request).strip()
    return f'"{text}"' if 0 < len(text) <= _LONGEST_QUOTE and not FILE_MARK.search(text) else "me"


def _result(result: Turn) -> str:
    """One whose call was cut from the history comes here for every template, and many of them know these tags."""
    if not result.call:
        return f"<tool_response>\n{result.content}\n</tool_response>"
    return f"The function {result.call.name} returned:\n{result.content}"


def write_calls(calls: Sequence[TurnCall], syntax: ToolSyntax) -> str:
    written = (_call(call, index, syntax) for index, call in enumerate(calls))
    return syntax.open + syntax.separator.join(written) + syntax.close


def _call(call: TurnCall, index: int, syntax: ToolSyntax) -> str:
    def filled(marker: str) -> str:
        holes = {"{name}": call.name, "{id}": call.id, "{index}": str(index)}
        return HOLE.sub(lambda hole: holes[hole[0]], marker)

    name = "" if isinstance(syntax.arguments, Envelope) else call.name
    body = name + filled(syntax.name_close) + _arguments(call, syntax.arguments)
    return filled(syntax.call_open) + body + filled(syntax.call_close)


def _arguments(call: TurnCall, style: ArgumentStyle) -> str:
    arguments = call.arguments if isinstance(call.arguments, dict) else {"arguments": call.arguments}
    match style:
        case Json():
            return _json(arguments)
        case Envelope():
            members = {style.name_key: call.name, style.arguments_key: call.arguments}
            call_id = {style.id_key: call.id} if style.id_key else {}
            return _json(call_id | members if style.id_first else members | call_id)
        case Pythonic():
            return f"({', '.join(f'{key}={_python(value)}' for key, value in arguments.items())})"
        case BareKeys():
            return _bare(arguments, style.quote)
        case Tags():
            return "".join(_tagged(key, value, style) for key, value in arguments.items())
        case _:
            assert_never(style)


def _tagged(key: str, value: Any, style: Tags) -> str:
    key_close = style.key_close.replace("{type}", style.type_names.get(_JSON_TYPES.get(type(value), "null"), ""))
    text = value if isinstance(value, str) else _json(value)
    return style.key_open + key + key_close + style.padding + text + style.padding + style.value_close


def _bare(value: Any, quote: str) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_bare(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_bare(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def _python(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, bool) else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
