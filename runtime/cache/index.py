"""Finding the stored sequences that share the longest prefix with a prompt."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Generic, TypeVar

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import common_prefix

T = TypeVar("T")
_NEIGHBOURS = 32


class PrefixIndex(Generic[T]):
    """A sorted list: sequences that begin alike sort together, so the best matches stand beside the prompt's place."""

    def __init__(self) -> None:
        self._keys: list[tuple[str, bytes]] = []
        self._values: list[T] = []

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._values))

    def add(self, key: PrefixKey, value: T) -> None:
        sort_key = key.tenant, key.tokens
        at = bisect_left(self._keys, sort_key)
        self._keys.insert(at, sort_key)
        self._values.insert(at, value)

    def remove(self, key: PrefixKey, value: T) -> None:
        at = self._values.index(value, bisect_left(self._keys, (key.tenant, key.tokens)))
        del self._keys[at], self._values[at]

    def matches(self, key: PrefixKey) -> Iterator[tuple[T, int]]:
        """The nearest few of this tenant's sequences with the length of their common prefix, longest first."""

        def common(at: int) -> int:
            if not 0 <= at < len(self._keys) or self._keys[at][0] != key.tenant:
                return 0
            return common_prefix(self._keys[at][1], key.tokens)

        above = bisect_left(self._keys, (key.tenant, key.tokens))
        below = above - 1
        from_below, from_above = common(below), common(above)
        for _ in range(_NEIGHBOURS):
            if from_below > from_above:
                yield self._values[below], from_below
                below -= 1
                from_below = common(below)
            elif from_above:
                yield self._values[above], from_above
                above += 1
                from_above = common(above)
