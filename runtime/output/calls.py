"""Reading a section of tool calls, in any row of the syntax table."""

import contextlib
import re
from collections.abc import Sequence
from typing import assert_never

from runtime.output.buffer import PartBuffer
from runtime.output.keywords import KeywordReader
from runtime.output.literals import JsonWriter, LiteralReader, text_of, to_json
from runtime.output.notation import BareKeys, Envelope, Json, Pythonic, Tags, ToolSyntax, is_plain
from runtime.output.scanner import END, Malformed, Markers, Reading, Scanner, markers
from runtime.output.schema_types import ArgumentTypes
from runtime.output.tags import TagReader
from runtime.output.unique_items import RepeatFilter, has_unique_items
from runtime.request.prompts import Tool

_SURPLUS_BRACES = re.compile(r"[}\s]*")
_ENVELOPE_EXTRAS = ("type", "id")


class _NotOffered(Exception):
    """Text that may be prose names a tool that was not offered."""


class _Call:
    """The call being read. It has `started` once its name is emitted. Until then its text can still become answer."""

    def __init__(self, buffer: PartBuffer) -> None:
        self.buffer = buffer
        self.out = JsonWriter(self._write)
        self.name = ""
        self.repeats: RepeatFilter | None = None
        self.name_at: int | None = None
        self.arguments_at = 0
        self.started = self.written = False
        self.announced = False
        """A key or a marker says that arguments come next."""
        self.closing_brace = ""
        """Held back until nothing can spoil the arguments, since a client may run the call once it has this."""
        self.value_end: Markers | None = None
        """The markers that end a value, where it takes the text after them to tell."""

    def start(self) -> None:
        if not self.started:
            self.started = True
            self.buffer.start_call(self.name, self.repeats)

    def write_whole(self, arguments: str) -> None:
        self._write(arguments[:-1])
        self.closing_brace = arguments[-1]

    def end(self) -> None:
        # A call with nothing written gets an open brace, so that it is not mistaken for one that takes no arguments.
        self.buffer.arguments(self.closing_brace if self.written else "{")
        self.buffer.end_call()

    def _write(self, text: str) -> None:
        self.start()
        if self.written and not self.out.depth:
            self.closing_brace = text
        else:
            self.written = True
            self.buffer.arguments(text)


class CallReader:
    """With `any_name`, a call to a tool that is not among `tools` is a call too.

    `plain_names` extends that to syntaxes that open like ordinary text, where the reply must then end with the call.
    """

    def __init__(
        self,
        scanner: Scanner,
        buffer: PartBuffer,
        syntax: ToolSyntax,
        tools: Sequence[Tool],
        *,
        any_name: bool,
        plain_names: bool,
    ) -> None:
        self._scanner, self._buffer, self._syntax = scanner, buffer, syntax
        self._any_name, self._plain_names = any_name, plain_names
        self._tools = {tool.name: tool for tool in tools if tool.name}
        self._longest_name = max(map(len, self._tools), default=0)
        self._name_characters = re.compile(f"[{syntax.name_characters}]*")
        self._types: dict[str, ArgumentTypes] = {}
        style = syntax.arguments
        self._literals = LiteralReader(scanner, style.quote if isinstance(style, BareKeys) else "")
        ends = [end for marker in (syntax.call_close, syntax.close) if marker for end in syntax.spellings(marker)]
        self._call_end = markers(*ends, END)
        self._call: _Call | None = None
        self._is_dry_run = self._may_be_prose = False
        self._interruption: Sequence[Markers] = ()
        self._whole_calls = self._broken_calls = 0
        self._enforced: list[int] = []
        self._named_in_time: set[int | None] = set()
        self.consumed_to = 0
        """The offset up to which the text was calls. Whatever was read beyond it is ordinary text."""

    @property
    def tentative(self) -> bool:
        """Whether the section opened like ordinary text, and nothing has shown yet that it is a call."""
        call = self._call
        return self._may_be_prose and not (call and call.started and call.name in self._tools)

    @property
    def named_at(self) -> int | None:
        """Where the open call's name begins, once it has started or the text so far is an offered name."""
        call, scanner = self._call, self._scanner
        if not call or call.name_at is None or (self.tentative and not (call.announced and call.name in self._tools)):
            return None
        if call.started or call.name in self._tools:
            return call.name_at
        short = scanner.offset - call.name_at <= self._longest_name
        return call.name_at if short and scanner.since(call.name_at, unread=True) in self._tools else None

    @property
    def unfinished(self) -> bool:
        call = self._call
        if self._is_dry_run or not (call and call.started) or call.closing_brace:
            return False
        if call.out.lacks_only_last_brace and self._scanner.at(self._call_end):
            return False
        return not (call.value_end and self._scanner.at(call.value_end))

    def take_enforced(self) -> list[int]:
        starts, self._enforced = self._enforced, []
        return starts

    def section(self, opener: str, start: int) -> Reading[None]:
        """Read a section of calls. Its opening marker, spelled `opener`, began at `start` and has been consumed."""
        scanner = self._scanner
        body, self.consumed_to = scanner.offset, start
        try:
            yield from self._section(plain=is_plain(opener))
        except _NotOffered:
            scanner.rewind(body)
            whole = yield from self.dry_run(opener)
            self.consumed_to, self._may_be_prose = start, True
            if whole:
                scanner.rewind(body)
                yield from self._section(plain=False)
        # A limit has cut the reply. Half a marker, or a call that never got its name, is dropped.
        if scanner.cut and not self._may_be_prose:
            scanner.position = len(scanner.text)
            self.consumed_to = scanner.offset

    def dry_run(self, opener: str, interruption: Sequence[Markers] = ()) -> Reading[bool]:
        """Read a section without emitting anything, and return whether it consists of complete calls.

        A call does not count if its arguments contain a marker from each of `interruption`, in that order.
        """
        self._is_dry_run, self._interruption = True, interruption
        yield from self._section(plain=is_plain(opener))
        self._is_dry_run, self._interruption = False, ()
        if self._broken_calls or not self._whole_calls:
            return False
        if not self._may_be_prose:
            return True
        yield from self._scanner.space()
        return not (yield from self._scanner.peek()) and not self._scanner.cut

    def _section(self, *, plain: bool) -> Reading[None]:
        scanner, syntax = self._scanner, self._syntax
        self._may_be_prose, self._whole_calls, self._broken_calls = plain, 0, 0
        call_open = syntax.spellings(syntax.call_open)
        close = syntax.spellings(syntax.close) if syntax.close else ()
        joined = (f"{syntax.separator} {spelling}" for spelling in call_open)
        onward = markers(*close, *syntax.silent, *(() if syntax.single else (*joined, *call_open)))
        with contextlib.suppress(Malformed):
            found = (yield from scanner.expect(markers(*close, *call_open))).marker if syntax.open else None
            while found not in (*close, *syntax.silent):
                yield from self._one_call()
                found = (yield from scanner.expect(onward)).marker
            if not self._may_be_prose:
                self.consumed_to = scanner.offset

    def _one_call(self) -> Reading[None]:
        scanner, syntax = self._scanner, self._syntax
        self._call = call = _Call(PartBuffer.closed() if self._is_dry_run else self._buffer)
        closed = False
        try:
            yield from scanner.space()
            yield from self._body(call)
            closed = isinstance(syntax.arguments, Tags)
        except Malformed:
            if not call.started:
                raise
            if call.out.lacks_only_last_brace and (yield from self._at_end_of_call()):
                call.out.close()
        finally:
            self._may_be_prose, self._call = self.tentative, None
        # An unfinished call can hide another until the reply has ended. No grammar has checked that one, so it is left
        # incomplete.
        if self._is_enforced(call.name) and call.name_at not in self._named_in_time:
            call.closing_brace = ""
        call.end()
        if self._interruption and _in_order(self._interruption, scanner.since(call.arguments_at)):
            call.closing_brace = ""
        if call.closing_brace and call.name_at is not None and self._is_enforced(call.name):
            self._enforced.append(call.name_at)
        self._whole_calls += bool(call.closing_brace)
        self._broken_calls += not call.closing_brace
        self.consumed_to = scanner.offset
        if syntax.call_close and not closed:
            if isinstance(syntax.arguments, Envelope):
                yield from scanner.run(_SURPLUS_BRACES)
            yield from scanner.expect(markers(*syntax.spellings(syntax.call_close)))
            self.consumed_to = scanner.offset
        if not call.closing_brace:
            raise Malformed

    def _at_end_of_call(self) -> Reading[bool]:
        found = yield from self._scanner.look(self._call_end)
        # In a dry run the end of the reply does not close a call. Only an explicit marker turns prose or reasoning into
        # one.
        return found is not None and not self._scanner.cut and not (self._is_dry_run and found.marker == END)

    def _body(self, call: _Call) -> Reading[None]:
        scanner, syntax, style = self._scanner, self._syntax, self._syntax.arguments
        if isinstance(style, Envelope):
            call.arguments_at = scanner.offset
            return (yield from self._envelope(call, style))
        call.name_at = scanner.offset
        self._take_name(call, (yield from self._offered_name()) + (yield from scanner.run(self._name_characters)))
        # Without a marker after the name, only the first character of the arguments shows that it is whole.
        if syntax.name_close.strip():
            yield from scanner.expect(markers(*syntax.spellings(syntax.name_close)))
            call.announced = True
            self._start_if_certain(call)
        call.arguments_at = scanner.offset
        match style:
            case Tags():
                tags = TagReader(scanner, syntax, style)
                call.value_end = tags.value_end
                yield from tags.read(call.out, self._argument_types(call.name))
            case Pythonic():
                keywords = KeywordReader(scanner)
                call.value_end = keywords.value_end
                yield from keywords.read(call.out)
            case Json() | BareKeys():
                yield from self._object(call)
            case _:
                assert_never(style)

    def _object(self, call: _Call) -> Reading[None]:
        scanner = self._scanner
        yield from scanner.space()
        if (yield from scanner.peek()) != "{":
            raise Malformed
        yield from self._literals.value(call.out)
        if self._syntax.call_close:
            yield from scanner.space()
            # The brace that seemed to be the last was in a string, or one too many.
            if (yield from scanner.peek()) in ('"', ","):
                call.closing_brace = ""

    def _is_enforced(self, name: str) -> bool:
        return name in self._tools and is_enforced(self._tools[name])

    def _argument_types(self, name: str) -> ArgumentTypes:
        if name not in self._types:
            self._types[name] = ArgumentTypes(self._tools[name].parameters if name in self._tools else {})
        return self._types[name]

    def _offered_name(self) -> Reading[str]:
        """Consume the longest name of a tool that stands at the cursor, which may have any characters."""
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
        scanner.position += len(best)
        return best

    def _take_name(self, call: _Call, name: str | None) -> None:
        if not name or not (name in self._tools or self._any_name):
            raise Malformed
        if self._may_be_prose and name not in self._tools:
            if not (self._plain_names and self._name_characters.fullmatch(name)):
                raise Malformed
            if not self._is_dry_run:
                raise _NotOffered
        call.name = name
        if not self._scanner.ended:
            self._named_in_time.add(call.name_at)
        tool = self._tools.get(name)
        if tool and tool.strict and has_unique_items(tool.parameters):
            call.repeats = RepeatFilter(tool.parameters)

    def _start_if_certain(self, call: _Call) -> None:
        """A name that was not offered may be a placeholder in prose, so it waits for its arguments to begin."""
        if call.name in self._tools and not self._may_be_prose:
            call.start()

    def _envelope(self, call: _Call, style: Envelope) -> Reading[None]:
        scanner = self._scanner
        early = ""
        strays: list[str] = []
        yield from scanner.expect(markers("{"))
        while True:
            yield from scanner.space()
            key = text_of((yield from self._literals.key())) or ""
            yield from scanner.space()
            if key == style.name_key and not call.name:
                call.name_at = scanner.offset + 1
                self._take_name(call, text_of((yield from self._literals.whole())))
                self._start_if_certain(call)
            elif key in (style.arguments_key, "arguments", "parameters") and not call.written:
                early, call.announced = "", True
                if call.name and (yield from scanner.peek()) == "{":
                    yield from self._literals.value(call.out)
                else:
                    early = _as_object((yield from self._literals.whole()))
            else:
                if key not in (*_ENVELOPE_EXTRAS, style.id_key):
                    strays.append(key)
                    if self.tentative or (call.written and self._argument_types(call.name).declares(key)):
                        call.closing_brace = ""
                        raise Malformed
                yield from self._literals.whole()
            # Arguments before the name escaped an enforced tool's grammar, which now has them written again.
            if early and call.name and not self._is_enforced(call.name):
                call.write_whole(early)
                early = ""
            if (yield from scanner.expect(markers(",", "}"))).marker == "}":
                break
        if not call.written:
            # Without arguments, other members are probably arguments in the wrong place.
            if not call.name or (not early and (strays or self.tentative)):
                raise Malformed
            call.write_whole(early or "{}")


def is_enforced(tool: Tool) -> bool:
    """Whether calls to a tool are held to a grammar whatever `tool_choice` says."""
    return tool.strict or tool.grammar is not None


def _in_order(wanted: Sequence[Markers], text: str) -> bool:
    position = 0
    for each in wanted:
        if not (ends := [found.end() for whole in each.whole if (found := whole.search(text, position))]):
            return False
        position = min(ends)
    return True


def _as_object(literal: str) -> str:
    """Models also write null for no arguments, and an object encoded a second time as a string."""
    if literal in ("null", '""'):
        return "{}"
    arguments = literal if (text := text_of(literal)) is None else to_json(text)
    if not (arguments and arguments.startswith("{")):
        raise Malformed
    return arguments
