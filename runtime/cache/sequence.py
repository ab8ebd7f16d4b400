"""A slot's KV sequence, with the ledger of what is in it."""

import itertools
from array import array
from collections.abc import Iterable

from runtime.cache.entry import Checkpoint, Entry, PrefixKey
from runtime.cache.policy import clip
from runtime.llama.context import Blob, Context
from runtime.status import Span

_origins = itertools.count()


class LoadFailed(Exception):
    """libllama refused a saved state, for lack of room or because it does not fit. The sequence is now empty."""


class KvSequence:
    """libllama cannot say which tokens or cells a sequence holds, so every change to one goes through here."""

    def __init__(self, context: Context, id: int) -> None:
        self.id = id
        self.tokens = array("i")
        self.checkpoints: tuple[Checkpoint, ...] = ()
        self.tenant = self.hint = ""
        self.anchor = 0
        self.last_used = 0.0
        self._context = context
        self._stateful = context.memory in ("window", "recurrent")
        self._sealed: list[Span] = []
        self._origin = next(_origins)  # of the cells after the sealed spans

    def __len__(self) -> int:
        return len(self.tokens)

    def key(self) -> PrefixKey:
        positions = tuple(checkpoint.position for checkpoint in self.checkpoints)
        return PrefixKey(self.tenant, self.tokens.tobytes(), positions, self.hint, self.anchor)

    def adopt(self, key: PrefixKey) -> None:
        """Note whose conversation this is."""
        self.tenant, self.hint, self.anchor = key.tenant, key.hint, key.anchor

    def spans(self) -> list[Span]:
        start = self._sealed[-1].end if self._sealed else 0
        return [*self._sealed, Span(self._origin, start, len(self))] if start < len(self) else self._sealed

    def extend(self, tokens: Iterable[int], *, rejected: bool = False) -> None:
        """Record tokens that a decode added. `rejected` says that it added more, which are to go."""
        self.tokens.extend(tokens)
        if rejected:
            self._context.remove(self.id, len(self))

    def clear(self) -> None:
        self._context.remove(self.id)
        self._become(array("i"), [], (), 0)

    def cut(self, length: int) -> None:
        """Drop the cells after `length`, and leave a window or a recurrent state as it is."""
        self._context.remove(self.id, length)
        self._become(self.tokens, self.spans(), self.checkpoints, length)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self), self._state_at(len(self)))

    def export(self) -> Entry:
        return Entry(self.key(), self._context.save(self.id), self.checkpoints)

    def fork(self, source: "KvSequence", length: int) -> None:
        """Become the first `length` tokens of `source`, which may be this sequence. They must be `reusable`."""
        if not length:
            self.clear()
        elif source is self:
            self._rewind(length)
        elif self._context.can_share:
            state = source._state_at(length) if self._stateful else None
            self._context.remove(self.id)
            self._context.share(source.id, self.id, length)
            self._load_state(state)
            self._become(source.tokens, source.spans(), source.checkpoints, length)
        else:
            # libllama's own copy between split pools is put off until the next decode, after any rewind.
            self.restore(source.export(), length)

    def restore(self, entry: Entry, length: int) -> None:
        """Become the first `length` tokens of a saved sequence, in cells of this sequence's own."""
        self.clear()
        if not self._context.load(self.id, entry.state):
            self._fail()
        self._become(array("i", entry.key.tokens), [], entry.checkpoints, len(entry.key))
        self._rewind(length)

    def merge_prefix(self, source: "KvSequence", length: int) -> None:
        """Swap the first `length` cells for those of `source`, which hold the same tokens."""
        state = self._state_at(len(self)) if self._stateful else None
        self._context.remove(self.id, 0, length)
        self._context.share(source.id, self.id, length)
        self._load_state(state)
        self._become(self.tokens, clip(source.spans(), length), self.checkpoints, len(self))

    def _rewind(self, length: int) -> None:
        if length < len(self):
            self._load_state(self._state_at(length) if self._stateful else None)
            self.cut(length)

    def _state_at(self, position: int) -> Blob:
        saved = next((checkpoint for checkpoint in self.checkpoints if checkpoint.position == position), None)
        if saved:
            return saved.state
        assert position == len(self), "only the tip and the checkpoints are reusable"
        return self._context.save(self.id, partial=True)

    def _load_state(self, state: Blob | None) -> None:
        if state is not None and not self._context.load(self.id, state, partial=True):
            self._fail()

    def _fail(self) -> None:
        self.clear()
        raise LoadFailed

    def _become(self, tokens: "array[int]", spans: list[Span], checkpoints: Iterable[Checkpoint], length: int) -> None:
        self.tokens = tokens[:length]
        self.checkpoints = tuple(checkpoint for checkpoint in checkpoints if checkpoint.position <= length)
        self._sealed = clip(spans, length)
        self._origin = next(_origins)
