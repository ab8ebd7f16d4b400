"""Earlier prompts and replies, as a text to draft from (after SuffixDecoding, arXiv 2411.04975).

They lie in a ring, where the newest overwrite the oldest. A hash table has the latest place of each run of a few
lengths, so a lookup costs the same however much is held. An entry of the table may be stale or another tenant's, and
is only believed once the ring confirms it.
"""

import operator
import random
from array import array
from collections.abc import Sequence

import numpy as np

from runtime.speculation.texts import LONGEST_MATCH, Match, common_suffix

_LENGTHS = (3, 6, LONGEST_MATCH)
_FACTORS = [random.Random(place).getrandbits(64) | 1 for place in range(LONGEST_MATCH)]
_WEIGHTS = np.array(_FACTORS[::-1], np.uint64)
_BITS = 2**64 - 1
_END = -1
_ENTRIES = 4
# A token, its tenant, and its entries in the table.
_TOKEN_BYTES = 4 + 8 + 4 * _ENTRIES


class DraftHistory:
    def __init__(self, budget: int) -> None:
        capacity = budget // _TOKEN_BYTES
        self._tokens, self._tenants = np.zeros(capacity, np.int32), np.zeros(capacity, np.uint64)
        self._table = np.zeros(capacity * _ENTRIES, np.int32)
        self._next = 0

    @property
    def nbytes(self) -> int:
        return self._tokens.nbytes + self._tenants.nbytes + self._table.nbytes

    def add(self, tenant: int, text: "array[int]") -> None:
        """Of a text that would take over a quarter of the ring, only the end is kept."""
        tokens = np.frombuffer(text, np.int32)[-(len(self._tokens) // 4) :]
        start = self._next if self._next + len(tokens) < len(self._tokens) else 0
        end = start + len(tokens)
        self._tokens[start:end], self._tokens[end] = tokens, _END
        self._tenants[start : end + 1], self._next = tenant, end + 1
        before_last = tokens[:-1].astype(np.uint64)
        for length in _LENGTHS:
            if length < len(tokens):
                # keys[i] is the hash of the `length` tokens from token i on.
                keys = np.correlate(before_last, _WEIGHTS[-length:]) + np.uint64(tenant)
                self._table[(keys >> 24) % len(self._table)] = np.arange(start + length, end)

    def find(self, tenant: int, tail: bytes) -> Match | None:
        backwards, match = array("i", tail)[::-1], None
        for length in _LENGTHS:
            if match and match.length >= length:
                continue
            key = (tenant + sum(map(operator.mul, backwards[:length], _FACTORS))) & _BITS
            position = self._table.item((key >> 24) % len(self._table))
            if self._tenants.item(position) == tenant:
                before = self._tokens[max(position - LONGEST_MATCH, 0) : position].tobytes()
                if (found := common_suffix(before, tail)) >= length:
                    match = Match(position, found)
        return match

    def read(self, tenant: int, position: int, count: int) -> Sequence[int]:
        """A place can be overwritten while a reply follows it, so its tenant is checked each time."""
        tokens: list[int] = self._tokens[position : position + count].tolist()
        if not tokens or self._tenants.item(position) != tenant:
            return ()
        return tokens[: tokens.index(_END)] if _END in tokens else tokens


class TenantHistory:
    """All of a history that one tenant's jobs can see."""

    def __init__(self, history: DraftHistory, tenant: str) -> None:
        self._history, self._tenant = history, hash(("tenant", tenant)) & _BITS

    def add(self, text: "array[int]") -> None:
        self._history.add(self._tenant, text)

    def find(self, tail: bytes) -> Match | None:
        return self._history.find(self._tenant, tail)

    def read(self, position: int, count: int) -> Sequence[int]:
        return self._history.read(self._tenant, position, count)
