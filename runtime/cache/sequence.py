"""A slot's KV sequence, with the ledger of what is in it, and the moves that the cache asks of it."""

import dataclasses
import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import assert_never

from msgspec import Struct

from runtime.cache.entry import Blob, PrefixKey
from runtime.cache.policy import clip
from runtime.llama.context import Context, DecodeError
from runtime.request.media import positionless
from runtime.status import Span

_origins = itertools.count()


class LoadFailed(Exception):
    """libllama refused a saved state, for lack of room or because it does not fit. The sequence is now empty."""


class Rewind(Struct, frozen=True):
    """Keep the first `length` tokens, and go on from `state`, the window or recurrent state after them.

    Without the state that its model needs, the sequence only holds cells until another `Rewind` brings one.
    """

    length: int
    state: Blob | None = None


class SharePrefix(Struct, frozen=True):
    """Hold the cells of these first tokens of the sequence `source` too."""

    source: int
    tokens: bytes
    spans: tuple[Span, ...]


class Restore(Struct, frozen=True):
    """Become a whole saved sequence, in new cells."""

    tokens: bytes
    saved: Blob


class Append(Struct, frozen=True):
    """Go on with `tokens`, whose cells are among those of a saved range."""

    tokens: bytes
    saved: Blob


class Adopt(Struct, frozen=True):
    """Note whose conversation this is."""

    key: PrefixKey


Move = Rewind | SharePrefix | Restore | Append | Adopt


class SequenceView:
    """What anyone may know of a sequence. It is `continuable` if its model can go on from its last token."""

    def __init__(self, context: Context, id: int) -> None:
        self.id = id
        self.continuable = True
        self._context = context
        self._stateful = context.memory in ("window", "recurrent")
        self._tokens = array("i")
        self._positionless = 0
        self._owner = PrefixKey("", b"")
        self._key: PrefixKey | None = None
        self._sealed: list[Span] = []
        self._origin = next(_origins)  # of the cells after the sealed spans

    def __len__(self) -> int:
        return len(self._tokens)

    def position(self, length: int) -> int:
        """Where the token after the first `length` stands. With M-RoPE, a picture has fewer positions than cells."""
        if not self._positionless or length == len(self):
            return length - self._positionless
        return length - positionless(self._tokens[:length].tobytes())

    def key(self) -> PrefixKey:
        if self._key is None:
            self._key = dataclasses.replace(self._owner, tokens=self._tokens.tobytes())
        return self._key

    def spans(self) -> list[Span]:
        start = self._sealed[-1].end if self._sealed else 0
        return [*self._sealed, Span(self._origin, start, len(self))] if start < len(self) else self._sealed[:]

    def save(self) -> Blob:
        return self._context.save(self.id)

    def save_range(self, start: int, end: int) -> Blob:
        return self._context.save_range(self.id, self.position(start), self.position(end))

    def state(self) -> Blob | None:
        """The window or recurrent state after its last token, where the model has one."""
        return self._context.save(self.id, partial=True) if self._stateful else None

    def fork(self, length: int) -> SharePrefix | Restore:
        """The move by which another sequence gets at least the first `length` cells of this one."""
        if not self._context.can_share:
            # libllama's own copy between split pools is put off until the next decode, after any rewind.
            return Restore(self._tokens.tobytes(), self.save())
        return SharePrefix(self.id, self._tokens[:length].tobytes(), tuple(self.spans()))


class KvSequence(SequenceView):
    """libllama cannot say which tokens or cells a sequence holds, so every change to one goes through here."""

    _before_draft: Blob | None = None

    def extend(self, tokens: Iterable[int]) -> None:
        """Record tokens that a decode added."""
        self._tokens.extend(tokens)
        self._key = None

    def expect_draft(self, run: int) -> None:
        """The next decode adds `run` tokens, the last of which may be wrong."""
        undoable = self._context.undoable
        self._before_draft = self.state() if undoable is not None and run > undoable else None

    def conclude_draft(self, right: Iterable[int], *, rejected: bool) -> None:
        """Record what was right of that run, and remove the rest. Where it cannot be cut, all of it is removed."""
        before, self._before_draft = self._before_draft, None
        if not rejected or before is None:
            self.extend(right)
        elif not self._context.load(self.id, before, partial=True):
            raise DecodeError(f"cannot take back a draft of sequence {self.id}")
        if rejected:
            self._context.remove(self.id, self.position(len(self)))

    def extend_media(self, placeholders: "array[int]") -> None:
        self.extend(placeholders)
        self._positionless += positionless(placeholders.tobytes())

    def cut(self, length: int) -> None:
        """Drop the cells after `length`, and leave a window or a recurrent state as it is."""
        self._context.remove(self.id, self.position(length))
        self._become(self._tokens[:length], self.spans(), continuable=True)

    def apply(self, move: Move) -> None:
        """Raises LoadFailed."""
        self._key = None
        match move:
            case Rewind(length, state):
                self._rewind(length, state)
            case SharePrefix(source, tokens, spans):
                self._context.remove(self.id)
                self._become(array("i", tokens), spans, continuable=not self._stateful)
                self._context.share(source, self.id, self.position(len(self)))
                self._context.unshare_state(self.id)
            case Restore(tokens, saved):
                self.cut(0)
                self._check(self._context.load(self.id, saved))
                self._become(array("i", tokens), [], continuable=True)
            case Append(tokens, saved):
                start = self.position(len(self))
                self.extend_media(array("i", tokens))
                self.continuable = not self._stateful
                self._check(self._context.load_range(self.id, saved, start, self.position(len(self))))
            case Adopt(key):
                self._owner = key.until(0)
            case _:
                assert_never(move)

    def _rewind(self, length: int, state: Blob | None) -> None:
        if state is not None:
            self._check(self._context.load(self.id, state, partial=True))
            self.continuable = True
        if length and length == len(self):
            return
        if length and self._stateful and state is None:
            self._context.keep_cells(self.id, self.position(length))
            self._become(self._tokens[:length], self.spans(), continuable=False)
        else:
            self.cut(length)

    def _check(self, loaded: bool) -> None:
        if not loaded:
            self.cut(0)
            raise LoadFailed

    def _become(self, tokens: "array[int]", spans: Sequence[Span], *, continuable: bool) -> None:
        self._tokens, self._key, self._positionless = tokens, None, positionless(tokens.tobytes())
        self._sealed, self._origin, self.continuable = clip(spans, len(tokens)), next(_origins), continuable
