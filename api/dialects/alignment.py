"""Finds the tokens that spell a reply's text, so that their probabilities can stand beside it.

The parser releases text late, and leaves out markers, the space around them, and stop strings. But what it releases
is a copy of what the model wrote, in order, so it can be found again among the tokens' bytes.
"""

import itertools
import re
from collections import deque

from msgspec.structs import replace

from runtime.request.events import TokenProbs

_MARKER_END = re.compile(rb"[>\]]\s*")
# What the parser turns into U+FFFD, and that character itself.
_REPLACED = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{0,3}|[\x80-\xff]")


def spelling(probs: TokenProbs, piece: bytes) -> TokenProbs:
    return probs if piece == probs.chosen.piece else TokenProbs(replace(probs.chosen, piece=piece), probs.top)


class Alignment:
    """A token is given out once it is known how much of it is text, and then spells only that much.

    One with no text at all is left out, except with `every_token`.
    """

    def __init__(self, *, every_token: bool) -> None:
        self._every_token = every_token
        self._tokens: deque[TokenProbs] = deque()
        self._unread = bytearray()
        # Of the first token: how many bytes were read, and those among them that are text.
        self._read, self._kept = 0, b""
        self._continuing = False

    def add(self, probs: TokenProbs) -> None:
        self._tokens.append(probs)
        self._unread += probs.chosen.piece

    def place(self, text: str) -> list[TokenProbs]:
        """The tokens that the next stretch of text completes."""
        data = text.encode()
        at = 0 if self._continuing and self._unread.startswith(data) else self._find(data)
        self._continuing = True
        if at >= 0:
            return self._take(at, len(data))
        if not self._unread.startswith(data[:1]) and (body := data.lstrip()) and (at := self._find(body)) >= 0:
            # Space from before a call is released after it, and goes with the token that follows.
            return self._take(at, len(body), data.removesuffix(body))
        # A control token vanished from the middle of the text, or bytes were no UTF-8.
        done = []
        for character in map(str.encode, text):
            pattern = _REPLACED if character == "\ufffd".encode() else re.compile(re.escape(character))
            found = pattern.search(self._unread)
            done += self._take(found.start(), found.end() - found.start()) if found else self._take(0, 0, character)
        return done

    def interrupt(self) -> list[TokenProbs]:
        """A stretch of text has ended. Returns its last token, if only a part of that one was text."""
        self._continuing = False
        kept, self._kept = self._kept, b""
        return [spelling(self._tokens[0], kept)] if kept and self._tokens else []

    def pass_over(self, text: str | None) -> None:
        """Forget the tokens of reasoning, or with None those of a call, whose arguments are no copy."""
        if text is not None:
            # The first match, since the answer may say the same in the same token.
            at = self._unread.find(data := text.encode())
            self._advance(0 if at < 0 else at + len(data), text=False)
        elif self._tokens:
            self._advance(max(len(self._unread) - len(self._tokens[-1].chosen.piece), 0), text=False)

    def finish(self, *, stopped: bool) -> list[TokenProbs]:
        """The tokens of a stop string that `stopped` the reply are never given out."""
        if stopped or not self._every_token:
            return self.interrupt()
        return self._advance(len(self._unread), text=False) + [spelling(probs, b"") for probs in self._tokens]

    def _find(self, data: bytes) -> int:
        """Markers that the parser left out come before the text, and what it still holds comes after. Both may match.

        So this is the last match that follows a marker, and the first one in that match's token.
        """
        unread = self._unread
        starts = [0, *(marker.end() for marker in _MARKER_END.finditer(unread))]
        at = next((at for at in reversed(starts) if unread.startswith(data, at)), -1)
        if at < 0 and (at := unread.rfind(data)) < 0:
            return at
        tokens = itertools.accumulate((len(probs.chosen.piece) for probs in self._tokens), initial=-self._read)
        return unread.find(data, max(0, *itertools.takewhile(lambda start: start <= at, tokens)))

    def _take(self, at: int, length: int, before: bytes = b"") -> list[TokenProbs]:
        done = self._advance(at, text=False)
        self._kept += before
        return done + self._advance(length, text=True)

    def _advance(self, count: int, *, text: bool) -> list[TokenProbs]:
        del self._unread[:count]
        done = []
        while count:
            piece = self._tokens[0].chosen.piece
            step = piece[self._read : self._read + count]
            count -= len(step)
            self._read += len(step)
            self._kept += step if text else b""
            if self._read == len(piece):
                probs = self._tokens.popleft()
                if self._kept or self._every_token:
                    done.append(spelling(probs, self._kept))
                self._read, self._kept = 0, b""
        return done
