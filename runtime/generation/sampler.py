"""Choosing a token from a row of logits, looking at as little of the row as gives the same answer."""

import functools
from collections import deque
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from runtime.errors import RequestError
from runtime.llama.chain import Chain, active_stages
from runtime.llama.vocabulary import Vocabulary
from runtime.request.params import SamplingParams

Row = NDArray[np.float32]

_COLUMNS = 4096
_LOWEST = np.finfo(np.float32).min


def shortlist(logits: Row, count: int) -> NDArray[np.intp]:
    """The ids of the `count` highest logits, and of a few more. Banned tokens are left out."""
    columns = _COLUMNS if count <= _COLUMNS <= len(logits) else len(logits)
    row_starts, rest = _grid(len(logits), columns)
    peaks = np.maximum.reduce(logits[: len(logits) - len(rest)].reshape(-1, columns))
    # Each column's maximum is a different token, so the count-th of them cannot be above the count-th of all.
    rank = max(columns - count, 0)
    floor = max(np.partition(peaks, rank)[rank], _LOWEST)
    ids = np.concatenate(((row_starts + (peaks >= floor).nonzero()[0]).ravel(), rest))
    return ids.compress(logits.take(ids) >= floor)


@functools.cache
def _grid(size: int, columns: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each whole row starts, as a column, and the ids that are left over."""
    end = size - size % columns
    return np.arange(0, end, columns)[:, None], np.arange(end, size)


def shortlist_size(params: SamplingParams) -> int | None:
    """How many unpenalised tokens can survive the chain, or None if it must see them all."""
    if params.temperature <= 0:
        return 1
    first = next((name for name in active_stages(params) if name not in ("penalties", "dry")), None)
    return params.top_k if first == "top_k" else None


class Sampler:
    def __init__(
        self, params: SamplingParams, vocabulary: Vocabulary, *, seed: int, prompt: Sequence[int], n_ctx: int
    ) -> None:
        def window(last_n: int) -> int:
            return n_ctx if last_n < 0 else min(last_n, n_ctx)

        windows = {"penalties": window(params.repeat_last_n), "dry": window(params.dry_penalty_last_n)}
        params = replace(params, seed=seed, repeat_last_n=windows["penalties"], dry_penalty_last_n=windows["dry"])
        stages = active_stages(params)
        self.chain = Chain(params, vocabulary)
        self._size = shortlist_size(params)
        self._argmax = params.temperature <= 0 and not stages and not params.post_sampling_probs
        self._recent: deque[int] = deque(maxlen=max((windows.get(name, 0) for name in stages), default=0))
        self._stateful = bool(self._recent.maxlen) or "adaptive_p" in params.samplers
        self._biased, self._biases = _biases(params, vocabulary)
        for token in prompt[max(len(prompt) - (self._recent.maxlen or 0), 0) :]:
            self.accept(token)

    @property
    def slow(self) -> bool:
        """Whether a choice sorts the vocabulary, which takes milliseconds."""
        return self._size is None

    def accept(self, token: int) -> None:
        if self._stateful:
            self._recent.append(token)
            self.chain.accept(token)

    def choose(self, logits: Row) -> int:
        """The row is overwritten."""
        if len(self._biased):
            logits[self._biased] += self._biases
        if self._argmax:
            token = int(logits.argmax())
            if logits[token] >= _LOWEST:
                return token
        elif len(ids := self._candidates(logits)):
            return self.chain.choose(ids, logits)
        raise RequestError("no token can come next: logit_bias, ignore_eos and the grammar together forbid them all")

    def _candidates(self, logits: Row) -> NDArray[np.intp]:
        if self._size is None:
            return (logits >= _LOWEST).nonzero()[0]
        if not self._recent:
            return shortlist(logits, self._size)
        # Penalties move only recent tokens, up or down.
        recent = np.unique(np.array(self._recent, np.intp))
        return np.union1d(shortlist(logits, self._size + len(recent)), recent[logits[recent] >= _LOWEST])


def _biases(params: SamplingParams, vocabulary: Vocabulary) -> tuple[NDArray[np.intp], Row]:
    total: dict[int, float] = {}
    for entry in params.logit_bias:
        for token in vocabulary.tokenize(entry.token) if isinstance(entry.token, str) else [entry.token]:
            total[token] = total.get(token, 0.0) + entry.bias
    banned = [*vocabulary.suppressed_tokens, *(vocabulary.end_tokens if params.ignore_eos else ())]
    total |= dict.fromkeys(banned, -np.inf)
    # A sum that overflowed to infinity would turn a masked logit into NaN.
    return np.fromiter(total, np.intp), np.fromiter(total.values(), np.float64).clip(max=1e30).astype(np.float32)
