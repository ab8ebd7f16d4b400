import random
from array import array
from pathlib import Path

import numpy as np
import pytest

from runtime.generation.generation import Generation
from runtime.generation.sampler import Sampler
from runtime.grammar.compiler import Compiler
from runtime.grammar.tokens import TokenTable
from runtime.llama.vocabulary import Vocabulary
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams
from runtime.speculation.drafting import NgramDrafter
from tests.support.echo import ARCHITECTURES, DISTANCE
from tests.support.jobs import LocalChannel, make_job
from tests.support.recital import letters, recite, together

STEADY = {"PYTHONPATH": str(Path(__file__).with_name("steady_clock"))}


def stuttering(seed):
    """Long repeats that end without warning, so that drafts are often right and often cut short."""
    rng, phrase = random.Random(seed), letters(seed, 60)
    return "".join(phrase[: rng.randint(10, 60)] + letters(rng.random(), 2) for _ in range(60))[:DISTANCE]


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.device
def test_wrong_drafts_leave_no_trace(serve, echo_models, arch):
    server = serve("-m", echo_models[arch], "-c", 16384, env=STEADY)
    # The second thousand tokens are read from the cells that the first were rolled back in.
    replies = [recite(server, stuttering(9), 2100), *together(lambda i: recite(server, stuttering(i), 2100), range(3))]
    drafted, accepted = (sum(r["timings"].get(name, 0) for r in replies) for name in ("draft_n", "draft_n_accepted"))
    if arch == "lfm2":
        assert drafted == 0
    else:
        assert drafted > accepted > 0


@pytest.mark.device
def test_a_stop_string_inside_a_draft_ends_the_reply_there(serve, echo_model):
    phrase = letters("phrase", 200)
    prompt = (phrase + phrase[:150] + "!" + phrase).ljust(DISTANCE, "_")
    server = serve("-m", echo_model, "-c", 8192, env=STEADY)
    reply = server.post("/completion", prompt=phrase + prompt, stop=[phrase[140:150] + "!"])
    assert reply["content"] == phrase + phrase[:140]
    assert reply["timings"]["draft_n_accepted"] > 0


@pytest.mark.device
def test_a_draft_model_drafts_through_the_same_path(serve, echo_models):
    server = serve("-m", echo_models["gemma3"], "--model-draft", echo_models["llama"], "-c", 8192, env=STEADY)
    timings = recite(server, letters("model", 1100), 1200)["timings"]
    assert timings["draft_n"] == timings["draft_n_accepted"] > 0


def test_drafts_do_not_change_what_is_sampled(echo_model):
    """With one seed, any drafts give the very same tokens, so they give the same distribution."""
    vocabulary = Vocabulary.load(echo_model)
    chain = np.full((vocabulary.size, vocabulary.size), -np.inf, np.float32)
    chain[:, 97:100] = np.random.default_rng(0).standard_normal((vocabulary.size, 3))

    def generate(seed, draft_length):
        job = make_job([97], SamplingParams(n_predict=200), seed=seed)
        generation = Generation(job, vocabulary, Sampler(job, vocabulary, 999), None, n_ctx=999, shifts=False)
        guesses = random.Random(seed)
        while not generation.ending:
            draft = guesses.choices(range(97, 100), k=draft_length)
            generation.advance(chain[[generation.tokens[-1], *draft]], draft)
        return generation.tokens, generation.usage().drafts_accepted

    for seed in range(10):
        tokens, accepted = generate(seed, 4)
        assert accepted > 20
        assert tokens == generate(seed, 0)[0]


@pytest.mark.parametrize("delay", [1, 3])
def test_a_grammar_whose_answers_come_late_gives_the_same_reply(echo_model, delay):
    vocabulary = Vocabulary.load(echo_model)
    compiler = Compiler(TokenTable(vocabulary), 10_000)
    params = SamplingParams(grammar='root ::= ([abc]{3} "-then-"){9} "."')
    job = make_job([97], params, grammar=compiler.compile(params, OutputSpec(), ""))
    chain = np.random.default_rng(0).standard_normal((vocabulary.size, vocabulary.size), np.float32)

    def generate(delay, draft_length):
        sampler, guesses, held = Sampler(job, vocabulary, 999), random.Random(0), 0
        generation = Generation(job, vocabulary, sampler, LocalChannel(compiler, delay), n_ctx=999, shifts=False)
        while not generation.ending:
            if generation.settle() and not generation.ending:
                assert held < len(generation.tokens), "a token must be left to give the next logits"
                draft = guesses.choices(b"abc-", k=draft_length)
                held = len(generation.tokens)
                held += generation.advance(chain[[generation.tokens[-1], *draft]], draft)
        return generation.events

    assert generate(delay, 4) == generate(0, 0)
    assert len(generate(0, 0)) == 9 * 9 + 1


def test_the_drafter_learns_when_to_give_up():
    def drafted(text):
        drafter, tokens, lengths = NgramDrafter(), array("i"), []
        for token in text:
            tokens.append(token)
            lengths.append(len(drafter.propose(tokens, 16, 0.01).tokens))
        return sum(lengths[-200:]) / 200

    rng = random.Random(0)
    assert drafted(rng.choices(range(12), k=600)) < 0.2
    assert drafted(rng.choices(range(999), k=300) * 2) == 16


def test_one_seed_gives_one_text_whatever_is_cached(smol_server):
    ask = {"prompt": "Once upon a time, " * 20, "seed": 11, "n_predict": 24, "temperature": 1.5, "ignore_eos": True}
    cold, warm = (smol_server.post("/completion", **ask, cache_salt="seeded") for _ in range(2))
    assert warm["timings"]["prompt_n"] == 1
    assert cold["content"] == warm["content"] != smol_server.post("/completion", **ask | {"seed": 12})["content"]
