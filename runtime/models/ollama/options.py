"""Ollama's `options`, which a request or a Modelfile sets, as slotwise's parameters."""

import difflib
from collections.abc import Mapping
from typing import Any

from runtime.errors import RequestError
from runtime.request.params import SamplingParams
from runtime.request.reading import FIELDS, read_params
from runtime.request.spellings import ALIASES

# These say how to load a model. Here the operator decides that, with the flag beside each.
LOADING = {
    "num_ctx": "--ctx-size",
    "num_batch": "--batch-size",
    "num_gpu": "--n-gpu-layers",
    "main_gpu": "--main-gpu",
    "low_vram": "--fit",
    "num_thread": "--threads",
    "numa": "--numa",
    "use_mmap": "--mmap",
    "use_mlock": "--mlock",
    "f16_kv": "--cache-type-k",
    "embedding_only": "--embeddings",
    "draft_num_predict": "--draft-max",
}
# What llama.cpp has dropped, with the values that ask for nothing.
_RETIRED = {"tfs_z": (0, 1), "penalize_newline": (True,), "logits_all": (False,), "vocab_only": (False,)}
# Ollama's other options have the names that they have here.
RENAMED = {"num_predict": "n_predict", "num_keep": "n_keep"}


def as_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without those for loading. slotwise's own parameters may stand among them."""
    parameters = {}
    for name, value in options.items():
        if value is None or name in LOADING or value in _RETIRED.get(name, ()):
            continue
        if name in _RETIRED:
            raise _refusal(name, "is not supported: llama.cpp has dropped it")
        if name in RENAMED:
            parameters[RENAMED[name]] = _renamed(name, value)
        elif name in FIELDS or name in ALIASES:
            parameters[name] = value
        else:
            (nearest,) = difflib.get_close_matches(name[:64], [*FIELDS, *RENAMED, *LOADING], n=1, cutoff=0)
            raise _refusal(name[:64], f"is not known; did you mean `{nearest}`?")
    return parameters


def _renamed(name: str, value: Any) -> Any:
    """Checked here, so that an error has the client's name for it."""
    own = RENAMED[name]
    # Clients that send every option have 0 for a limit that nobody set.
    value = -1 if name == "num_predict" and value == 0 else value
    try:
        read_params({own: value}, SamplingParams())
    except RequestError as error:
        raise _refusal(name, error.message.removeprefix(f"`{own}` ")) from None
    return value


def _refusal(name: str, problem: str) -> RequestError:
    return RequestError(f"The option `{name}` {problem}", param=f"options.{name}")
