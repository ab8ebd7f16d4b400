"""A projector, which turns pixels and samples into embeddings for a text model, through libmtmd."""

import contextlib
import ctypes
import itertools
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from llama_cpp import mtmd_cpp

from runtime.errors import StartupError
from runtime.llama.devices import Device
from runtime.llama.native import failure, initialise, lib, log_callback, take_error
from runtime.request.encoding import ChunkShape, MediaShape, Parts
from runtime.request.media import Embeddings, Modality
from runtime.settings.media import MediaSettings

mtmd: Any = mtmd_cpp

_TEXT, _IMAGE = 0, 1  # in mtmd_input_chunk_type
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_NO_MMAP = 0
# Stands for each earlier picture, where only their number matters.
_FILLER = MediaShape("image", 64, 64)
# A CPU takes seconds or minutes for a chunk. After this many of the graph's nodes it looks whether to go on.
_NODES_AT_ONCE = 32


class ProjectorError(Exception):
    """libmtmd could not do that with this file."""


class ChunkedFile:
    """A file as libmtmd has cut it. `chunks` hold its pixels or samples, scaled, for as long as this lives."""

    def __init__(self, pointer: int, parts: Parts, chunks: list[int]) -> None:
        self.parts, self.chunks = parts, chunks
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, pointer)


class Projector:
    """Lives as long as its process. One thread may encode while others tokenize."""

    def __init__(
        self, model: Path, settings: MediaSettings, *, device: Device | None, threads: int, flash_attention: str
    ) -> None:
        initialise()
        mtmd.mtmd_log_set(log_callback, None)
        self._stop, self._nodes = threading.Event(), itertools.count(1)
        self._on_node = lib.ggml_backend_sched_eval_callback(self._look_at_node)
        params = context_params(settings, device, threads, flash_attention)
        if not device:
            params.cb_eval = self._on_node
        text_model = _without_weights(model)
        self._row_bytes: int = 4 * lib.llama_model_n_embd_inp(text_model)
        self._pointer = mtmd.mtmd_init_from_file(os.fsencode(settings.mmproj or ""), text_model, params)
        if not self._pointer:
            raise failure(f"cannot load the projector {settings.mmproj} for {model.name}")

        takes: dict[Modality, Any] = {"image": mtmd.mtmd_support_vision, "audio": mtmd.mtmd_support_audio}
        self.modalities = frozenset(modality for modality, supported in takes.items() if supported(self._pointer))
        self.sample_rate: int = mtmd.mtmd_get_audio_sample_rate(self._pointer)
        if not self.modalities:
            raise StartupError(f"the projector {settings.mmproj} takes neither pictures nor audio")

    def tokenize(self, shape: MediaShape, data: bytes | None = None, *, number: int = 0, lead: str = "") -> ChunkedFile:
        """`data` is RGB bytes or float32 samples. Without it this is quick, and the chunks cannot be encoded.

        The file is cut as if `lead` and `number` other pictures came before it.
        """
        before: list[tuple[MediaShape, bytes | None]] = [(_FILLER, None)] * number
        whole = self._tokenize(lead, [*before, (shape, data)])
        if before or lead:
            earlier = self._tokenize(lead, before)
            del whole.parts[: len(earlier.parts)], whole.chunks[: len(earlier.chunks)]
        return whole

    def encode(self, file: ChunkedFile, index: int, stop: threading.Event) -> Embeddings | None:
        """None if `stop` was set meanwhile."""
        chunk = file.chunks[index]
        self._stop, self._nodes = stop, itertools.count(1)
        if mtmd.mtmd_encode_chunk(self._pointer, chunk):
            raise ProjectorError(take_error())
        if stop.is_set():
            return None
        size = mtmd.mtmd_input_chunk_get_n_tokens(chunk) * self._row_bytes
        return Embeddings(ctypes.string_at(mtmd.mtmd_get_output_embd(self._pointer), size), *self.coordinates(chunk))

    def coordinates(self, chunk: int) -> tuple[bytes, bytes]:
        """The `offsets` and `strides` of its embeddings."""
        if not mtmd.mtmd_decode_use_mrope(self._pointer):
            return b"", b""
        at_zero, at_one = _coordinates(chunk, 0), _coordinates(chunk, 1)
        return at_zero.tobytes(), (at_one - at_zero).tobytes()

    def _tokenize(self, lead: str, files: list[tuple[MediaShape, bytes | None]]) -> ChunkedFile:
        pointer = mtmd.mtmd_input_chunks_init()
        found = ChunkedFile(pointer, [], [])
        with contextlib.ExitStack() as stack:
            bitmaps = (ctypes.c_void_p * len(files))(*(_bitmap(*file, stack) for file in files))
            text = lead.encode() + mtmd.mtmd_default_marker() * len(files)
            prompt = mtmd.mtmd_input_text(text, len(text), False, True)
            if mtmd.mtmd_tokenize(self._pointer, pointer, ctypes.byref(prompt), bitmaps, len(files)):
                raise ProjectorError(take_error())
        for index in range(mtmd.mtmd_input_chunks_size(pointer)):
            chunk = mtmd.mtmd_input_chunks_get(pointer, index)
            if mtmd.mtmd_input_chunk_get_type(chunk) == _TEXT:
                found.parts += _text_tokens(chunk)
            elif cells := mtmd.mtmd_input_chunk_get_n_tokens(chunk):
                causal = not mtmd.mtmd_decode_use_non_causal(self._pointer, chunk)
                found.parts.append(ChunkShape(cells, mtmd.mtmd_input_chunk_get_n_pos(chunk), causal))
                found.chunks.append(chunk)
        return found

    def _look_at_node(self, _node: int, asking: bool, _data: int) -> bool:
        """ggml first asks whether to pause after a node, and in that pause whether to go on."""
        return not next(self._nodes) % _NODES_AT_ONCE if asking else not self._stop.is_set()


def context_params(settings: MediaSettings, device: Device | None, threads: int, flash_attention: str) -> Any:
    params = mtmd.mtmd_context_params_default()
    params.print_timings, params.n_threads = False, threads
    params.use_gpu, params.device = bool(device), device.pointer if device else None
    params.flash_attn_type = _FLASH_ATTENTION[flash_attention]
    params.image_min_tokens = settings.image_min_tokens or -1
    params.image_max_tokens = settings.image_max_tokens or -1
    return params


def _without_weights(model: Path) -> int:
    """A load of the vocabulary alone would not tell libmtmd the model's width, nor always its kind of positions."""
    params = lib.llama_model_default_params()
    params.no_alloc, params.load_mode, params.use_extra_bufts = True, _NO_MMAP, False
    no_devices = (ctypes.c_void_p * 1)()
    params.devices = ctypes.addressof(no_devices)
    if not (pointer := lib.llama_model_load_from_file(os.fsencode(model), params)):
        raise failure(f"cannot load {model}")
    return int(pointer)


def _bitmap(shape: MediaShape, data: bytes | None, stack: contextlib.ExitStack) -> int:
    address = ctypes.c_char_p(data)
    if shape.modality == "image":
        bitmap = mtmd.mtmd_bitmap_init(shape.width, shape.height, ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)))
    elif shape.width < 2:
        raise ProjectorError("it is too short")  # libmtmd would abort
    else:
        bitmap = mtmd.mtmd_bitmap_init_from_audio(shape.width, ctypes.cast(address, ctypes.POINTER(ctypes.c_float)))
    stack.callback(mtmd.mtmd_bitmap_free, bitmap)
    return int(bitmap)


def _text_tokens(chunk: int) -> list[int]:
    count = ctypes.c_size_t()
    tokens: list[int] = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value]
    if min(tokens, default=0) < 0:
        raise ProjectorError("the model lacks the tokens that the projector puts around a picture")
    return tokens


def _coordinates(chunk: int, start: int) -> "np.ndarray[Any, np.dtype[np.int32]]":
    cells = range(mtmd.mtmd_input_chunk_get_n_tokens(chunk))
    if mtmd.mtmd_input_chunk_get_type(chunk) != _IMAGE:
        return np.array([cells] * 4, np.int32) + np.int32(start)
    picture = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
    places = (mtmd.mtmd_image_tokens_get_decoder_pos(picture, start, cell) for cell in cells)
    return np.array([(place.t, place.y, place.x, place.z) for place in places], np.int32).T
