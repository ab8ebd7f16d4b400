"""Writes calls as a row of the syntax table says that a model does, and folds a parser's parts."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from runtime.output.notation import BareKeys, Envelope, Json, Pythonic, Tags, ToolSyntax
from runtime.output.parser import OutputParser
from runtime.request.events import Arguments, CallStart, Reasoning, Text
from runtime.request.job import OutputSpec

Call = tuple[str, dict[str, Any]]

TYPE_NAMES = {
    str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object", type(None): "null",
}  # fmt: skip


def write_calls(syntax: ToolSyntax, calls: Sequence[Call]) -> str:
    written = (_call(syntax, index, *call) for index, call in enumerate(calls))
    return syntax.open + syntax.separator.join(written) + syntax.close


def _call(syntax: ToolSyntax, index: int, name: str, arguments: dict[str, Any]) -> str:
    def fill(marker: str) -> str:
        return marker.replace("{name}", name).replace("{index}", str(index)).replace("{id}", f"call0000{index}")

    head = fill(syntax.call_open) + name + fill(syntax.name_close)
    match syntax.arguments:
        case Envelope(name_key=name_key, arguments_key=arguments_key, id_key=id_key, id_first=id_first):
            members, identity = {name_key: name, arguments_key: arguments}, {id_key: fill("{id}")} if id_key else {}
            head, body = syntax.call_open, _json(identity | members if id_first else members | identity)
        case Json():
            body = _json(arguments)
        case Pythonic():
            body = "(" + ", ".join(f"{key}={_python(value)}" for key, value in arguments.items()) + ")"
        case BareKeys(quote):
            body = _bare(arguments, quote)
        case Tags() as tags:
            body = "".join(_tag(tags, key, value) for key, value in arguments.items())
    return head + body + syntax.call_close


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _python(value: object) -> str:
    return _json(value) if isinstance(value, str | list | dict) else repr(value)


def _bare(value: object, quote: str) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_bare(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_bare(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def _tag(tags: Tags, key: str, value: object) -> str:
    key_close = tags.key_close.replace("{type}", tags.type_names.get(TYPE_NAMES[type(value)], ""))
    text = value if isinstance(value, str) else _json(value)
    return tags.key_open + key + key_close + tags.padding + text + tags.padding + tags.value_close


@dataclass
class Reply:
    """What a client has once the stream ends. `parts` joins neighbours of one kind, as only chunking may differ."""

    parts: list[tuple[type, str]] = field(default_factory=list)
    stop_word: str | None = None

    @property
    def text(self) -> str:
        return "".join(text for kind, text in self.parts if kind is Text)

    @property
    def reasoning(self) -> str:
        return "".join(text for kind, text in self.parts if kind is Reasoning)

    @property
    def raw_calls(self) -> list[tuple[str, str]]:
        following = [*self.parts[1:], (Text, "")]
        return [
            (name, text if after is Arguments else "")
            for (kind, name), (after, text) in zip(self.parts, following, strict=False)
            if kind is CallStart
        ]

    @property
    def calls(self) -> list[Call]:
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]


def parse(spec: OutputSpec, pieces: Iterable[str], *, cut: bool = False, **options: Any) -> Reply:
    """A string given as `pieces` is fed one character at a time."""
    parser, reply = OutputParser(spec, **options), Reply()
    for part in [part for piece in pieces for part in parser.feed(piece)] + parser.finish(cut=cut):
        text = part.name if isinstance(part, CallStart) else part.text
        assert text, "an empty part"
        if reply.parts and reply.parts[-1][0] is type(part) is not CallStart:
            text = reply.parts.pop()[1] + text
        reply.parts.append((type(part), text))
    reply.stop_word = parser.stop_word
    assert parser.calls == len(reply.raw_calls)
    return reply
