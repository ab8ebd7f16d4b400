"""The one interface of all that guesses with a neural network: a draft model, a prediction head, EAGLE-3 or DFlash."""

from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from runtime.llama.context import Context


class Evaluated(NamedTuple):
    """Tokens of the model's last batch that have joined a slot's sequence.

    The first stands at `position`, and was the batch's token `row`. `following` has the token after each of them, or 0
    where that is not known or is part of a picture.
    """

    slot: int
    position: int
    row: int
    following: Sequence[int]

    @property
    def end(self) -> int:
        return self.position + len(self.following)


class GuessRequest(NamedTuple):
    """A job that wants `length` guesses. The model has evaluated all of `tokens` but the last.

    The guesses for a `seeded` job must not depend on what earlier jobs have left behind.
    """

    job: int
    tenant: str
    tokens: "array[int]"
    length: int
    seeded: bool = False


class Guesses(NamedTuple):
    """Each slot's likeliest next tokens.

    `call_seconds` is the mean time of the calls that guessed, if they were typical. It leaves out taking in the model's
    batch, which costs the same however many tokens are guessed.
    """

    tokens: dict[int, list[int]]
    call_seconds: float | None = None


class Guesser(Protocol):
    """It guesses at most `longest` tokens, either `at_once` or with a call for each."""

    context: Context
    longest: int
    at_once: bool

    def step(self, evaluated: Sequence[Evaluated], replies: Mapping[int, GuessRequest]) -> Guesses:
        """Take in the model's last batch, and guess for some of the slots that were in it.

        This must follow every batch, before the model's memory or its hidden states change again.
        """
