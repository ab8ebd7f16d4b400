"""One reply's way through a compiled grammar."""

from functools import cached_property

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from runtime.grammar.lark import cause
from runtime.grammar.tokens import TokenTable

# For each byte of a token mask, the most that its eight logits may be. A gather and a minimum have no branch to
# mispredict, which makes them several times as fast as assigning through a boolean mask.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_CEILINGS = np.where(_BITS, np.inf, -np.inf).astype(np.float32)


class Matcher:
    """`vanishing` lists tokens to avoid although the grammar takes them for text."""

    def __init__(self, compiled: LLMatcher, table: TokenTable, vanishing: list[int]) -> None:
        self._compiled, self._table = compiled, table
        self._state = compiled.deep_copy()
        self._mask = np.empty((table.tokenizer.vocab_size + 31) // 32, np.uint32).view(np.uint8)
        self._address = self._mask.ctypes.data
        self._usable: NDArray[np.uint8] | None = None
        if vanishing:
            usable = np.ones(self._mask.size * 8, np.bool_)
            usable[vanishing] = False
            self._usable = np.packbits(usable, bitorder="little")

    @property
    def satisfied(self) -> bool:
        """The reply may end here."""
        return self._state.is_accepting()

    @property
    def complete(self) -> bool:
        return self._state.is_stopped() and not self._state.is_error()

    @property
    def error(self) -> str:
        return cause(self._state.get_error()) or "it allows no token here"

    @cached_property
    def _ceiling(self) -> NDArray[np.float32]:
        return np.empty((self._mask.size, 8), np.float32)

    def restart(self, text: str) -> bool:
        """Go back to the start and take `text`, if the grammar allows it."""
        self._state = self._compiled.deep_copy()
        return self._state.consume_tokens(self._table.encode(text))

    def accept(self, token: int) -> bool:
        return self._state.consume_token(token)

    def forced(self) -> list[int]:
        return self._state.compute_ff_tokens()

    def restrict(self, logits: NDArray[np.float32]) -> bool:
        """Leaves the logits alone and returns False if the matcher has failed."""
        mask = self._mask
        self._state.unsafe_compute_mask_ptr(self._address, mask.size)
        if self._state.is_error() or not mask.any():
            return False
        if self._usable is not None and (usable := mask & self._usable).any():
            mask = usable
        np.take(_CEILINGS, mask, axis=0, out=self._ceiling, mode="wrap")
        np.minimum(logits, self._ceiling.reshape(-1)[: logits.size], out=logits)
        return True
