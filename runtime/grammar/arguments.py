"""The grammar of one tool's arguments, in each style of the syntax table."""

import contextlib
import functools
import html
import json
from collections.abc import Callable, Sequence
from typing import assert_never

from llguidance import regex_to_lark

from runtime.grammar import inputs
from runtime.grammar.containers import any_order, listing
from runtime.grammar.lark import (
    ANY,
    GAP,
    Rules,
    either,
    literal,
    marker,
    optional,
    problem,
    repeats,
    sequence,
    spelled,
    without,
)
from runtime.grammar.schemas import Schema, json_rule
from runtime.grammar.values import SchemaReader, TypedValues, Value
from runtime.output.notation import ArgumentStyle, BareKeys, Envelope, Json, Pythonic, Tags
from runtime.request.prompts import InputGrammar

# Some families write their calls with spaces, some without, and some indent them.
_SPACE = r"( |\n[ \t]{0,32})?"
COMMA, COLON = f"/,{_SPACE}/", "/: ?/"
_BRACES, _BRACKETS = (rf"/\{{{_SPACE}/", rf"/{_SPACE}\}}/"), (rf"/\[{_SPACE}/", rf"/{_SPACE}\]/")
_PYTHON_WORDS: dict[str, dict[bool | None, str]] = {"boolean": {True: "True", False: "False"}, "null": {None: "None"}}
_JSON_KEY = r'/([^"\\\x00-\x1f]|\\["\\nrt])*/'
_KEYWORD = r"""/[^\s=,()'"]([^\n=,()'"]{0,126}[^\s=,()'"])?/"""
_BARE_KEY = r"""/[^\s:,{}<"']+( [^\s:,{}<"']+)*/"""
_TAG_KEY = r"""/[^\n<>"&]+/"""

Spelling = Callable[[TypedValues], str]
Member = Callable[[str, Value], str]
"""The grammar of a key and its value, from the key's grammar (for use within a lexeme) and the value."""


def input_grammar(rules: Rules, style: ArgumentStyle, grammar: InputGrammar) -> str:
    """The arguments of a custom tool: one string, `input`, that fits `grammar`. Raises ValueError."""
    match style:
        case Json() | Envelope():
            return sequence(_BRACES[0], literal('"input"'), COLON, inputs.quoted(rules, grammar, '"'), _BRACES[1])
        case Pythonic():
            return sequence('"("', '"input="', either(inputs.quoted(rules, grammar, quote) for quote in "\"'"), '")"')
        case BareKeys(quote):
            text = inputs.unescaped(rules, grammar, quote)
            return sequence(_BRACES[0], '"input"', COLON, literal(quote), text, _BRACES[1])
        case Tags():
            text = inputs.unescaped(rules, grammar, style.value_close.strip(), style.padding)
            return sequence(marker(rules, style.key_open), '"input"', _key_close(rules, style, "string"), text, GAP)
        case _:
            assert_never(style)


def _key_close(rules: Rules, style: Tags, type_name: str) -> str:
    closing = spelled(style.key_close, type=literal(style.type_names.get(type_name, "")))
    return rules.lexeme(sequence(closing, literal(style.padding)))


class ArgumentsGrammar:
    """`root` is the tool's prepared schema. With `relaxed`, a bound that does not compile is left out."""

    def __init__(self, rules: Rules, style: ArgumentStyle, root: Schema, *, relaxed: bool) -> None:
        self._rules, self._style, self._relaxed = rules, style, relaxed
        self._schema = SchemaReader(root)
        self._root = self._schema.value(root)
        self._names: dict[tuple[Spelling, frozenset[int]], str] = {}
        self._pending: list[tuple[str, Spelling, Value]] = []

    def grammar(self) -> str:
        start = self._rule(self._arguments, self._root)
        while self._pending:
            name, spell, value = self._pending.pop()
            if value.unions:
                options = [self._rule(spell, branch) for branch in self._schema.branches(value)]
            else:
                options = [option for kind in self._schema.kinds(value) if (option := spell(kind))]
            # A schema that nothing fits would leave the model with no way to finish its call.
            self._rules.add(f"{name}: {either(options or [self._rule(spell, Value())])}")
        return start

    def _rule(self, spell: Spelling, value: Value) -> str:
        """Return the name of a value's rule. It is written later, since a schema may be recursive or very deep."""
        if (key := (spell, value.key)) not in self._names:
            self._names[key] = self._rules.name()
            self._pending.append((self._names[key], spell, value))
        return self._names[key]

    def _arguments(self, kind: TypedValues) -> str:
        if kind.type != "object":
            return ""
        match self._style:
            case Tags() as style:
                spell = html.escape if style.escaped_keys else str
                return either([self._members(kind.value, functools.partial(self._tag, style), "", spell, _TAG_KEY)])
            case Pythonic():
                return sequence('"("', self._members(kind.value, self._keyword, COMMA, str, _KEYWORD), '")"')
        return self._literal(kind)

    def _members(self, value: Value, member: Member, separator: str, spell: Callable[[str], str], any_key: str) -> str:
        rules, schema = self._rules, self._schema
        shape = schema.members(value)
        known = [
            member(literal(spell(key)), each)
            for place, (key, each) in enumerate(shape.known.items())
            if place < shape.required or schema.possible(each)
        ]
        unknown = any_key
        if shape.known and (shape.patterns or shape.others):
            unknown = rules.lexeme(f"{any_key} & ~{either(literal(spell(key)) for key in shape.known)}")
        patterns = {self._text_bounds([{"pattern": pattern}]): each for pattern, each in shape.patterns.items()}
        others = [
            member(f"({unknown} & {pattern or ANY})", each)
            for pattern, each in patterns.items()
            if schema.possible(each)
        ]
        if shape.others:
            others.append(member(f"({unknown} & ~{either(patterns)})" if patterns else unknown, shape.others))
        if known or not others:
            return any_order(rules, known, shape.required, others, separator)
        least, most = value.least("minProperties"), value.most("maxProperties")
        return listing(rules, [], rules.rule(either(others)), least, most, separator)

    def _json_member(self, key: str, value: Value) -> str:
        quote = literal('"')
        return sequence(self._rules.lexeme(sequence(quote, key, quote)), COLON, self._rule(self._literal, value))

    def _bare_member(self, key: str, value: Value) -> str:
        return sequence(self._rules.lexeme(sequence(key, COLON)), self._rule(self._literal, value))

    def _keyword(self, key: str, value: Value) -> str:
        return sequence(self._rules.lexeme(sequence(key, '"="')), self._rule(self._literal, value))

    def _tag(self, style: Tags, key: str, value: Value) -> str:
        return sequence(marker(self._rules, style.key_open), self._rules.lexeme(key), self._rule(self._tagged, value))

    def _tagged(self, kind: TypedValues) -> str:
        """A value in tags, from the end of its key on."""
        rules, style = self._rules, self._style
        assert isinstance(style, Tags)
        padding, closing = literal(style.padding), spelled(style.value_close)
        if kind.type != "string":
            value = sequence(self._literal(kind), optional(padding), rules.lexeme(closing))
        elif text := self._text(kind, closing):
            value = rules.shortest(sequence(text, padding, closing))
        else:
            # Nothing is escaped, so a closing tag that no other tag follows is part of the text.
            more = rules.shortest(sequence(r"/[^<\s]/", ANY, closing))
            value = f"{rules.shortest(sequence(ANY, closing))} ({GAP} {more})*"
        return sequence(_key_close(rules, style, kind.type), value, GAP)

    def _literal(self, kind: TypedValues) -> str:
        """A value in JSON, or in the style's own variant of it."""
        rules, style = self._rules, self._style
        match kind.type, style:
            case "object", BareKeys():
                members = self._members(kind.value, self._bare_member, COMMA, str, _BARE_KEY)
                return sequence(_BRACES[0], members, _BRACES[1])
            case "object", _:
                members = self._members(kind.value, self._json_member, COMMA, _escaped, _JSON_KEY)
                return sequence(_BRACES[0], members, _BRACES[1])
            case "array", _:
                return sequence(_BRACKETS[0], self._items(kind.value), _BRACKETS[1])
            case "string", BareKeys(quote):
                return rules.shortest(sequence(literal(quote), self._text(kind, literal(quote)) or ANY, literal(quote)))
            case "string", Pythonic():
                return either([self._scalar(kind), *map(rules.lexeme, self._single_quoted(kind))])
            case "boolean" | "null", Pythonic() | Tags():
                words = _PYTHON_WORDS[kind.type]
                return either([self._scalar(kind), *(literal(words[each]) for each in kind.constants or words)])
        return self._scalar(kind)

    def _items(self, value: Value) -> str:
        first, rest = self._schema.items(value)
        least, most = value.least("minItems"), value.most("maxItems")
        heads = [self._rule(self._literal, item) for item in first]
        return listing(self._rules, heads, self._rule(self._literal, rest) if rest else None, least, most, COMMA)

    def _scalar(self, kind: TypedValues) -> str:
        own: Schema = {"type": kind.type} | ({"enum": kind.constants} if kind.constants else {})
        return self._rules.rule(self._bounded(kind.bounds, lambda bounds: json_rule(_merged(own, bounds))))

    def _text(self, kind: TypedValues, closing: str) -> str:
        """What an unescaped string must match, for use within a lexeme; "" if it is free."""
        if kind.constants:
            return either(map(literal, kind.constants))
        bounds = self._text_bounds(kind.bounds)
        return bounds and f"({bounds} & {without(closing)})"

    def _single_quoted(self, kind: TypedValues) -> list[str]:
        """Return the single-quoted Python spellings of a string. A bounded or constant one may not need escapes."""
        if kind.constants:
            plain = [literal(f"'{text}'") for text in kind.constants if not set(text) & set("'\\")]
            return [either(plain)] if plain else []
        bounds = self._text_bounds(kind.bounds)
        return [rf""""'" ({bounds} & /[^'\\]*/) "'" """ if bounds else r"/'([^'\\]|\\(?s:.))*'/"]

    def _text_bounds(self, bounds: list[Schema]) -> str:
        """Return a regular expression for a string's bounds, for use within a lexeme, or "" if it has none."""
        text = self._bounded([bound for bound in bounds if "format" not in bound], _text_regex, "TEXT\nTEXT: ")
        return text and self._rules.lexeme(text)

    def _bounded(self, bounds: list[Schema], write: Callable[[Sequence[Schema]], str], frame: str = "") -> str:
        """Return `write(bounds)`. If `relaxed`, leave out each bound with which that does not compile.

        To try a bound, the result is put after `frame` as the body of a grammar's first rule.
        """
        if not self._relaxed:
            return write(bounds)
        kept: list[Schema] = []
        for bound in bounds:
            with contextlib.suppress(ValueError):
                if not problem(f"start: {frame}{write([*kept, bound])}"):
                    kept.append(bound)
        return write(kept)


def _escaped(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)[1:-1]


def _merged(own: Schema, bounds: Sequence[Schema]) -> Schema:
    flat = {key: value for bound in bounds for key, value in bound.items()}
    return own | flat if len(flat) == len(bounds) else own | {"allOf": list(bounds)}


def _text_regex(bounds: Sequence[Schema]) -> str:
    return " & ".join(map(_bound_regex, bounds))


def _bound_regex(bound: Schema) -> str:
    match bound:
        case {"pattern": str(pattern)}:
            anchored_end = pattern.endswith("$") and not pattern.endswith("\\$")
            # A schema's pattern may match anywhere in the string, unless it is anchored.
            before = "" if pattern.startswith("^") else ANY
            after = "" if anchored_end else ANY
            core = regex_to_lark(pattern.removeprefix("^").removesuffix("$" if anchored_end else ""), "dw")
            return f"({sequence(before, f'/(?:{core})/', after)})"
        case {"minLength": int(least)}:
            return f"/(?s:.{repeats(least, None)})/"
        case {"maxLength": int(most)}:
            return f"/(?s:.{repeats(0, most)})/"
    raise ValueError(f"{json.dumps(bound)[:100]} makes no sense")
