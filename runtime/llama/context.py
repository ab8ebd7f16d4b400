"""A llama context: evaluating tokens, and moving the sequences in its memory."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from runtime.errors import StartupError
from runtime.llama.model import Model
from runtime.llama.native import lib, take_error
from runtime.settings.schema import EngineSettings
from runtime.status import MemoryKind

Blob = NDArray[np.uint8]
Rows = NDArray[np.float32]

_POOLINGS: tuple[Literal["none", "mean", "cls", "last", "rank"], ...] = ("none", "mean", "cls", "last", "rank")
_ROPE_SCALINGS = ("none", "linear", "yarn")
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_PASSED_AS_GIVEN = (
    "rope_freq_base", "rope_freq_scale", "yarn_orig_ctx", "yarn_ext_factor", "yarn_attn_factor", "yarn_beta_fast",
    "yarn_beta_slow",
)  # fmt: skip
_KV_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "bf16": 30}
# Their attention kernels read every used cell of a unified pool, whichever sequence holds it.
_WHOLE_POOL_BACKENDS = ("Vulkan", "SYCL", "ROCm")
_NO_ROOM = 1
_NO_ROWS: Rows = np.empty((0, 0), np.float32)
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class Shape(NamedTuple):
    """How large a context is. `outputs` bounds the rows of logits in one call, and 0 allows one for every token."""

    cells: int
    sequences: int
    batch: int
    ubatch: int
    outputs: int
    threads: int


class Run(Struct, frozen=True):
    """Tokens that continue one sequence at `position`. The last `outputs` of them get a row of logits."""

    sequence: int
    position: int
    tokens: Sequence[int]
    outputs: int = 0


class DecodeError(Exception):
    """libllama failed in a way that leaves its memory in an unknown state."""


class Context:
    def __init__(self, model: Model, settings: EngineSettings, shape: Shape) -> None:
        self.model = model
        self._pointer = lib.llama_init_from_model(model.pointer, _params(settings, shape))
        if not self._pointer:
            raise StartupError(f"cannot create a context of {shape.cells} tokens: {take_error()}")
        self._memory = lib.llama_get_memory(self._pointer)
        self.n_cells: int = lib.llama_n_ctx(self._pointer)
        self.n_cells_per_sequence: int = lib.llama_n_ctx_seq(self._pointer)
        self.n_batch: int = lib.llama_n_batch(self._pointer)
        self.n_ubatch: int = lib.llama_n_ubatch(self._pointer)
        self.n_outputs = min(shape.outputs or self.n_batch, self.n_batch)
        self.pooling = _POOLINGS[lib.llama_pooling_type(self._pointer)]
        self.unified = settings.kv_unified
        # DeepSeek V4's compressed cache aborts on a partial copy, as a split pool does.
        self.can_share = self.unified and not model.architecture.startswith("deepseek4")
        self.memory: MemoryKind = "attention"
        if not self._memory:
            self.memory = "none"
        elif model.recurrent or model.hybrid:
            self.memory = "recurrent"
        elif model.window:  # even at full size, it is saved without the cells that have left it
            self.memory = "window"
        self.pays_for_idle_cells = self.unified and any(d.name.startswith(_WHOLE_POOL_BACKENDS) for d in model.devices)
        self._embedding = settings.embeddings or settings.reranking
        self._batch = _Batch(self.n_batch)
        self._threads = self.threads

    def close(self) -> None:
        lib.llama_free(self._pointer)

    @property
    def threads(self) -> tuple[int, int]:
        """For one token, and for a batch."""
        return lib.llama_n_threads(self._pointer), lib.llama_n_threads_batch(self._pointer)

    def limit_threads(self, most: int | None) -> None:
        """None goes back to the numbers that the context was made with."""
        counts = (count if most is None else max(min(count, most), 1) for count in self._threads)
        lib.llama_set_n_threads(self._pointer, *counts)

    def decode(self, runs: Sequence[Run], *, embed: bool = False) -> bool:
        """Start one batch, which a GPU goes on with until `wait`. False: the pool is full, and nothing changed."""
        if embed != self._embedding:
            lib.llama_set_embeddings(self._pointer, embed)
            self._embedding = embed
        status = lib.llama_decode(self._pointer, self._batch.fill(runs))
        if status == _NO_ROOM:
            take_error()
            return False
        if status:
            raise DecodeError(f"llama_decode returned {status}: {take_error()}")
        return True

    def wait(self) -> None:
        lib.llama_synchronize(self._pointer)

    def logits(self, rows: int) -> Rows:
        """The last decode's rows, in batch order. They are libllama's memory, valid until the next decode."""
        if not rows:
            return _NO_ROWS
        return _floats(lib.llama_get_logits(self._pointer), rows, self.model.vocabulary.size)

    def embeddings(self, run: Run, first_row: int) -> Rows:
        """A run's pooled vector, its rank scores, or without pooling a vector for each token."""
        if self.pooling == "none":
            return _floats(lib.llama_get_embeddings_ith(self._pointer, first_row), run.outputs, self.model.n_embd)
        width = self.model.n_classes if self.pooling == "rank" else self.model.n_embd
        return _floats(lib.llama_get_embeddings_seq(self._pointer, run.sequence), 1, width)

    def remove(self, sequence: int, start: int = 0, end: int = -1) -> None:
        if self._memory and not lib.llama_memory_seq_rm(self._memory, sequence, start, end):
            raise DecodeError(f"cannot remove positions {start} to {end} of sequence {sequence}")

    def share(self, source: int, target: int, end: int) -> None:
        """Let `target` hold the first `end` cells of `source` too. Only where `can_share`."""
        lib.llama_memory_seq_cp(self._memory, source, target, 0, end)

    def state_size(self, sequence: int, *, partial: bool = False) -> int:
        return int(lib.llama_state_seq_get_size_ext(self._pointer, sequence, partial))

    def save(self, sequence: int, *, partial: bool = False) -> Blob:
        """A sequence's memory, or with `partial` only what cannot be cut: its window or its recurrent state."""
        blob = np.empty(self.state_size(sequence, partial=partial), np.uint8)
        if not lib.llama_state_seq_get_data_ext(self._pointer, _address(blob), blob.size, sequence, partial):
            raise DecodeError(f"cannot save sequence {sequence}: {take_error()}")
        blob.flags.writeable = False
        return blob

    def load(self, sequence: int, blob: Blob, *, partial: bool = False) -> bool:
        """After a failure the sequence is in an unknown state, and must be removed."""
        return bool(lib.llama_state_seq_set_data_ext(self._pointer, _address(blob), blob.size, sequence, partial))


class _Batch:
    """A llama_batch over arrays that are allocated once. Its successor in the C API costs three calls a token."""

    def __init__(self, capacity: int) -> None:
        self._tokens, self._positions, self._sequences = (np.zeros(capacity, np.int32) for _ in range(3))
        self._outputs = np.zeros(capacity, np.int8)
        self._counting = np.arange(capacity, dtype=np.int32)
        self._ones = np.ones(capacity, np.int32)
        self._pointers = (self._sequences.ctypes.data + 4 * np.arange(capacity)).astype(np.uintp)
        self._native = lib.llama_batch()
        arrays: dict[str, NDArray[np.integer]] = {
            "token": self._tokens, "pos": self._positions, "n_seq_id": self._ones, "seq_id": self._pointers,
            "logits": self._outputs,
        }  # fmt: skip
        for name, kind in lib.llama_batch._fields_:
            if name in arrays:
                setattr(self._native, name, arrays[name].ctypes.data_as(kind))

    def fill(self, runs: Sequence[Run]) -> object:
        start = 0
        for run in runs:
            sequence, position, tokens, outputs = run.sequence, run.position, run.tokens, run.outputs
            if len(tokens) == 1:
                end = start + 1
                self._tokens[start], self._positions[start] = tokens[0], position
                self._sequences[start], self._outputs[start] = sequence, outputs
            else:
                end = start + len(tokens)
                self._tokens[start:end] = tokens
                np.add(self._counting[: end - start], position, out=self._positions[start:end])
                self._sequences[start:end] = sequence
                self._outputs[start : end - outputs] = 0
                self._outputs[end - outputs : end] = 1
            start = end
        self._native.n_tokens = start
        return self._native


def _params(settings: EngineSettings, shape: Shape) -> object:
    params = lib.llama_context_default_params()
    # libllama lowers the batch to the context, then aborts if that is below the number of sequences.
    params.n_ctx = max(shape.cells, shape.sequences)
    params.n_batch = max(shape.batch, shape.sequences)
    params.n_ubatch = shape.ubatch
    params.n_seq_max = shape.sequences
    params.n_outputs_max = min(shape.outputs, params.n_batch, params.n_ctx)
    params.n_threads = shape.threads
    params.n_threads_batch = settings.threads_batch or shape.threads
    params.flash_attn_type = _FLASH_ATTENTION[settings.flash_attn]
    params.type_k, params.type_v = _KV_TYPES[settings.cache_type_k], _KV_TYPES[settings.cache_type_v]
    params.kv_unified, params.swa_full, params.offload_kqv = settings.kv_unified, settings.swa_full, settings.kv_offload
    params.embeddings = settings.embeddings or settings.reranking
    params.no_perf = True
    if pooling := "rank" if settings.reranking else settings.pooling:
        params.pooling_type = _POOLINGS.index(pooling)
    if settings.rope_scaling:
        params.rope_scaling_type = _ROPE_SCALINGS.index(settings.rope_scaling)
    if settings.rope_scale:
        params.rope_freq_scale = 1 / settings.rope_scale
    for name in _PASSED_AS_GIVEN:
        if (value := getattr(settings, name)) is not None:
            setattr(params, name, value)
    return params


def _address(blob: Blob) -> object:
    return blob.ctypes.data_as(_BYTES)


def _floats(pointer: "ctypes._Pointer[ctypes.c_float]", rows: int, width: int) -> Rows:
    if not pointer:
        raise DecodeError(f"the decode has no output: {take_error()}")
    return _view(ctypes.addressof(pointer.contents), rows, width)


@functools.lru_cache(256)
def _view(address: int, rows: int, width: int) -> Rows:
    """libllama seldom moves its outputs, and a view takes longer to make than to look up."""
    memory = (ctypes.c_float * (rows * width)).from_address(address)
    return np.frombuffer(memoryview(memory).toreadonly(), np.float32).reshape(rows, width)
