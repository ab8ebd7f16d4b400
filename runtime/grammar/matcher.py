"""Follows one reply through a compiled grammar."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher
from msgspec.structs import replace

from runtime.grammar.lark import cause
from runtime.request.tasks import MatcherState

# The engine accepts all forced tokens at once, while its other replies wait, so their number is bounded.
_MOST_FORCED = 256


class Matcher:
    """`vanishing` lists tokens to avoid although the grammar takes them for text."""

    def __init__(self, compiled: LLMatcher, n_vocab: int, vanishing: Sequence[int]) -> None:
        self._matcher = compiled.deep_copy()
        self._mask = np.empty((n_vocab + 31) // 32, np.uint32).view(np.uint8)
        usable = np.ones(self._mask.size * 8, np.bool_)
        usable[list(vanishing)] = False
        self._usable = np.packbits(usable, bitorder="little")

    def advance(self, tokens: Sequence[int], rewind: int = 0) -> MatcherState:
        if rewind:
            self._matcher.rollback(rewind)
        state = self._take(tokens)
        return replace(state, then=self._take(state.forced, look_ahead=False)) if state.forced else state

    def _take(self, tokens: Sequence[int], *, look_ahead: bool = True) -> MatcherState:
        matcher, mask = self._matcher, self._mask
        if matcher.consume_tokens(list(tokens)):
            satisfied, complete = matcher.is_accepting(), matcher.is_stopped()
            if look_ahead and (forced := matcher.compute_ff_tokens()):
                return MatcherState("", satisfied, complete, tuple(forced[:_MOST_FORCED]))
            matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.size)
            if not matcher.is_error() and mask.any():
                usable = mask & self._usable
                return MatcherState("", satisfied, complete, (), (usable if usable.any() else mask).tobytes())
        return MatcherState(cause(matcher.get_error()) or "it allows no token here")
