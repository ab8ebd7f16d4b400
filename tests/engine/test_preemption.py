"""A reply that gives way to a newcomer goes on exactly where it was."""

import contextlib
import itertools

import pytest

from tests.support.echo import ARCHITECTURES, DISTANCE
from tests.support.recital import letters, metric, recital, recite

# With drafts, a stream that waits to be read would fill its socket, and be cut off.
FLAGS = ("--spec-type", "none", "--metrics")


@contextlib.contextmanager
def endless_replies(server, prompts, **fields):
    """Begin the replies. On leaving, the list has their texts, until well after the block's end."""
    texts, fields = [], {"user": "heavy", "temperature": 0} | fields
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(server.stream("/completion", prompt=prompt, **fields)) for prompt in prompts]
        begun = ["".join(event["content"] for event in itertools.islice(stream, 300)) for stream in streams]
        yield texts
        running = [request for state in ("running", "queued") for request in server.get("/requests")[state]]
        assert len(running) == len(prompts)
        length = max(request["generated_tokens"] for request in running) + DISTANCE
        for text, stream in zip(begun, streams, strict=True):
            texts.append(text + "".join(event["content"] for event in itertools.islice(stream, length - 300)))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_newcomer_gets_a_slot_and_the_reply_that_gave_way_is_exact(serve, echo_models, arch):
    server = serve("-m", echo_models[arch], "-np", 2, "-c", 65536, *FLAGS)
    prompts = [letters(seed, 1100) for seed in range(2)]
    with endless_replies(server, prompts) as texts:
        recite(server, letters("light", 1100), user="light")
        recite(server, letters("urgent", 1100), user="heavy", priority=-1)
    assert texts == [recital(prompt, len(texts[0])) for prompt in prompts]
    assert metric(server, "slotwise_preemptions_total") >= 2


def test_a_seeded_reply_under_a_grammar_is_the_same_as_if_alone_even_with_no_cache(serve, echo_model):
    server = serve("-m", echo_model, "-np", 1, "-c", 65536, "--cache-ram", 0, "--cache-disk", 0, *FLAGS)
    fields = {"seed": 5, "temperature": 10, "min_p": 0, "grammar": 'root ::= ([a-z] [A-Z])+ "!"'}
    fields |= {"logit_bias": [[ord("!"), False]], "service_tier": "flex"}
    with endless_replies(server, [prompt := letters(0, 1100)], **fields) as texts:
        recite(server, letters("light", 1100), user="heavy")
    assert [server.post("/completion", prompt=prompt, n_predict=len(texts[0]), **fields)["content"]] == texts


def test_a_newcomer_gets_cells_that_long_replies_hold(serve, echo_model):
    server = serve("-m", echo_model, "-np", 4, "-c", 16384, *FLAGS)
    with endless_replies(server, [prompt := letters(0, 8500)]) as texts:
        recite(server, letters("light", 8000), user="light")
    assert texts == [recital(prompt, len(texts[0]))]
