"""Saving, restoring and erasing a slot for the scheduler. Files are read and written in the disk's thread."""

import contextlib
from array import array
from collections.abc import Callable, Container
from concurrent.futures import Future
from pathlib import Path

from actors.protocol import ActionDone, SlotAction
from runtime.cache import files
from runtime.cache.entry import Entry
from runtime.cache.files import BadFile, Provenance
from runtime.cache.pool import Pool
from runtime.cache.sequence import KvSequence, LoadFailed
from runtime.cache.store import Worker
from runtime.errors import Fault, RequestError
from runtime.request.events import Failure
from runtime.request.job import Job
from runtime.request.params import SamplingParams

_Saved = tuple[Entry, Provenance, int]


class SlotActions:
    """An action waits until its slot is idle, and then keeps new requests out of it until it is done."""

    def __init__(
        self, pool: Pool, provenance: Provenance, n_ctx: int, worker: Worker, evaluate: Callable[[Job], None]
    ) -> None:
        self.actions: list[SlotAction] = []
        self._pool, self._provenance, self._n_ctx = pool, provenance, n_ctx
        self._worker, self._evaluate = worker, evaluate
        self._reads: dict[int, Future[_Saved]] = {}
        self._writes: dict[int, Future[ActionDone]] = {}

    def reserved(self) -> set[int]:
        return {action.slot for action in self.actions if action.id not in self._writes}

    def poll(self, busy: Container[int]) -> list[ActionDone]:
        """Take each slot's oldest action as far as it can go now."""
        done, seen = [], set()
        for action in list(self.actions):
            if action.slot in seen or (action.slot in busy and action.id not in self._writes):
                continue
            try:
                result = self._advance(action, self._pool.sequences[action.slot])
            except RequestError as error:
                result = ActionDone(action.id, failure=Failure(error.fault, error.message))
            if result:
                done.append(result)
                self.actions.remove(action)
                self._reads.pop(action.id, None)
                self._writes.pop(action.id, None)
            else:
                seen.add(action.slot)
        return done

    def _advance(self, action: SlotAction, sequence: KvSequence) -> ActionDone | None:
        if action.action == "erase":
            erased = len(sequence)
            self._pool.clear(sequence)
            return ActionDone(action.id, erased)
        if action.action == "save":
            if action.id not in self._writes:
                entry = sequence.export()
                self._writes[action.id] = self._worker(lambda: self._write(action, entry))
            write = self._writes[action.id]
            return write.result() if write.done() else None
        if action.id not in self._reads:
            self._reads[action.id] = self._worker(lambda: self._read(Path(action.path)))
        if not self._reads[action.id].done():
            return None
        entry, provenance, size = self._reads[action.id].result()
        self._restore(sequence, entry, provenance)
        return ActionDone(action.id, len(entry.key), size)

    def _write(self, action: SlotAction, entry: Entry) -> ActionDone:
        pieces = files.encode(entry, self._provenance)
        try:
            files.write(Path(action.path), pieces, durable=True)
        except OSError as error:
            raise RequestError(f"cannot save the slot: {error.strerror}", fault=Fault.INTERNAL) from error
        return ActionDone(action.id, len(entry.key), sum(piece.nbytes for piece in pieces))

    def _read(self, path: Path) -> _Saved:
        try:
            with path.open("rb") as file:
                entry, provenance = files.read(file)
                size = file.tell()
            if provenance.model != self._provenance.model:
                raise BadFile("was saved from another model")
            if len(entry.key) > self._n_ctx:
                raise BadFile(f"holds {len(entry.key)} tokens, and the context has room for {self._n_ctx}")
        except BadFile as error:
            raise RequestError(f"Unable to restore slot: {path.name} {error}") from error
        except OSError as error:
            raise RequestError(f"Unable to restore slot: {path.name}: {error.strerror}") from error
        return entry, provenance, size

    def _restore(self, sequence: KvSequence, entry: Entry, provenance: Provenance) -> None:
        key = entry.key
        self._pool.evict(sequence, urgent=True)
        if not len(key):
            return
        if provenance == self._provenance and self._pool.make_room(len(key)):
            with contextlib.suppress(LoadFailed):
                sequence.restore(entry, len(key))
                sequence.adopt(key)
                self._pool.account()
                return
        # The tokens outlive any change of engine or KV settings: the state can always be made again from them.
        tokens = array("i", key.tokens).tolist()
        params = SamplingParams(n_predict=0)
        boundaries = list(key.checkpoints)
        self._evaluate(
            Job(choice=0, tokens=tokens, params=params, seed=0, boundaries=boundaries, id_slot=sequence.id,
                hint=key.hint, tenant=key.tenant)
        )  # fmt: skip
