"""Reading a section of tool calls, in any row of the syntax table."""

import contextlib
import re
from collections.abc import Sequence
from itertools import product
from typing import assert_never

from runtime.output.buffer import PartBuffer
from runtime.output.literals import JsonWriter, LiteralReader, escaped, text_of, to_json
from runtime.output.notation import BareKeys, Envelope, Json, Pythonic, Tags, ToolSyntax
from runtime.output.scanner import END, Malformed, Reading, Scanner, markers
from runtime.output.tags import TagReader
from runtime.request.prompts import Tool

_KEYWORD = re.compile(r"[\w.\-]*")
_SURPLUS_BRACES = re.compile(r"[}\s]*")
# Templates write Python strings unescaped, so a quote only ends one where the call goes on after it.
_AFTER_STRING = (", {word} =", ", )", ") ]", ") , {word} (", ") , ]", f") {END}", END)


class CallReader:
    """A call *starts* when its name goes out. Until then its text can still become part of the answer."""

    def __init__(self, scanner: Scanner, buffer: PartBuffer, syntax: ToolSyntax, tools: Sequence[Tool]) -> None:
        self._scanner = scanner
        self._buffer = buffer
        self._syntax = syntax
        self._tools = {tool.name: tool for tool in tools if tool.name}
        self._literals = LiteralReader(
            scanner, syntax.arguments.quote if isinstance(syntax.arguments, BareKeys) else ""
        )
        self._name = ""
        self._started = self._written = False
        self.tentative = False
        """The section opened like ordinary text, and nothing has shown yet that it is a call."""
        self.spent = 0
        """The offset up to which the section's text was calls. What was read beyond it is not."""

    def section(self, opener: str, start: int) -> Reading[None]:
        """Read on from the spelling `opener` of the opening marker, which began at the offset `start`."""
        scanner, syntax = self._scanner, self._syntax
        self.spent = start
        self.tentative = not any(map(str.isalpha, opener))
        call_open = syntax.spellings(syntax.call_open)
        close = syntax.spellings(syntax.close) if syntax.close else ()
        joined = (f"{syntax.separator} {spelling}" for spelling in call_open)
        onward = markers(*close, *(() if syntax.single else (*joined, *call_open)))
        with contextlib.suppress(Malformed):
            found = (yield from scanner.expect(markers(*close, *call_open))).marker if syntax.open else None
            while found not in close:
                yield from self._call()
                found = (yield from scanner.expect(onward)).marker
            if not self.tentative:
                self.spent = scanner.offset
        # The client is told of the limit, and has no use for half a marker or a call that never got its name.
        if scanner.cut and not self.tentative:
            scanner.position = len(scanner.text)
            self.spent = scanner.offset

    def _call(self) -> Reading[None]:
        scanner, syntax = self._scanner, self._syntax
        self._name, self._started, self._written = "", False, False
        out = JsonWriter(self._write)
        closed = False
        try:
            yield from scanner.space()
            yield from self._body(out)
            closed = isinstance(syntax.arguments, Tags)
        except Malformed:
            if scanner.cut or not self._started:
                raise
            self._complete(out)
        self._buffer.end_call()
        self.spent = scanner.offset
        if syntax.call_close and not closed:
            if isinstance(syntax.arguments, Envelope):
                yield from scanner.run(_SURPLUS_BRACES)
            yield from scanner.expect(markers(*syntax.spellings(syntax.call_close)))
            self.spent = scanner.offset

    def _start(self) -> None:
        if not self._started:
            self._started, self.tentative = True, False
            self._buffer.start_call(self._name)

    def _write(self, text: str) -> None:
        self._start()
        self._written = True
        self._buffer.arguments(text)

    def _complete(self, out: JsonWriter) -> None:
        out.close_to(0)
        if not self._written:
            self._write("{}")

    def _body(self, out: JsonWriter) -> Reading[None]:
        scanner, syntax, style = self._scanner, self._syntax, self._syntax.arguments
        if isinstance(style, Envelope):
            return (yield from self._envelope(out, style))
        self._name = yield from self._tool_name()
        # Without a marker after the name, only the first character of the arguments shows that it is whole.
        if syntax.name_close.strip():
            yield from scanner.expect(markers(*syntax.spellings(syntax.name_close)))
            if not self.tentative:
                self._start()
        match style:
            case Tags():
                yield from TagReader(scanner, syntax, style).read(out, self._tools[self._name].parameters)
            case Pythonic():
                yield from self._keywords(out)
            case Json() | BareKeys():
                yield from scanner.space()
                if (yield from scanner.peek()) != "{":
                    raise Malformed
                yield from self._literals.value(out)
            case _:
                assert_never(style)

    def _tool_name(self) -> Reading[str]:
        """Consume the longest name of a tool that stands at the cursor."""
        scanner, best = self._scanner, ""
        names = list(self._tools)
        while True:
            text, position = scanner.text, scanner.position
            best = max([best, *(name for name in names if text.startswith(name, position))], key=len)
            left = len(text) - position
            names = [name for name in names if len(name) > left and name.startswith(text[position:])]
            if scanner.ended or not names:
                break
            yield
        if not best:
            raise Malformed
        scanner.position += len(best)
        return best

    def _keywords(self, out: JsonWriter) -> Reading[None]:
        scanner, comma = self._scanner, ""
        yield from scanner.expect(markers("("))
        out.open("{")
        yield from scanner.space()
        while not (yield from scanner.skip(")")):
            key = yield from scanner.run(_KEYWORD)
            yield from scanner.expect(markers("="))
            yield from scanner.space()
            out.before_value(f'{comma}"{escaped(key)}": ')
            if (quote := (yield from scanner.peek())) in ("'", '"'):
                yield from self._literals.quoted(out, markers(*map(" ".join, product(quote, _AFTER_STRING))))
            else:
                yield from self._literals.value(out)
            yield from scanner.expect(markers(",", ""))
            yield from scanner.space()
            comma = ", "
        out.close()

    def _envelope(self, out: JsonWriter, style: Envelope) -> Reading[None]:
        scanner = self._scanner
        early: str | None = None
        given = False
        yield from scanner.expect(markers("{"))
        while True:
            yield from scanner.space()
            key = text_of((yield from self._literals.key()))
            yield from scanner.space()
            if key == style.name_key and not self._name:
                yield from self._name_member()
            elif key in (style.arguments_key, "arguments", "parameters") and not given:
                given = True
                if self._name and (yield from scanner.peek()) == "{":
                    yield from self._literals.value(out)
                else:
                    early = _as_object((yield from self._literals.whole()))
            elif self.tentative and key not in ("type", "id"):
                raise Malformed
            else:
                yield from self._literals.whole()
            if early and self._name:
                self._write(early)
                early = None
            if (yield from scanner.expect(markers(",", "}"))).marker == "}":
                break
        if not self._started:
            raise Malformed
        self._complete(out)

    def _name_member(self) -> Reading[None]:
        name = text_of((yield from self._literals.whole()))
        if name is None or name not in self._tools:
            raise Malformed
        self._name = name
        if not self.tentative:
            self._start()


def _as_object(literal: str) -> str:
    """Models also write null for no arguments, and an object encoded a second time as a string."""
    if literal in ("null", '""'):
        return "{}"
    arguments = literal if (text := text_of(literal)) is None else to_json(text)
    if not (arguments and arguments.startswith("{")):
        raise Malformed
    return arguments
