"""How many tokens are evaluated, on each kind of memory."""

import pytest

from tests.support.echo import ARCHITECTURES, DISTANCE, cue
from tests.support.recital import engine, evaluated, latest, letters, metric, recital, recite, together
from tests.support.server import serving
from tests.support.variants import quick_only

pytestmark = pytest.mark.device

USER_FRAME = 8  # the tokens that ChatML adds to a user message


@pytest.fixture(scope="module", params=ARCHITECTURES)
def server(request, tmp_path_factory, echo_models):
    flags = ["-m", echo_models[request.param], "-np", 8, "-c", 32768, "--metrics"]
    with serving(tmp_path_factory.mktemp("reuse"), *flags) as server:
        yield server


@pytest.fixture
def keeps_idle_cells(device):
    """On Vulkan an idle sequence leaves the pool while another one runs, so it shares nothing afterwards."""
    return device != "vulkan"


def message(role, content):
    return {"role": role, "content": content}


def chat(server, messages, says, **fields):
    reply = server.post("/v1/chat/completions", messages=messages, **fields)
    assert {choice["message"]["content"] for choice in reply["choices"]} == {says}
    return reply["usage"]["prompt_tokens"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_requests_that_arrive_together_evaluate_their_prefix_once(server, keeps_idle_cells):
    system = message("system", letters("together", 5000))
    counts = together(lambda i: chat(server, [system, message("user", cue(f"{i} ok"))], f"{i} ok"), range(8))
    ideal = 5000 + sum(prompt - 5000 for prompt, _ in counts)
    assert sum(prompt - cached for prompt, cached in counts) <= ideal
    if keeps_idle_cells:
        assert all(slot["shared_tokens"] >= 5000 for slot in server.get("/slots"))


def test_six_conversations_on_two_slots_evaluate_each_token_once(server):
    histories = [[message("system", letters(f"six {i}", 500))] for i in range(6)]
    total = 0
    for turn in range(3):
        for i, history in enumerate(histories):
            history.append(message("user", cue(f"reply {i} {turn}")))
            prompt, cached = chat(server, history, f"reply {i} {turn}", id_slot=i % 2)
            total += prompt - cached
            history.append(message("assistant", f"reply {i} {turn}"))
    assert total <= 6 * prompt
    assert latest(server)["cache"]["ram"] > 2500


def test_choices_evaluate_their_prompt_once(server):
    chat(server, [message("user", letters("choices", 900) + cue("same"))], "same", n=4)
    choices = sorted(server.get("/requests")["recent"], key=lambda request: request["job"])[-4:]
    assert sorted(choice["evaluated_tokens"] for choice in choices)[:3] == [1, 1, 1]


def test_an_edited_last_message_costs_only_that_message(server):
    history = [message("system", letters("edit", 2000)), message("user", "Hello"), message("assistant", "Hi")]
    chat(server, [*history, message("user", cue("first"))], "first")
    prompt, cached = chat(server, [*history, message("user", cue("second"))], "second")
    assert prompt - cached <= DISTANCE + USER_FRAME
    report = latest(server)["cache"]
    assert (report["diverged_at"], report["diverged_message"]) == (prompt - DISTANCE, 3)


def test_a_reply_that_comes_back_shorter_costs_only_itself(server):
    """As when a template drops the reasoning of earlier turns."""
    history = [message("system", letters("drop", 2000)), message("user", cue("hmm " * 50 + "yes"))]
    first, _ = chat(server, history, "hmm " * 50 + "yes")
    _, cached = chat(server, [*history, message("assistant", "yes"), message("user", cue("more"))], "more")
    assert cached >= first - 1


def test_a_branch_leaves_the_rest_of_its_conversation_cached(server):
    trunk = letters("trunk", 1500)
    long, other = trunk + letters("long", 1500), trunk + letters("other", 1000)
    recite(server, trunk, id_slot=0)
    recite(server, long, id_slot=0)
    assert evaluated(recite(server, other, 40, id_slot=0)) <= 1001
    assert evaluated(recite(server, long, id_slot=0)) == 1


def test_a_restored_prefix_is_shared_again(server, keeps_idle_cells):
    trunk = letters("merge", 2000)
    recite(server, trunk, id_slot=0)
    recite(server, trunk + letters("branch", 1000), id_slot=1)
    recite(server, letters("displace", 1100), id_slot=1)
    recite(server, trunk + letters("branch", 1000), 40, id_slot=1)
    assert latest(server)["cache"]["ram"] >= 990
    if keeps_idle_cells:
        assert engine(server)["slots"][1]["shared_tokens"] >= 1999


def test_passers_by_do_not_push_agents_out_of_ram(serve, echo_model):
    server = serve("-m", echo_model, "-np", 1, "-c", 8192, "--cache-ram", 4, "--cache-disk", 0)
    agents = [letters(f"agent {i}", 2000) for i in range(4)]
    for added in (0, 500):
        for i, prompt in enumerate(agents):
            agents[i] = prompt + letters(added, added)
            recite(server, agents[i])
    for i in range(30):
        recite(server, letters(f"passer-by {i}", 2000))
    assert [evaluated(recite(server, prompt)) for prompt in agents] == [1] * 4


def test_a_prompt_that_returns_is_not_pushed_out_of_ram_by_the_one_whose_slot_it_takes(serve, echo_model):
    server = serve("-m", echo_model, "-np", 1, "-c", 8192, "--cache-ram", 1, "--cache-disk", 0)
    prompts = [letters(seed, 1500) for seed in range(3)]
    assert [evaluated(recite(server, prompt)) for prompt in (*prompts, prompts[0])] == [1500, 1500, 1500, 1]


def test_salts_share_nothing(server):
    prompt = letters("salt", 1200)
    assert [evaluated(recite(server, prompt, cache_salt=salt)) for salt in "aba"] == [1200, 1200, 1]


def test_cache_prompt_off_evaluates_everything(server):
    prompt = letters("off", 1200)
    assert [evaluated(recite(server, prompt, cache_prompt=cache)) for cache in (True, False, True)] == [1200, 1200, 1]


def test_n_predict_0_only_fills_the_cache(server):
    prompt = letters("fill", 1200)
    assert recite(server, prompt, 0)["tokens_predicted"] == 0
    assert evaluated(recite(server, prompt + "x")) == 1


@pytest.mark.parametrize("arch", quick_only(ARCHITECTURES, "llama", "lfm2"))
def test_replies_that_outgrow_the_pool_are_parked_and_finish(serve, echo_models, arch):
    server = serve("-m", echo_models[arch], "-np", 3, "-c", 4096, "--metrics")
    prompts = [letters(i, 1100) for i in range(3)]
    replies = server.post("/completion", prompt=prompts, n_predict=1500)
    assert [reply["content"] for reply in replies] == [recital(prompt, 1500) for prompt in prompts]
    assert 1 <= metric(server, "slotwise_parkings_total") <= 4

    whole = server.post("/completion", prompt=prompts[0])
    assert (whole["content"], whole["stop_type"]) == (recital(prompts[0], 4096 - 1100), "limit")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_context_shift_goes_on_past_the_end(serve, echo_models, arch):
    server = serve("-m", echo_models[arch], "-c", 2560, "--context-shift")
    assert recite(server, letters("shift", 2000), 3000, n_keep=100)["truncated"]


def test_a_full_size_window_is_still_not_cut_after_a_restore(serve, echo_models):
    server = serve("-m", echo_models["gemma3"], "-np", 1, "-c", 4096, "--swa-full")
    long = letters("full", 1700)
    for prompt in (long, letters("between", 1100), long[:1200]):
        recite(server, prompt, 12)


def test_prompts_that_arrive_together_evaluate_a_short_common_start_once(echo_server, device):
    if device:
        pytest.skip("on a GPU eight tokens cost less than a further call")
    prompts = [letters("start", 8) + first + letters(first, 19) for first in "0123"]
    replies = echo_server.post("/completion", prompt=prompts, n_predict=1)
    assert sum(map(evaluated, replies)) == 8 + 4 * 20
