"""One choice's events, gathered. Streams and folded replies both read from here, so they cannot disagree."""

from dataclasses import dataclass, field
from enum import Enum, auto

from api.dialects.wire import new_id
from runtime.request.events import Arguments, CallStart, Delta, Finish, Part, Reasoning, Text, TokenProbs
from runtime.request.params import SamplingParams


class Kind(Enum):
    TEXT = auto()
    REASONING = auto()
    CALL = auto()


_KINDS = {Text: Kind.TEXT, Reasoning: Kind.REASONING, CallStart: Kind.CALL, Arguments: Kind.CALL}


@dataclass(slots=True, eq=False)
class Block:
    """A run of text or of reasoning, or one call with its arguments as the text."""

    kind: Kind
    index: int
    name: str = ""
    id: str = field(default_factory=lambda: new_id(""))
    fragments: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.fragments)


# Text that a token added to a block. It is empty only where a call begins.
Fragment = tuple[Block, str]


class Choice:
    def __init__(self, index: int, params: SamplingParams) -> None:
        self.index = index
        self.blocks: list[Block] = []
        self.tokens: list[int] = []
        self._finish: Finish | None = None
        self._stops = [stop.encode() for stop in params.stop] if params.n_probs else []
        self._probs: list[TokenProbs] = []
        self._held_probs: list[TokenProbs] = []

    @property
    def running(self) -> bool:
        return self._finish is None

    @property
    def finish(self) -> Finish:
        assert self._finish is not None
        return self._finish

    def text(self, kind: Kind = Kind.TEXT) -> str:
        return "".join(block.text for block in self.blocks if block.kind is kind)

    def add(self, delta: Delta) -> list[Fragment]:
        self.tokens.append(delta.token)
        if delta.probs is not None:
            self._held_probs.append(delta.probs)
            in_answer = all(isinstance(part, Text) for part in delta.parts)
            self._release_probs(_clear_of_stops(self._held_probs, self._stops if in_answer else []))
        return [self.append(part) for part in delta.parts if isinstance(part, CallStart) or part.text]

    def append(self, part: Part) -> Fragment:
        kind = _KINDS[type(part)]
        if isinstance(part, CallStart):
            self.blocks.append(Block(kind, len(self.blocks), part.name))
            return self.blocks[-1], ""
        if not self.blocks or self.blocks[-1].kind is not kind:
            self.blocks.append(Block(kind, len(self.blocks)))
        self.blocks[-1].fragments.append(part.text)
        return self.blocks[-1], part.text

    def close(self, finish: Finish) -> None:
        self._finish = finish
        if finish.stop_word is None:
            self._release_probs(len(self._held_probs))

    def take_probs(self) -> list[TokenProbs]:
        """The probs that have not been taken yet. A token's text is in them, so they too wait behind a stop string."""
        probs, self._probs = self._probs, []
        return probs

    def _release_probs(self, count: int) -> None:
        self._probs += self._held_probs[:count]
        del self._held_probs[:count]


def _clear_of_stops(held: list[TokenProbs], stops: list[bytes]) -> int:
    """How many of the first tokens can be no part of a stop string."""
    data = b"".join(probs.chosen.piece for probs in held)
    end = 0
    for count, probs in enumerate(held):
        start, end = end, end + len(probs.chosen.piece)
        if any(stop.startswith(data[at : at + len(stop)]) for stop in stops for at in range(start, end)):
            return count
    return len(held)
