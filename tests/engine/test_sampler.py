import itertools
import random

import numpy as np
import pytest

from runtime.errors import RequestError
from runtime.generation.sampler import Sampler, shortlist
from runtime.llama.chain import Chain
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.jobs import resolve_biases
from runtime.request.params import Bias, SamplingParams
from tests.support.jobs import make_job


@pytest.fixture(scope="module")
def vocabulary(smol_model):
    return Vocabulary.load(smol_model)


def rows(vocabulary, seed=0):
    """A few likely tokens, always the same ones, so that penalties have repeats to work on."""
    rng = np.random.default_rng(seed)
    while True:
        row = rng.standard_normal(vocabulary.size, np.float32)
        row[1000:1060] += 7
        yield row


def sampler_for(vocabulary, seed, **params):
    params = SamplingParams(**params)
    return Sampler(make_job([], params, seed=seed, biases=resolve_biases(params, vocabulary)), vocabulary, 4096)


def draw(vocabulary, count=60, seed=1, **params):
    sampler = sampler_for(vocabulary, seed, **params)
    tokens = []
    for row in itertools.islice(rows(vocabulary), count):
        tokens.append(sampler.choose(row))
        sampler.accept(tokens[-1])
    return tokens


@pytest.mark.parametrize("size", [5, 300, 4096, 5000, 150_001])
@pytest.mark.parametrize("count", [1, 40, 2000, 4500])
def test_a_shortlist_holds_the_best_tokens(size, count):
    logits = np.random.default_rng(size).standard_normal(size, np.float32)
    logits[1] = -np.inf
    best = set(np.argsort(-logits)[:count]) - {1}
    assert best <= set(shortlist(logits, count)) <= set(range(size)) - {1}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"temperature": 0},
        {"temperature": 0, "repeat_penalty": 1.5},
        {"top_k": 5, "presence_penalty": 2},
        {"top_k": 5, "frequency_penalty": -1},
        {"top_k": 3, "dry_multiplier": 5, "dry_allowed_length": 1},
        {"xtc_probability": 0.5, "typical_p": 0.8, "dynatemp_range": 0.5},
    ],
    ids=str,
)
def test_the_short_path_picks_what_the_whole_vocabulary_would(vocabulary, params):
    chain, expected = Chain(SamplingParams(seed=1, **params), vocabulary), []
    for row in itertools.islice(rows(vocabulary), 60):
        expected.append(chain.choose(np.arange(vocabulary.size), row))
        chain.accept(expected[-1])
    assert draw(vocabulary, **params) == expected


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"temperature": 2}), ({}, {"top_k": 2}), ({}, {"top_p": 0.3}), ({}, {"min_p": 0.7}),
        ({}, {"typical_p": 0.3}), ({}, {"top_n_sigma": 0.5}), ({}, {"xtc_probability": 1}),
        ({"xtc_probability": 1}, {"xtc_threshold": 0.03}), ({}, {"dynatemp_range": 0.7}),
        ({"dynatemp_range": 0.7}, {"dynatemp_exponent": 9}), ({}, {"repeat_penalty": 2}),
        ({"repeat_penalty": 2}, {"repeat_last_n": 2}), ({}, {"presence_penalty": 2}), ({}, {"frequency_penalty": 2}),
        ({"dry_allowed_length": 1}, {"dry_multiplier": 9}), ({}, {"mirostat": 1}), ({}, {"mirostat": 2}),
        ({"mirostat": 2}, {"mirostat_tau": 1}), ({"mirostat": 2}, {"mirostat_eta": 1}),
        ({"samplers": ("min_p", "adaptive_p")}, {"adaptive_target": 0.02}), ({"top_p": 0.1}, {"min_keep": 20}),
        ({"temperature": 3, "min_p": 0.3}, {"samplers": ("temperature", "min_p")}), ({}, {"seed": 2}),
        ({}, {"logit_bias": (Bias(7, 100.0),)}),
    ],
    ids=str,
)  # fmt: skip
def test_every_parameter_changes_the_draw(vocabulary, base, change):
    assert draw(vocabulary, **base) != draw(vocabulary, **base | change)


@pytest.mark.parametrize("params", [{}, {"top_k": 2}, {"repeat_penalty": 1.5}], ids=str)
@pytest.mark.parametrize("shift", [-np.inf, -1.0, 20.0])
@pytest.mark.parametrize("rank", [0, 1, 5000])
def test_a_bias_draws_what_a_shifted_row_would(vocabulary, params, shift, rank):
    token = int(np.argsort(-next(rows(vocabulary)))[rank])
    biased = sampler_for(vocabulary, 1, logit_bias=(Bias(token, shift),), **params)
    plain = sampler_for(vocabulary, 1, **params)
    for row in itertools.islice(rows(vocabulary), 30):
        shifted = row.copy()
        shifted[token] += shift
        drawn = biased.choose(row)
        assert drawn == plain.choose(shifted)
        biased.accept(drawn)
        plain.accept(drawn)


def test_temperature_0_is_greedy_whatever_else_is_set(vocabulary):
    best = [int(row.argmax()) for row in itertools.islice(rows(vocabulary), 60)]
    assert draw(vocabulary, temperature=0, xtc_probability=1, mirostat=2, dynatemp_range=1) == best


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_a_row_with_nothing_left_is_the_requests_error(vocabulary, temperature):
    sampler = sampler_for(vocabulary, 0, temperature=temperature, ignore_eos=True)
    row = np.full(vocabulary.size, -np.inf, np.float32)
    row[random.Random(0).choice(sorted(vocabulary.end_tokens))] = 0
    with pytest.raises(RequestError, match="no token can come next"):
        sampler.choose(row)


def test_the_infill_sampler_is_never_given_the_whole_vocabulary(vocabulary):
    sampler = sampler_for(vocabulary, 0, samplers=("temperature", "infill"), temperature=100)
    sampler.choose(next(rows(vocabulary)))
    assert len(sampler.chain.survivors()[0]) <= 256
