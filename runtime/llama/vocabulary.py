"""A model's tokens and metadata. Safe to use from several threads."""

import ctypes
import functools
import itertools
import os
import re
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from runtime.errors import StartupError
from runtime.llama.native import initialise, lib, take_error
from runtime.llama.overrides import kv_overrides
from runtime.request.pieces import Pieces
from runtime.settings.overrides import Overrides

_ShortPiece = ctypes.c_char * 32
_WINDOW = 2048
_SPACE, _ALPHANUMERIC = re.compile(r"[ \t\r\n]"), re.compile(r"[^\W_]")
# Where nearly every tokenizer starts a new token anyway, and no special token is spelt.
_SEAMS = (re.compile(r'(?<=[^\W_])[",;，。]'), re.compile(r"[<\[]"))


class InfillTokens(NamedTuple):
    prefix: int | None
    suffix: int | None
    middle: int | None
    repository: int | None
    separator: int | None


class SpecialToken(NamedTuple):
    """A token that is matched by its spelling before the rest of the text is tokenised."""

    id: int
    control: bool
    ends_reply: bool
    strips_left: bool
    strips_right: bool


class Vocabulary:
    def __init__(self, model: int, overrides: Overrides | None = None) -> None:
        self._model, self._overrides = model, overrides or {}
        self.pointer = vocab = lib.llama_model_get_vocab(model)
        self.size: int = lib.llama_vocab_n_tokens(vocab)
        self.bos = _optional(lib.llama_vocab_bos(vocab))
        self.eos = _optional(lib.llama_vocab_eos(vocab))
        self.sep = _optional(lib.llama_vocab_sep(vocab))
        self.add_bos: bool = lib.llama_vocab_get_add_bos(vocab)
        self.add_eos: bool = lib.llama_vocab_get_add_eos(vocab)
        self.add_sep: bool = lib.llama_vocab_get_add_sep(vocab)
        roles = ("pre", "suf", "mid", "rep", "sep")
        self.infill = InfillTokens(*(_optional(getattr(lib, f"llama_vocab_fim_{role}")(vocab)) for role in roles))
        self._splits_by_regex = lib.llama_vocab_type(vocab) == lib.LLAMA_VOCAB_TYPE_BPE

    @classmethod
    def load(cls, path: Path, overrides: Overrides | None = None) -> Self:
        """Read a GGUF file's vocabulary without its weights."""
        initialise()
        params = lib.llama_model_default_params()
        params.vocab_only, params.kv_overrides = True, kv_overrides(overrides or {})
        # With the default list, libllama opens a context on every GPU.
        no_devices = (ctypes.c_void_p * 1)()
        params.devices = ctypes.addressof(no_devices)
        if not (model := lib.llama_model_load_from_file(os.fsencode(path), params)):
            raise StartupError(f"cannot load {path}: {take_error()}")
        vocabulary = cls(model, overrides)
        weakref.finalize(vocabulary, lib.llama_model_free, model).atexit = False
        return vocabulary

    @functools.cached_property
    def end_tokens(self) -> frozenset[int]:
        """The tokens that end a reply."""
        return frozenset(token for token in range(self.size) if lib.llama_vocab_is_eog(self.pointer, token))

    @functools.cached_property
    def control_tokens(self) -> frozenset[int]:
        """The tokens that text only yields with `parse_special`."""
        special = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        return frozenset(t for t in range(self.size) if lib.llama_vocab_get_attr(self.pointer, t) & special)

    @functools.cached_property
    def special_tokens(self) -> dict[str, SpecialToken]:
        """The control tokens, and the user-defined ones that any text yields, by spelling."""
        control = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        special = control | lib.LLAMA_TOKEN_ATTR_USER_DEFINED
        found = {}
        for token in range(self.size):
            if (attr := lib.llama_vocab_get_attr(self.pointer, token)) & special:
                spelling = lib.llama_vocab_get_text(self.pointer, token).decode(errors="replace")
                found[spelling] = SpecialToken(
                    id=token,
                    control=bool(attr & control),
                    ends_reply=lib.llama_vocab_is_eog(self.pointer, token),
                    strips_left=bool(attr & lib.LLAMA_TOKEN_ATTR_LSTRIP),
                    strips_right=bool(attr & lib.LLAMA_TOKEN_ATTR_RSTRIP),
                )
        found.pop("", None)
        return found

    @functools.cached_property
    def suppressed_tokens(self) -> tuple[int, ...]:
        """The tokens that the model's makers say it must never generate."""
        count = ctypes.c_int32()
        tokens = lib.llama_vocab_get_suppress_tokens(self.pointer, ctypes.byref(count))
        return tuple(tokens[: count.value]) if count.value else ()

    @functools.cached_property
    def pieces(self) -> Pieces:
        return Pieces(tuple(map(self._piece, range(self.size))), self.end_tokens, self.bos, self.eos)

    @functools.cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens that `add_special` puts before a text, and after it."""
        added = self._tokenize("", True, False)
        start = int(self.add_bos or len(added) > 1)
        return added[:start], added[start:]

    def tokenize(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        if len(text) <= _WINDOW or not self._splits_by_regex or len(stretches := _bounded_words(text)) == 1:
            return self._tokenize(text, add_special, parse_special)
        before, after = self.frame if add_special else ([], [])
        return before + [t for stretch in stretches for t in self._tokenize(stretch, False, parse_special)] + after

    def _tokenize(self, text: str, add_special: bool, parse_special: bool) -> list[int]:
        data = text.encode(errors="replace")
        capacity = len(data) + 8
        while True:
            buffer = (ctypes.c_int32 * capacity)()
            count = lib.llama_tokenize(self.pointer, data, len(data), buffer, capacity, add_special, parse_special)
            if count >= 0:
                return buffer[:count]
            capacity = -count

    def piece(self, token: int) -> bytes:
        return self.pieces.texts[token]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self.pieces.detokenize(tokens)

    def _piece(self, token: int) -> bytes:
        buffer = _ShortPiece()
        while (size := lib.llama_token_to_piece(self.pointer, token, buffer, len(buffer), 0, True)) < 0:
            buffer = ctypes.create_string_buffer(-size)
        return buffer.raw[:size]

    def metadata(self, key: str) -> str | None:
        """libllama reports the file's value, even where it uses another."""
        if (value := self._overrides.get(key)) is not None:
            return str(value).lower() if isinstance(value, bool) else str(value)
        size = lib.llama_model_meta_val_str(self._model, key.encode(), None, 0)
        if size < 0:
            return None
        buffer = ctypes.create_string_buffer(size + 1)
        lib.llama_model_meta_val_str(self._model, key.encode(), buffer, size + 1)
        return buffer.value.decode(errors="replace")


def _bounded_words(text: str) -> list[str]:
    """Cut wherever a word, or a run of spaces and symbols, goes on for thousands of characters.

    For many models libllama finds words with std::regex, which recurses for each character and overflows the stack.
    """
    cuts = [0]
    for start in range(0, len(text) - _WINDOW + 1, _WINDOW):
        end = start + _WINDOW
        if not (_SPACE.search(text, start, end) and _ALPHANUMERIC.search(text, start, end)):
            seam = next((found for pattern in _SEAMS if (found := pattern.search(text, start, end))), None)
            cuts.append(seam.start() if seam else start + _WINDOW // 2)
    return [text[start:end] for start, end in itertools.pairwise([*cuts, len(text)])]


def _optional(token: int) -> int | None:
    return token if token >= 0 else None
