"""The input of one call to libllama."""

import ctypes
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from runtime.llama.native import lib
from runtime.request.media import Embeddings, MediaChunk

# With M-RoPE a picture's cell has so many. libllama reads only the first for other models.
_COORDINATES = 4
_FLOATS = ctypes.POINTER(ctypes.c_float)
# A batch takes two calls for each token. These convert no arguments and keep the GIL, which halves their time.
_unchecked = ctypes.PyDLL(lib.llama_cpp._lib._name)

# Hidden states: the numbers of rows that are on the device, or else the rows themselves.
States = list[int] | NDArray[np.float32]


class TokenRun(Struct, frozen=True):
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


class NativeBatch:
    """A context's llama_batch_ext, which is filled anew for each call and copies what it is given.

    Each method returns whether libllama has taken all of it.
    """

    def __init__(self, context: int) -> None:
        self.pointer = ctypes.c_void_p(lib.llama_batch_ext_init(context))
        self._position = ctypes.c_int32()
        self._position_address = ctypes.byref(self._position)

    def close(self) -> None:
        lib.llama_batch_ext_free(self.pointer)

    def fill(self, runs: Sequence[TokenRun]) -> bool:
        batch, position, address = self.pointer, self._position, self._position_address
        add_token, set_position = _unchecked.llama_batch_ext_add_token, _unchecked.llama_batch_ext_set_pos
        _unchecked.llama_batch_ext_clear(batch)
        for run in runs:
            sequence, first_output = run.sequence, run.position + len(run.tokens) - run.outputs
            for place, token in enumerate(run.tokens, run.position):
                index = add_token(batch, sequence, token)
                if index < 0:
                    return False
                position.value = place
                set_position(batch, index, address)
                if place >= first_output:
                    _unchecked.llama_batch_ext_set_output_logits(batch, index, True)
        return True

    def add_states(self, states: States, *, as_input: bool) -> bool:
        """Give each token a hidden state: beside it as a prediction head takes it, or as its embedding."""
        if isinstance(states, list):
            add_row = lib.llama_batch_ext_set_embd_state_row
            return all(add_row(self.pointer, index, row) for index, row in enumerate(states))
        add = lib.llama_batch_ext_set_embd_token if as_input else lib.llama_batch_ext_set_embd_state
        return all(add(self.pointer, index, row) for index, row in enumerate(_native_rows(states)))

    def fill_states(self, places: Sequence[tuple[int, int]], states: States, *, outputs: bool = False) -> bool:
        """Entries that have no token: a sequence and a position, and a hidden state."""
        batch, coordinates = self.pointer, (ctypes.c_int32 * _COORDINATES)()
        _unchecked.llama_batch_ext_clear(batch)
        rows = states if isinstance(states, list) else _native_rows(states)
        for (sequence, position), state in zip(places, rows, strict=True):
            if isinstance(state, int):
                index = _unchecked.llama_batch_ext_add_embd_row(batch, sequence, state)
            else:
                index = lib.llama_batch_ext_add_embd(batch, sequence, state)
            if index < 0:
                return False
            coordinates[0] = coordinates[1] = coordinates[2] = position
            _unchecked.llama_batch_ext_set_pos(batch, index, coordinates)
            if outputs:
                _unchecked.llama_batch_ext_set_output_logits(batch, index, True)
        return True

    def fill_media(self, run: MediaRun) -> bool:
        cells, part, given = run.chunk.cells, slice(run.first, run.first + run.count), run.embeddings
        if given.offsets:
            offsets, strides = (np.frombuffer(x, np.int32).reshape(-1, cells) for x in (given.offsets, given.strides))
            coordinates = offsets[:, part] + run.position * strides[:, part]
        else:
            coordinates = np.tile(run.position + np.arange(cells)[part], (_COORDINATES, 1))
        rows = np.frombuffer(given.rows, np.float32).reshape(cells, -1)[part]
        lib.llama_batch_ext_clear(self.pointer)
        for row, position in zip(_native_rows(rows), coordinates.T.tolist(), strict=True):
            index = lib.llama_batch_ext_add_embd(self.pointer, run.sequence, row)
            if index < 0:
                return False
            lib.llama_batch_ext_set_pos(self.pointer, index, (ctypes.c_int32 * _COORDINATES)(*position))
        return True


def _native_rows(rows: NDArray[np.float32]) -> Iterator[object]:
    """Yield a llama_embd for each row. The device waits meanwhile, and asking NumPy for each row's pointer is slow."""
    rows = np.ascontiguousarray(rows)
    first, width = rows.ctypes.data, rows.shape[1]
    for address in range(first, first + rows.nbytes, width * rows.itemsize):
        yield lib.llama_embd(_FLOATS(ctypes.c_float.from_address(address)), 1, width)
