"""The tokens of prompts that go through no chat template."""

import re

from runtime.errors import Fault, RequestError
from runtime.llama.vocabulary import Vocabulary
from runtime.models.segments import in_second_segment
from runtime.request.prompts import Infill, Pair, RawPrompt


def raw_tokens(prompt: RawPrompt, vocabulary: Vocabulary, *, special: bool) -> list[int]:
    """With `special`, spelled-out control tokens are parsed, and text at the start gets the model's BOS."""
    tokens: list[int] = []
    for index, piece in enumerate(prompt.pieces):
        if isinstance(piece, int):
            tokens.append(piece)
        else:
            tokens += vocabulary.tokenize(piece, add_special=special and not index, parse_special=special)
    vocabulary.check(tokens, "prompt")
    return tokens


def infill_tokens(prompt: Infill, vocabulary: Vocabulary, window: int, room: int, *, suffix_first: bool) -> list[int]:
    """The text around the cursor gets `window` tokens, three quarters of them before it. Other files get what is left
    of `room`.
    """
    marks = vocabulary.infill
    if marks.prefix is None or marks.suffix is None or marks.middle is None:
        raise RequestError("Infill is not supported by this model: it has no FIM tokens", fault=Fault.NOT_SUPPORTED)
    before, after, begun = (
        raw_tokens(text, vocabulary, special=False) for text in (prompt.prefix, prompt.suffix, prompt.middle)
    )
    prefix = [marks.prefix, *_last(before, window // 4 * 3), *begun]
    suffix = [marks.suffix, *after[: max(window // 4 - 2 - len(begun), 0)]]
    bos = [vocabulary.bos] if vocabulary.add_bos and vocabulary.bos is not None else []
    body = suffix + prefix if suffix_first else prefix + suffix
    return [*_last(_repository(prompt, vocabulary), room - window), *bos, *body, marks.middle]


def _repository(prompt: Infill, vocabulary: Vocabulary) -> list[int]:
    """The layout that code models are trained on. The placeholder names are llama-server's, so the tokens are too."""
    marks = vocabulary.infill
    tokens = [] if marks.repository is None else [marks.repository, *vocabulary.tokenize("myproject\n")]
    for file in prompt.extra:
        if marks.separator is None:
            tokens += vocabulary.tokenize("\n\n--- snippet ---\n\n")
        else:
            tokens += [marks.separator, *vocabulary.tokenize(f"{file.filename}\n")]
        tokens += vocabulary.tokenize(file.text)
    return tokens if marks.separator is None else [*tokens, marks.separator, *vocabulary.tokenize("filename\n")]


def pair_tokens(pair: Pair, vocabulary: Vocabulary) -> list[int]:
    if template := vocabulary.metadata("tokenizer.chat_template.rerank"):
        texts = {"{query}": pair.query, "{document}": pair.document}
        return [
            token
            for part in re.split(r"(\{query\}|\{document\})", template)
            for token in vocabulary.tokenize(texts.get(part, part), parse_special=part not in texts)
        ]

    def mark(token: int | None, wanted: bool) -> list[int]:
        return [token] if wanted and token is not None else []

    end = mark(vocabulary.sep if vocabulary.eos is None else vocabulary.eos, vocabulary.add_eos)
    separator = mark(vocabulary.sep, vocabulary.add_sep)
    query = [*mark(vocabulary.bos, vocabulary.add_bos), *vocabulary.tokenize(pair.query), *end, *separator]
    return query + in_second_segment([*vocabulary.tokenize(pair.document), *(end or separator)], vocabulary.metadata)


def _last(tokens: list[int], count: int) -> list[int]:
    return tokens[max(len(tokens) - max(count, 0), 0) :]
