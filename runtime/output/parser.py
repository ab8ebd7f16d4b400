"""Parses a reply's text into reasoning, answer and tool calls, as it arrives.

The parser holds back only what may still become a marker, and never revises what it has emitted.
"""

from collections.abc import Sequence
from typing import Literal

from runtime.output.buffer import PartBuffer
from runtime.output.calls import CallReader
from runtime.output.notation import HOLE, ReasoningSyntax, Syntax, ToolSyntax
from runtime.output.scanner import WHITESPACE, Reading, Scanner, markers
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.output.unique_items import RepeatFilter
from runtime.request.events import Part, Text
from runtime.request.job import OutputSpec
from runtime.request.params import ReasoningFormat

Phase = Literal["reasoning", "answer", "call"]

_NO_REASONING = ReasoningSyntax(open="", close="")


class OutputParser:
    """`markers` lists every marker that has a meaning in this reply.

    The reasoning format "deepseek-legacy" is treated as "deepseek", as in llama-server. `formatted` says that a grammar
    or schema constrains the answer, which may then look like a call. `repeats` drops the answer's duplicate array
    items.
    """

    def __init__(
        self,
        spec: OutputSpec,
        *,
        stop: Sequence[str] = (),
        reasoning_format: ReasoningFormat = "deepseek",
        formatted: bool = False,
        repeats: RepeatFilter | None = None,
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
        self._buffer = PartBuffer(stop, before_calls=bool(self._syntax), repeats=repeats)
        any_name = choice.mode == "auto" and not choice.only_offered
        self._calls = self._syntax and CallReader(
            self._scanner, self._buffer, self._syntax, tools, any_name=any_name, plain_names=not formatted
        )
        self._inline = reasoning_format == "none"
        self._lead = len(spec.lead)
        self._in_reasoning = False
        self._section_start: int | None = None
        self._reasoning_started = self._after_marker = False
        self._reading = self._reply() if self.markers else None
        self._verbatim = not (self._reading or stop or repeats)
        if self._reading:
            self._scanner.extend(spec.lead)
            next(self._reading)
            self._buffer.forget_whole_calls()
        self._buffer.one_call = not choice.parallel

    @property
    def phase(self) -> Phase:
        """What the reply is in the middle of.

        It is "call" from each call's name to the end of its arguments, even within reasoning. A call that opens like
        ordinary text is in that phase only once it is certain that arguments follow.
        """
        if self.call_start is not None:
            return "call"
        return "reasoning" if self._in_reasoning else "answer"

    @property
    def among_calls(self) -> bool:
        """Whether a section of calls is open, even if no call in it has a name yet."""
        in_section = self._section_start is not None
        return self.phase == "call" or bool(in_section and self._calls and not self._calls.tentative)

    @property
    def section_text(self) -> str:
        """The raw text of the open section of calls, or else the text that is held back since it may open one."""
        start = self._scanner.offset if self._section_start is None else self._section_start
        return self.text_since(start)

    @property
    def call_start(self) -> int | None:
        """Where in the reply the current call's name begins."""
        return self._calls.named_at if self._calls else None

    def text_since(self, offset: int) -> str:
        """The raw text from an offset such as `call_start` up to now."""
        return self._scanner.since(offset, unread=True)

    def take_enforced_calls(self) -> list[int]:
        """Return the name's offset of each call to an enforced tool that has been completed since the last time."""
        return self._calls.take_enforced() if self._calls else []

    @property
    def in_reasoning(self) -> bool:
        """Whether the reasoning is open. Unlike `phase`, this stays true during a call within the reasoning."""
        return self._in_reasoning

    @property
    def call_unfinished(self) -> bool:
        """Whether ending the reply now would leave a call with incomplete arguments."""
        return bool(self._calls and self._calls.unfinished)

    @property
    def calls(self) -> int:
        return self._buffer.calls

    @property
    def stop_word(self) -> str | None:
        return self._buffer.stop_word

    @property
    def done(self) -> bool:
        """Whether a stop string has matched, or the one call that is allowed has ended."""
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
        self._scanner.ended, self._scanner.cut = True, cut or self.call_unfinished
        if self._reading and not self.done:
            next(self._reading, None)
        self._buffer.finish()
        return self._buffer.take()

    def _reply(self) -> Reading[None]:
        """Read a whole reply. `at_start` is true where a message begins, where more markers count than within it."""
        scanner, thinking, syntax = self._scanner, self._thinking, self._syntax
        opens, closes = _spellings(thinking, thinking.open), _spellings(thinking, thinking.close)
        bodies = (*_spellings(thinking, thinking.answer_open), *self._silent)
        breaks = _spellings(thinking, thinking.turn, thinking.answer_close) + (closes if thinking.turn else ())
        openers = syntax.openers if syntax else ()
        anywhere = (*breaks, *self._silent, *(opener for opener in openers if syntax and opener not in syntax.leading))
        at_start = True
        while not scanner.exhausted:
            start = scanner.offset
            if at_start:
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
                at_start = False
            elif found.marker in openers:
                at_start = yield from self._section(found.marker, start)
                self._answer(self._text_after_calls())
            else:
                scanner.position = found.match.end()
                if found.marker in opens and (opener := (yield from self._reasoning(start))) is not None:
                    yield from self._section(opener, scanner.offset)
                    self._answer(self._text_after_calls())
                self._after_marker = True
                at_start = found.marker not in bodies

    def _reasoning(self, start: int) -> Reading[str | None]:
        """Read up to and including the closing marker, or up to whatever else shows that the reasoning is over.

        A complete call within the reasoning is held back, with all that follows it. If the reasoning is closed later,
        the call was only a thought, and is emitted as reasoning. If the model ends its reply instead, the call is real:
        the cursor goes back to it, and its opening marker is returned.
        """
        scanner, thinking = self._scanner, self._thinking
        closes = thinking.spellings(thinking.close)
        exits = (*closes, *_spellings(thinking, thinking.answer_open))
        openers = _openers_in_text(self._syntax) if self._syntax else {}
        ends = markers(*exits, *openers)
        first_call: tuple[int, str] | None = None
        tried = 0

        def think(text: str) -> None:
            if not first_call:
                self._think(text)

        self._in_reasoning = True
        if self._inline:
            self._think(scanner.since(start))
        while (found := (yield from scanner.until(ends, think, flush=True))) and found.marker not in exits:
            assert self._calls
            at, opener = scanner.offset, openers[found.marker]
            if at >= tried:
                scanner.position = found.match.end() if opener else scanner.position
                # Half a call, quoted in the reasoning, would otherwise run on to the end of a real one after it.
                whole = yield from self._calls.dry_run(opener, (markers(*exits), markers(*openers)))
                tried = scanner.offset
                if whole and self._calls.consumed_to > self._lead:
                    first_call = first_call or (at, opener)
                    scanner.rewind(self._calls.consumed_to)
                    continue
            # What was taken for a call may hold the end of the reasoning.
            scanner.rewind(at + 1)
            think(scanner.since(at))
        self._in_reasoning = False
        if first_call and not found and not scanner.cut:
            scanner.rewind(first_call[0])
            return first_call[1]
        if first_call:
            self._think(scanner.since(first_call[0]))
        if found and found.marker in closes:
            scanner.position = found.match.end()
            if self._inline:
                self._think(found.match[0])
        return None

    def _section(self, opener: str, start: int) -> Reading[bool]:
        """Read calls from the marker at the cursor on, and say whether there were any."""
        assert self._calls
        self._section_start = start
        yield from self._scanner.take(markers(opener))
        yield from self._calls.section(opener, start)
        self._section_start = None
        called = self._calls.consumed_to > start
        self._after_marker |= called
        return called

    def _text_after_calls(self) -> str:
        return self._scanner.since(self._calls.consumed_to) if self._calls else ""

    def _answer(self, text: str) -> None:
        generated = self._generated(text)
        if not self.answer_text_started:
            body = text.lstrip(WHITESPACE)
            self.answer_text_started = bool(body)
            # Whitespace between a marker and the answer belongs to neither, so a stop string must not match in it.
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
        """Return the part of the text just consumed that the model wrote, as opposed to the prompt's lead."""
        return text[max(0, self._lead + len(text) - self._scanner.offset) :]


def _openers_in_text(syntax: ToolSyntax) -> dict[str, str]:
    """For each marker that shows a call in the middle of a text, the spelling of the opener. That may be empty."""
    unmarked = "{word}" + HOLE.split(syntax.name_close)[0] if syntax.name_close else "{"
    return {opener or unmarked: opener for opener in syntax.openers}


def _spellings(syntax: Syntax, *wanted: str) -> tuple[str, ...]:
    return tuple(spelling for marker in wanted if marker for spelling in syntax.spellings(marker))
