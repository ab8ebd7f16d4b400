"""A GPU evaluates a reply's token while the slot is still accepting it. Whatever that leads to, the text is exact."""

import itertools

import pytest

from tests.devices import paced
from tests.grammar.test_server import THINKING_TEMPLATE
from tests.support.echo import ARCHITECTURES, CHATML_TAIL, DISTANCE, cue
from tests.support.recital import engine, evaluated, letters, metric, recital, recite, together
from tests.support.server import serving
from tests.support.variants import quick_only

# A step with a draft is not overlapped, and the echo model's replies would have one at every step.
NO_DRAFTS = ("--spec-type", "none")


@pytest.fixture(scope="module", params=quick_only(ARCHITECTURES, "llama", "lfm2"))
def arch(request):
    return request.param


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_models, arch):
    folder = tmp_path_factory.mktemp("overlap")
    (template := folder / "thinking.jinja").write_text(THINKING_TEMPLATE)
    flags = ("-m", echo_models[arch], "-np", 4, "-c", 4096, "--chat-template-file", template, "--metrics")
    with paced.unpaced(folder) as device, serving(folder, *flags, *NO_DRAFTS, env=device) as server:
        yield server


def test_a_reply_that_a_stop_string_ends_can_be_continued_from_the_cache(server, arch):
    surplus = []
    for length in range(20, 24):
        prompt = letters(length, length) + "#" + letters("rest", DISTANCE - length - 1)
        reply = server.post("/completion", prompt=prompt, stop=["#"], id_slot=0)
        assert (reply["content"], reply["tokens_predicted"]) == (prompt[:length], length + 1)
        surplus.append(engine(server)["slots"][0]["held_tokens"] - DISTANCE - length)
        assert evaluated(recite(server, prompt + prompt[:length] + "#more", DISTANCE)) <= len("#more")
    # The stop string itself was being evaluated, unless the model's memory could not have gone back to before it.
    assert max(surplus) == (arch == "llama")


def test_tokens_that_a_reasoning_budget_forces_follow_the_one_that_is_being_evaluated(server):
    script = "Let me think about it, and then give you this answer."
    for budget in (6, 12):
        reply = server.post(
            "/v1/chat/completions",
            messages=[{"role": "user", "content": cue(script, CHATML_TAIL + len("<think>"))}],
            reasoning_budget_tokens=budget,
            reasoning_budget_message="!",
        )
        message = reply["choices"][0]["message"]
        assert message["reasoning_content"] == script[:budget] + "!"
        assert message["content"] == script[budget + len("!</think>") :].lstrip()


@pytest.mark.parametrize("arch", ["llama"], indirect=True)
def test_seeded_draws_and_their_probabilities_are_those_of_a_cpu(server, echo_server):
    def draws(server):
        fields = {"seed": 5, "temperature": 10, "min_p": 0, "repeat_penalty": 1.2, "n_probs": 1, "ignore_eos": True}
        reply = server.post("/completion", prompt=letters("draws", 1100), n_predict=100, **fields)
        return [(token["id"], token["top_logprobs"][0]["id"]) for token in reply["completion_probabilities"]]

    assert draws(server) == draws(echo_server)


def test_replies_that_come_go_and_outgrow_the_pool_are_exact(server):
    together(lambda n: recite(server, letters(n, DISTANCE), 1200 + 7 * n), range(5))
    assert metric(server, "slotwise_parkings_total") > 0


def test_a_reply_whose_client_leaves_has_left_the_right_cells(server):
    prompt = letters("leaves", DISTANCE)
    with server.stream("/completion", prompt=prompt, id_slot=1) as events:
        said = "".join(event["content"] for event in itertools.islice(events, 50))
    assert said == recital(prompt, 50)
    recite(server, prompt + said, DISTANCE, id_slot=1)


@pytest.mark.restarts(1)
def test_a_reply_goes_on_across_a_crash(server):
    prompt = letters("crash", DISTANCE)
    with server.stream("/completion", prompt=prompt, n_predict=2500) as events:
        first = next(events)
        server.engines()[0].kill()
        assert "".join(event["content"] for event in (first, *events)) == recital(prompt, 2500)
