"""JSON, Python and Gemma literals, rewritten as strict JSON while they arrive. Nothing is evaluated."""

import contextlib
import json
import re
from json.encoder import encode_basestring

from runtime.output.scanner import WHITESPACE, Malformed, Markers, Reading, Scanner, Write, markers

# Clients' JSON decoders recurse, and most give up well before a thousand levels.
MAX_DEPTH = 128

_WORDS = {"true": "true", "True": "true", "false": "false", "False": "false", "null": "null", "None": "null"}
_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])0*([0-9]*)(?:\.([0-9]*))?([eE][-+]?[0-9]+)?")
_SCALAR = re.compile(r"[\w.+\-]*")
_BARE_KEY = re.compile(r"[^:,{}<\n]*")
_BEGINS_VALUE = frozenset("{[(<\"'")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_PLAIN = {'"': re.compile(r'[^"\\]+'), "'": re.compile(r"[^'\\]+")}
_HEX = "[0-9a-fA-F]"
_HIGH, _LOW = f"u[dD][89abAB]{_HEX}{{2}}", f"u[dD][c-fC-F]{_HEX}{{2}}"
_UNFINISHED_ESCAPE = re.compile(rf"\\(?:x{_HEX}?|U{_HEX}{{0,7}}|u{_HEX}{{0,3}}|{_HIGH}(?:\\(?:u{_HEX}{{0,3}})?)?)?\Z")
_ESCAPE = re.compile(
    rf"\\(?:(?P<pair>{_HIGH}\\{_LOW})|(?P<half>{_HIGH}|{_LOW})|(?P<json>u{_HEX}{{4}}|[\"\\/bfnrt])"
    rf"|x(?P<byte>{_HEX}{{2}})|U(?P<wide>00(?:0[1-9a-fA-F]|10){_HEX}{{4}})|(?P<quote>'))?"
)
# Half a surrogate pair cannot be encoded, and the backslash of an unknown escape (`\d`) was meant literally.
_AS_JSON = {"pair": "\\{}", "half": "\\ufffd", "json": "\\{}", "byte": "\\u00{}", "quote": "'"}


def escaped(text: str) -> str:
    """`text` as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


def scalar(text: str) -> str | None:
    """The JSON spelling of a number, a truth value or null."""
    if match := _NUMBER.fullmatch(text):
        sign, whole, fraction, exponent = match.groups("")
        return f"{sign}{whole or 0}{'.' if fraction else ''}{fraction}{exponent}"
    return _WORDS.get(text)


class JsonWriter:
    """Writes JSON so that the output is always a valid prefix. A comma or a key is held until its value begins."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._closers: list[str] = []
        self._waiting = ""
        self._after_value = False

    @property
    def depth(self) -> int:
        return len(self._closers)

    @property
    def lacks_only_last_brace(self) -> bool:
        return self.depth == 1 and self._after_value

    def before_value(self, text: str) -> None:
        """Note that another value is due. `text` is written in front of it once it begins."""
        self._waiting += text
        self._after_value = False

    def write(self, text: str) -> None:
        self._write(self._waiting + text)
        self._waiting, self._after_value = "", True

    def open(self, opener: str) -> None:
        self.write(opener)
        self._closers.append(_CLOSERS.get(opener, opener))
        self._after_value = False

    def close(self, space: str = "") -> None:
        self._waiting, self._after_value = "", True
        self._write(space + self._closers.pop())


class LiteralReader:
    """`raw_quote` switches on Gemma's notation: keys with spaces, and unescaped strings between such quotes."""

    def __init__(self, scanner: Scanner, raw_quote: str = "") -> None:
        self._scanner = scanner
        self._raw_quote = markers(raw_quote) if raw_quote else None

    def value(self, out: JsonWriter) -> Reading[None]:
        # A stack in place of recursion: resuming a generator costs a step for each one that it is nested in.
        scanner = self._scanner
        closers: list[str] = []
        while True:
            opener = yield from scanner.peek()
            opened = opener in _CLOSERS
            if opened:
                if len(closers) == MAX_DEPTH:
                    raise Malformed
                scanner.position += 1
                out.open("{" if opener == "{" else "[")
                closers.append(_CLOSERS[opener])
            elif not (yield from self._string(out)):
                if (text := scalar((yield from scanner.run(_SCALAR)))) is None:
                    raise Malformed
                out.write(text)
            yield from self._to_next_value(out, closers, first=opened)
            if not closers:
                return

    def _to_next_value(self, out: JsonWriter, closers: list[str], *, first: bool) -> Reading[None]:
        scanner = self._scanner
        while closers:
            space = yield from scanner.space()
            comma = not first and (yield from scanner.skip(","))
            if comma:
                out.before_value("")
                space = yield from scanner.space()
            if (yield from scanner.skip(closers[-1])):
                closers.pop()
                out.close(space)
                first = False
                continue
            if not (first or comma):
                raise Malformed
            out.before_value(f",{space}" if comma else space)
            if closers[-1] == "}":
                key = yield from self.key()
                out.before_value(f"{key}:{(yield from scanner.space())}")
            return

    def key(self) -> Reading[str]:
        """Consume a key and its colon, and return the key as JSON."""
        pieces: list[str] = []
        if not (yield from self._string(JsonWriter(pieces.append))):
            bare = (yield from self._bare_key() if self._raw_quote else self._scanner.run(_SCALAR)).strip()
            if not bare:
                raise Malformed
            pieces.append(encode_basestring(bare))
        yield from self._scanner.space()
        if not (yield from self._scanner.skip(":")):
            raise Malformed
        return "".join(pieces)

    def _bare_key(self) -> Reading[str]:
        """A colon is part of a key unless a value follows it."""
        scanner = self._scanner
        start = scanner.offset
        while True:
            yield from scanner.run(_BARE_KEY)
            end = scanner.offset
            if not (yield from scanner.skip(":")):
                break
            yield from scanner.space()
            if (yield from scanner.peek()) in _BEGINS_VALUE:
                break
            word = yield from scanner.run(_SCALAR)
            if scalar(word) and (yield from scanner.peek()) != ":":
                break
        scanner.rewind(end)
        return scanner.since(start)

    def whole(self) -> Reading[str]:
        """Consume a value, and return it as JSON."""
        pieces: list[str] = []
        yield from self.value(JsonWriter(pieces.append))
        return "".join(pieces)

    def _string(self, out: JsonWriter) -> Reading[bool]:
        scanner = self._scanner
        if (quote := (yield from scanner.peek())) in _PLAIN:
            yield from self.quoted(out, quote)
            return True
        if not (self._raw_quote and (yield from scanner.take(self._raw_quote))):
            return False
        out.open('"')
        yield from scanner.until(self._raw_quote, lambda text: out.write(escaped(text)))
        yield from scanner.expect(self._raw_quote)
        out.close()
        return True

    def quoted(self, out: JsonWriter, quote: str, ends: Markers | None = None) -> Reading[None]:
        """Consume the string at the cursor. With `ends`, only a quote that begins one of those markers closes it."""
        scanner = self._scanner
        plain = _PLAIN[quote[0]]
        scanner.position += len(quote)
        out.open('"')
        while True:
            if match := plain.match(scanner.text, scanner.position):
                scanner.position = match.end()
                out.write(escaped(match[0]))
            if scanner.position == len(scanner.text):
                if scanner.ended:
                    raise Malformed
                yield
            elif scanner.text[scanner.position] == "\\":
                out.write((yield from self._escape()))
            else:
                closes = ends is None or (yield from scanner.look(ends))
                if scanner.cut:
                    raise Malformed
                scanner.position += len(quote) if closes else 1
                if closes:
                    return out.close()
                out.write(escaped(quote[0]))

    def _escape(self) -> Reading[str]:
        scanner = self._scanner
        while _UNFINISHED_ESCAPE.match(scanner.text, scanner.position):
            if scanner.cut:
                raise Malformed
            if scanner.ended:
                break
            yield
        match = _ESCAPE.match(scanner.text, scanner.position)
        assert match, "the cursor is at a backslash"
        scanner.position = match.end()
        if match["wide"]:
            return chr(int(match["wide"], 16))
        return _AS_JSON[match.lastgroup].format(match[match.lastgroup]) if match.lastgroup else "\\\\"


def to_json(text: str) -> str | None:
    """The JSON form of a text that is exactly one literal."""
    scanner = Scanner()
    scanner.extend(text.strip(WHITESPACE))
    scanner.ended = True
    pieces: list[str] = []
    with contextlib.suppress(Malformed):
        next(LiteralReader(scanner).value(JsonWriter(pieces.append)), None)
        if scanner.exhausted:
            return "".join(pieces)
    return None


def text_of(literal: str) -> str | None:
    """The text of a JSON value, if it is a string."""
    return str(json.loads(literal)) if literal.startswith('"') else None
