"""However a sequence came by its cells, they give the probabilities of an evaluation from scratch."""

import random

import pytest

from tests.devices import rpc
from tests.support.recital import latest, metric
from tests.support.server import PATIENCE

pytestmark = pytest.mark.slow

VOCABULARY = 128
# Two steps of a 32-bit log-probability. Wrong cells move those of metis16 by no more, so only its counts are checked.
ROUNDING = 1e-6
# Their pool is split, has no cells, or uses those that have left the window again.
NEVER_FULL = ("deepseek4-moe", "deepseek41-moe", "minimax-m3-moe", "mamba-dense", "mamba2-dense", "moshi-dense")


def tokens(seed, count):
    return random.Random(seed).choices(range(VOCABULARY), k=count)


def complete(server, prompt, count=12, **fields):
    fields = {"n_probs": 1, "ignore_eos": True, "seed": 1, "temperature": 1} | fields
    return server.post("/completion", prompt=prompt, n_predict=count, **fields)


def said(reply):
    return [token["id"] for token in reply["completion_probabilities"]]


def scored(server, prompt, reply):
    """The log-probability of each token of `reply`, from one evaluation of everything."""
    answer = server.post("/v1/completions", prompt=prompt + said(reply), max_tokens=0, echo=True, logprobs=0)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return answer["choices"][0]["logprobs"]["token_logprobs"][len(prompt) :]


def distance(these, those):
    return max(abs(this - that) for this, that in zip(these, those, strict=True))


def errors(server, replies):
    """How far each reply is from an uncached one, as a share of what wrong cells would do to such a reply."""
    expected = {name: scored(server, *pair) for name, pair in replies.items()}
    prompt, reply = replies["start"]
    wrong = distance(scored(server, tokens("wrong", len(prompt) - 2) + prompt[-2:], reply), expected["start"])
    distances = {
        name: distance([token["logprob"] for token in reply["completion_probabilities"]], expected[name])
        for name, (_, reply) in replies.items()
    }
    return {name: found / wrong for name, found in distances.items() if found > ROUNDING}


def test_fork_rewind_save_restore_and_park(serve, tmp_path, model):
    server = serve("-m", model, "-np", 3, "-c", 256, "-ub", 32, "--slot-save-path", tmp_path, "--metrics")
    replies = {}

    def step(name, prompt, tier, cached, **fields):
        replies[name] = prompt, complete(server, prompt, **fields)
        assert latest(server)["cache"][tier] == cached, name
        return prompt + said(replies[name][1])

    trunk = tokens("trunk", 69)
    step("start", [*trunk, 1], "own", 0, id_slot=0)
    forked = step("fork", [*trunk, 2, 3], "shared", 69, id_slot=1)
    # Without a temperature a reply soon repeats itself, so drafts are made and taken back.
    step("rewind", [*trunk, 4, 5], "own", 69, id_slot=0, temperature=0, count=24)
    server.post("/slots/1?action=save", filename="saved")
    for slot in (0, 1):
        server.post(f"/slots/{slot}?action=erase")
    server.post("/slots/2?action=restore", filename="saved")
    step("restore", forked, "own", len(forked) - 1, id_slot=2)
    complete(server, tokens("displaces", 40), 1, id_slot=2)
    step("from RAM", forked, "ram", len(forked) - 1, id_slot=2)

    prompts = [tokens(number, 100) for number in range(2)]
    replies |= zip(("oldest", "parked"), zip(prompts, complete(server, prompts, 36), strict=True), strict=True)
    parkings = metric(server, "slotwise_parkings_total")
    assert {name: error for name, error in errors(server, replies).items() if not error < 0.02} == {}
    assert "DENSE attention" not in server.log()
    assert bool(parkings) == (model.stem not in NEVER_FULL)


def test_a_fitted_pool_stays_within_the_devices_memory(serve, tmp_path, model):
    """Stretched, every model could use far more than the worker has."""
    with rpc.Worker(tmp_path, memory=model.stat().st_size + (64 << 20)) as worker:
        placed = ("--rpc", worker.address, "-ngl", "all", "--fit-target", 1, "--fit-ctx", 256)
        server = serve("-m", model, *placed, "--rope-scale", 4096, "-ub", 128, env=rpc.environment())
        assert len(complete(server, [tokens(number, 34) for number in range(2)], 2)) == 2
        assert "trying a smaller placement" not in server.log()


def test_a_diffusion_model_is_refused(serve, diffusion_model):
    server = serve("-m", diffusion_model, wait=False)
    assert server.process.wait(PATIENCE) == 1
    assert "diffusion and encoder-decoder models are not supported" in server.log()
