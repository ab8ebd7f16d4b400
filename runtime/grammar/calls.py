"""The grammar of tool calls, derived from a row of the syntax table."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runtime.errors import RequestError
from runtime.grammar import lark
from runtime.grammar.arguments import COLON, ArgumentsGrammar, input_grammar
from runtime.grammar.lark import ANY, GAP, Rules, either, literal, marker, optional, sequence, spelled
from runtime.grammar.schemas import prepare
from runtime.output.calls import is_enforced
from runtime.output.notation import Envelope, ToolSyntax
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool

_COMMA = f'{GAP} "," {GAP}'
_QUOTE = literal('"')
_ID = '/"[a-zA-Z0-9_]{1,32}"/'


class Calls(NamedTuple):
    """The calls that a reply may make. Those to `enforced` tools are held to their schemas or grammars.

    `free` names the other tools. None means that a call is forced. `any_name` allows names that were not offered.
    """

    syntax: ToolSyntax
    enforced: Sequence[Tool]
    free: Sequence[str] | None
    several: bool
    any_name: bool
    drop_bad_bounds: bool = False

    def relaxed(self) -> "Calls":
        """The same tools, each with as much of its schema as compiles."""
        return self._replace(drop_bad_bounds=True)

    def unchecked(self) -> "Calls":
        """The same tools without their schemas. A custom tool's grammar is never given up."""
        return self._replace(enforced=[replace(tool, parameters={}) for tool in self.enforced])


class CallRules:
    """Writes the grammar of `calls`. All calls are the same up to the tool's name, so most rules begin there."""

    def __init__(self, rules: Rules, calls: Calls) -> None:
        self._rules, self._calls, self._syntax = rules, calls, calls.syntax
        self._envelope = style if isinstance(style := calls.syntax.arguments, Envelope) else None
        characters = calls.syntax.name_characters.replace("/", r"\/")
        self._name = r"""/[^"'\\\n]+/""" if self._envelope else f"/[{characters}]+/"
        self._name_end = "/[\"']/" if self._envelope else f"/[^{characters}]/"

    def one_call(self) -> str:
        """Return the grammar from a call's name on. An enforced tool's call must be valid, and all else is free."""
        # The alternative for other tools must include the end of the name. Otherwise it would match the start of an
        # enforced name, and allow anything after that.
        other = f"({ANY} {self._name_end} {ANY}) & {self._none_of(tool.name for tool in self._calls.enforced)}"
        # The name's first quote was written freely, and may be a single one.
        return either([sequence(self._closed(self._enforced_calls(self._name_end)), ANY), self._rules.lexeme(other)])

    def section(self) -> tuple[str, str]:
        """Return the grammar of a whole section of calls, and that of its part from the first name on."""
        rules, syntax, calls = self._rules, self._syntax, self._calls
        call = self._closed(self._enforced_calls() + self._free_calls())
        opened = sequence(marker(rules, syntax.call_open), self._before_name())
        # Where markers compete, the gap also keeps their common beginning from being forced as ordinary tokens.
        more = f"({sequence(GAP, marker(rules, syntax.separator), opened, call)})* {GAP}" if calls.several else ""
        from_name = rules.rule(sequence(call, more, marker(rules, syntax.close)))
        opening = either(marker(rules, spelling) for spelling in _full_spellings(syntax.openers))
        return sequence(opening, opened if syntax.open else self._before_name(), from_name), from_name

    def head(self) -> str:
        """A section up to its first name, for use within a lexeme; "" if that may be ordinary text."""
        syntax = self._syntax
        if syntax.opener in syntax.leading or syntax.opens_like_text:
            return ""
        heads = (syntax.open, syntax.call_open)
        return sequence(f" {GAP} ".join(spelled(head) for head in heads if head), self._before_name(gap=True))

    def no_offered_name(self) -> str:
        """For use within a lexeme: any text that does not begin with the name of a tool."""
        return self._none_of([*(tool.name for tool in self._calls.enforced), *(self._calls.free or ())])

    def _none_of(self, names: Iterable[str]) -> str:
        return f"~({self._rules.lexeme(self._spellings(names))} {self._name_end} {ANY})"

    def _spellings(self, names: Iterable[str]) -> str:
        if not self._envelope:
            return either(map(literal, names))
        return either(literal(json.dumps(name, ensure_ascii=only)[1:-1]) for name in names for only in (False, True))

    def _before_name(self, *, gap: bool = False) -> str:
        if not (style := self._envelope):
            return ""
        extra = _member(style.id_key, _ID) if style.id_first else ""
        if not self._syntax.opener:
            extra = _member("type", literal('"function"'))
        named = sequence(optional(extra and sequence(extra, _COMMA)), _member(style.name_key, _QUOTE))
        return sequence(GAP if gap else "", '"{"', GAP, named)

    def _closed(self, calls: list[str]) -> str:
        closings = _full_spellings(self._syntax.spellings(self._syntax.call_close))
        return self._rules.rule(sequence(either(calls), either(marker(self._rules, closing) for closing in closings)))

    def _enforced_calls(self, quote: str = _QUOTE) -> list[str]:
        calls = []
        for tool in self._calls.enforced:
            if tool.grammar:
                arguments = input_grammar(self._rules, self._syntax.arguments, tool.grammar)
            else:
                arguments = self._arguments(tool.parameters)
            calls.append(self._call(self._spellings([tool.name]), arguments, quote))
        return calls

    def _free_calls(self) -> list[str]:
        """Return the grammar of a well-formed call to any tool that is not enforced."""
        if self._calls.free is None:
            return []
        names = [self._spellings(self._calls.free)] if self._calls.free else []
        # Where calls open like ordinary text, a name that was not offered would be read as the answer.
        if self._calls.any_name and not self._syntax.opens_like_text:
            names.append(f"({self._name} & ~{self._spellings(tool.name for tool in self._calls.enforced)})")
        return [self._call(self._rules.lexeme(either(names)), self._arguments({}))] if names else []

    def _arguments(self, parameters: dict[str, object]) -> str:
        try:
            schema = prepare(parameters)
        except RecursionError:
            raise ValueError("a tool's schema is nested too deeply") from None
        relaxed = self._calls.drop_bad_bounds
        return ArgumentsGrammar(self._rules, self._syntax.arguments, schema, relaxed=relaxed).grammar()

    def _call(self, name: str, arguments: str, quote: str = _QUOTE) -> str:
        rules, syntax = self._rules, self._syntax
        if style := self._envelope:
            keys = either(literal(json.dumps(key)) for key in (style.arguments_key, "arguments"))
            call_id = optional(sequence(_COMMA, _member(style.id_key, _ID))) if style.id_key else ""
            return sequence(rules.lexeme(sequence(name, quote)), _COMMA, keys, COLON, arguments, call_id, GAP, '"}"')
        first, *others = syntax.spellings(syntax.name_close)
        # The lexer would follow a spelling that is the first one and more, and could not come back.
        spellings = [first, *(other for other in others if not other.startswith(first))]
        ends = [sequence(_gap_after_name(end), spelled(end, name=name)) for end in spellings]
        return sequence(rules.lexeme(sequence(name, either(ends))), lark.gap_after(syntax.name_close), arguments)


def callable_tools(output: OutputSpec) -> Sequence[Tool]:
    choice = output.tool_choice
    if output.tool_syntax is None or choice.mode == "none":
        return ()
    return [tool for tool in output.tools if tool.name and choice.name in (None, tool.name)]


def allowed_calls(output: OutputSpec) -> Calls | None:
    """None if no call is allowed. Raises RequestError for a tool's bad grammar."""
    if not (output.tool_syntax and (tools := callable_tools(output))):
        return None
    required = output.tool_choice.mode == "required"
    enforced = [tool for tool in tools if required or is_enforced(tool)]
    syntax = TOOL_SYNTAXES[output.tool_syntax]
    for tool in enforced:
        if problem := _input_problem(syntax, tool):
            raise RequestError(f"the grammar of the tool {tool.name!r} does not compile: {problem}", param="tools")
    free = None if required else [tool.name for tool in tools if not is_enforced(tool)]
    return Calls(
        syntax, enforced, free, output.tool_choice.parallel and not syntax.single, not output.tool_choice.only_offered
    )


def _input_problem(syntax: ToolSyntax, tool: Tool) -> str:
    rules = Rules()
    try:
        return lark.problem(rules.source(input_grammar(rules, syntax.arguments, tool.grammar))) if tool.grammar else ""
    except ValueError as error:
        return str(error)


def _gap_after_name(marker: str) -> str:
    if marker.lstrip()[:1].isalnum():
        return '" "'  # or the marker would be read as more of the name
    return lark.gap_before(marker) if marker.strip() else ""


def _member(key: str, value: str) -> str:
    return sequence(literal(json.dumps(key)), COLON, value)


def _full_spellings(spellings: Sequence[str]) -> list[str]:
    """Return the spellings that a model may generate: all but the fragments of the first, which are only parsed."""
    first, *others = spellings
    return [first, *(other for other in others if other.strip() not in first)]
