"""Arguments written as in a Python call, rewritten as a JSON object while they arrive."""

import re
from itertools import product

from runtime.output.literals import JsonWriter, LiteralReader, escaped
from runtime.output.scanner import END, KEYWORD, KEYWORD_CHARACTER, Malformed, Reading, Scanner, markers

_KEYWORD = re.compile(f"{KEYWORD_CHARACTER}*")
_QUOTES = ("'", '"', "'''", '"""')
# Templates write Python strings unescaped, so a quote only ends one where the call goes on after it.
_AFTER_STRING = (f", {KEYWORD}=", ", )", ") ]", f") , {KEYWORD}(", ") , ]", f") {END}")


class KeywordReader:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._literals = LiteralReader(scanner)
        self.value_end = markers(*map(" ".join, product(_QUOTES, _AFTER_STRING)))

    def read(self, out: JsonWriter) -> Reading[None]:
        scanner, comma = self._scanner, ""
        yield from scanner.expect(markers("("))
        out.open("{")
        yield from scanner.space()
        while not (yield from scanner.skip(")")):
            if not (key := (yield from scanner.run(_KEYWORD)).strip()):
                raise Malformed
            out.before_value(f'{comma}"{escaped(key)}": ')
            yield from scanner.expect(markers("="))
            yield from scanner.space()
            if found := (yield from scanner.look(markers(*_QUOTES))):
                ends = markers(*(f"{found.marker} {after}" for after in _AFTER_STRING))
                yield from self._literals.quoted(out, found.marker, ends)
            else:
                yield from self._literals.value(out)
            if (yield from scanner.expect(markers(",", ")"))).marker == ")":
                break
            out.before_value("")
            yield from scanner.space()
            comma = ", "
        out.close()
