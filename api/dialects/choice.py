"""Gathers one choice's events. Streamed and whole replies both read from here, so they cannot disagree."""

from dataclasses import dataclass, field
from enum import Enum, auto

from api.dialects.alignment import Alignment
from api.dialects.wire import Json, new_id
from runtime.errors import RequestError
from runtime.request.decoding import decode_object
from runtime.request.events import Arguments, CallStart, Delta, Ending, Finish, Part, Reasoning, Text, TokenProbs

_MAX_ARGUMENTS_DEPTH = 500


class Probs(Enum):
    """Which tokens' probabilities a reply shows."""

    OF_TEXT = auto()
    """Those that spell its text."""
    OF_EVERY_TOKEN = auto()
    """The same, and with an empty spelling those that have no text."""
    AS_SAMPLED = auto()
    """Every token as it is, at once. This would give away the start of a stop string."""


class BlockKind(Enum):
    TEXT = auto()
    REASONING = auto()
    CALL = auto()


_KINDS = {Text: BlockKind.TEXT, Reasoning: BlockKind.REASONING, CallStart: BlockKind.CALL, Arguments: BlockKind.CALL}


@dataclass(slots=True, eq=False)
class ChoiceBlock:
    """A run of text or of reasoning, or one call with its arguments as the text."""

    kind: BlockKind
    index: int
    name: str = ""
    id: str = field(default_factory=lambda: new_id(""))
    fragments: list[str] = field(default_factory=list)
    probs: list[TokenProbs] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.fragments)

    def arguments(self) -> Json | None:
        """A call's arguments, if they are a whole object."""
        try:
            return decode_object(self.text.encode(), _MAX_ARGUMENTS_DEPTH)
        except RequestError:
            return None

    @property
    def cut(self) -> bool:
        """Whether this is a call that a client must not run, because the model did not finish it."""
        return self.kind is BlockKind.CALL and self.arguments() is None


# Text that a token added to a block. It is empty only where a call begins.
Fragment = tuple[ChoiceBlock, str]


class Choice:
    def __init__(self, index: int, probs: Probs) -> None:
        self.index = index
        self.blocks: list[ChoiceBlock] = []
        self.tokens: list[int] = []
        self._finish: Finish | None = None
        self._shown = probs
        self._alignment: Alignment | None = None
        self._probs: list[TokenProbs] = []
        self._aligned: ChoiceBlock | None = None

    @property
    def running(self) -> bool:
        return self._finish is None

    @property
    def finish(self) -> Finish:
        assert self._finish is not None
        return self._finish

    @property
    def ending(self) -> Ending:
        """A reply with a call that the model broke off counts as cut, so that no client takes it for complete."""
        ending = self.finish.ending
        if ending in (Ending.LOOP, Ending.TIME_LIMIT):
            return Ending.LIMIT
        return Ending.LIMIT if ending is not Ending.CONTEXT and any(block.cut for block in self.blocks) else ending

    def text(self, kind: BlockKind = BlockKind.TEXT) -> str:
        return "".join(block.text for block in self.blocks if block.kind is kind)

    def add(self, delta: Delta) -> list[Fragment]:
        self.tokens.append(delta.token)
        fragments = [self.append(part) for part in delta.parts if isinstance(part, CallStart) or part.text]
        if delta.probs is not None:
            self._align(delta.probs, fragments)
        return fragments

    def append(self, part: Part) -> Fragment:
        kind = _KINDS[type(part)]
        if isinstance(part, CallStart):
            self.blocks.append(ChoiceBlock(kind, len(self.blocks), part.name))
            return self.blocks[-1], ""
        if not self.blocks or self.blocks[-1].kind is not kind:
            self.blocks.append(ChoiceBlock(kind, len(self.blocks)))
        self.blocks[-1].fragments.append(part.text)
        return self.blocks[-1], part.text

    def close(self, finish: Finish) -> None:
        self._finish = finish
        if self._alignment:
            self._release(self._alignment.finish(stopped=finish.stop_word is not None))

    def take_probs(self) -> list[TokenProbs]:
        """Return the probs that have not been taken yet.

        They contain their tokens' text, so they are held back with any text that may become a stop string.
        """
        probs, self._probs = self._probs, []
        return probs

    def _align(self, probs: TokenProbs, fragments: list[Fragment]) -> None:
        if self._shown is Probs.AS_SAMPLED:
            self._probs.append(probs)
            return
        alignment = self._alignment = self._alignment or Alignment(every_token=self._shown is Probs.OF_EVERY_TOKEN)
        alignment.add(probs)
        for block, text in fragments:
            if block is not self._aligned:
                self._release(alignment.interrupt())
                self._aligned = block
            if block.kind is BlockKind.TEXT:
                self._release(alignment.place(text))
            else:
                alignment.pass_over(text if block.kind is BlockKind.REASONING else None)

    def _release(self, probs: list[TokenProbs]) -> None:
        self._probs += probs
        if self._aligned:
            self._aligned.probs += probs
