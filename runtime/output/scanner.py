"""A cursor over text that is still arriving.

Readers are generators: they yield when the text so far cannot decide their next step, and are resumed when there is
more. So they read like ordinary recursive descent, and no result depends on where the text was split.
"""

import functools
import io
import re
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeAlias, TypeVar

from runtime.output.notation import HOLE

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]
Write: TypeAlias = Callable[[str], object]

WHITESPACE = " \t\r\n"
# Pieces for building markers: the end of the reply, one optional line break, and a key in a Python call.
END = "{end}"
LINE_BREAK = "{break}"
KEYWORD = "{keyword}"
KEYWORD_CHARACTER = r"""[^=,()'"\n]"""

_SPACE = re.compile(f"[{WHITESPACE}]*")
_BETWEEN_TAGS = rf"(?<=[>\]}}])(?<!{LINE_BREAK})(?=[<\[])"
_PIECES = re.compile(rf"{HOLE.pattern}|{END}|{LINE_BREAK}|{KEYWORD}|\s+|{_BETWEEN_TAGS}|.")
# Every repeat is bounded, so that what is held back as a possible marker is too.
_GAP = f"[{WHITESPACE}]{{0,32}}"
_WORD = r"([\w.\-/:]{1,128})"


class Malformed(Exception):
    """The text is not what the syntax calls for. The scanner stays in front of what did not fit."""


class FoundMarker(NamedTuple):
    marker: str
    match: re.Match[str]


class Markers:
    """Markers to look for at one place. The longest one that fits wins."""

    def __init__(self, markers: tuple[str, ...]) -> None:
        self.markers = sorted(dict.fromkeys(markers), key=len, reverse=True)
        atoms = [_atoms(marker) for marker in self.markers]
        self.whole = [re.compile("".join(parts)) for parts in atoms]
        # The text's end may stand in for any atom but the first, so these also match a marker that is unfinished.
        begun = ["".join(parts[:1] + [rf"(?:{atom}|\Z)" for atom in parts[1:]]) for parts in atoms]
        self.begun = [re.compile(pattern) for pattern in begun]
        self.any_begun = re.compile("|".join([*begun, r"\Z"]))


@functools.cache
def markers(*spellings: str) -> Markers:
    """Only for markers of the syntax tables, since the cache has no bound."""
    return Markers(spellings)


def _atoms(marker: str) -> list[str]:
    special = {END: r"\Z", LINE_BREAK: r"\n?", KEYWORD: f"{KEYWORD_CHARACTER}{{1,128}}"}
    return [
        special.get(piece) or (_GAP if not piece.strip() else _WORD if len(piece) > 1 else re.escape(piece))
        for piece in _PIECES.findall(marker.strip())
    ]


class Scanner:
    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        self.ended = False
        self.cut = False
        self._dropped = 0
        self._transcript = io.StringIO(newline="")

    def extend(self, text: str) -> None:
        self._transcript.write(text)
        self._dropped += self.position
        self.text = self.text[self.position :] + text
        self.position = 0

    @property
    def offset(self) -> int:
        """How many characters have been consumed in all."""
        return self._dropped + self.position

    @property
    def exhausted(self) -> bool:
        return self.ended and self.position == len(self.text)

    def since(self, offset: int, *, unread: bool = False) -> str:
        """The text from `offset` to the cursor, or with `unread` to the last character received."""
        self._transcript.seek(offset)
        text = self._transcript.read(None if unread else self.offset - offset)
        self._transcript.seek(0, io.SEEK_END)
        return text

    def rewind(self, offset: int) -> None:
        """Go back to an earlier offset."""
        if offset < self._dropped:
            self.text, self._dropped = self.since(offset, unread=True), offset
        self.position = offset - self._dropped

    def at(self, wanted: Markers) -> bool:
        """Whether a marker would stand at the cursor if the reply ended now."""
        return any(whole.match(self.text, self.position) for whole in wanted.whole)

    def peek(self) -> Reading[str]:
        """The next character, or "" at the end of the reply."""
        while self.position == len(self.text) and not self.ended:
            yield
        return self.text[self.position : self.position + 1]

    def skip(self, character: str) -> Reading[bool]:
        if found := (yield from self.peek()) == character:
            self.position += 1
        return found

    def run(self, pattern: re.Pattern[str]) -> Reading[str]:
        """Consume the longest run of a repeated character class."""
        pieces = []
        while True:
            if match := pattern.match(self.text, self.position):
                pieces.append(match[0])
                self.position = match.end()
            if self.position < len(self.text) or self.ended:
                return "".join(pieces)
            yield

    def space(self) -> Reading[str]:
        return self.run(_SPACE)

    def look(self, wanted: Markers) -> Reading[FoundMarker | None]:
        """Return the marker at the cursor, if there is one, without consuming it."""
        for marker, whole, begun in zip(wanted.markers, wanted.whole, wanted.begun, strict=True):
            while True:
                match = whole.match(self.text, self.position)
                if match and (self.ended or not marker.endswith(END)):
                    return FoundMarker(marker, match)
                if self.ended or not (self.position == len(self.text) or begun.match(self.text, self.position)):
                    break
                yield
        return None

    def take(self, wanted: Markers) -> Reading[FoundMarker | None]:
        if found := (yield from self.look(wanted)):
            self.position = found.match.end()
        return found

    def expect(self, wanted: Markers) -> Reading[FoundMarker]:
        """Consume whitespace and then a marker."""
        yield from self.space()
        if found := (yield from self.take(wanted)):
            return found
        raise Malformed

    def until(self, wanted: Markers, write: Write, *, flush: bool = False) -> Reading[FoundMarker | None]:
        """Pass the text before the next marker to `write`, and stop in front of it. None: the reply ended first.

        If a limit has cut the reply in the middle of a possible marker, that text is written only with `flush`.
        """
        while True:
            begun = wanted.any_begun.search(self.text, self.position)
            self._pass(begun.start() if begun else len(self.text), write)
            if self.position == len(self.text):
                if self.ended:
                    return None
                yield
            elif found := (yield from self.look(wanted)):
                return found
            elif self.cut and not flush:
                return None
            else:
                self._pass(self.position + 1, write)

    def _pass(self, end: int, write: Write) -> None:
        if end > self.position:
            start, self.position = self.position, end
            write(self.text[start:end])
