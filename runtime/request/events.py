"""What comes back for a request. A dialect streams these events, or gathers them into one reply."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from msgspec import Struct

from runtime.errors import Fault, RequestError


class Text(Struct, frozen=True, tag=True, array_like=True):
    text: str


class Reasoning(Struct, frozen=True, tag=True, array_like=True):
    text: str


class CallStart(Struct, frozen=True, tag=True, array_like=True):
    """A tool call begins. Any later part but `Arguments` ends it."""

    name: str


class Arguments(Struct, frozen=True, tag=True, array_like=True):
    """A fragment of the open call's arguments. Unless the reply is cut, the fragments join to a JSON object."""

    text: str


Part = Text | Reasoning | CallStart | Arguments


class Candidate(Struct, frozen=True, array_like=True):
    """`value` is a log-probability, or with `post_sampling_probs` a probability."""

    token: int
    piece: bytes
    value: float


class TokenProbs(Struct, frozen=True, array_like=True):
    chosen: Candidate
    top: list[Candidate]


class CacheReport(Struct, frozen=True):
    """How many prompt tokens came from each tier, and where the prompt left the best cached match.

    `own` is the slot's own sequence and `shared` another slot's. `diverged_at` is None where nothing was cached or the
    prompt only extends the match; `diverged_message` counts from 0.
    """

    own: int = 0
    shared: int = 0
    ram: int = 0
    disk: int = 0
    diverged_at: int | None = None
    diverged_message: int | None = None

    @property
    def tokens(self) -> int:
        return self.own + self.shared + self.ram + self.disk

    def within(self, limit: int) -> "CacheReport":
        """The same report about the first `limit` tokens only."""
        counts = []
        for count in (self.own, self.shared, self.ram, self.disk):
            counts.append(min(count, limit))
            limit -= counts[-1]
        own, shared, ram, disk = counts
        return CacheReport(own, shared, ram, disk, self.diverged_at, self.diverged_message)


class Usage(Struct, frozen=True, kw_only=True):
    """`prompt` includes the cached tokens, and `generated` the reasoning. `drafted` tokens came in `drafts`.

    `processed` is how many of the prompt's tokens were cached or have been evaluated, which is all of them in the end.
    `predicted` counts the tokens of the client's prediction that the reply has said, and `mispredicted` the others.
    """

    prompt: int = 0
    processed: int = 0
    generated: int = 0
    reasoning: int = 0
    has_new_line: bool = False
    reasoning_looped: bool = False  # whether the reasoning was closed because it repeated itself
    cache: CacheReport = CacheReport()
    drafts: int = 0
    drafted: int = 0
    drafts_accepted: int = 0
    predicted: int = 0
    mispredicted: int = 0
    prompt_ms: float = 0.0
    generation_ms: float = 0.0

    @property
    def timed_tokens(self) -> int:
        """The tokens generated in `generation_ms`. That time starts at the first token, so this one does not count."""
        return max(self.generated - 1, 0)


class Ending(StrEnum):
    EOS = "eos"
    STOP_WORD = "stop_word"
    TOOL_CALLS = "tool_calls"
    LIMIT = "limit"
    CONTEXT = "context"
    # Clients are told LIMIT for these two.
    LOOP = "loop"
    TIME_LIMIT = "time_limit"


class Progress(Struct, frozen=True, tag=True):
    """Sent during prefill, with `return_progress`. `processed` includes the cached tokens."""

    choice: int
    total: int
    cached: int
    processed: int
    elapsed_ms: float


class PromptProbs(Struct, frozen=True, tag=True):
    """The next stretch of a prompt's log-probabilities. The first token has none, and all come before any `Delta`."""

    choice: int
    probs: list[TokenProbs]


class Delta(Struct, frozen=True, tag=True, omit_defaults=True):
    """One generated token and the parts that it released, which may be none.

    `probs` is set with `n_probs`, and `usage` with `timings_per_token`.
    """

    choice: int
    token: int
    parts: list[Part]
    probs: TokenProbs | None = None
    usage: Usage | None = None


class Finish(Struct, frozen=True, tag=True, kw_only=True):
    """A choice's last event. `vectors` holds an embedding job's rows as float32, not normalised."""

    choice: int
    ending: Ending
    usage: Usage
    slot: int
    stop_word: str | None = None
    truncated: bool = False
    vectors: list[bytes] = []


class Failure(Struct, frozen=True, tag=True):
    """The last event of the whole request, whatever its other choices were doing."""

    fault: Fault
    message: str
    param: str | None = None

    @classmethod
    def of(cls, error: RequestError) -> Self:
        return cls(error.fault, error.message, error.param)

    def as_error(self) -> RequestError:
        return RequestError(self.message, param=self.param, fault=self.fault)


Event = Progress | PromptProbs | Delta | Finish | Failure


def begins_call(events: Iterable[Event]) -> bool:
    return any(isinstance(part, CallStart) for event in events if isinstance(event, Delta) for part in event.parts)
