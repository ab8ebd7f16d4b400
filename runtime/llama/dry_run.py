"""What a model and a context would take, from a load that reads no weights and allocates nothing."""

import contextlib
from collections.abc import Iterator
from ctypes import c_char_p, c_size_t, c_uint32
from pathlib import Path

from runtime.llama.breakdown import usages_of
from runtime.llama.context_params import ContextShape, context_params
from runtime.llama.gguf_file import ARRAY, STRING, UINT32, opened, value_of
from runtime.llama.model import Model
from runtime.llama.native import failure, lib
from runtime.placement.plan import MemoryUsage
from runtime.settings.engine import EngineSettings
from runtime.settings.overrides import Overrides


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

    def usages(self, settings: EngineSettings, shape: ContextShape) -> dict[str, MemoryUsage]:
        with open_context(self.model(settings), settings, shape) as context:
            return usages_of(context)

    def close(self) -> None:
        if self._model:
            self._model.close()
        self._model = None


@contextlib.contextmanager
def open_context(
    model: Model, settings: EngineSettings, shape: ContextShape, target: int | None = None
) -> Iterator[int]:
    """A pointer to a context of a model from a dry run. A drafter's needs that of its `target` to be open."""
    context = lib.llama_init_from_model(model.pointer, context_params(settings, shape, target))
    if not context:
        raise failure(f"cannot create a context of {shape.cells} tokens")
    try:
        yield context
    finally:
        lib.llama_free(context)


def _without_vocabulary(path: Path) -> Overrides:
    """Metadata overrides that leave only the vocabulary's size. Building the tokenizer is most of a dry run's time."""
    if not (found := _architecture_and_tokens(path)):
        return {}
    return {"tokenizer.ggml.model": "no_vocab", f"{found[0][:100].decode('ascii', 'ignore')}.vocab_size": found[1]}


def _architecture_and_tokens(path: Path) -> tuple[bytes, int] | None:
    """None if the file is damaged, lacks them, or pads its tensors past its tokens."""
    with opened(path) as file:
        if not file:
            return None
        architecture = value_of(file, b"general.architecture", STRING, "gguf_get_val_str", c_char_p)
        tokens = value_of(file, b"tokenizer.ggml.tokens", ARRAY, "gguf_get_arr_n", c_size_t)
        stated = value_of(file, b"%s.vocab_size" % (architecture or b""), UINT32, "gguf_get_val_u32", c_uint32)
    return (architecture, tokens) if architecture and tokens and stated in (None, tokens) else None
