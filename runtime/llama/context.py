"""A llama context: evaluating tokens, and moving the sequences in its memory."""

import ctypes
import functools
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from runtime.llama.batch import MediaRun, NativeBatch, States, TokenRun
from runtime.llama.companion import Companion
from runtime.llama.context_params import POOLINGS, ContextShape, context_params, pays_for_idle_cells
from runtime.llama.memory import can_share, cuts_anywhere, memory_kind
from runtime.llama.model import Model
from runtime.llama.native import failure, lib, llama, take_error
from runtime.llama.threads import thread_pool
from runtime.settings.engine import EngineSettings
from runtime.status import MemoryKind

Blob = NDArray[np.uint8]
Rows = NDArray[np.float32]

_NO_ROOM = 1
# A saved state begins with a magic number and its sequence's id.
_STATE_HEADER = 8
_NO_ROWS: Rows = np.empty((0, 0), np.float32)
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class DecodeError(Exception):
    """libllama failed in a way that leaves its memory in an unknown state."""


class Context:
    """If `undoable` is a number, only a run of at most so many tokens can be cut short after its decode.

    Unless `host_tokens` is 0, some weights are in RAM, and a call of more tokens than that uploads them to a device.
    A `pipelined` context has its layers on several devices, which work on a call's physical batches at the same time.

    A drafter's context has the `target` that it drafts for. The target's `companion`, if any, has the drafter's cells,
    which are removed, shared, saved and loaded with its own.
    """

    def __init__(
        self, model: Model, settings: EngineSettings, shape: ContextShape, target: "Context | None" = None
    ) -> None:
        self.model = model
        self.companion: Companion | None = None
        params = context_params(settings, shape, target.pointer if target else None)
        self.pointer: int = lib.llama_init_from_model(model.pointer, params)
        if not self.pointer:
            raise failure(f"cannot create a context of {shape.cells} tokens")
        self._memory = lib.llama_get_memory(self.pointer)
        self.n_cells: int = lib.llama_n_ctx(self.pointer)
        self.n_cells_per_sequence: int = lib.llama_n_ctx_seq(self.pointer)
        self.n_batch: int = lib.llama_n_batch(self.pointer)
        self.n_ubatch: int = lib.llama_n_ubatch(self.pointer)
        self.n_outputs = min(shape.outputs or self.n_batch, self.n_batch)
        self.pooling = POOLINGS[lib.llama_pooling_type(self.pointer)]
        self.unified = settings.kv_unified
        self.can_share = can_share(model, settings)
        self.memory: MemoryKind = memory_kind(model) if self._memory else "none"
        self.undoable: int | None = None if cuts_anywhere(model) else lib.llama_n_rs_seq(self.pointer) + 1
        self.pays_for_idle_cells = pays_for_idle_cells(model, settings)
        in_ram = _has_weights_in_ram(model)
        self.host_tokens = _least_upload() - 1 if in_ram and model.devices else 0
        by_layer = len(model.devices) > 1 and settings.split_mode == "layer" and settings.kv_offload
        self.pipelined = by_layer and not in_ram
        self._spare = shape.sequences
        self.saves_ranges = shape.spare and self.can_share and self.memory != "none"
        self._embedding = settings.embeddings or settings.reranking
        self._batch = NativeBatch(self.pointer)
        self._threads, self._computes_on_cpu = self.threads, in_ram or not settings.kv_offload
        self._attach_threads()

    def close(self) -> None:
        self._batch.close()
        lib.llama_free(self.pointer)

    @property
    def threads(self) -> tuple[int, int]:
        """For one token, and for a batch."""
        return lib.llama_n_threads(self.pointer), lib.llama_n_threads_batch(self.pointer)

    def limit_threads(self, most: int | None) -> None:
        """None goes back to the numbers that the context was made with."""
        counts = (count if most is None else max(min(count, most), 1) for count in self._threads)
        lib.llama_set_n_threads(self.pointer, *counts)
        self._attach_threads()

    def _attach_threads(self) -> None:
        """Where devices do all the work, a pool's threads would be woken in every step for nothing."""
        if self._computes_on_cpu:
            attach = llama("llama_attach_threadpool", None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
            attach(self.pointer, *map(thread_pool, self.threads))

    def decode(self, runs: Sequence[TokenRun], *, embed: bool = False) -> bool:
        """Start one batch, which a GPU goes on with until `wait`. False: the pool is full, and nothing changed."""
        return self._decode(self._batch.fill(runs), embed)

    def decode_media(self, run: MediaRun) -> bool:
        """As `decode`. A chunk that is not causal must be whole, and within a physical batch."""
        filled = self._batch.fill_media(run)
        if run.chunk.causal:
            return self._decode(filled, False)
        lib.llama_set_causal_attn(self.pointer, False)
        try:
            return self._decode(filled, False)
        finally:
            lib.llama_set_causal_attn(self.pointer, True)

    def decode_states(self, runs: Sequence[TokenRun], states: States, *, as_input: bool = False) -> bool:
        """As `decode`, for a drafter that takes a hidden state with each token: beside it, or `as_input`."""
        return self._decode(self._batch.fill(runs) and self._batch.add_states(states, as_input=as_input), False)

    def inject(self, places: Sequence[tuple[int, int]], states: States) -> bool:
        """As `decode`, for a drafter that makes the cell of each sequence and position from a hidden state alone."""
        return self._decode(self._batch.fill_states(places, states), False)

    def encode(self, states: States) -> None:
        """Run a drafter's encoder, which keeps nothing in the memory."""
        start = self.last_position(0) + 1
        filled = self._batch.fill_states([(0, start + i) for i in range(len(states))], states, outputs=True)
        if not filled or lib.llama_process(self.pointer, lib.LLAMA_PROCESS_TYPE_ENCODE, self._batch.pointer):
            raise DecodeError(f"cannot encode hidden states: {take_error()}")

    def _decode(self, filled: bool, embed: bool) -> bool:
        if not filled:
            raise DecodeError(f"libllama refused an entry of a batch: {take_error()}")
        if embed != self._embedding:
            lib.llama_set_embeddings(self.pointer, embed)
            self._embedding = embed
        status = lib.llama_process(self.pointer, lib.LLAMA_PROCESS_TYPE_DECODE, self._batch.pointer)
        if status == _NO_ROOM:
            take_error()
            return False
        if status:
            raise DecodeError(f"llama_process returned {status}: {take_error()}")
        return True

    def wait(self) -> None:
        lib.llama_synchronize(self.pointer)

    def logits(self, rows: int) -> Rows:
        """The last decode's rows, in batch order. They are libllama's memory, valid until the next decode."""
        if not rows:
            return _NO_ROWS
        return floats(lib.llama_get_logits(self.pointer), rows, self.model.vocabulary.size)

    def embeddings(self, sequence: int, first_row: int, rows: int) -> Rows:
        """An input's pooled vector, its rank scores, or without pooling a vector for each token."""
        if self.pooling == "none":
            return floats(lib.llama_get_embeddings_ith(self.pointer, first_row), rows, self.model.n_embd)
        width = self.model.n_classes if self.pooling == "rank" else self.model.n_embd
        return floats(lib.llama_get_embeddings_seq(self.pointer, sequence), 1, width)

    def last_position(self, sequence: int) -> int:
        """-1 if the sequence is empty."""
        return int(lib.llama_memory_seq_pos_max(self._memory, sequence))

    def remove(self, sequence: int, start: int = 0, end: int = -1) -> None:
        if self._memory and not lib.llama_memory_seq_rm(self._memory, sequence, start, end):
            raise DecodeError(f"cannot remove positions {start} to {end} of sequence {sequence}")
        if self.companion:
            self.companion.context.remove(sequence, start, end)

    def share(self, source: int, target: int, end: int, start: int = 0) -> None:
        """Let `target` hold the cells of `source` before position `end` too. Only where `can_share`."""
        lib.llama_memory_seq_cp(self._memory, source, target, start, end)
        if self.companion:
            self.companion.context.share(source, target, end, start)

    def unshare_state(self, sequence: int) -> None:
        """After `share`. libllama may move a shared recurrent state, and lose the snapshot that its source is at."""
        if (self.undoable or 0) > 1:
            self.load(sequence, self._no_state, partial=True)

    def keep_cells(self, sequence: int, end: int) -> None:
        """Cut a sequence where its window or recurrent state cannot be cut. That state is wrong until one is loaded."""
        self.share(sequence, self._spare, end)
        self.remove(sequence)
        self.share(self._spare, sequence, end)
        self.remove(self._spare)

    def save_range(self, sequence: int, start: int, end: int) -> Blob:
        """The cells between two positions, without a window or recurrent state. Only where `saves_ranges`."""
        stateless = self._no_state
        self.share(sequence, self._spare, end, start)
        # Loading an empty state drops a recurrent one. A window stays, and is cut off the end of the copy.
        self.load(self._spare, stateless, partial=True)
        window = self.state_size(self._spare, partial=True) - stateless.size
        blob = self.save(self._spare)
        end_of_own = blob.size - (self.companion.state_size(self._spare) if self.companion else 0)
        self.remove(self._spare)
        if not window:
            return blob
        empty = stateless[_STATE_HEADER:]
        return np.concatenate([blob[: end_of_own - window - empty.size], empty, blob[end_of_own:]])

    def load_range(self, sequence: int, blob: Blob, start: int, end: int) -> bool:
        """Add those of a saved range's cells that lie between two positions."""
        if loaded := self.load(self._spare, blob):
            self.share(self._spare, sequence, end, start)
        self.remove(self._spare)
        return loaded

    @functools.cached_property
    def _no_state(self) -> Blob:
        return self.save(self._spare, partial=True)

    def state_size(self, sequence: int, *, partial: bool = False) -> int:
        own = int(lib.llama_state_seq_get_size_ext(self.pointer, sequence, partial))
        return own + self.companion.state_size(sequence) if self.companion and not partial else own

    def save(self, sequence: int, *, partial: bool = False) -> Blob:
        """A sequence's memory, or with `partial` only what cannot be cut: its window or its recurrent state."""
        blob = np.empty(self.state_size(sequence, partial=partial), np.uint8)
        written = self.save_into(sequence, blob, partial=partial)
        if self.companion and not partial:
            self.companion.save(sequence, blob[written:])
        blob.flags.writeable = False
        return blob

    def save_into(self, sequence: int, room: Blob, *, partial: bool = False) -> int:
        """Write this context's own part of a saved state, and return its size."""
        written: int = lib.llama_state_seq_get_data_ext(self.pointer, _address(room), room.size, sequence, partial)
        if not written:
            raise DecodeError(f"cannot save sequence {sequence}: {take_error()}")
        return written

    def load(self, sequence: int, blob: Blob, *, partial: bool = False) -> bool:
        """After a failure the sequence is in an unknown state, and must be removed."""
        loaded = bool(lib.llama_state_seq_set_data_ext(self.pointer, _address(blob), blob.size, sequence, partial))
        if loaded and self.companion and not partial:
            self.companion.load(sequence, blob)
        return loaded


def _has_weights_in_ram(model: Model) -> bool:
    """Apart from the input's embeddings, which always are."""
    settings = model.settings
    some_layers = settings.n_gpu_layers is not None and 0 <= settings.n_gpu_layers < model.n_layers
    some_tensors = settings.cpu_moe or settings.n_cpu_moe or settings.n_cpu_ffn or settings.override_tensor
    return bool(not model.devices or some_layers or some_tensors)


def _least_upload() -> int:
    """From how many tokens on ggml's GPU backends take over a product whose weights are in RAM."""
    given = os.environ.get("GGML_OP_OFFLOAD_MIN_BATCH", "")
    return max(int(given), 1) if given.isdecimal() else 32


def _address(blob: Blob) -> object:
    return blob.ctypes.data_as(_BYTES)


def floats(pointer: "ctypes._Pointer[ctypes.c_float]", rows: int, width: int) -> Rows:
    if not pointer:
        raise DecodeError(f"the decode has no output: {take_error()}")
    return _view(ctypes.addressof(pointer.contents), rows, width)


@functools.lru_cache(256)
def _view(address: int, rows: int, width: int) -> Rows:
    """libllama seldom moves its outputs, and a view takes longer to make than to look up."""
    memory = (ctypes.c_float * (rows * width)).from_address(address)
    return np.frombuffer(memoryview(memory).toreadonly(), np.float32).reshape(rows, width)
