"""A slot's KV sequence, with the ledger of what is in it, and the moves that the cache asks of it."""

import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import assert_never

from msgspec import Struct

from runtime.cache.entry import Blob, Checkpoint, Entry, PrefixKey
from runtime.cache.policy import clip
from runtime.llama.context import Context
from runtime.request.media import positionless
from runtime.status import Span

_origins = itertools.count()


class LoadFailed(Exception):
    """libllama refused a saved state, for lack of room or because it does not fit. The sequence is now empty."""


class Rewind(Struct, frozen=True):
    """Keep the first `length` tokens, which must be `reusable`."""

    length: int


class Share(Struct, frozen=True):
    """Become the beginning of the sequence `source`, in the same cells. `state` is its window or recurrent state."""

    source: int
    tokens: bytes
    spans: tuple[Span, ...]
    checkpoints: tuple[Checkpoint, ...]
    state: Blob | None


class Restore(Struct, frozen=True):
    """Become the first `length` tokens of a saved sequence, in new cells."""

    entry: Entry
    length: int


class Merge(Struct, frozen=True):
    """Swap the first cells for these of the sequence `source`, which hold the same tokens."""

    source: int
    spans: tuple[Span, ...]


class Adopt(Struct, frozen=True):
    """Note whose conversation this is."""

    key: PrefixKey


class KeepCheckpoints(Struct, frozen=True):
    checkpoints: tuple[Checkpoint, ...]


Move = Rewind | Share | Restore | Merge | Adopt | KeepCheckpoints


class SequenceView:
    """What anyone may know of a sequence."""

    def __init__(self, context: Context, id: int) -> None:
        self.id = id
        self._context = context
        self._stateful = context.memory in ("window", "recurrent")
        self._tokens = array("i")
        self._positionless = 0
        self._checkpoints: tuple[Checkpoint, ...] = ()
        self._owner = PrefixKey("", b"")
        self._key: PrefixKey | None = None
        self._sealed: list[Span] = []
        self._origin = next(_origins)  # of the cells after the sealed spans

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return self._checkpoints

    def position(self, length: int) -> int:
        """Where the token after the first `length` stands. With M-RoPE, a picture has fewer positions than cells."""
        if not self._positionless or length == len(self):
            return length - self._positionless
        return length - positionless(self._tokens[:length].tobytes())

    def key(self) -> PrefixKey:
        if self._key is None:
            owner, positions = self._owner, tuple(checkpoint.position for checkpoint in self._checkpoints)
            self._key = PrefixKey(owner.tenant, self._tokens.tobytes(), positions, owner.hint, owner.anchor)
        return self._key

    def spans(self) -> list[Span]:
        start = self._sealed[-1].end if self._sealed else 0
        return [*self._sealed, Span(self._origin, start, len(self))] if start < len(self) else self._sealed[:]

    def export(self) -> Entry:
        return Entry(self.key(), self._context.save(self.id), self._checkpoints)

    def state_at(self, position: int) -> Blob | None:
        """The window or recurrent state, where the model has one."""
        if saved := next((checkpoint for checkpoint in self._checkpoints if checkpoint.position == position), None):
            return saved.state
        assert position == len(self) or not self._stateful, "only the tip and the checkpoints are reusable"
        return self._context.save(self.id, partial=True) if self._stateful else None

    def fork(self, length: int) -> Share | Restore:
        """The move by which another sequence becomes the first `length` tokens of this one."""
        if not self._context.can_share:
            # libllama's own copy between split pools is put off until the next decode, after any rewind.
            return Restore(self.export(), length)
        tokens = self._tokens[:length].tobytes()
        return Share(self.id, tokens, tuple(self.spans()), self._checkpoints, self.state_at(length))


class KvSequence(SequenceView):
    """libllama cannot say which tokens or cells a sequence holds, so every change to one goes through here."""

    def extend(self, tokens: Iterable[int], *, rejected: bool = False) -> None:
        """Record tokens that a decode added. `rejected` says that it added more, which are to go."""
        self._tokens.extend(tokens)
        self._key = None
        if rejected:
            self._context.remove(self.id, self.position(len(self)))

    def extend_media(self, placeholders: "array[int]") -> None:
        self.extend(placeholders)
        self._positionless += positionless(placeholders.tobytes())

    def cut(self, length: int) -> None:
        """Drop the cells after `length`, and leave a window or a recurrent state as it is."""
        self._context.remove(self.id, self.position(length))
        self._become(self._tokens[:length], self.spans(), self._checkpoints)

    def apply(self, move: Move) -> None:
        """Raises LoadFailed."""
        self._key = None
        match move:
            case Rewind(length):
                self._rewind(length)
            case Share(source, tokens, spans, checkpoints, state):
                self._context.remove(self.id)
                self._become(array("i", tokens), spans, checkpoints)
                self._share(source, len(self), state)
            case Restore(entry, length):
                self.cut(0)
                self._load(entry.state, partial=False)
                self._become(array("i", entry.key.tokens), [], entry.checkpoints)
                self._rewind(length)
            case Merge(source, spans):
                state = self._context.save(self.id, partial=True) if self._stateful else None
                self._context.remove(self.id, 0, self.position(spans[-1].end))
                self._share(source, spans[-1].end, state)
                self._become(self._tokens, spans, self._checkpoints)
            case Adopt(key):
                self._owner = PrefixKey(key.tenant, b"", hint=key.hint, anchor=key.anchor)
            case KeepCheckpoints(checkpoints):
                self._checkpoints = checkpoints
            case _:
                assert_never(move)

    def _rewind(self, length: int) -> None:
        if 0 < length < len(self):
            self._load(self.state_at(length), partial=True)
        if length < len(self) or not length:
            self.cut(length)

    def _share(self, source: int, length: int, state: Blob | None) -> None:
        self._context.share(source, self.id, self.position(length))
        self._load(state, partial=True)

    def _load(self, state: Blob | None, *, partial: bool) -> None:
        if state is not None and not self._context.load(self.id, state, partial=partial):
            self.cut(0)
            raise LoadFailed

    def _become(self, tokens: "array[int]", spans: Sequence[Span], checkpoints: Iterable[Checkpoint]) -> None:
        self._tokens, self._key, self._positionless = tokens, None, positionless(tokens.tobytes())
        self._checkpoints = tuple(checkpoint for checkpoint in checkpoints if checkpoint.position <= len(tokens))
        self._sealed = clip(spans, len(tokens))
        self._origin = next(_origins)
