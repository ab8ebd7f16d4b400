"""What a draft model and a prediction head have in common: they guess one token a call, for all slots at once."""

from array import array
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from runtime.llama.context import Context

MOST_GUESSES = 16


class Reply(NamedTuple):
    """A job's context, of which the model has evaluated all but the last token."""

    tenant: str
    tokens: "array[int]"


class Guesser(Protocol):
    context: Context

    def observe(self, slot: int, job: int, position: int, rows: slice) -> None:
        """These tokens of the model's last batch have joined the slot's sequence at `position`."""

    def first(self, replies: Mapping[int, Reply]) -> dict[int, int]:
        """Each slot's likeliest next token. A slot that is still catching up has none."""

    def following(self, guesses: Mapping[int, int]) -> dict[int, int]:
        """The token after each of these, which the last call returned."""


def catching_up(lags: Mapping[int, int], budget: int) -> dict[int, int]:
    """How many of the tokens that it lacks each slot puts into one call, by slot. The least behind go first."""
    counts = {}
    for slot in sorted(lags, key=lags.__getitem__):
        if count := min(lags[slot], budget):
            counts[slot], budget = count, budget - count
    return dict(sorted(counts.items()))
