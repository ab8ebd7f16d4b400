"""Sampling defaults that a model's makers put into its GGUF."""

import contextlib
from collections.abc import Callable, Mapping

from runtime.errors import RequestError
from runtime.request.params import SamplingParams
from runtime.request.reading import read_params
from runtime.settings.schema import ModelSettings

_METADATA_NAMES = {
    "samplers": "sequence",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "xtc_probability": "xtc_probability",
    "xtc_threshold": "xtc_threshold",
    "temperature": "temp",
    "repeat_last_n": "penalty_last_n",
    "repeat_penalty": "penalty_repeat",
    "mirostat": "mirostat",
    "mirostat_tau": "mirostat_tau",
    "mirostat_eta": "mirostat_eta",
}


def suggested_sampling(metadata: Callable[[str], str | None]) -> dict[str, str]:
    return {name: text for name, key in _METADATA_NAMES.items() if (text := metadata(f"general.sampling.{key}"))}


def model_defaults(settings: ModelSettings, suggested: Mapping[str, str]) -> SamplingParams:
    """The operator's flags win over the model's metadata. A value there that no request could send is passed over."""
    params = settings.sampling
    for name, text in suggested.items():
        if name not in settings.sampling_given:
            with contextlib.suppress(RequestError, ValueError):
                params = read_params({name: text.split(";") if name == "samplers" else float(text)}, params)
    return params
