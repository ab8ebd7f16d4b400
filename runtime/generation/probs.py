"""The probabilities that `n_probs` asks for."""

import numpy as np
from numpy.typing import NDArray

from runtime.generation.sampler import Row, shortlist
from runtime.llama.vocabulary import Vocabulary
from runtime.request.events import Candidate, TokenProbs


def log_softmax(logits: Row) -> Row:
    shifted: Row = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def model_probs(token: int, logprobs: Row, count: int, vocabulary: Vocabulary) -> TokenProbs:
    """What the model itself thought, before any bias, grammar or sampler."""
    ids = shortlist(logprobs, count)
    return TokenProbs(_candidate(token, logprobs[token], vocabulary), _top(ids, logprobs[ids], count, vocabulary))


def sampler_probs(token: int, ids: NDArray[np.int32], chances: Row, count: int, vocabulary: Vocabulary) -> TokenProbs:
    """What the token was finally drawn from."""
    possible = chances > 0
    chosen = _candidate(token, chances[ids == token].sum(), vocabulary)
    return TokenProbs(chosen, _top(ids[possible], chances[possible], count, vocabulary))


def _top(ids: NDArray[np.integer], values: Row, count: int, vocabulary: Vocabulary) -> list[Candidate]:
    return [_candidate(int(ids[i]), values[i], vocabulary) for i in np.argsort(-values, kind="stable")[:count]]


def _candidate(token: int, value: np.float32, vocabulary: Vocabulary) -> Candidate:
    return Candidate(token, b"" if token in vocabulary.end_tokens else vocabulary.piece(token), float(value))
