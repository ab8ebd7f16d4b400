"""The tokens of prompts that go through no chat template."""

import itertools
import re
from typing import Literal

from runtime.chat.tokenizer import PromptTokenizer
from runtime.errors import Fault, RequestError
from runtime.llama.vocabulary import Vocabulary
from runtime.models.segments import in_second_segment
from runtime.request.files import FileTable
from runtime.request.media import Media, MediaChunk
from runtime.request.prompts import Infill, Pair, RawPrompt

Side = Literal["left", "right"]


class RawTokenizer:
    def __init__(self, vocabulary: Vocabulary, tokenizer: PromptTokenizer) -> None:
        self._vocabulary, self._tokenizer, self._text = vocabulary, tokenizer, tokenizer.raw

    def tokens(
        self, prompt: RawPrompt, *, add_special: bool = False, parse_special: bool = False, n_ctx: int | None = None
    ) -> list[int]:
        """With `add_special`, text at the start gets the model's BOS. With `n_ctx`, see `check_length`."""
        tokens: list[int] = []
        for index, piece in enumerate(prompt.pieces):
            if isinstance(piece, int):
                tokens.append(piece)
            else:
                assert isinstance(piece, str)
                self._tokenizer.check_length(piece, n_ctx)
                tokens += self._text(piece, add_special=add_special and not index, parse_special=parse_special)
        self._vocabulary.pieces.check(tokens, "prompt")
        return tokens

    def with_files(self, prompt: RawPrompt, files: FileTable, n_ctx: int) -> tuple[list[int], list[MediaChunk]]:
        """Tokenise a prompt to complete, and return its chunks too. If it starts with a file, it still gets a BOS."""
        tokens: list[int] = []
        chunks: list[MediaChunk] = []
        stretches = itertools.groupby(prompt.pieces, key=lambda piece: piece if isinstance(piece, Media) else None)
        for index, (media, pieces) in enumerate(stretches):
            if not isinstance(media, Media):
                tokens += self.tokens(RawPrompt(tuple(pieces)), add_special=not index, parse_special=True, n_ctx=n_ctx)
                continue
            if index == 0:
                tokens += self._vocabulary.frame[0]
            for _ in pieces:
                chunks += files[media.data].chunks_at(len(tokens))
                tokens += files[media.data].tokens
        return tokens, chunks

    def input(self, prompt: RawPrompt | Pair, most: int | None, side: Side) -> list[int]:
        """Tokenise an input to embed or rank. Beyond `most` tokens, text is cut from `side`; special tokens stay."""
        if isinstance(prompt, Pair):
            query, document = self._text(prompt.query), self._text(prompt.document)
            query = _cut(query, prompt.query_tokens or len(query), side)
            document = _cut(document, prompt.document_tokens or len(document), side)
            if most is not None:
                room = most - len(self._pair([], []))
                # The document is cut first, but it keeps up to half of the room, however long the query is.
                query = _cut(query, room - min(len(document), room // 2), side)
                document = _cut(document, room - len(query), side)
            return self._pair(query, document)
        # A model that adds no markers has nothing to evaluate in an empty text.
        tokens = self.tokens(prompt, add_special=True, parse_special=True) or self._text(" ")
        if most is None or len(tokens) <= most:
            return tokens
        before, after = self._vocabulary.frame
        start = len(before) if tokens[: len(before)] == before else 0
        end = len(tokens) - len(after) if tokens[len(tokens) - len(after) :] == after else len(tokens)
        return tokens[:start] + _cut(tokens[start:end], most - start - (len(tokens) - end), side) + tokens[end:]

    def infill(self, prompt: Infill, window: int, room: int, *, suffix_first: bool) -> list[int]:
        """Tokenise an infill prompt.

        The text around the cursor gets `window` tokens, three quarters of them before it. Other files get what is left
        of `room`.
        """
        vocabulary, marks = self._vocabulary, self._vocabulary.infill
        if marks.prefix is None or marks.suffix is None or marks.middle is None:
            raise RequestError("Infill is not supported by this model: it has no FIM tokens", fault=Fault.NOT_SUPPORTED)
        before, after, begun = map(self.tokens, (prompt.prefix, prompt.suffix, prompt.middle))
        prefix = [marks.prefix, *_cut(before, window // 4 * 3, "left"), *begun]
        suffix = [marks.suffix, *_cut(after, window // 4 - 2 - len(begun), "right")]
        body = suffix + prefix if suffix_first else prefix + suffix
        files = _cut(self._repository(prompt), room - window, "left")
        return [*files, *_mark(vocabulary.bos, vocabulary.add_bos), *body, marks.middle]

    def _repository(self, prompt: Infill) -> list[int]:
        """The layout that code models are trained on. The placeholder names are llama-server's, as are the tokens."""
        marks, text = self._vocabulary.infill, self._text
        tokens = [] if marks.repository is None else [marks.repository, *text("myproject\n")]
        for file in prompt.extra:
            if marks.separator is None:
                tokens += text("\n\n--- snippet ---\n\n")
            else:
                tokens += [marks.separator, *text(f"{file.filename}\n")]
            tokens += text(file.text)
        return tokens if marks.separator is None else [*tokens, marks.separator, *text("filename\n")]

    def _pair(self, query: list[int], document: list[int]) -> list[int]:
        vocabulary = self._vocabulary
        if template := vocabulary.metadata("tokenizer.chat_template.rerank"):
            given = {"{query}": query, "{document}": document}
            parts = re.split(r"(\{query\}|\{document\})", template)
            return [token for part in parts for token in given.get(part, self._text(part, parse_special=True))]
        end = _mark(vocabulary.sep if vocabulary.eos is None else vocabulary.eos, vocabulary.add_eos)
        separator = _mark(vocabulary.sep, vocabulary.add_sep)
        first = [*_mark(vocabulary.bos, vocabulary.add_bos), *query, *end, *separator]
        return first + in_second_segment([*document, *(end or separator)], vocabulary.metadata)


def _mark(token: int | None, wanted: bool) -> list[int]:
    return [token] if wanted and token is not None else []


def _cut(tokens: list[int], count: int, side: Side) -> list[int]:
    surplus = max(len(tokens) - max(count, 0), 0)
    return tokens[surplus:] if side == "left" else tokens[: len(tokens) - surplus]
