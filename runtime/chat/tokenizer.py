"""From a marked prompt to tokens.

The prompt is cut at its special tokens here, and libllama sees only the text between them. That keeps a client's text
from yielding control tokens, avoids libllama's own cutting, which is quadratic, and lets a chat's next turn reuse the
tokens of its earlier ones.
"""

import re
import threading
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runtime.chat.marks import END_MARK, SHIELD, any_of, unmark
from runtime.llama.vocabulary import SpecialToken, Vocabulary

_CACHE_BYTES = 32 << 20
_ENTRY_BYTES = 256
_C_SPACE = " \t\n\v\f\r"


class Tokenized(NamedTuple):
    """`marks` has the token offset of each message's end mark, `controls` that of each control token."""

    tokens: list[int]
    marks: dict[int, int]
    controls: list[tuple[int, SpecialToken]]


class PromptTokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._special = special = vocabulary.special_tokens
        self._control_spellings = [spelling for spelling, token in special.items() if token.control]
        self._control = re.compile(f"({any_of(self._control_spellings)})(?!{SHIELD})")
        self._user_defined = re.compile(f"({any_of(s for s, token in special.items() if not token.control)})")
        self._anchor = self._find_anchor()
        self._cache = _TokenCache(_CACHE_BYTES)

    def tokenize(self, marked: str, start: Sequence[int]) -> Tokenized:
        tokens = list(start)
        marks: dict[int, int] = {}
        controls = []
        for text, before, after in self._cut(marked, self._control):
            plain = _stripped(unmark(text), before, after)
            piece = self._cache.get(plain) if before else None
            if piece is None:
                piece = self._text_tokens(plain, first=before is None)
                if before:
                    self._cache.put(plain, piece)
            for index, offset in self._mark_offsets(text, piece):
                marks.setdefault(index, len(tokens) + offset)
            tokens += piece
            if after:
                controls.append((len(tokens), after))
                tokens.append(after.id)
        return Tokenized(tokens, marks, controls)

    def _cut(
        self, text: str, pattern: re.Pattern[str]
    ) -> Iterator[tuple[str, SpecialToken | None, SpecialToken | None]]:
        """Each stretch of text, with the special tokens before and after it."""
        parts = pattern.split(text)
        specials = [self._special[spelling] for spelling in parts[1::2]]
        return zip(parts[::2], [None, *specials], [*specials, None], strict=True)

    def _text_tokens(self, plain: str, *, first: bool) -> Sequence[int]:
        tokens = array("i")
        for text, before, after in self._cut(plain, self._user_defined):
            if not (text := _stripped(text, before, after)):
                pass
            elif self._anchor and (before or not first) and not self._control.search(text):
                tokens.extend(self._vocabulary.tokenize(self._anchor + text, parse_special=True)[1:])
            else:
                tokens.extend(self._vocabulary.tokenize(text))
            if after:
                tokens.append(after.id)
        return tokens

    def _find_anchor(self) -> str:
        """A control token to put before a later stretch, for a tokenizer that adds a space at the very start only."""
        anchor = next((s for s in self._control_spellings if not self._special[s].strips_right), "")
        alone, anchored = (self._vocabulary.tokenize(text, parse_special=True) for text in ("a", anchor + "a"))
        return anchor if anchored[1:] != alone else ""

    def _mark_offsets(self, text: str, tokens: Sequence[int]) -> list[tuple[int, int]]:
        """Each end mark's message and token. Counted from the end, as a tokenizer may add a space at the start."""
        parts = END_MARK.split(text)
        found, offset, remaining = [], len(tokens), 0
        for index, following in zip(parts[-2:0:-2], parts[:0:-2], strict=True):
            remaining += len(unmark(following).encode(errors="replace"))
            while remaining > 0 and offset:
                offset -= 1
                remaining -= len(self._vocabulary.piece(tokens[offset]))
            found.append((int(index), offset))
        return found[::-1]


def _stripped(text: str, before: SpecialToken | None, after: SpecialToken | None) -> str:
    if before and before.strips_right:
        text = text.lstrip(_C_SPACE)
    return text.rstrip(_C_SPACE) if after and after.strips_left else text


class _TokenCache:
    """The tokens of the texts used last, within `capacity` bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._entries: OrderedDict[str, Sequence[int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, text: str) -> Sequence[int] | None:
        with self._lock:
            if (tokens := self._entries.get(text)) is not None:
                self._entries.move_to_end(text)
            return tokens

    def put(self, text: str, tokens: Sequence[int]) -> None:
        size = _entry_size(text, tokens)
        with self._lock:
            if text in self._entries or size > self._capacity // 4:
                return
            self._entries[text] = tokens
            self._size += size
            while self._size > self._capacity:
                self._size -= _entry_size(*self._entries.popitem(last=False))


def _entry_size(text: str, tokens: Sequence[int]) -> int:
    return _ENTRY_BYTES + len(text) * (1 if text.isascii() else 4) + len(tokens) * 4
