"""Compiled grammars, least recently used first out."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from llguidance import LLMatcher

MAX_GRAMMARS = 64
# A compiled grammar takes some 25 times the memory of its source.
MAX_SOURCE_SIZE = 4 << 20


class Compiled(NamedTuple):
    """A matcher at its start, to be copied for each reply. Its memory grows with `size`, the length of its source."""

    matcher: LLMatcher
    size: int


class GrammarCache:
    def __init__(self, max_grammars: int = MAX_GRAMMARS, max_size: int = MAX_SOURCE_SIZE) -> None:
        self._max_grammars, self._max_size = max_grammars, max_size
        self._entries: OrderedDict[bytes, Compiled] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Compiled | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: bytes, compiled: Compiled) -> None:
        if compiled.size > self._max_size:
            return
        with self._lock:
            entries = self._entries
            entries[key] = compiled
            while len(entries) > self._max_grammars or sum(e.size for e in entries.values()) > self._max_size:
                entries.popitem(last=False)
