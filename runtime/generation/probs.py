"""The probabilities that `n_probs` asks for."""

import numpy as np
from numpy.typing import NDArray

from runtime.generation.sampler import Row, shortlist
from runtime.request.events import Candidate, TokenProbs
from runtime.request.pieces import Pieces


def model_probs(token: int, logits: Row, count: int, pieces: Pieces) -> TokenProbs:
    """What the model itself thought, before any bias, grammar or sampler."""
    logprobs = logits - logits.max()
    logprobs -= np.log(np.exp(logprobs).sum())
    ids = shortlist(logprobs, max(count, 1))
    return TokenProbs(_candidate(token, logprobs[token], pieces), _top(ids, logprobs[ids], count, pieces))


def sampler_probs(token: int, ids: NDArray[np.int32], chances: Row, count: int, pieces: Pieces) -> TokenProbs:
    """What the token was finally drawn from."""
    possible = chances > 0
    chosen = _candidate(token, chances[ids == token].sum(), pieces)
    return TokenProbs(chosen, _top(ids[possible], chances[possible], count, pieces))


def _top(ids: NDArray[np.integer], values: Row, count: int, pieces: Pieces) -> list[Candidate]:
    return [_candidate(int(ids[i]), values[i], pieces) for i in np.argsort(-values, kind="stable")[:count]]


def _candidate(token: int, value: np.float32, pieces: Pieces) -> Candidate:
    return Candidate(token, b"" if token in pieces.end_tokens else pieces.piece(token), float(value))
