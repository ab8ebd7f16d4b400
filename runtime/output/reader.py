"""Turns a reply's tokens into text for the parser, and returns the parser's parts."""

import codecs

from runtime.llama.vocabulary import Vocabulary
from runtime.output.parser import OutputParser
from runtime.output.unique_items import RepeatFilter, has_unique_items
from runtime.request.events import Part
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams


class ReplyReader:
    """Gives the parser whole characters. A control token vanishes unless one of the reply's markers contains it."""

    def __init__(self, spec: OutputSpec, params: SamplingParams, vocabulary: Vocabulary, prefill: str = "") -> None:
        """`prefill` is the part of a formatted answer that the prompt has written."""
        formatted = bool(params.grammar) or params.json_schema is not None
        schema = params.json_schema or {}
        repeats = RepeatFilter(schema, prefill) if has_unique_items(schema) else None
        self.parser = OutputParser(
            spec, stop=params.stop, reasoning_format=params.reasoning_format, formatted=formatted, repeats=repeats
        )
        self._piece = vocabulary.piece
        self._control = vocabulary.control_tokens
        self._markers = "\0".join(self.parser.markers).encode()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def accept(self, token: int) -> list[Part]:
        piece = self._piece(token)
        if token in self._control and piece not in self._markers:
            return []
        return self.parser.feed(self._decoder.decode(piece))

    def finish(self, *, cut: bool) -> list[Part]:
        """Half a character is dropped if a limit cut it, and becomes U+FFFD if the model left it so."""
        rest = "" if cut else self._decoder.decode(b"", final=True)
        return self.parser.feed(rest) + self.parser.finish(cut=cut)
