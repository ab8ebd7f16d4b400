"""Anthropic sends a whole batch as one JSON object. This turns it into lines as it arrives, and keeps none of them."""

import re

from runtime.errors import RequestError

# A string, which the chunk's end may cut short, or a bracket.
_TOKENS = re.compile(rb'"[^"]*+"?|[\[\]{}]')
# Inside the body's object and its list of requests.
_REQUEST_DEPTH = 2
# Room for a comma and some indentation with each of the most requests that a batch can have.
_LONGEST_OUTLINE = 16 << 20


class RequestSplitter:
    """Fed a body of the form `{"requests": [{...}, {...}]}`, it returns the inner objects, each on a line.

    What stands around them is gathered in `outline`, with a 0 in the place of each. Decoding that and every line checks
    all of the body, so nothing is checked here.
    """

    def __init__(self) -> None:
        self.outline = bytearray()
        self._depth = 0
        self._in_string = False
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data, plain = self._without_escapes(self._held + chunk)
        lines = bytearray()
        done = 0
        # An opening quote stands in for the part of a string that came before this chunk.
        lead = b'"' if self._in_string else b""
        self._in_string ^= plain.count(b'"') % 2 == 1
        for token in _TOKENS.finditer(lead + plain):
            at = token.start() - len(lead)
            if token[0] in (b"{", b"["):
                if self._depth == _REQUEST_DEPTH:
                    self.outline += data[done:at] + b"0"
                    done = at
                self._depth += 1
            elif token[0] in (b"}", b"]"):
                self._depth -= 1
                if self._depth == _REQUEST_DEPTH:
                    lines += _on_one_line(data[done : at + 1]) + b"\n"
                    done = at + 1
        if self._depth > _REQUEST_DEPTH:
            lines += _on_one_line(data[done:])
        else:
            self.outline += data[done:]
        if len(self.outline) > _LONGEST_OUTLINE:
            raise RequestError("The body must be an object whose `requests` is a list of objects", param="requests")
        return bytes(lines)

    def _without_escapes(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the data, and a copy in which no quote is escaped. Half an escape waits for the next chunk."""
        plain = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        end = len(plain.removesuffix(b"\\"))
        self._held = data[end:]
        return data[:end], plain[:end]


def _on_one_line(data: bytes) -> bytes:
    """Like a line break, a tab is white space outside a string and an error inside one."""
    return data.replace(b"\n", b"\t").replace(b"\r", b"\t")
