"""tokenizer.json as a GGUF vocabulary: byte-level BPE, SentencePiece BPE or WordPiece."""

import re
from collections.abc import Iterator
from typing import Any

import gguf
from gguf import GGUFWriter, TokenType
from msgspec import Struct

from runtime.models.convert.checkpoint import SafetensorsModel

Step = dict[str, Any]

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# libllama knows each way to split text before BPE by a name; tokenizer.json spells the way out.
SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES,): "llama-bpe",
    (_WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES,): "qwen2",
    (_CASED_WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES,): "tekken",
}

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
# Some makers forget to mark their turn markers as special.
_MARKER = re.compile(r"<[|｜].*[|｜]>")


class _Added(Struct):
    id: int
    content: str
    special: bool = False


class _Model(Struct):
    type: str = "BPE"
    vocab: dict[str, int] | list[Any] = {}
    merges: list[str | tuple[str, str]] = []
    byte_fallback: bool = False
    unk_token: str | None = None


class _File(Struct):
    model: _Model
    added_tokens: list[_Added] = []
    normalizer: Step | None = None
    pre_tokenizer: Step | None = None


class Tokenizer:
    def __init__(self, checkpoint: SafetensorsModel, size: int) -> None:
        self._checkpoint = checkpoint
        self._file = file = checkpoint.read("tokenizer.json", _File)
        if file.model.type not in ("BPE", "WordPiece") or not isinstance(file.model.vocab, dict):
            raise checkpoint.unsupported(f"a {file.model.type} tokenizer")
        self._steps = [*_flatten(file.normalizer), *_flatten(file.pre_tokenizer)]
        self._texts: list[str] = []
        self._types: list[TokenType] = []
        self.pad_to(size)
        for text, token in file.model.vocab.items():
            self._set(token, text, TokenType.NORMAL)
        for added in file.added_tokens:
            control = added.special or _MARKER.fullmatch(added.content)
            self._set(added.id, added.content, TokenType.CONTROL if control else TokenType.USER_DEFINED)

    def pad_to(self, size: int) -> None:
        """Give the embeddings' spare rows tokens that no text yields."""
        self._texts += [f"[PAD{token}]" for token in range(len(self._texts), size)]
        self._types += [TokenType.UNUSED] * (size - len(self._types))

    def write(self, writer: GGUFWriter) -> None:
        model = self._file.model
        byte_level = model.type == "BPE" and not model.byte_fallback
        try:
            special = gguf.SpecialVocab(self._checkpoint.folder, load_merges=byte_level, n_vocab=len(self._texts))
        except (ValueError, AttributeError) as error:
            raise self._checkpoint.refusal(f"its tokenizer's settings are malformed: {error}") from error
        if byte_level:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(self._splitter())
            # libllama would guess from the splitter's name.
            special.add_special_token.setdefault("bos", False)
        elif model.type == "BPE":
            self._as_sentencepiece(writer)
        else:
            self._as_wordpiece(writer)
        writer.add_token_list(self._texts)
        writer.add_token_types(self._types)
        special.add_to_gguf(writer, quiet=True)

    def _set(self, token: int, text: str, kind: TokenType) -> None:
        if not 0 <= token < len(self._texts):
            raise self._checkpoint.refusal(f"token {token} lies outside the vocab_size of config.json")
        self._texts[token], self._types[token] = text, kind

    def _splitter(self) -> str:
        splits = tuple(filter(None, map(_split_of, _flatten(self._file.pre_tokenizer))))
        if splits not in SPLITTERS:
            raise self._checkpoint.unsupported("its pre-tokenizer")
        return SPLITTERS[splits]

    def _as_sentencepiece(self, writer: GGUFWriter) -> None:
        # SentencePiece joins the pair with the best-scored result, so a piece scores by its earliest merge.
        model = self._file.model
        ranks: dict[str, int] = {}
        for rank, merge in enumerate(model.merges):
            ranks.setdefault("".join(merge.split(" ", 1) if isinstance(merge, str) else merge), rank)
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(ranks.get(text, len(model.merges))) for text in self._texts])
        writer.add_add_space_prefix(any(map(_prepends_space, self._steps)))
        for token, text in enumerate(self._texts):
            if _BYTE.fullmatch(text):
                self._types[token] = TokenType.BYTE
            elif text == model.unk_token:
                self._types[token] = TokenType.UNKNOWN
            elif self._types[token] == TokenType.USER_DEFINED:
                # libllama looks for these in the raw text.
                self._texts[token] = text.replace("▁", " ")

    def _as_wordpiece(self, writer: GGUFWriter) -> None:
        normalizer = next((step for step in self._steps if step.get("type") == "BertNormalizer"), {})
        lowercase = bool(normalizer.get("lowercase"))
        strip_accents = normalizer.get("strip_accents")
        writer.add_tokenizer_model("bert")
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase)
        writer.add_bool(
            "tokenizer.ggml.normalizer.strip_accents", lowercase if strip_accents is None else strip_accents
        )
        # libllama marks the start of a word where WordPiece marks its continuation.
        for token, text in enumerate(self._texts):
            if self._types[token] == TokenType.NORMAL:
                self._texts[token] = text[2:] if text.startswith("##") else f"▁{text}"


def _flatten(step: Step | None) -> Iterator[Step]:
    if step and step.get("type") == "Sequence":
        for inner in step.get("normalizers") or step.get("pretokenizers") or []:
            yield from _flatten(inner)
    elif step:
        yield step


def _split_of(step: Step) -> str | None:
    """A step's entry in a key of SPLITTERS, or None if it splits nothing."""
    match step:
        case {"type": "Split", "pattern": {"Regex": str(pattern)}}:
            return pattern
        case {"type": "ByteLevel", "add_prefix_space": True} | {"type": "Digits", "individual_digits": False}:
            return str(step)
        case {"type": "ByteLevel", "use_regex": False}:
            return None
        case _:
            return str(step.get("type"))


def _prepends_space(step: Step) -> bool:
    if step.get("type") == "Metaspace":
        return step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
    return step.get("type") == "Prepend"
