"""libllama's samplers, chained as a request's parameters say."""

import ctypes
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.llama.native import lib
from runtime.llama.vocabulary import Vocabulary
from runtime.request.params import SamplerName, SamplingParams

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_MIROSTAT_SAMPLE = 100
# The infill sampler compares every two candidates, which on a whole vocabulary takes minutes for each token.
_INFILL_CANDIDATES = 256


class _Stage(NamedTuple):
    active: Callable[[SamplingParams], object]
    build: Callable[[SamplingParams, Vocabulary], object]


def _dry(p: SamplingParams, vocabulary: Vocabulary) -> object:
    breakers = (ctypes.c_char_p * len(p.dry_sequence_breakers))(*map(str.encode, p.dry_sequence_breakers))
    shape = p.dry_multiplier, p.dry_base, p.dry_allowed_length, p.dry_penalty_last_n
    return lib.llama_sampler_init_dry(vocabulary.pointer, *shape, breakers, len(breakers))


_STAGES: dict[SamplerName, _Stage] = {
    "penalties": _Stage(
        lambda p: p.repeat_last_n and (p.repeat_penalty != 1 or p.frequency_penalty or p.presence_penalty),
        lambda p, v: lib.llama_sampler_init_penalties(
            v.size, p.repeat_last_n, p.repeat_penalty, p.frequency_penalty, p.presence_penalty
        ),
    ),
    "dry": _Stage(lambda p: p.dry_multiplier and p.dry_penalty_last_n, _dry),
    "top_n_sigma": _Stage(lambda p: p.top_n_sigma > 0, lambda p, _: lib.llama_sampler_init_top_n_sigma(p.top_n_sigma)),
    "top_k": _Stage(lambda p: p.top_k > 0, lambda p, _: lib.llama_sampler_init_top_k(p.top_k)),
    "typ_p": _Stage(lambda p: p.typical_p < 1, lambda p, _: lib.llama_sampler_init_typical(p.typical_p, p.min_keep)),
    "top_p": _Stage(lambda p: p.top_p < 1, lambda p, _: lib.llama_sampler_init_top_p(p.top_p, p.min_keep)),
    "min_p": _Stage(lambda p: p.min_p > 0, lambda p, _: lib.llama_sampler_init_min_p(p.min_p, p.min_keep)),
    "xtc": _Stage(
        lambda p: p.xtc_probability > 0,
        lambda p, _: lib.llama_sampler_init_xtc(p.xtc_probability, p.xtc_threshold, p.min_keep, p.seed),
    ),
    "temperature": _Stage(
        lambda _: True,
        lambda p, _: lib.llama_sampler_init_temp_ext(p.temperature, p.dynatemp_range, p.dynatemp_exponent),
    ),
    "infill": _Stage(lambda _: True, lambda _, v: lib.llama_sampler_init_infill(v.pointer)),
}


def active_stages(params: SamplingParams) -> list[SamplerName]:
    """The stages that change anything, in order. Temperature 0 is greedy: only the penalties can move the maximum."""
    stages = [name for name in params.samplers if name in _STAGES and _STAGES[name].active(params)]
    if params.temperature <= 0:
        return [name for name in stages if name in ("penalties", "dry")]
    return [] if params.mirostat else stages


def _selector(p: SamplingParams, vocabulary: Vocabulary) -> list[object]:
    """The end of the chain, which picks the token."""
    if p.temperature <= 0:
        return [lib.llama_sampler_init_temp(0), lib.llama_sampler_init_dist(p.seed)]
    if p.mirostat == 1:
        shape = vocabulary.size, p.seed, p.mirostat_tau, p.mirostat_eta, _MIROSTAT_SAMPLE
        return [lib.llama_sampler_init_temp(p.temperature), lib.llama_sampler_init_mirostat(*shape)]
    if p.mirostat == 2:
        mirostat = lib.llama_sampler_init_mirostat_v2(p.seed, p.mirostat_tau, p.mirostat_eta)
        return [lib.llama_sampler_init_temp(p.temperature), mirostat]
    if "adaptive_p" in p.samplers:
        return [lib.llama_sampler_init_adaptive_p(p.adaptive_target, p.adaptive_decay, p.seed)]
    return [lib.llama_sampler_init_dist(p.seed)]


class Chain:
    def __init__(self, params: SamplingParams, vocabulary: Vocabulary) -> None:
        self._pointer = lib.llama_sampler_chain_init(lib.llama_sampler_chain_params(no_perf=True))
        weakref.finalize(self, lib.llama_sampler_free, self._pointer).atexit = False
        stages = []
        for name in active_stages(params):
            if name == "infill":
                stages.append(lib.llama_sampler_init_top_k(_INFILL_CANDIDATES))
            stages.append(_STAGES[name].build(params, vocabulary))
        for stage in stages + _selector(params, vocabulary):
            lib.llama_sampler_chain_add(self._pointer, stage)
        self._array = lib.llama_token_data_array()
        self._reference = ctypes.byref(self._array)
        self._allocate(256)

    def _allocate(self, capacity: int) -> None:
        self._candidates = np.zeros(capacity, _CANDIDATE)
        self._ids, self._logits = self._candidates["id"], self._candidates["logit"]
        self._start = self._candidates.ctypes.data_as(lib.llama_token_data_p)

    def accept(self, token: int) -> None:
        lib.llama_sampler_accept(self._pointer, token)

    def choose(self, ids: NDArray[np.intp], logits: NDArray[np.float32]) -> int:
        """Pick one of the tokens `ids`, given the whole row of logits."""
        count = len(ids)
        if count > len(self._candidates):
            self._allocate(min(2 * count, len(logits)))
        self._ids[:count], self._logits[:count] = ids, logits.take(ids)
        array = self._array
        array.data, array.size, array.selected, array.sorted = self._start, count, -1, False
        lib.llama_sampler_apply(self._pointer, self._reference)
        return int(array.data[array.selected].id)

    def survivors(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The tokens that the last choice was made among, and their probabilities."""
        left = self._candidates[: self._array.size]
        return left["id"], left["p"]
