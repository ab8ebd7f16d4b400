"""Writes calls as a row of the syntax table says that a model does, and folds a parser's parts."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pydantic_core

from runtime.chat import fallback, turns
from runtime.output.notation import ToolSyntax
from runtime.output.parser import OutputParser
from runtime.request.events import Arguments, CallStart, Reasoning, Text
from runtime.request.job import OutputSpec

Call = tuple[str, dict[str, Any]]


def write_calls(syntax: ToolSyntax, calls: Sequence[Call]) -> str:
    return fallback.write_calls([turns.TurnCall("call00001", *call) for call in calls], syntax)


def is_whole(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def assert_object_or_its_beginning(arguments: str) -> None:
    assert arguments.startswith("{")
    # The decoder's own limit on digits is not the parser's fault.
    decoded = pydantic_core.from_json(re.sub(r"\d{100,}", "1111", arguments), allow_partial=True, allow_inf_nan=False)
    assert isinstance(decoded, dict)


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
