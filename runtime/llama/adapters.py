"""A model's LoRA adapters and control vectors, loaded, and applied to its context."""

import ctypes
import os
import re
import time

import xxhash

from runtime.errors import StartupError
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.control_vectors import ControlVector, read_control_vectors
from runtime.llama.model import Model
from runtime.llama.native import failure, lib
from runtime.request.job import AdapterSet
from runtime.settings.adapters import AdapterSettings
from runtime.status import AdapterInfo

_BLOCK = 1 << 20
_ANOTHER_MODEL = re.compile(r"lora adapter: (.* arch mismatch|.*(?= \(hint: maybe wrong base model))")
_NOT_GGUF = "is not a GGUF file; llama.cpp's convert_lora_to_gguf.py makes one from a PEFT adapter"
_LONGEST_METADATA = 4096
# Enough to be in the graph. At full scale, many adapters together could leave a cell that is not finite.
_FAINT = 1e-6


class Adapters:
    """Made before any context, since libllama sizes a context's graph for the adapters that its model has by then."""

    def __init__(self, model: Model, settings: AdapterSettings) -> None:
        fingerprints = [_fingerprint(file.path) for file in settings.lora]
        self._pointers = [_load(model, file.path) for file in settings.lora]
        self.info = tuple(
            AdapterInfo(fingerprint, _metadata(pointer, "task_name"), _metadata(pointer, "prompt_prefix"))
            for fingerprint, pointer in zip(fingerprints, self._pointers, strict=True)
        )
        self._vector = read_control_vectors(model, settings) if settings.control_vector else None
        self.vector_fingerprint = xxhash.xxh3_128_hexdigest(self._vector.rows.data) if self._vector else ""
        self.applied: AdapterSet = ()
        self.switch_seconds = 0.0

    def attach(self, context: Context) -> None:
        """The context must be empty. All adapters are tried together, so that a lack of memory shows at the start.

        This sets `switch_seconds`: what it costs to change to a set of one adapter. Each further one adds less.
        """
        self._context = context
        if self._vector:
            self._steer(self._vector)
        if self._pointers:
            self.apply(tuple((id, _FAINT) for id in range(len(self._pointers))))
            self._time_a_token()
            times = []
            for step in range(2, 5):
                self.apply(((0, step * _FAINT),))
                times.append(self._time_a_token() - self._time_a_token())
            self.switch_seconds = max(sorted(times)[1], 0)
            self.apply(())

    def apply(self, chosen: AdapterSet) -> None:
        """For all later batches. A change costs its time in the next decode, which reserves the graph again."""
        if chosen != self.applied:
            pointers = (lib.llama_adapter_lora_p_ctypes * len(chosen))(*(self._pointers[id] for id, _ in chosen))
            scales = (ctypes.c_float * len(chosen))(*(scale for _, scale in chosen))
            lib.llama_set_adapters_lora(self._context.pointer, pointers, len(chosen), scales)
            self.applied = chosen

    def _steer(self, vector: ControlVector) -> None:
        if self._context.memory == "none":
            raise StartupError("--control-vector: libllama cannot steer a model that only makes embeddings")
        rows = vector.rows
        data = rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        if lib.llama_set_adapter_cvec(self._context.pointer, data, rows.size, rows.shape[1], vector.first, vector.last):
            raise failure("--control-vector")

    def _time_a_token(self) -> float:
        context, began = self._context, time.perf_counter()
        context.decode([TokenRun(0, 0, [0], outputs=1)], embed=context.memory == "none")
        context.wait()
        seconds = time.perf_counter() - began
        context.remove(0)
        return seconds


def _fingerprint(path: str) -> str:
    """Saved slots carry this value, so it must not change between releases."""
    digest = xxhash.xxh3_128()
    try:
        with open(path, "rb") as file:
            if file.peek()[:4] != b"GGUF":
                raise StartupError(f"--lora {path} {_NOT_GGUF}")
            while block := file.read(_BLOCK):
                digest.update(block)
    except IsADirectoryError:
        raise StartupError(f"--lora {path} {_NOT_GGUF}") from None
    except OSError as error:
        raise StartupError(f"--lora: cannot read {path}: {error.strerror}") from None
    return digest.hexdigest()


def _load(model: Model, path: str) -> object:
    pointer: object = lib.llama_adapter_lora_init(model.pointer, os.fsencode(path))
    if not pointer:
        error = failure(f"--lora {path} cannot be loaded")
        if mismatch := _ANOTHER_MODEL.search(str(error)):
            raise StartupError(f"--lora {path} was made for another model: {mismatch[1]}")
        raise error
    if lib.llama_adapter_get_alora_n_invocation_tokens(pointer):
        raise StartupError(f"--lora {path} is an activated LoRA (aLoRA), and those are not supported")
    return pointer


def _metadata(pointer: object, name: str) -> str:
    buffer = ctypes.create_string_buffer(_LONGEST_METADATA)
    lib.llama_adapter_meta_val_str(pointer, f"adapter.lora.{name}".encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")
