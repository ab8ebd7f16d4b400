"""Saving, restoring and erasing a slot. Each action is a generator, which yields while it waits."""

import contextlib
from collections import deque
from collections.abc import Callable, Container, Generator, Sequence
from pathlib import Path
from typing import TypeVar

import structlog

from actors.protocol import ActionDone, SlotAction
from runtime.cache import files, saved_slots
from runtime.cache.disk_thread import DiskThread
from runtime.cache.entry import PrefixKey, SavedSlot
from runtime.cache.files import Provenance
from runtime.cache.loading import Interrupted, Loading
from runtime.cache.pool import Pool
from runtime.cache.routes import find_route
from runtime.cache.sequence import Adopt, LoadFailed, Restore, SequenceView
from runtime.errors import Fault, RequestError
from runtime.request.adapters import adapters_of
from runtime.request.events import Failure
from runtime.request.job import Job, Share
from runtime.request.media import leading_text
from runtime.request.params import INT32_MAX, SamplingParams
from runtime.settings.engine import EngineSettings
from runtime.status import AdapterInfo

T = TypeVar("T")
Waiting = Generator[None, None, T]

# A thread that is stuck on the disk cannot be ended, so only this many are left behind.
_MOST_STUCK = 8
_log = structlog.get_logger()


class SlotActions:
    """Runs each slot's actions in order. No job may take a `reserved` slot, since an action is waiting for it."""

    def __init__(
        self,
        pool: Pool,
        provenance: Provenance,
        settings: EngineSettings,
        *,
        n_ctx: int,
        adapters: Sequence[AdapterInfo],
        wake: Callable[[], None],
        evaluate: Callable[[Job], None],
    ) -> None:
        self.reserved: set[int] = set()
        self.stalls = 0
        self._pool, self._provenance, self._n_ctx, self._adapters = pool, provenance, n_ctx, adapters
        self._timeout, self._wake, self._evaluate = settings.disk_timeout, wake, evaluate
        self._actions: dict[int, deque[tuple[int, Waiting[ActionDone]]]] = {}
        self._in_use: Container[int] = ()
        self._stuck: list[DiskThread] = []
        if folder := settings.slot_save_path:
            DiskThread(self._timeout, wake).submit(lambda: files.remove_unfinished(Path(folder)))

    @property
    def busy(self) -> bool:
        return bool(self._actions)

    @property
    def stalled(self) -> bool:
        return any(thread.stalled for thread in self._stuck)

    def add(self, action: SlotAction) -> None:
        steps = {"save": self._save, "restore": self._restore, "erase": self._erase}[action.action]
        self._actions.setdefault(action.slot, deque()).append(
            (action.id, steps(action, self._pool.sequences[action.slot]))
        )

    def poll(self, in_use: Container[int]) -> list[ActionDone]:
        """Take each slot's actions as far as they can go now."""
        self._in_use, done = in_use, []
        for slot, actions in list(self._actions.items()):
            while actions and (result := _advance(*actions[0])):
                done.append(result)
                actions.popleft()
            if not actions:
                del self._actions[slot]
        return done

    def _erase(self, action: SlotAction, sequence: SequenceView) -> Waiting[ActionDone]:
        yield from self._until_idle(action)
        erased = len(sequence)
        self._pool.clear(sequence)
        self._pool.owners.pop(action.slot, None)
        return ActionDone(action.id, erased)

    def _save(self, action: SlotAction, sequence: SequenceView) -> Waiting[ActionDone]:
        yield from self._until_idle(action)
        key, provenance = self._pool.evicted.get(sequence.id), self._provenance
        if key:
            yield from self._bring_back(sequence, key)
        if (key := key or sequence.key()).tokens == sequence.key().tokens and sequence.continuable:
            entry = self._pool.archive.export(sequence)
        else:
            entry, provenance = saved_slots.tokens_only(key, provenance)
        size = yield from self._on_disk(lambda: saved_slots.write(Path(action.path), entry, provenance))
        return ActionDone(action.id, len(entry.key), size)

    def _bring_back(self, sequence: SequenceView, key: PrefixKey) -> Waiting[None]:
        """Load a conversation that has left the pool, if the store has all of it and the pool has room."""
        route = find_route(self._pool, sequence, key, lambda _start, _end: 0.0, load_cells=True).route
        if route.length == len(key):
            self.reserved.add(sequence.id)
            with contextlib.suppress(LoadFailed, Interrupted):
                loading = Loading(self._pool, sequence, key, route)
                while not loading.advance():
                    held = len(sequence)
                    yield
                    if len(sequence) != held:  # it has been evicted again
                        break
            self.reserved.remove(sequence.id)
        if sequence.key().tokens != key.tokens or not sequence.continuable:
            self._pool.evict(sequence, urgent=True)
            self._pool.evicted[sequence.id] = key

    def _restore(self, action: SlotAction, sequence: SequenceView) -> Waiting[ActionDone]:
        path, model = Path(action.path), self._provenance.model
        entry, provenance, size = yield from self._on_disk(lambda: saved_slots.read(path, model, self._n_ctx))
        adapters = adapters_of(entry.key.tenant, self._adapters)
        yield from self._until_idle(action)
        self._pool.keep(sequence, urgent=True)
        self._pool.clear(sequence)
        self._pool.owners[action.slot] = action.owner
        key = entry.key
        same_layout = provenance == self._provenance
        if len(key) and not (same_layout and self._load(sequence, entry)):
            # The tokens outlive any change of engine or KV settings: the state can always be made again from them.
            # Pictures are not in the file, and are evaluated when the conversation's next request brings them.
            if text := leading_text(key.tokens):
                stops = [checkpoint.position for checkpoint in entry.checkpoints] or [key.anchor]
                marks = tuple(min(stop, len(text) // 4) for stop in stops)
                share = Share(owner=action.owner, priority=-INT32_MAX - 1)
                self._evaluate(
                    Job(choice=0, prompt=text, params=SamplingParams(n_predict=0), seed=0, id_slot=sequence.id,
                        boundaries=marks, hint=key.hint, tenant=key.tenant, share=share, adapters=adapters,
                        memory_only=True)
                )  # fmt: skip
            self._pool.evicted[sequence.id] = key
        return ActionDone(action.id, len(key), size)

    def _load(self, sequence: SequenceView, entry: SavedSlot) -> bool:
        self._pool.make_room(len(entry.key), urgent=True)
        if self._pool.free_cells() >= len(entry.key):
            with contextlib.suppress(LoadFailed):
                self._pool.move(sequence, Restore(entry.key.tokens, entry.state), Adopt(entry.key))
                self._pool.archive.take_checkpoints(entry)
        return len(sequence) > 0

    def _until_idle(self, action: SlotAction) -> Waiting[None]:
        self._check_owner(action)
        self.reserved.add(action.slot)
        while action.slot in self._in_use:
            yield
        self.reserved.remove(action.slot)
        self._check_owner(action)

    def _check_owner(self, action: SlotAction) -> None:
        if not action.any_owner and self._pool.owners.get(action.slot, action.owner) != action.owner:
            raise RequestError(f"slot {action.slot} holds another key's conversation", fault=Fault.FORBIDDEN)

    def _on_disk(self, work: Callable[[], T]) -> Waiting[T]:
        """Run `work` in a thread of its own, so that a file that hangs holds up no other action."""
        self._stuck = [thread for thread in self._stuck if thread.is_alive()]
        if len(self._stuck) < _MOST_STUCK:
            with contextlib.closing(thread := DiskThread(self._timeout, self._wake)):
                future = thread.submit(work)
                while not (future.done() or thread.stalled):
                    yield
            if future.done():
                return future.result()
            self._stuck.append(thread)
            self.stalls += 1
        message = f"the disk with the saved slots has not answered for {self._timeout:g} s (--disk-timeout)"
        _log.error(message)
        raise RequestError(message, fault=Fault.UNAVAILABLE)


def _advance(id: int, action: Waiting[ActionDone]) -> ActionDone | None:
    try:
        return next(action)
    except StopIteration as end:
        done: ActionDone = end.value
        return done
    except RequestError as error:
        return ActionDone(id, failure=Failure.of(error))
