"""Writing grammars in llguidance's dialect of Lark.

llguidance cuts text into lexemes greedily and never backs up. So whitespace at the edge of a marker is a lexeme of
its own, and text that runs up to a closing marker is one lexeme together with that marker.
"""

import json
import re
from collections.abc import Iterable

from llguidance import LLMatcher, LLParserLimits

from runtime.output.notation import HOLE

ANY = "/(?s:.*)/"
# Bounded, since a model that is refused what it wants to write often takes refuge in whitespace.
GAP = r"/[ \t\r\n]{0,8}/"
EMPTY = '""'

# The defaults refuse a thousand tools, and a recursive GBNF grammar on a large vocabulary.
LIMITS = LLParserLimits(
    max_items_in_row=20_000, step_max_items=5_000_000, initial_lexer_fuel=5_000_000, verbose_errors=False
)

_HOLES = {"{id}": "/[a-zA-Z0-9]{1,32}/", "{index}": "/[0-9]{1,4}/", "{word}": "/[a-z]{1,16}/"}
# Models of one family differ in their line breaks, and in the spaces next to a tag.
_PIECES = re.compile(rf"({HOLE.pattern}|\s*\n\s*|(?<=>) +| +(?=<))")


class Rules:
    """A grammar being written. Equal rules are written once, which keeps hundreds of similar tools small."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._count = 0

    def name(self) -> str:
        """A name for a rule that the caller will `add`."""
        self._count += 1
        return f"n{self._count}"

    def add(self, *lines: str) -> None:
        self._lines += lines

    def rule(self, body: str) -> str:
        return self._define("r{}", "", body)

    def lexeme(self, body: str) -> str:
        return self._define("L{}", "", body)

    def shortest(self, body: str) -> str:
        """A lexeme that ends as soon as it matches."""
        return self._define("s{}", "[lazy]", self.lexeme(body))

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start or EMPTY}", *self._lines])

    def _define(self, naming: str, options: str, body: str) -> str:
        if (naming, body) not in self._names:
            self._names[naming, body] = name = naming.format(len(self._names))
            self.add(f"{name}{options}: {body or EMPTY}")
        return self._names[naming, body]


def literal(text: str) -> str:
    return json.dumps(text) if text else ""


def sequence(*items: str) -> str:
    return " ".join(filter(None, items))


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(option or EMPTY for option in options))})"


def optional(item: str) -> str:
    return f"({item})?" if item else ""


def repeats(least: int, most: int | None) -> str:
    return f"{{{least},{'' if most is None else most}}}"


def without(ends: str) -> str:
    """Any text that does not contain `ends`. Only for use within a lexeme."""
    # llguidance sees at once that nothing escapes "not nothing". With ANY there, it searches until its limits end it.
    return f'({ANY} & ~({ANY} {ends} (~("a" & "b"))))'


def spelled(marker: str, **fills: str) -> str:
    """A marker of the syntax tables less its outer whitespace, for use within a lexeme. So are the `fills` of holes."""
    holes = _HOLES | {f"{{{hole}}}": text for hole, text in fills.items()}
    pieces = _PIECES.split(marker.strip())
    return sequence(*(holes.get(piece, GAP) if odd % 2 else literal(piece) for odd, piece in enumerate(pieces)))


def gap_before(marker: str) -> str:
    return GAP if marker[:1].isspace() or marker.startswith("]") else ""


def gap_after(marker: str) -> str:
    return GAP if marker[-1:].isspace() or marker.endswith("[") else ""


def marker(rules: Rules, text: str) -> str:
    """A marker of the syntax tables, with room for whitespace where models differ in it."""
    if not text.strip():
        return gap_after(text)
    return sequence(gap_before(text), rules.lexeme(spelled(text)), gap_after(text))


def problem(source: str) -> str:
    """Why a grammar does not compile, or "". Other threads run meanwhile."""
    return cause(LLMatcher.validate_grammar(source, limits=LIMITS))


def cause(error: str) -> str:
    """llguidance's message without its place in, and its quotation of, a grammar that the client never saw."""
    lines = [line.strip() for line in error.splitlines() if not re.match(r"\s*(\d+\s*)?\||\s*\^*\s*$", line)]
    return re.sub(r"at \d+\(\d+\): |failed to compile JSON schema: | <non-verbose/>", "", " ".join(lines))[:400]
