"""The input of one call to libllama."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from runtime.llama.native import lib
from runtime.request.media import Embeddings, MediaChunk


class Run(Struct, frozen=True):
    """Tokens that continue one sequence at `position`. The last `outputs` of them get a row of logits."""

    sequence: int
    position: int
    tokens: Sequence[int]
    outputs: int = 0


class MediaRun(Struct, frozen=True):
    """`count` of a chunk's cells from its `first` on. The chunk begins at `position` of the sequence."""

    sequence: int
    position: int
    chunk: MediaChunk
    embeddings: Embeddings
    first: int
    count: int


class MediaBatch:
    """A llama_batch of embeddings, which keeps alive the arrays that it points to."""

    def __init__(self, run: MediaRun) -> None:
        cells, part, given = run.chunk.cells, slice(run.first, run.first + run.count), run.embeddings
        if given.offsets:
            offsets, strides = (np.frombuffer(x, np.int32).reshape(-1, cells) for x in (given.offsets, given.strides))
            positions = offsets[:, part] + run.position * strides[:, part]
        else:
            positions = run.position + np.arange(cells)[part]
        self._sequence = np.array([run.sequence], np.int32)
        self._arrays: dict[str, NDArray[Any]] = {
            "embd": np.frombuffer(given.rows, np.float32).reshape(cells, -1)[part],
            "pos": np.ascontiguousarray(positions, np.int32),
            "n_seq_id": np.ones(run.count, np.int32),
            "seq_id": np.full(run.count, self._sequence.ctypes.data, np.uintp),
            "logits": np.zeros(run.count, np.int8),
        }
        self.native = _native_batch(self._arrays)
        self.native.n_tokens = run.count


def _native_batch(arrays: Mapping[str, NDArray[Any]]) -> Any:
    batch = lib.llama_batch()
    for name, kind in lib.llama_batch._fields_:
        if name in arrays:
            setattr(batch, name, arrays[name].ctypes.data_as(kind))
    return batch


class TokenBatch:
    """A llama_batch over arrays that are allocated once. Its successor in the C API costs three calls a token."""

    def __init__(self, capacity: int) -> None:
        self._tokens, self._positions, self._sequences = (np.zeros(capacity, np.int32) for _ in range(3))
        self._outputs = np.zeros(capacity, np.int8)
        self._counting = np.arange(capacity, dtype=np.int32)
        self._ones = np.ones(capacity, np.int32)
        self._pointers = (self._sequences.ctypes.data + 4 * np.arange(capacity)).astype(np.uintp)
        self._native = _native_batch({
            "token": self._tokens, "pos": self._positions, "n_seq_id": self._ones, "seq_id": self._pointers,
            "logits": self._outputs,
        })  # fmt: skip

    def with_states(self, runs: Sequence[Run], states: NDArray[np.float32]) -> object:
        """For a prediction head, which takes a hidden state beside each token. The caller keeps `states` alive."""
        batch = lib.llama_batch.from_buffer_copy(self.fill(runs))
        batch.embd = states.ctypes.data_as(type(batch.embd))
        return batch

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
