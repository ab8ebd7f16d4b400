"""How a prompt relates to earlier ones, whether or not the cache still holds them. Only hashes are remembered."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from runtime.cache.entry import EndedTurn, PrefixKey
from runtime.cache.segments import Block, blocks

_REMEMBERED = 65_536
# The time between a conversation's turns is taken as the shortest of its last few gaps, since one long pause says
# little about the next.
_GAPS = 3
# The share of first turns that come back is an average over about so many of them.
_FIRST_TURNS = 256


class Arrival(NamedTuple):
    """What a new prompt says about earlier turns.

    `returned` says that it continues one. If it is an edit, `leaves` is the turn that it abandons, after `fork` tokens.
    """

    returned: bool
    leaves: EndedTurn | None = None
    fork: int = 0


class ConversationTracker:
    def __init__(self) -> None:
        # Each turn by the hash of its tokens as far as its anchor, which the next turn repeats.
        self._turns: LRUCache[bytes, EndedTurn] = LRUCache(_REMEMBERED)
        self._anchors: LRUCache[bytes, set[int]] = LRUCache(_REMEMBERED)
        # For each block, the last turn that contained it, or None once several conversations are known to share it.
        self._last_through: LRUCache[bytes, EndedTurn | None] = LRUCache(_REMEMBERED)
        self._first_turns = 1.0
        self._first_turns_followed = 0.5

    def arrival(self, prompt: PrefixKey) -> Arrival:
        """Tell whether a prompt continues an earlier turn, and whether it abandons one.

        A prompt that diverges from an earlier one is either an edit of it, or another conversation that begins alike.
        It is taken for an edit, with three exceptions: the client gave the two different names, the earlier one waits
        for a tool's result, or several conversations are known to share the prefix.
        """
        path = blocks(prompt)
        previous = self._previous(path)
        if previous and not previous.followed:
            return Arrival(returned=True)
        for block in reversed(path[1:]):
            if block.parent in self._last_through:
                other = self._last_through[block.parent]
                if other and other.hint == prompt.hint and not other.calls_tool:
                    return Arrival(bool(previous), other, block.start)
                break
        return Arrival(bool(previous))

    def as_rewritten(self, key: PrefixKey) -> PrefixKey | None:
        """Return the key with the reuse signs of the turn that has the same prompt, if there has been one."""
        repeated = blocks(key.until(key.anchor))
        if not repeated or not (turn := self._turns.get(repeated[-1].name())):
            return None
        reuse = key.reuse._replace(returned=not turn.first, calls_tool=turn.calls_tool, turn=turn)
        return dataclasses.replace(key, reuse=reuse)

    def note(self, key: PrefixKey, now: float, *, calls_tool: bool) -> PrefixKey:
        """Record a turn that has ended, at `now` by the cache's clock. Return its key, with its reuse signs updated."""
        path, repeated = blocks(key), blocks(key.until(key.anchor))
        reuse = key.reuse._replace(calls_tool=calls_tool)
        turn = EndedTurn(key.hint, calls_tool, ended=now, first=not reuse.lasting)
        previous = self._previous(path) if reuse.returned else None
        if previous and previous.followed:
            previous = None
        if previous:
            previous.followed = True
            turn.gaps = (*previous.gaps, now - previous.ended)[-_GAPS:]
            self._first_turns_followed += previous.first
        if turn.first:
            self._first_turns = self._first_turns * (1 - 1 / _FIRST_TURNS) + 1
            self._first_turns_followed *= 1 - 1 / _FIRST_TURNS
            turn.return_rate = min(self._first_turns_followed / self._first_turns, 1.0)
        if repeated:
            self._turns[repeated[-1].name()] = turn
            self._anchors.setdefault(repeated[-1].parent, set()).add(repeated[-1].end)
        for block in path[1:]:
            last = self._last_through.get(block.parent, previous or turn)
            shared = last is None or (previous is not None and last is not previous)
            self._last_through[block.parent] = None if shared else turn
        return dataclasses.replace(key, reuse=reuse._replace(turn=turn))

    def _previous(self, path: Sequence[Block]) -> EndedTurn | None:
        """Return the longest earlier turn whose prompt this path repeats."""
        for block in reversed(path):
            for anchor in sorted(self._anchors.get(block.parent, ()), reverse=True):
                if anchor <= block.end and (turn := self._turns.get(block.until(anchor).name())):
                    return turn
        return None
