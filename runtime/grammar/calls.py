"""The grammar of a section of tool calls, derived from a row of the syntax table."""

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

from runtime.grammar import lark
from runtime.grammar.arguments import COLON, ArgumentsGrammar
from runtime.grammar.extent import check_schema_extent
from runtime.grammar.lark import GAP, Rules, either, literal, marker, sequence, spelled
from runtime.grammar.relax import ANY_OBJECT, relax
from runtime.grammar.schemas import Schema, prepare
from runtime.output.notation import Envelope, ToolSyntax
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool


class Calls(NamedTuple):
    """The calls that a reply may make."""

    syntax: ToolSyntax
    schemas: dict[str, Schema]
    several: bool

    def opening(self, rules: Rules) -> str:
        return either(marker(rules, spelling) for spelling in _full_spellings(self.syntax.openers))

    def after_opening(self, rules: Rules) -> str:
        syntax = self.syntax
        call = rules.rule(either(_call(rules, syntax, name, schema) for name, schema in self.schemas.items()))
        closings = _full_spellings(syntax.spellings(syntax.call_close))
        closed = sequence(call, either(marker(rules, closing) for closing in closings))
        opened = sequence(marker(rules, syntax.call_open), closed)
        first = opened if syntax.open else closed
        # Where markers compete, the gap also keeps their common beginning from being forced as ordinary tokens.
        more = f"({sequence(GAP, marker(rules, syntax.separator), opened)})*" if self.several else ""
        return rules.rule(sequence(first, more, GAP if self.several else "", marker(rules, syntax.close)))

    def relaxed(self) -> "Calls":
        """The same tools, each with as much of its schema as compiles."""
        works = functools.partial(_works, self.syntax)
        return self._replace(schemas={name: relax(schema, works) for name, schema in self.schemas.items()})

    def unchecked(self) -> "Calls":
        return self._replace(schemas=dict.fromkeys(self.schemas, ANY_OBJECT))


def callable_tools(output: OutputSpec) -> Sequence[Tool]:
    choice = output.tool_choice
    if output.tool_syntax is None or choice.mode == "none":
        return ()
    return [tool for tool in output.tools if tool.name and choice.name in (None, tool.name)]


def allowed_calls(output: OutputSpec) -> Calls | None:
    if not (output.tool_syntax and (tools := callable_tools(output))):
        return None
    syntax = TOOL_SYNTAXES[output.tool_syntax]
    several = output.tool_choice.parallel and not syntax.single
    return Calls(syntax, {tool.name: prepare(tool.parameters) for tool in tools}, several)


def _full_spellings(spellings: Sequence[str]) -> list[str]:
    """A spelling that is a mere part of the first is one that the parser forgives, not one to offer."""
    first, *others = spellings
    return [first, *(other for other in others if other.strip() not in first)]


def _arguments(rules: Rules, syntax: ToolSyntax, schema: Schema) -> str:
    try:
        check_schema_extent(schema)
        return ArgumentsGrammar(rules, schema).grammar(syntax.arguments)
    except RecursionError:
        raise ValueError("a tool's schema is nested too deeply") from None


def _call(rules: Rules, syntax: ToolSyntax, name: str, schema: Schema) -> str:
    arguments = _arguments(rules, syntax, schema)
    if isinstance(syntax.arguments, Envelope):
        return _envelope(syntax.arguments, name, arguments, bare=not syntax.opener)
    ends = [
        sequence(lark.gap_before(end) if end.strip() else "", spelled(end, name=name))
        for end in syntax.spellings(syntax.name_close)
    ]
    return sequence(rules.lexeme(sequence(literal(name), either(ends))), lark.gap_after(syntax.name_close), arguments)


def _envelope(style: Envelope, name: str, arguments: str, *, bare: bool) -> str:
    """A `bare` one has no marker, and is only known for a call after the model has written its start unguided."""

    def member(key: str, value: str) -> str:
        return sequence(literal(json.dumps(key)), COLON, value)

    comma = f'"," {GAP}'
    keys = dict.fromkeys([style.arguments_key, "arguments" if bare else style.arguments_key])
    named = member(style.name_key, literal(json.dumps(name, ensure_ascii=False)))
    call = sequence(named, comma, either(member(key, "") for key in keys), arguments)
    if bare:
        kind = member("type", literal('"function"'))
        call = f"{GAP} ({kind} {comma})? {call} {GAP}"
    if style.id_key:
        call_id = member(style.id_key, '/"[a-zA-Z0-9_]{1,32}"/')
        call = f"({call_id} {comma})? {call}" if style.id_first else f"{call} ({comma} {call_id})?"
    return sequence('"{"', call, '"}"')


def _works(syntax: ToolSyntax, schema: Schema) -> bool:
    rules = Rules()
    try:
        return not lark.problem(rules.source(_arguments(rules, syntax, schema)))
    except ValueError:
        return False
