"""Telling a conversation that has come back from a new one, whether or not the cache still holds it."""

from cachetools import LRUCache

from runtime.cache.entry import PrefixKey
from runtime.cache.segments import BLOCK, blocks

_REMEMBERED = 65_536


class Returns:
    """Remembers a hash of each turn as far as its anchor, which the next turn repeats."""

    def __init__(self) -> None:
        self._turns: LRUCache[bytes, bool] = LRUCache(_REMEMBERED)
        self._anchors: LRUCache[bytes, set[int]] = LRUCache(_REMEMBERED)

    def note(self, turn: PrefixKey) -> None:
        if path := blocks(turn.until(turn.anchor), BLOCK):
            self._turns[path[-1].name()] = True
            self._anchors.setdefault(path[-1].parent, set()).add(path[-1].end)

    def follows_one(self, prompt: PrefixKey) -> bool:
        return any(
            anchor <= block.end and block.until(anchor).name() in self._turns
            for block in reversed(blocks(prompt, BLOCK))
            for anchor in self._anchors.get(block.parent, ())
        )
