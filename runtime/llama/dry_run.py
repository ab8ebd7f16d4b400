"""What a model and a context would take, from a load that reads no weights and allocates nothing."""

import ctypes
from ctypes import c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from runtime.llama.breakdown import usages_of
from runtime.llama.context_params import Shape, context_params
from runtime.llama.gguf_file import opened
from runtime.llama.model import Model
from runtime.llama.native import failure, ggml, lib
from runtime.placement.plan import Usage
from runtime.settings.engine import EngineSettings
from runtime.settings.overrides import Overrides

_UINT32, _STRING, _ARRAY = 4, 8, 9  # in gguf_type


class DryRun:
    """Keeps the model of the last placement, since a new one costs far more than a new context."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._overrides = _without_vocabulary(path)
        self._model: Model | None = None

    def model(self, settings: EngineSettings) -> Model:
        if not self._model or self._model.settings != settings:
            self.close()
            self._model = Model(self._path, settings, dry_run=self._overrides)
        return self._model

    def usages(self, settings: EngineSettings, shape: Shape, own: EngineSettings | None = None) -> dict[str, Usage]:
        """`own` has the context's settings, where they are not the model's."""
        context = lib.llama_init_from_model(self.model(settings).pointer, context_params(own or settings, shape))
        if not context:
            raise failure(f"cannot create a context of {shape.cells} tokens")
        try:
            return usages_of(context)
        finally:
            lib.llama_free(context)

    def close(self) -> None:
        if self._model:
            self._model.close()
        self._model = None


def _without_vocabulary(path: Path) -> Overrides:
    """Metadata overrides that leave only the vocabulary's size. Building the tokenizer is most of a dry run's time."""
    if not (found := _architecture_and_tokens(path)):
        return {}
    return {"tokenizer.ggml.model": "no_vocab", f"{found[0][:100].decode('ascii', 'ignore')}.vocab_size": found[1]}


def _architecture_and_tokens(path: Path) -> tuple[bytes, int] | None:
    """None if the file is damaged, lacks them, or pads its tensors past its tokens."""

    def read(key: bytes, kind: int, getter: str, result: Any) -> Any:
        index = ggml("gguf_find_key", c_int64, c_void_p, c_char_p)(file, key)
        found = index >= 0 and ggml("gguf_get_kv_type", ctypes.c_int, c_void_p, c_int64)(file, index) == kind
        return ggml(getter, result, c_void_p, c_int64)(file, index) if found else None

    with opened(path) as file:
        if not file:
            return None
        architecture = read(b"general.architecture", _STRING, "gguf_get_val_str", c_char_p)
        tokens = read(b"tokenizer.ggml.tokens", _ARRAY, "gguf_get_arr_n", c_size_t)
        stated = read(b"%s.vocab_size" % (architecture or b""), _UINT32, "gguf_get_val_u32", ctypes.c_uint32)
    return (architecture, tokens) if architecture and tokens and stated in (None, tokens) else None
