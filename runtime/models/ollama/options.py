"""Ollama's `options`, which a request or a Modelfile sets, as slotwise's parameters.

Ollama refuses an option only if it is one of its own and has the wrong type. Its apps rely on that, so this does too.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import inspect

from runtime.errors import RequestError
from runtime.request.params import RequestPlacement, SamplingParams
from runtime.request.reading import FIELDS, read_params, read_placement
from runtime.request.spellings import ALIASES

# These say how to load a model. Here the operator decides that, with the flag beside each.
_LOADING = {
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
# Ollama's options for sampling have the names that they have here, but for these.
RENAMED = {"num_predict": "n_predict", "num_keep": "n_keep"}
SAMPLING = (
    "temperature", "top_k", "top_p", "min_p", "typical_p", "repeat_last_n", "repeat_penalty", "presence_penalty",
    "frequency_penalty", "seed", "num_predict", "num_keep", "stop",
)  # fmt: skip
# A reply of Ollama's holds one choice.
_OWN = FIELDS.keys() - {"n_cmpl"}


class Options(NamedTuple):
    """`ignored` has the reason for each option that has no effect, and `limited` names those that were out of range."""

    parameters: dict[str, Any]
    ignored: dict[str, str]
    limited: list[str]


def read_options(given: Mapping[str, Any]) -> Options:
    """slotwise's own parameters may stand among Ollama's."""
    options = Options({}, {}, [])
    for name, value in given.items():
        if value is None:
            continue
        if name in SAMPLING:
            _read_sampling(name, value, options)
        elif name in _LOADING:
            options.ignored[name] = f"{_LOADING[name]} sets here"
        elif ALIASES.get(name, name) not in _OWN:
            options.ignored[name] = "is not known"
        elif _problem(name, value):
            options.ignored[name] = "has a value that slotwise does not take"
        else:
            options.parameters[name] = value
    return options


def _read_sampling(name: str, value: Any, options: Options) -> None:
    own = RENAMED.get(name, name)
    # Clients that send every option have 0 for those that nobody set.
    if name in ("num_predict", "repeat_penalty") and value == 0:
        return
    if _problem(own, value) and type(value) in (int, float) and name != "stop":
        value = _nearest_valid(own, value)
        options.limited.append(name)
    if problem := _problem(own, value):
        raise RequestError(f"The option `{name}` {problem.removeprefix(f'`{own}` ')}", param=f"options.{name}")
    options.parameters[own] = value


def _nearest_valid(name: str, value: float) -> float:
    if name == "seed" and value < 0:
        return -1
    if name == "repeat_penalty" and value < 0:
        return 1.0
    kind = inspect.type_info(FIELDS[name])
    kind = kind.type if isinstance(kind, inspect.Metadata) else kind
    assert isinstance(kind, inspect.IntType | inspect.FloatType)
    assert kind.ge is not None
    assert kind.le is not None
    nearest = min(max(value, kind.ge), kind.le)
    return math.trunc(nearest) if isinstance(kind, inspect.IntType) else nearest


def _problem(name: str, value: Any) -> str | None:
    try:
        if ALIASES.get(name, name) in RequestPlacement.__struct_fields__:
            read_placement({name: value})
        else:
            read_params({name: value}, SamplingParams())
    except RequestError as error:
        return error.message
    return None
