"""From a marked prompt to tokens.

The prompt is cut at its special tokens here, and libllama sees only the text between them. That keeps a client's text
from yielding control tokens, avoids libllama's own cutting, which is quadratic, and lets a chat's next turn reuse the
tokens of its earlier ones.
"""

import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from cachetools import LRUCache

from runtime.chat.marks import END_MARK, ESCAPE, FILE_MARK, LITERAL, SHIELD, any_of, unmark
from runtime.errors import ContextOverflow
from runtime.llama.vocabulary import SpecialToken, Vocabulary

_CACHE_BYTES = 32 << 20
_ENTRY_BYTES = 256
# libllama's own cutting is quick on a text this short.
_SHORT_TEXT = 2048
_COUNTED_AT_ONCE = 1 << 15
_C_SPACE = " \t\n\v\f\r"


class Tokenized(NamedTuple):
    """`marks` has the token offset of each message's end mark, `controls` that of each control token.

    `files` has the offset and the number of each file.
    """

    tokens: list[int]
    marks: dict[int, int]
    controls: list[tuple[int, SpecialToken]]
    files: list[tuple[int, int]]


class PromptTokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._special = special = vocabulary.special_tokens
        self._control_spellings = [spelling for spelling, token in special.items() if token.control]
        self._control = re.compile(f"({any_of(self._control_spellings)})(?!{SHIELD})")
        self._user_defined = re.compile(f"({any_of(s for s, token in special.items() if not token.control)})")
        self._anchor = self._find_anchor()
        self._cache: LRUCache[tuple[str, str], tuple[Sequence[int], int]] = LRUCache(_CACHE_BYTES, itemgetter(1))

    def check_length(self, text: str, n_ctx: int | None) -> None:
        """Refuse a text of more than twice the context, without tokenising all of it.

        libllama takes some 80 bytes of memory for each character that it tokenises. The error's count is an estimate.
        """
        if n_ctx is None or len(text) < 8 * n_ctx:
            return
        count = 0
        for end in range(_COUNTED_AT_ONCE, len(text), _COUNTED_AT_ONCE):
            count += len(self.raw(unmark(text[end - _COUNTED_AT_ONCE : end]), parse_special=True))
            if count > 2 * n_ctx:
                raise ContextOverflow(count * len(text) // end, n_ctx)

    def raw(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        """The tokens that libllama gives for a text with no marks, in linear time."""
        if len(text) <= _SHORT_TEXT:
            return self._vocabulary.tokenize(text, add_special=add_special, parse_special=parse_special)
        before, after = self._vocabulary.frame if add_special else ([], [])
        if parse_special:
            return self.tokenize(text.replace(ESCAPE, LITERAL), before, None).tokens + after
        return [*before, *self._text_tokens(text, first=True), *after]

    def tokenize(
        self, marked: str, start: Sequence[int], tenant: str | None, files: Sequence[Sequence[int]] = ()
    ) -> Tokenized:
        """Tokenise a marked prompt, after the tokens in `start`. `files` has the tokens for each file mark.

        Tokenised texts are cached for each tenant apart, so that timing cannot reveal what another has sent. With no
        `tenant`, nothing is cached.
        """
        prompt = Tokenized(list(start), {}, [], [])
        first, *rest = FILE_MARK.split(marked)
        self._add_text(prompt, first, tenant, first=True)
        for number, text in zip(map(int, rest[::2]), rest[1::2], strict=True):
            prompt.files.append((len(prompt.tokens), number))
            prompt.tokens.extend(files[number])
            self._add_text(prompt, text, tenant, first=False)
        return prompt

    def _add_text(self, prompt: Tokenized, marked: str, tenant: str | None, *, first: bool) -> None:
        tokens, marks, controls, _ = prompt
        for text, before, after in self._cut(marked, self._control):
            plain = _stripped(unmark(text), before, after)
            if before and tenant is not None:
                piece = self._cached_tokens(plain, tenant)
            else:
                piece = self._text_tokens(plain, first=first and before is None)
            for index, offset in self._mark_offsets(text, piece):
                marks.setdefault(index, len(tokens) + offset)
            tokens += piece
            if after:
                controls.append((len(tokens), after))
                tokens.append(after.id)

    def _cut(
        self, text: str, pattern: re.Pattern[str]
    ) -> Iterator[tuple[str, SpecialToken | None, SpecialToken | None]]:
        """Each stretch of text, with the special tokens before and after it."""
        parts = pattern.split(text)
        specials = [self._special[spelling] for spelling in parts[1::2]]
        return zip(parts[::2], [None, *specials], [*specials, None], strict=True)

    def _cached_tokens(self, plain: str, tenant: str) -> Sequence[int]:
        if cached := self._cache.get((tenant, plain)):
            return cached[0]
        tokens = self._text_tokens(plain, first=False)
        if (size := _ENTRY_BYTES + sys.getsizeof(plain) + 4 * len(tokens)) <= _CACHE_BYTES // 4:
            self._cache[tenant, plain] = tokens, size
        return tokens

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
        """Return a control token to put before later stretches of text, or "" if none is needed.

        Some tokenizers add a space at the very start of a text. After a control token they do not.
        """
        anchor = next((s for s in self._control_spellings if not self._special[s].strips_right), "")
        alone, anchored = (self._vocabulary.tokenize(text, parse_special=True) for text in ("a", anchor + "a"))
        return anchor if anchored[1:] != alone else ""

    def _mark_offsets(self, text: str, tokens: Sequence[int]) -> list[tuple[int, int]]:
        """Return the message's index and the token offset for each end mark in `text`.

        Offsets are counted back from the end, since a tokenizer may add a space at the start.
        """
        parts = END_MARK.split(text)
        found, offset, remaining = [], len(tokens), 0
        indexes, texts_after = parts[1::2], parts[2::2]
        for index, following in zip(reversed(indexes), reversed(texts_after), strict=True):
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
