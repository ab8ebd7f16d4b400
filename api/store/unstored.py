"""The histories that open WebSockets keep in memory, so that a response which is not stored can be continued."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

# What an entry takes beyond its history.
_ENTRY_BYTES = 1024
# Of one socket. OpenAI allows it 32 lanes with a name.
_MOST_LANES = 256


class _Kept(NamedTuple):
    owner: str
    id: str
    history: bytes

    @property
    def size(self) -> int:
        return len(self.history) + _ENTRY_BYTES


class UnstoredHistories:
    """Each lane of a socket has at most one: its latest response's input and output, as a JSON list.

    Together they take at most `size` bytes. Beyond that, the key that holds the most loses its oldest, and its client
    is told to send the history again.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        # By socket and lane, oldest first.
        self._by_owner: dict[str, dict[tuple[Hashable, str], _Kept]] = {}
        self._by_socket: dict[Hashable, dict[str, _Kept]] = {}
        self._held: Counter[str] = Counter()

    def keep(self, socket: Hashable, lane: str, owner: str, id: str, history: bytes) -> None:
        self.drop(socket, lane)
        lanes = self._by_socket.setdefault(socket, {})
        if len(lanes) == _MOST_LANES:
            self.drop(socket, next(iter(lanes)))
        kept = lanes[lane] = _Kept(owner, id, history)
        self._by_owner.setdefault(owner, {})[socket, lane] = kept
        self._held[owner] += kept.size
        while self._held.total() > self.size:
            [(largest, _)] = self._held.most_common(1)
            self.drop(*next(iter(self._by_owner[largest])))

    def find(self, socket: Hashable, id: str | None) -> bytes | None:
        return next((kept.history for kept in self._by_socket.get(socket, {}).values() if kept.id == id), None)

    def drop(self, socket: Hashable, lane: str) -> None:
        if kept := self._by_socket.get(socket, {}).pop(lane, None):
            del self._by_owner[kept.owner][socket, lane]
            self._held[kept.owner] -= kept.size

    def drop_failed(self, socket: Hashable, lane: str, previous_id: object) -> None:
        """A continuation that fails takes its own lane's history with it, as Open Responses demands."""
        kept = self._by_socket.get(socket, {}).get(lane)
        if kept and kept.id == previous_id:
            self.drop(socket, lane)

    def drop_all(self, socket: Hashable) -> None:
        for lane in list(self._by_socket.get(socket, ())):
            self.drop(socket, lane)
        self._by_socket.pop(socket, None)
