"""Drafters that read the model's hidden states. The tiny ones are right only if they have the cells of the prompt."""

import itertools

import pytest
from structlog.testing import capture_logs

from runtime.errors import StartupError
from runtime.llama.planning import place
from runtime.placement.plan import HOST, TargetMachine
from tests.engine.test_speculation import STEADY, draft_counts, swapped
from tests.placement.test_devices import plan
from tests.settings.support import loaded
from tests.support import echo_drafters, showing
from tests.support.echo import DISTANCE
from tests.support.echo_drafters import DRAFTERS
from tests.support.recital import evaluated, latest, letters, metric, recital, together
from tests.support.server import serving, wait_for
from tests.support.variants import quick_only

REPLY = 120
# A drafter that has its cells gets at least two tokens in three, and one that lacks them next to none.
OFTEN, BLIND = 0.55, 0.1
# It rewrites a past reply, in a way that leaves nothing for a lookup to find.
REVERSING = "{% for m in messages %}{{ m.content | reverse if m.role == 'assistant' else m.content }}{% endfor %}"
SEEDED = {"seed": 1, "temperature": 0.1}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return echo_drafters.write_pairs(tmp_path_factory.mktemp("drafters"))


@pytest.fixture(scope="module", params=quick_only(DRAFTERS, "head", "assistant", "eagle3", "dflash"))
def server(request, pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    flags = ("-c", 4096, "-np", 3, "--slot-save-path", folder, "--metrics", "--chat-template", REVERSING)
    with serving(folder, *pairs[request.param], *flags, env=STEADY) as server:
        yield server


def share_drafted(reply):
    return draft_counts([reply])[1] / reply["timings"]["predicted_n"]


def prefill(server, prompt, **fields):
    """With no reply, so that the history has nothing to draft the next one from."""
    swapped(server, prompt, 1, **fields)


def drafts_from_the_cache(server, prompt, **fields):
    reply = swapped(server, prompt + "more", REPLY, **fields)
    assert evaluated(reply) <= 1 + len("more")
    assert share_drafted(reply) > OFTEN


@pytest.mark.device
def test_it_drafts_for_several_slots_at_once(server):
    replies = together(lambda i: swapped(server, letters(f"fresh {i}", DISTANCE + 7 * i), 200), range(3))
    assert min(map(share_drafted, replies)) > OFTEN


@pytest.mark.device
def test_a_cache_hit_costs_it_nothing(server):
    prefill(server, prompt := letters("same slot", DISTANCE), id_slot=0)
    drafts_from_the_cache(server, prompt, id_slot=0)

    prefill(server, prompt := letters("fork", DISTANCE), id_slot=0)
    drafts_from_the_cache(server, prompt, id_slot=1)

    prefill(server, prompt := letters("evicted", DISTANCE), id_slot=0)
    prefill(server, letters("in its place", DISTANCE), id_slot=0)
    drafts_from_the_cache(server, prompt, id_slot=2)
    assert latest(server)["cache"]["ram"] >= DISTANCE - 1


def test_a_next_turn_gives_it_the_cells_of_a_rewritten_reply(server):
    messages = [{"role": "user", "content": letters("next turn", DISTANCE)}]
    [choice] = server.post("/v1/chat/completions", messages=messages, max_tokens=REPLY)["choices"]
    wait_for(lambda: metric(server, "slotwise_next_turns_total"), "the next turn")
    # This is so long that the model recites the rewritten reply next.
    question = {"role": "user", "content": letters("question", DISTANCE - REPLY)}
    reply = server.post("/v1/chat/completions", messages=[*messages, choice["message"], question], max_tokens=REPLY)
    assert reply["choices"][0]["message"]["content"] == choice["message"]["content"][::-1].swapcase()
    assert evaluated(reply) <= len(question["content"]) + 2
    assert share_drafted(reply) > OFTEN


def test_a_saved_slot_has_its_cells(server):
    prefill(server, prompt := letters("saved", DISTANCE), id_slot=0)
    server.post("/slots/0?action=save", filename="chat")
    server.post("/slots/0?action=erase")
    server.post("/slots/1?action=restore", filename="chat")
    drafts_from_the_cache(server, prompt, id_slot=1)


def test_a_seeded_reply_gets_the_same_drafts_whatever_came_before(server):
    prompt = letters("seeded", DISTANCE)
    cold, warm = (swapped(server, prompt, REPLY, **SEEDED) for _ in range(2))
    assert evaluated(warm) == 1
    assert draft_counts([cold]) == draft_counts([warm])
    assert share_drafted(cold) > OFTEN


@pytest.mark.parametrize(
    "name", ["dspark", *(pytest.param(name, marks=pytest.mark.slow) for name in ("head", "assistant", "eagle3"))]
)
@pytest.mark.restarts(1)
@pytest.mark.device
def test_it_stays_right_through_parking_preemption_and_a_crash(serve, pairs, name):
    server = serve(*pairs[name], "-c", 3072, "-np", 2, "--metrics", env=STEADY | {"DECODE_SECONDS": "0.004"})
    replies = together(lambda i: swapped(server, letters(f"parked {i}", DISTANCE), 900), range(2))
    parkings = metric(server, "slotwise_parkings_total")
    assert parkings > 0
    assert min(map(share_drafted, replies)) > OFTEN

    def interrupted(prompt, interruption):
        with server.stream("/completion", prompt=prompt, n_predict=1000, service_tier="flex") as stream:
            events = list(itertools.islice(stream, 3))
            interruption()
            events += stream
        assert "".join(event["content"] for event in events) == recital(prompt, 1000).swapcase()
        return events[-1]

    # Its prompt needs the cells that the reply holds.
    preempted = interrupted(letters("preempted", DISTANCE), lambda: prefill(server, letters("urgent", 2500)))
    assert metric(server, "slotwise_preemptions_total") + metric(server, "slotwise_parkings_total") > parkings
    assert share_drafted(preempted) > OFTEN
    engine = server.engines()[0]
    assert share_drafted(interrupted(letters("replayed", DISTANCE), engine.kill)) > OFTEN / 2


def test_its_cells_are_on_the_disk_and_a_saved_slot_loads_with_or_without_them(tmp_path, pairs):
    model, common = pairs["dflash"][:2], ("-c", 4096, "-np", 1, "--slot-save-path", tmp_path)
    on_disk, saved = letters("disk", DISTANCE), letters("saved", DISTANCE)
    with serving(tmp_path, *pairs["dflash"], *common, env=STEADY) as server:
        prefill(server, on_disk)
        prefill(server, saved, cache_salt="saved")
        server.post("/slots/0?action=save", filename="with")
    with serving(tmp_path, *pairs["dflash"], *common, env=STEADY) as server:
        drafts_from_the_cache(server, on_disk)
        assert latest(server)["cache"]["disk"] >= DISTANCE - 1
    for flags in (model, pairs["eagle3"]):
        with serving(tmp_path, *flags, *common, env=STEADY) as server:
            # What another drafter has cached is of no use to this one.
            assert evaluated(swapped(server, on_disk, 1)) == DISTANCE
            server.post("/slots/0?action=restore", filename="with")
            reply = swapped(server, saved + "more", REPLY, cache_salt="saved")
            assert evaluated(reply) == len("more")
            assert share_drafted(reply) < BLIND


@pytest.mark.parametrize("name", ["assistant", "dflash2"])
@pytest.mark.device
def test_it_drafts_in_a_split_pool_and_with_sampling_on_the_device(serve, pairs, name):
    server = serve(*pairs[name], "-c", 4096, "-np", 2, "-no-kvu", "--backend-sampling", env=STEADY)
    prefill(server, prompt := letters("split", DISTANCE), id_slot=0)
    replies = together(lambda slot: swapped(server, prompt + "ab"[slot], 200, id_slot=slot), range(2))
    assert max(map(evaluated, replies)) <= 2
    assert min(map(share_drafted, replies)) > OFTEN / 2


def test_it_reads_across_a_picture(serve, pairs, tmp_path):
    [_, _, *projector] = showing.write_pair(tmp_path, "llama")
    server = serve(*pairs["dflash"], *projector, "-c", 4096, env=STEADY)
    parts = [letters("before", 700), showing.picture("llama", 1), letters("after", 300)]
    assert share_drafted(server.post("/completion", prompt=showing.native(parts), n_predict=REPLY)) > OFTEN


def placed(*flags):
    settings = loaded(" ".join(map(str, ("-t 1 -c 4096 -np 2", *flags)))).settings.model
    return place(flags[1], settings, TargetMachine(1 << 32))


@pytest.mark.parametrize("name", DRAFTERS)
def test_its_kind_is_read_from_the_file_and_fitting_counts_it(pairs, name):
    plan, settings = placed(*pairs[name])
    named = placed(*pairs[name], "--spec-type", DRAFTERS[name][2])
    assert (named.plan.usages, named.settings) == (plan.usages, settings)
    alone, both = placed(*pairs[name][:2]).plan.usage(HOST), plan.usage(HOST)
    assert both.weights > alone.weights
    # Gemma 4's head reads the model's own pool.
    assert both.pool == alone.pool if name == "assistant" else both.pool > alone.pool


@pytest.mark.parametrize(
    ("model", "drafter", "flags", "cause"),
    [
        ("eagle3", "dflash", "--spec-type draft-eagle3", "dflash.gguf is a drafter of the DFlash family"),
        ("eagle3", "eagle3", "--spec-type draft-mtp", "eagle3.gguf is an EAGLE-3 drafter"),
        ("eagle3", "assistant", "", "is the head of another model: a gemma4"),
        ("assistant", "head", "", "is the head of another model: a qwen35"),
        ("eagle3", "windowed", "", r"reads the layers \[1, 0\], and this one has 1"),
        ("eagle3", "dflash", "--embeddings", "cannot be combined with --embeddings"),
    ],
)
def test_a_drafter_that_does_not_fit_is_refused(pairs, model, drafter, flags, cause):
    with pytest.raises(StartupError, match=cause):
        placed(*pairs[model][:2], *pairs[drafter][2:], flags)


@pytest.mark.parametrize("kind", ["draft-simple", "draft-eagle3", "draft-dflash", "draft-dspark"])
def test_a_kind_of_drafter_without_its_file_starts_as_in_llama_server_and_says_so(pairs, kind):
    with capture_logs() as logs:
        settings = placed(*pairs["eagle3"][:2], "--spec-type", f"ngram-mod,{kind}").settings
    assert (settings.spec_type, settings.guesses) == ("ngram", False)
    [warning] = (line["event"] for line in logs if line["log_level"] == "warning")
    assert warning.startswith(f"--spec-type {kind} needs a drafter's file")


def test_a_plan_names_its_drafter(pairs):
    assert plan(*pairs["eagle3"], "--spec-type", "draft-simple")["drafter"] == "eagle3.gguf, an EAGLE-3 drafter"


def test_a_model_whose_layers_cannot_be_read_and_a_drafter_alone_are_refused(pairs, echo_models):
    with pytest.raises(StartupError, match="which libllama does not give for a gemma3 model"):
        placed("-m", echo_models["gemma3"], *pairs["dflash"][2:])
    for name in ("dflash", "head"):
        with pytest.raises(StartupError, match="cannot be served alone; give it to --model-draft"):
            placed("-m", pairs[name][3])
