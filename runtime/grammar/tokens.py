"""A vocabulary as llguidance sees it.

A control token that some syntax uses as a marker counts as the text it spells, as it does for the output parser. So
one grammar serves a model that has a token for a marker and a model that spells it out.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from runtime.llama.vocabulary import Vocabulary
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES

# Never part of UTF-8 text. llguidance marks special tokens with it.
_NOT_TEXT = b"\xff"


class _Source(NamedTuple):
    """What TokenizerWrapper expects of a tokenizer."""

    tokens: list[bytes]
    special_token_ids: list[int]
    eos_token_id: int
    encode: Callable[[str], list[int]]
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return self.encode(text.decode())


class TokenTable:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.size = vocabulary.size
        self.pieces = [b"" if piece == _NOT_TEXT else piece for piece in vocabulary.pieces.texts]
        ends = sorted(vocabulary.end_tokens)
        known = [marker for tool in TOOL_SYNTAXES.values() for marker in (*tool.markers(), *tool.silent)]
        known += [marker for reasoning in REASONING_SYNTAXES.values() for marker in reasoning.markers()]
        self._marker_tokens = self._spelled_in(known, vocabulary.control_tokens - vocabulary.end_tokens)
        self._special = (vocabulary.control_tokens | vocabulary.end_tokens) - self._marker_tokens
        self._joined = _NOT_TEXT + _NOT_TEXT.join(self.pieces)
        self._starts = np.cumsum([0, *(len(piece) + 1 for piece in self.pieces)])
        self._found: dict[bytes, NDArray[np.intp]] = {}
        # llguidance needs an end token, so a model without one gets one that is never sampled.
        source = _Source(self.pieces + [b"<end>"] * (not ends), list(self._special), 0, self.encode)
        self.tokenizer = LLTokenizer(TokenizerWrapper(source), eos_token=ends or [self.size])

    def encode(self, text: str) -> list[int]:
        """The tokens in which the model would write exactly `text` in the middle of a reply."""
        data = text.encode(errors="replace")
        # SentencePiece puts a space before a text, which a throwaway first line takes instead.
        for lead, parse_special in (("", True), ("\n", True), ("", False), ("\n", False)):
            tokens = self._vocabulary.tokenize(lead + text, parse_special=parse_special)
            surplus = sum(len(self.pieces[token]) for token in tokens) - len(data)
            while surplus > 0:
                surplus -= len(self.pieces[tokens.pop(0)])
            if self._special.isdisjoint(tokens) and b"".join(self.pieces[token] for token in tokens) == data:
                return tokens
        return self.tokenizer.greedy_tokenize(data.decode())

    def token_id(self, spelling: str) -> int:
        tokens = self._vocabulary.tokenize(spelling, parse_special=True)
        if not tokens or self.pieces[tokens[-1]] != spelling.encode():
            raise ValueError(f"{spelling} is not one token of this model")
        return tokens[-1]

    def vanishing(self, markers: Iterable[str]) -> list[int]:
        """The tokens that a grammar takes for text, but that leave none in a reply with these markers."""
        return sorted(self._marker_tokens - self._spelled_in(markers, self._marker_tokens))

    def containing(self, text: bytes, *, at_start: bool) -> NDArray[np.intp]:
        """Only for parts of markers, since what is found is kept without a bound."""
        if (wanted := _NOT_TEXT * at_start + text) not in self._found:
            places = [found.start() for found in re.finditer(re.escape(wanted), self._joined)]
            self._found[wanted] = np.searchsorted(self._starts, places, side="right") - 1
        return self._found[wanted]

    def _spelled_in(self, markers: Iterable[str], tokens: Iterable[int]) -> frozenset[int]:
        joined = "\0".join(markers).encode()
        return frozenset(token for token in tokens if self.pieces[token] and self.pieces[token] in joined)
