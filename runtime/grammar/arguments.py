"""The grammar of one tool's arguments, in each style of the syntax table."""

import functools
import html
import json
from collections.abc import Callable
from typing import Any, assert_never

from runtime.grammar.lark import ANY, EMPTY, GAP, Rules, either, literal, marker, optional, sequence, spelled, without
from runtime.grammar.schemas import Schema, json_rule
from runtime.grammar.values import Members, kinds, members, repeats, standalone, text_bounds
from runtime.output.notation import ArgumentStyle, BareKeys, Envelope, Json, Pythonic, Tags

# Some families write their calls with spaces and some without.
COMMA, COLON = "/, ?/", "/: ?/"
_LAYOUT = {"item_separator": ", ?", "key_separator": ": ?"}
_PYTHON_WORDS: dict[str, dict[bool | None, str]] = {"boolean": {True: "True", False: "False"}, "null": {None: "None"}}
_KEYWORD = r"/[a-zA-Z_][a-zA-Z0-9_]*/"
_BARE_KEY = r"""/[^\s:,{}\[\]<>"'&]+( [^\s:,{}\[\]<>"'&]+)*/"""
# A rule's parameter has this many bits in which to note the keys that have been written.
_TRACKED_KEYS = 64

Member = Callable[[str, Any], str]
"""The grammar of a key and its value, from the key's grammar (for use within a lexeme) and the value's schema."""


class ArgumentsGrammar:
    """`root` is the tool's prepared schema. Raises ValueError where it makes no sense."""

    def __init__(self, rules: Rules, root: Schema) -> None:
        self._rules, self._root = rules, root
        self._bare_values: dict[str, str] = {}

    def grammar(self, style: ArgumentStyle) -> str:
        shapes = [members(kind) for kind in kinds(self._root, self._root) if kind["type"] == "object"]
        if not shapes:
            raise ValueError("the arguments are not an object")
        match style:
            case Json() | Envelope():
                # Only a closed object's keys can come in any order: another key might repeat a known one.
                if len(shapes) > 1 or shapes[0].others is not None:
                    return self._json(self._root | {"type": "object"})
                return sequence('"{"', self._keyed(shapes[0], self._json_member, COMMA, _quoted), '"}"')
            case Tags():
                tag, spell = functools.partial(self._tag, style), html.escape if style.escaped_keys else str
                return either(self._keyed(shape, tag, "", spell) for shape in shapes)
            case Pythonic():
                return sequence(
                    '"("', either(self._keyed(shape, self._keyword, COMMA, other=_KEYWORD) for shape in shapes), '")"'
                )
            case BareKeys():
                return either(self._bare_object(style, shape) for shape in shapes)
            case _:
                assert_never(style)

    def _keyed(
        self, shape: Members, member: Member, separator: str, spell: Callable[[str], str] = str, other: str = _BARE_KEY
    ) -> str:
        """Each key at most once and every required one, in whatever order the model likes."""
        some, rest = self._rules.name(), self._rules.name()
        items = [member(literal(spell(key)), schema) for key, schema in shape.known.items()]
        once, freely = items[:_TRACKED_KEYS], items[_TRACKED_KEYS:]
        if shape.others is not None:
            unknown = f"({other} & ~{either(map(literal, shape.known))})" if shape.known else other
            freely.append(member(unknown, shape.others))
        options = [f"{item} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, item in enumerate(once)]
        options += [f"{item} {rest}::_" for item in freely]
        if not options:
            return ""
        may_end = f"%if is_ones([0:{min(shape.required, _TRACKED_KEYS)}])" if shape.required else ""
        may_go_on = "" if freely else f"%if not(is_ones([0:{len(once)}]))"
        self._rules.add(
            f"{some}::_ : {' | '.join(options)}",
            f"{rest}::_ : {EMPTY} {may_end} | {separator} {some}::_ {may_go_on}",
        )
        first = self._rules.rule(f"{some}::0x0")
        return first if shape.required else optional(first)

    def _kinds(self, schema: Any) -> list[Schema]:
        if not (found := list(kinds(schema, self._root))):
            raise ValueError("a value's schema allows nothing")
        return found

    def _json(self, schema: Any) -> str:
        whole = standalone(schema if isinstance(schema, dict) else {}, self._root)
        return self._rules.rule(json_rule(whole | {"x-guidance": _LAYOUT | whole.get("x-guidance", {})}))

    def _json_member(self, key: str, schema: Any) -> str:
        return sequence(key, COLON, self._json(schema))

    def _literal(self, kind: Schema) -> str:
        """A value in JSON, or in Python's word for it."""
        words = _PYTHON_WORDS.get(kind["type"], {})
        allowed = [word for value, word in words.items() if kind.get("const", value) == value]
        return either([self._json(kind), *map(literal, allowed)])

    def _text(self, kind: Schema, opening: str, closing: str, padding: str = "") -> str:
        """An unescaped string together with what encloses it."""
        if "const" in kind:
            body = sequence(literal(kind["const"]), padding)
        elif bounds := text_bounds(kind):
            body = sequence(f"({bounds} & {without(closing)})", padding)
        else:
            body = ANY
        return self._rules.shortest(sequence(opening, body, closing))

    def _tag(self, style: Tags, key: str, schema: Any) -> str:
        rules, padding, closing = self._rules, literal(style.padding), spelled(style.value_close)
        options = []
        for kind in self._kinds(schema):
            named = sequence(key, spelled(style.key_close, type=style.type_names.get(kind["type"], "")), padding)
            if kind["type"] == "string":
                value = self._text(kind, "", closing, padding)
                if "const" not in kind and not text_bounds(kind):
                    # Nothing is escaped, so a closing tag that no other tag follows is part of the text.
                    more = rules.shortest(sequence(r"/[^<\s]/", ANY, closing))
                    value += f" ({GAP} {more})*"
            else:
                value = sequence(self._literal(kind), optional(padding), rules.lexeme(closing))
            options.append(sequence(rules.lexeme(named), value))
        return rules.rule(sequence(marker(rules, style.key_open), either(options), GAP))

    def _keyword(self, key: str, schema: Any) -> str:
        options = []
        for kind in self._kinds(schema):
            options.append(self._literal(kind))
            if kind["type"] == "string" and (quoted := _single_quoted(kind)):
                options.append(self._rules.lexeme(quoted))
        return self._rules.rule(sequence(self._rules.lexeme(f'{key} "="'), either(options)))

    def _bare_object(self, style: BareKeys, shape: Members) -> str:
        def member(key: str, schema: Any) -> str:
            return sequence(self._rules.lexeme(f"{key} {COLON}"), self._bare_value(style, schema))

        return sequence('"{"', self._keyed(shape, member, COMMA), '"}"')

    def _bare_value(self, style: BareKeys, schema: Any) -> str:
        # The name is known before the rule is written, since a schema may contain itself.
        if (key := json.dumps(schema)) not in self._bare_values:
            self._bare_values[key] = name = self._rules.name()
            options = [self._bare_kind(style, kind) for kind in self._kinds(schema)]
            self._rules.add(f"{name}: {either(options)}")
        return self._bare_values[key]

    def _bare_kind(self, style: BareKeys, kind: Schema) -> str:
        match kind:
            case {"type": "string"}:
                return self._text(kind, literal(style.quote), literal(style.quote))
            case {"type": "object"}:
                return self._bare_object(style, members(kind))
            case {"type": "array", "const": list(values)}:
                items = f" {COMMA} ".join(self._bare_value(style, {"const": value}) for value in values)
            case {"type": "array", "prefixItems": list(schemas)} | {"type": "array", "items": list(schemas)}:
                items = f" {COMMA} ".join(self._bare_value(style, schema) for schema in schemas)
            case {"type": "array"}:
                items = _listing(self._bare_value(style, kind.get("items", True)), kind)
            case _:
                return self._json(kind)
        return sequence('"["', items, '"]"')


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _listing(item: str, kind: Schema) -> str:
    least, most = kind.get("minItems", 0), kind.get("maxItems")
    if most == 0:
        return ""
    items = f"{item} ({COMMA} {item}){repeats(least, most, less=1)}"
    return items if least else optional(items)


def _single_quoted(kind: Schema) -> str:
    """The Python spelling of a string, or "" for a constant that would need escapes."""
    if "const" in kind:
        return "" if set(kind["const"]) & set("'\\") else literal(f"'{kind['const']}'")
    if bounds := text_bounds(kind):
        return rf""" "'" ({bounds} & /[^'\\]*/) "'" """.strip()
    return r"/'([^'\\]|\\(?s:.))*'/"
