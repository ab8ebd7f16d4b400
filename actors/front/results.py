"""What costly work in the workers has given, so that it is done once however many requests need it."""

import weakref
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar, cast

import anyio
from cachetools import LRUCache

_T = TypeVar("_T")
# As much as a thousand scanned pages, or the text of a hundred thousand.
_BYTES = 256 << 20
_ENTRY_BYTES = 1024


class Results:
    def __init__(self) -> None:
        self._known: LRUCache[Hashable, tuple[Any, int]] = LRUCache(_BYTES, lambda entry: entry[1])
        self._working: weakref.WeakValueDictionary[Hashable, anyio.Lock] = weakref.WeakValueDictionary()

    async def once(self, key: Hashable, work: Callable[[], Awaitable[_T]], size: Callable[[_T], int]) -> _T:
        """Callers with one key wait for the first. If that one fails or is cancelled, the next does the work."""
        lock = self._working.setdefault(key, anyio.Lock())
        async with lock:
            if key not in self._known:
                result = await work()
                self._known[key] = result, min(size(result) + _ENTRY_BYTES, _BYTES)
            return cast(_T, self._known[key][0])
