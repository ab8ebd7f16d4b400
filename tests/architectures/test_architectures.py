"""Whatever way a sequence's cells came by, they give the probabilities of an evaluation from scratch."""

import random

import pytest

from tests.architectures.models import tiny_models
from tests.support.recital import latest, metric

pytestmark = pytest.mark.slow

VOCABULARY = 128
TRUNK = 70


def tokens(seed, count):
    return random.Random(seed).choices(range(VOCABULARY), k=count)


def complete(server, prompt, count=12, **fields):
    fields = {"n_probs": 1, "ignore_eos": True, "seed": 1, "temperature": 1} | fields
    return server.post("/completion", prompt=prompt, n_predict=count, **fields)


def scored(server, prompt, reply):
    """The log-probability of each token of `reply`. A prompt that is scored reuses nothing."""
    answer = server.post("/v1/completions", prompt=prompt + reply, max_tokens=0, echo=True, logprobs=0)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return answer["choices"][0]["logprobs"]["token_logprobs"][len(prompt) :]


def distance(these, those):
    return max(abs(this - that) for this, that in zip(these, those, strict=True))


def errors(server, prompt, reply):
    said, logprobs = zip(*((token["id"], token["logprob"]) for token in reply["completion_probabilities"]), strict=True)
    expected = scored(server, prompt, list(said))
    wrong = scored(server, tokens("wrong", len(prompt) - 2) + prompt[-2:], list(said))
    return distance(logprobs, expected), distance(wrong, expected)


@pytest.mark.parametrize("name", tiny_models())
def test_architecture(serve, tmp_path, name):
    server = serve("-m", tiny_models()[name], "-np", 3, "-c", 256, "-ub", 32, "--slot-save-path", tmp_path, "--metrics")
    trunk = tokens("trunk", TRUNK)
    replies, cached = {}, {}

    def step(what, prompt, **fields):
        replies[what] = prompt, complete(server, prompt, **fields)
        cached[what] = {k: v for k, v in latest(server)["cache"].items() if v and k in "own shared ram disk"}

    step("start", trunk, id_slot=0)
    step("fork", trunk[:-1] + tokens("fork", 2), id_slot=1)
    step("rewind", trunk[:-1] + tokens("rewind", 2), id_slot=0, temperature=0)
    server.post("/slots/1?action=save", filename="saved")
    for slot in range(3):
        server.post(f"/slots/{slot}?action=erase")
    server.post("/slots/2?action=restore", filename="saved")
    prompt, reply = replies["fork"]
    step("restore", prompt + [token["id"] for token in reply["completion_probabilities"]], id_slot=2)
    complete(server, tokens("other", 40), 1, id_slot=2)
    step("ram", replies["restore"][0], id_slot=2)
    prompts = [tokens(i, 60) for i in range(2)]
    for i, reply in enumerate(complete(server, prompts, 90)):
        replies[f"park{i}"] = prompts[i], reply
    out = {what: errors(server, *pair) for what, pair in replies.items()}
    with open("/tmp/devprof/archs.txt", "a") as f:
        print(
            name,
            cached,
            metric(server, "slotwise_parkings_total"),
            *(f"{k} {a:.0e}/{b:.0e}" for k, (a, b) in out.items()),
            file=f,
        )
