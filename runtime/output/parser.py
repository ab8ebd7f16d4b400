"""Text in, parts out. The parser holds back only what may still become a marker, and never revises what it emitted."""

from collections.abc import Sequence
from typing import Literal

from runtime.output.buffer import PartBuffer
from runtime.output.calls import CallReader
from runtime.output.notation import ReasoningSyntax, Syntax
from runtime.output.scanner import WHITESPACE, Found, Reading, Scanner, markers
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.events import Part, Text
from runtime.request.job import OutputSpec
from runtime.request.params import ReasoningFormat

Phase = Literal["reasoning", "answer", "call"]

_NO_REASONING = ReasoningSyntax(open="", close="")


class OutputParser:
    """`markers` lists every spelling that means something in this reply.

    "deepseek-legacy" reads as "deepseek", as it does in llama-server.
    """

    def __init__(
        self, spec: OutputSpec, *, stop: Sequence[str] = (), reasoning_format: ReasoningFormat = "deepseek"
    ) -> None:
        syntax = TOOL_SYNTAXES[spec.tool_syntax] if spec.tool_syntax else None
        thinking = spec.reasoning_syntax or (syntax and syntax.reasoning)
        choice = spec.tool_choice
        tools = [tool for tool in spec.tools if choice.mode != "none" and choice.name in (None, tool.name)]

        self._thinking = REASONING_SYNTAXES[thinking] if thinking else _NO_REASONING
        self._syntax = syntax if tools else None
        self._silent = syntax.silent if syntax else ()
        self.markers = [*self._thinking.markers(), *self._silent, *(self._syntax.markers() if self._syntax else ())]
        self.answer_text_started = False

        self._scanner = Scanner()
        self._buffer = PartBuffer(stop, before_calls=bool(self._syntax))
        self._calls = self._syntax and CallReader(self._scanner, self._buffer, self._syntax, tools)
        self._inline = reasoning_format == "none"
        self._lead = len(spec.lead)
        self._phase: Phase = "answer"
        self._call_start = 0
        self._reasoning_started = self._after_marker = False
        self._reading = self._reply() if self.markers else None
        self._verbatim = not (self._reading or stop)
        if self._reading:
            self._scanner.extend(spec.lead)
            next(self._reading)
            self._buffer.forget_whole_calls()
        self._buffer.one_call = not choice.parallel

    @property
    def phase(self) -> Phase:
        """A call that opens like ordinary text is only in the phase "call" once its arguments begin."""
        return "answer" if self._phase == "call" and self._calls and self._calls.tentative else self._phase

    @property
    def call_text(self) -> str:
        """The raw text from the opening marker of the current calls up to now. Each read copies it."""
        return self._scanner.since(self._call_start, unread=True) if self.phase == "call" else ""

    @property
    def calls(self) -> int:
        return self._buffer.calls

    @property
    def stop_word(self) -> str | None:
        return self._buffer.stop_word

    @property
    def done(self) -> bool:
        """A stop string matched, or no further call is allowed."""
        return self._buffer.done

    def feed(self, text: str) -> list[Part]:
        if self._buffer.done or not text:
            return []
        if self._reading:
            self._scanner.extend(text)
            next(self._reading)
            return self._buffer.take()
        self.answer_text_started = self.answer_text_started or bool(text.strip(WHITESPACE))
        if self._verbatim:
            return [Text(text)]
        self._buffer.answer(text)
        return self._buffer.take()

    def finish(self, *, cut: bool) -> list[Part]:
        """Release what was held back. `cut` says that a limit ended the reply, which leaves an open call open."""
        self._scanner.ended, self._scanner.cut = True, cut
        if self._reading and not self.done:
            next(self._reading, None)
        self._buffer.finish()
        return self._buffer.take()

    def _reply(self) -> Reading[None]:
        scanner, thinking, syntax = self._scanner, self._thinking, self._syntax
        opens, closes = _spellings(thinking, thinking.open), _spellings(thinking, thinking.close)
        bodies = (*_spellings(thinking, thinking.answer_open), *self._silent)
        breaks = _spellings(thinking, thinking.turn, thinking.answer_close) + (closes if thinking.turn else ())
        openers = syntax.openers if syntax else ()
        anywhere = (*breaks, *self._silent, *(opener for opener in openers if syntax and opener not in syntax.leading))
        heading = True
        while not scanner.exhausted:
            start = scanner.offset
            if heading:
                may_think = thinking.turn or not self.answer_text_started
                yield from scanner.space()
                found = yield from scanner.look(
                    markers(*breaks, *bodies, *openers, *(opens + closes if may_think else ()))
                )
            else:
                found = yield from scanner.until(markers(*anywhere), self._answer, flush=True)
                start = scanner.offset
            if not found:
                self._answer(scanner.since(start))
                heading = False
            elif found.marker in openers:
                heading = yield from self._section(found, start)
                self._answer(self._unspent())
            else:
                scanner.position = found.match.end()
                if found.marker in opens:
                    yield from self._reasoning(start)
                self._after_marker = True
                heading = found.marker not in bodies

    def _reasoning(self, start: int) -> Reading[None]:
        """Read up to and including the closing marker, or up to whatever else shows that the reasoning is over."""
        scanner, thinking, syntax = self._scanner, self._thinking, self._syntax
        closes = thinking.spellings(thinking.close)
        openers = (syntax.opener,) if syntax and syntax.ends_reasoning else ()
        ends = markers(*closes, *openers, *_spellings(thinking, thinking.answer_open))
        self._phase = "reasoning"
        if self._inline:
            self._think(scanner.since(start))
        while (found := (yield from scanner.until(ends, self._think, flush=True))) and found.marker in openers:
            if (yield from self._section(found, scanner.offset)):
                return self._answer(self._unspent())
            self._phase = "reasoning"
            self._think(self._unspent())
        if found:
            self._phase = "answer"
        if found and found.marker in closes:
            scanner.position = found.match.end()
            if self._inline:
                self._think(found.match[0])

    def _section(self, opener: Found, start: int) -> Reading[bool]:
        """Read calls from the marker at the cursor on, and say whether there were any."""
        assert self._calls
        self._phase, self._call_start = "call", self._scanner.offset
        self._scanner.position = opener.match.end()
        yield from self._calls.section(opener.marker, start)
        self._phase = "answer"
        self._after_marker |= (called := self._calls.spent > start)
        return called

    def _unspent(self) -> str:
        return self._scanner.since(self._calls.spent) if self._calls else ""

    def _answer(self, text: str) -> None:
        generated = self._generated(text)
        if not self.answer_text_started:
            body = text.lstrip(WHITESPACE)
            self.answer_text_started = bool(body)
            # Whitespace between a marker and the answer is neither's, so a stop string must not match in it.
            if self._after_marker and (space := len(generated) - len(body)) > 0:
                if self._inline and self._reasoning_started and not self.calls:
                    self._buffer.inline_reasoning(generated[:space])
                generated = body
        self._buffer.answer(generated)

    def _think(self, text: str) -> None:
        if not (self._reasoning_started or self._inline):
            text = text.lstrip(WHITESPACE)
        self._reasoning_started |= bool(text)
        write = self._buffer.inline_reasoning if self._inline else self._buffer.reasoning
        write(self._generated(text))

    def _generated(self, text: str) -> str:
        """Of the text just consumed, the part that comes after the lead."""
        return text[max(0, self._lead + len(text) - self._scanner.offset) :]


def _spellings(syntax: Syntax, *wanted: str) -> tuple[str, ...]:
    return tuple(spelling for marker in wanted if marker for spelling in syntax.spellings(marker))
