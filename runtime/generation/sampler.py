"""Choosing a token from a row of logits, looking at as little of the row as gives the same answer."""

import functools
from collections import Counter, deque

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from runtime.errors import Fault, RequestError
from runtime.llama.chain import Chain, active_stages
from runtime.llama.vocabulary import Vocabulary
from runtime.request.job import Job
from runtime.request.params import RANDOM_SEED, SamplingParams

Row = NDArray[np.float32]

_COLUMNS, _GROUPS = 4096, 256
_QUICK_WINDOW = 2048
_FEW_BIASES = 64
_LOWEST = float(np.finfo(np.float32).min)


def shortlist(logits: Row, count: int) -> NDArray[np.intp]:
    """The ids of the `count` highest logits, and of a few more. Banned tokens are left out."""
    if not count <= _COLUMNS <= len(logits):
        return (logits >= _nth_highest(logits.copy(), count)).nonzero()[0]
    row_starts, rest = _grid(len(logits), _COLUMNS)
    peaks = np.maximum.reduce(logits[: len(logits) - len(rest)].reshape(-1, _COLUMNS))
    # Each column's maximum is a different token, so the count-th of them cannot be above the count-th of all.
    # The same holds for groups of columns, and ranking fewer values is much quicker where many are equal.
    floor = _nth_highest(np.maximum.reduce(peaks.reshape(-1, _GROUPS)) if 4 * count <= _GROUPS else peaks.copy(), count)
    ids = np.concatenate(((row_starts + (peaks >= floor).nonzero()[0]).ravel(), rest))
    return ids.compress(logits.take(ids) >= floor)


def _nth_highest(values: Row, count: int) -> float:
    """Return the `count`-th highest value, but never minus infinity, which marks a ban. Reorders `values`."""
    values.partition(rank := max(len(values) - count, 0))
    return max(values.item(rank), _LOWEST)


@functools.cache
def _grid(size: int, columns: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Lay `size` ids out in rows. Return each full row's first id, as a column vector, and the ids left over."""
    end = size - size % columns
    return np.arange(0, end, columns)[:, None], np.arange(end, size)


def only(token: int, logits: Row) -> Row:
    """A row like `logits`, in which no other token is possible."""
    row = np.full_like(logits, -np.inf)
    row[token] = 0
    return row


def slow_to_build(params: SamplingParams) -> bool:
    """Whether to build this sampler in another thread.

    DRY scans the vocabulary for each of its breakers, and a long penalty window takes in the prompt token by token.
    """
    return params.dry_multiplier > 0 or not 0 <= params.repeat_last_n <= _QUICK_WINDOW


def shortlist_size(params: SamplingParams) -> int | None:
    """Return how many of the highest logits the sampler chain can choose from, penalties aside. None means all."""
    if params.temperature <= 0:
        return 1
    first = next((name for name in active_stages(params) if name not in ("penalties", "dry")), None)
    return params.top_k if first == "top_k" else None


class Sampler:
    def __init__(self, job: Job, vocabulary: Vocabulary, n_ctx: int) -> None:
        # A replay must not draw the same random numbers again. libllama reads RANDOM_SEED as "no seed".
        params, prompt, seed = job.params, job.tokens, (job.seed + len(job.replay)) % RANDOM_SEED

        def window(last_n: int) -> int:
            return n_ctx if last_n < 0 else min(last_n, n_ctx)

        windows = {"penalties": window(params.repeat_last_n), "dry": window(params.dry_penalty_last_n)}
        params = replace(params, seed=seed, repeat_last_n=windows["penalties"], dry_penalty_last_n=windows["dry"])
        stages = active_stages(params)
        self.chain = Chain(params, vocabulary)
        self._size = shortlist_size(params)
        self._argmax = params.temperature <= 0 and not stages and not params.post_sampling_probs
        self._recent: deque[int] = deque(maxlen=max((windows.get(name, 0) for name in stages), default=0))
        self._counts: Counter[int] = Counter()
        self._stateful = bool(self._recent.maxlen) or "adaptive_p" in params.samplers
        self._biased = np.frombuffer(job.biases.tokens, np.int32).astype(np.intp)
        self._biases = np.frombuffer(job.biases.shifts, np.float32)
        only_lowers = not self.slow and len(self._biased) <= _FEW_BIASES and (self._biases <= 0).all()
        self._lowered = frozenset(self._biased.tolist() if only_lowers else ())
        for token in prompt[max(len(prompt) - (self._recent.maxlen or 0), 0) :]:
            if token >= 0:
                self.accept(token)

    @property
    def slow(self) -> bool:
        """Whether a choice sorts the vocabulary, which takes milliseconds."""
        return self._size is None

    def decides_within(self, count: int) -> bool:
        """Whether the `count` highest logits are all that a choice depends on."""
        if self._size is None or self._recent.maxlen or len(self._biased) != len(self._lowered):
            return False
        return self._size + len(self._lowered) <= count

    def accept(self, token: int) -> None:
        if self._stateful:
            self.chain.accept(token)
        if self._recent.maxlen:
            self._counts[token] += 1
            if len(self._recent) == self._recent.maxlen:
                self._counts[oldest := self._recent[0]] -= 1
                if not self._counts[oldest]:
                    del self._counts[oldest]
            self._recent.append(token)

    def choose(self, logits: Row) -> int:
        if self._lowered and not self._argmax:
            # Lowering a token that is no candidate changes nothing, which spares `ignore_eos` a copy of the row.
            ids = self._candidates(logits)
            if len(ids) and self._lowered.isdisjoint(ids.tolist()):
                return self.chain.choose(ids, logits)
        if len(self._biased):
            logits = logits.copy()
            logits.put(self._biased, logits.take(self._biased) + self._biases)
        if self._argmax:
            token = int(logits.argmax())
            if logits[token] >= _LOWEST:
                return token
        elif len(ids := self._candidates(logits)):
            return self.chain.choose(ids, logits)
        if np.isnan(logits).any():
            raise RequestError("the model's output is not a number", fault=Fault.INTERNAL)
        raise RequestError("no token can come next: logit_bias, ignore_eos and the grammar together forbid them all")

    def _candidates(self, logits: Row) -> NDArray[np.intp]:
        if self._size is None:
            return (logits >= _LOWEST).nonzero()[0]
        if not self._recent:
            return shortlist(logits, self._size)
        # Penalties move only recent tokens, up or down.
        recent = np.fromiter(self._counts, np.intp)
        return np.union1d(shortlist(logits, self._size + len(recent)), recent[logits[recent] >= _LOWEST])
