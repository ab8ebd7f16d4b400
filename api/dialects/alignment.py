"""Finds the tokens that spell a reply's text, so that their probabilities can stand beside it.

The parser releases text late, and leaves out markers, the space around them, and stop strings. But what it releases
is a copy of what the model wrote, in order, so it can be found again among the tokens' bytes.
"""

import re
from collections import deque

from msgspec.structs import replace

from runtime.request.events import TokenProbs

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
            return self._advance(at, text=False) + self._advance(len(data), text=True)
        # A control token vanished from the middle of it, or bytes were no UTF-8.
        done = []
        for character in text:
            pattern = _REPLACED if character == "\ufffd" else re.compile(re.escape(character.encode()))
            if found := pattern.search(self._unread):
                start, end = found.span()
                done += self._advance(start, text=False) + self._advance(end - start, text=True)
        return done

    def interrupt(self) -> list[TokenProbs]:
        """A stretch of text has ended. Returns its last token, if only a part of that one was text."""
        self._continuing = False
        kept, self._kept = self._kept, b""
        return [spelling(self._tokens[0], kept)] if kept else []

    def pass_over(self, text: str | None) -> None:
        """Forget the tokens of reasoning, or with None those of a call, whose arguments are no copy."""
        if text is not None:
            self.place(text)
            self._kept = b""
        elif self._tokens:
            self._advance(max(len(self._unread) - len(self._tokens[-1].chosen.piece), 0), text=False)

    def finish(self, *, stopped: bool) -> list[TokenProbs]:
        """The tokens of a stop string that `stopped` the reply are never given out."""
        if stopped or not self._every_token:
            return self.interrupt()
        return self._advance(len(self._unread), text=False) + [spelling(probs, b"") for probs in self._tokens]

    def _find(self, data: bytes) -> int:
        """What the parser left out comes first, so the last match is the one, unless the parser holds a repetition."""
        at = self._unread.rfind(data)
        while at >= len(data) and self._unread.startswith(data, at - len(data)) and not data.endswith(b">"):
            at -= len(data)
        return at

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
