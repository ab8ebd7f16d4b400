"""Arguments written as key/value tags, rewritten as a JSON object while they arrive."""

import html
import re
from itertools import product

from runtime.output.literals import JsonWriter, LiteralReader, escaped, to_json
from runtime.output.notation import Tags, ToolSyntax
from runtime.output.scanner import END, LINE_BREAK, WHITESPACE, Malformed, Reading, Scanner, markers
from runtime.output.schema_types import ANY_TYPE, ArgumentTypes, Types

_TYPE_BY_INITIAL = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_BEGINS_SCALAR = re.compile(r"\s{0,32}(?:[-+.0-9eE]{0,400}|[TtFfNn][a-z]{0,4})\s{0,32}")


class TagReader:
    def __init__(self, scanner: Scanner, syntax: ToolSyntax, tags: Tags) -> None:
        self._scanner = scanner
        self._tags = tags
        self._call_close = call_close = syntax.spellings(syntax.call_close)
        key_open, value_close = syntax.spellings(tags.key_open), syntax.spellings(tags.value_close)
        self._next = markers(*key_open, *call_close)
        self._key_close = markers(*syntax.spellings(tags.key_close))
        self._value_close = markers(*value_close, "")
        # Nothing is escaped, so a closing tag only ends a value if what follows fits too. A forgotten closing tag is
        # forgiven where the call and the reply end.
        ends = [f"{close.strip()} {after}" for close, after in product(value_close, (*key_open, *call_close, END))]
        ends += [f"{close.strip()} {END}" for close in call_close]
        self.value_end = markers(*(LINE_BREAK + end if tags.padding else end for end in ends))

    def read(self, out: JsonWriter, schema: ArgumentTypes) -> Reading[None]:
        """Consume the arguments and the marker that closes the call."""
        scanner, comma = self._scanner, ""
        found = yield from scanner.expect(self._next)
        out.open("{")
        while found.marker not in self._call_close:
            out.before_value("")
            pieces: list[str] = []
            yield from scanner.until(self._key_close, pieces.append)
            closing = yield from scanner.expect(self._key_close)
            key = html.unescape("".join(pieces)) if self._tags.escaped_keys else "".join(pieces)
            out.before_value(f'{comma}"{escaped(key)}": ')
            if self._tags.padding:
                yield from scanner.skip(self._tags.padding)
            if not self._tags.type_names:
                types = schema.of(key)
            elif closing.match[1] == self._tags.type_names["string"]:
                types = frozenset({"string"})
            else:
                types = ANY_TYPE - {"string"}
            yield from self._value(out, types)
            yield from scanner.expect(self._value_close)
            found = yield from scanner.expect(self._next)
            comma = ", "
        out.close()

    def _value(self, out: JsonWriter, types: Types) -> Reading[None]:
        scanner = self._scanner
        if "string" not in types:
            yield from scanner.space()
            if (yield from scanner.peek()) in ("{", "["):
                return (yield from LiteralReader(scanner).value(out))
        value = _BareValue(out, types)
        if not (yield from scanner.until(self.value_end, value.extend)):
            raise Malformed
        value.finish()


class _BareValue:
    """An unquoted value. It is held back while it could be a literal of one of `types`, and is otherwise a string."""

    def __init__(self, out: JsonWriter, types: Types) -> None:
        self._out = out
        self._types = types
        self._held: list[str] = []
        self._streaming = self._literal = False
        if types == {"string"}:
            self._stream()

    def extend(self, text: str) -> None:
        if self._streaming:
            self._out.write(escaped(text))
            return
        self._held.append(text)
        if not self._literal:
            begun = "".join(self._held)
            self._literal = self._begins_literal(begun)
            if not (self._literal or _BEGINS_SCALAR.fullmatch(begun)):
                self._stream()

    def finish(self) -> None:
        if not self._streaming:
            text = "".join(self._held)
            if (literal := to_json(text)) and self._prefers(literal, text):
                self._out.write(literal)
                return
            self._stream()
        self._out.close()

    def _prefers(self, literal: str, text: str) -> bool:
        # Where no string is allowed, a literal of the wrong type is still nearer to what was meant.
        if "string" not in self._types:
            return True
        if kind := _TYPE_BY_INITIAL.get(literal[0]):
            return kind in self._types
        # `007` and `+4420` would lose something as numbers.
        return ("integer" if literal.lstrip("-").isdigit() else "number") in self._types and literal == text.strip()

    def _begins_literal(self, text: str) -> bool:
        initial = text[:32].lstrip(WHITESPACE)[:1]
        if initial == '"':
            return "string" not in self._types
        return initial in ("{", "[") and _TYPE_BY_INITIAL[initial] in self._types

    def _stream(self) -> None:
        self._streaming = True
        self._out.open('"')
        self._out.write(escaped("".join(self._held)))
