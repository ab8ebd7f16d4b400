import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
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
from tests.devices import paced
from tests.dialects import TEMPLATE
from tests.support import echo_drafters, echo_head, projector, showing
from tests.support.echo import ARCHITECTURES, DISTANCE, SPECIAL, cue
from tests.support.echo_head import RIGHT_GUESSES
from tests.support.jobs import LocalChannel, make_job
from tests.support.recital import evaluated, letters, metric, recital, recite, together
from tests.support.server import ROOT, SLOTWISE, serving, wait_for

STEADY = {"PYTHONPATH": str(Path(__file__).with_name("steady_clock"))}
SLOW = STEADY | {"DECODE_SECONDS": "0.004"}


def misleading(server, seed, count, before=""):
    """Recite a prompt with special tokens in it. Lookups draft them, and are wrong, since the model says "."."""
    rng = random.Random(seed)
    text = before + "".join(letters(rng.random(), rng.randint(30, 120)) + "." for _ in range(40))[:DISTANCE]
    reply = server.post("/completion", prompt=text.replace(".", SPECIAL[0]), n_predict=count)
    assert reply["content"] == recital(text, count)
    return reply


def draft_counts(replies):
    return tuple(sum(r["timings"].get(name, 0) for r in replies) for name in ("draft_n", "draft_n_accepted"))


@pytest.fixture(scope="module")
def models(echo_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    kinds = {"head": {}, "swapping": {"swaps_case": True}, "headless": {"swaps_case": True, "head": False}}
    for name, options in kinds.items():
        echo_head.write(folder / f"{name}.gguf", **options)
    return echo_models | {name: folder / f"{name}.gguf" for name in kinds}


def swapped(server, prompt, count, **fields):
    reply = server.post("/completion", prompt=prompt, n_predict=count, **fields)
    assert reply["content"] == recital(prompt, count).swapcase()
    return reply


@pytest.fixture(scope="module")
def headless(models, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("headless"), "-m", models["headless"], "-c", 8192, env=STEADY) as server:
        yield server


@pytest.mark.parametrize(
    ("arch", "pool"),
    [*((arch, "-kvu") for arch in (*ARCHITECTURES, "head")), ("gemma3", "-no-kvu"), ("lfm2", "-no-kvu")],
)
@pytest.mark.device
def test_wrong_drafts_leave_no_trace(serve, models, arch, pool):
    server = serve("-m", models[arch], "-c", 16384, "-np", 4, pool, env=STEADY)
    # The second thousand tokens are read from the cells that the first were rolled back in.
    replies = [misleading(server, 9, 2100), *together(lambda i: misleading(server, i, 2100), range(3))]
    drafted, accepted = draft_counts(replies)
    assert drafted - 100 > accepted > 2100


@pytest.mark.parametrize(
    ("arch", "draft_model"),
    [
        ("gemma3", None),
        ("lfm2", "gemma3"),
        *(pytest.param(arch, None, marks=pytest.mark.slow) for arch in ("lfm2", "head")),
    ],
)
@pytest.mark.restarts(1)
@pytest.mark.device
def test_drafts_stay_exact_through_sharing_parking_and_a_crash(serve, models, arch, draft_model):
    guesser = ["--model-draft", models[draft_model]] if draft_model else []
    server = serve("-m", models[arch], *guesser, "-c", 4096, "-np", 3, "--metrics", env=STEADY)
    with ThreadPoolExecutor(3) as clients:
        replies = [clients.submit(misleading, server, i, 2100, letters("shared", 300)) for i in range(3)]
        wait_for(lambda: metric(server, "slotwise_parkings_total"), "a reply to be parked")
        server.engines()[0].kill()
    drafted, accepted = draft_counts([reply.result() for reply in replies])
    assert drafted - 50 > accepted > 0
    # Each reply ends a little after a wrong draft, and the next turn goes on from a copy of its sequence.
    for count in range(61, 64):
        prompt = letters(count, 60) + "." + letters(-count * 7, DISTANCE - 61)
        said = server.post("/completion", prompt=prompt.replace(".", SPECIAL[0]), n_predict=count, id_slot=0)["content"]
        turn = server.post("/completion", prompt=prompt.replace(".", SPECIAL[0]) + said, n_predict=DISTANCE, id_slot=1)
        assert turn["content"] == recital(prompt + said, DISTANCE)
        assert evaluated(turn) == 1


@pytest.mark.device
def test_a_prediction_head_drafts_fresh_text_by_default(serve, models):
    server = serve("-m", models["swapping"], "-c", 8192, "-np", 3, env=STEADY)
    alone = swapped(server, letters("alone", DISTANCE), 600)
    for reply in (alone, *together(lambda i: swapped(server, letters(i, DISTANCE + 7 * i), 600), range(3))):
        drafted, accepted = draft_counts([reply])
        assert drafted > accepted > 0.9 * 600 * RIGHT_GUESSES / (RIGHT_GUESSES + 1)


def test_a_slot_that_drafts_between_two_that_do_not_keeps_its_own_state(serve, models):
    """Slots 2 and 3 run without slot 1 first, which puts libllama's recurrent cells out of order."""
    server = serve("-m", models["swapping"], "-c", 16384, "-np", 4, env=SLOW | {"UNDRAFTED_SEED": "1"})
    seeded = {"seed": 1, "temperature": 0.1}

    def ask(slot, count, fields=seeded):
        return swapped(server, letters(f"{slot} {count}", DISTANCE), count, id_slot=slot, **fields)

    together(lambda slot: ask(slot, 20 + 10 * slot), range(4))
    together(lambda slot: ask(slot, 30), (0, 2))
    with ThreadPoolExecutor(3) as clients:
        replies = []
        for slot, count, fields in ((1, 1000, {}), (2, 300, seeded), (3, 100, seeded)):
            replies.append(clients.submit(ask, slot, count, fields))
            wait_for(lambda: server.get("/slots")[slot]["state"] == "generating" or replies[-1].done())  # noqa: B023
    assert draft_counts([reply.result() for reply in replies])[1] > 500


def test_a_draft_model_makes_room_for_a_running_reply(serve, tmp_path):
    echo_drafters.write_model(model := tmp_path / "swapping.gguf", "llama")
    server = serve("-m", model, "--model-draft", model, "-c", 4096, "-np", 8, env=STEADY)
    for slot in range(7):
        server.post("/completion", prompt=letters(slot, 250), n_predict=200, id_slot=slot)
    assert draft_counts([swapped(server, letters("long", 2000), 200, id_slot=7)])[1] > 150


def test_guessing_goes_on_past_pictures(serve, models, tmp_path):
    """The draft model's guesses are wrong here, and the head's last job ended where the picture does."""
    pair = showing.write_pair(tmp_path, "qwen2vl")
    echo_drafters.write_model(tmp_path / "qwen2vl.gguf", "qwen2vl")
    drafting = serve(*pair, "--model-draft", models["llama"], "-c", 8192, env=STEADY)
    parts = [letters(1, 900), showing.picture("qwen2vl", 1), letters(2, 300)]
    drafted, accepted = draft_counts([drafting.post("/completion", prompt=showing.native(parts), n_predict=200)])
    assert drafted > accepted

    projector.write(str(tmp_path / "projector.gguf"), "phi4")
    headed = serve("-m", models["swapping"], "--mmproj", tmp_path / "projector.gguf", "-np", 1, env=STEADY)
    headed.post("/completion", prompt=letters(1, 64), n_predict=1)
    prompt = showing.native([showing.picture("llama", 1), letters(2, 30)])
    assert draft_counts([headed.post("/completion", prompt=prompt, n_predict=50, ignore_eos=True)])[0] > 0


def test_a_head_that_is_not_wanted_or_not_there_is_left_alone(serve, models, headless):
    unwanted = serve("-m", models["swapping"], "--spec-type", "ngram", "-c", 2048, env=STEADY)
    for server in (unwanted, headless):
        assert draft_counts([swapped(server, letters("fresh", DISTANCE), 200)])[1] < 10


def test_earlier_replies_draft_for_their_own_tenant_alone(headless):
    def accepted(filler, **fields):
        prompt = filler * 50 + letters("said before", DISTANCE)
        return draft_counts([swapped(headless, prompt, 300, **fields)])[1]

    assert accepted("a", cache_salt="ann") < 10
    assert accepted("b", cache_salt="bob") < 10
    assert accepted("c", cache_salt="ann", cache_prompt=False) < 10
    assert accepted("d", cache_salt="ann") > 250


@pytest.mark.parametrize("seeded", [False, True])
def test_a_prediction_drafts_and_is_counted(headless, seeded):
    text = letters(f"predicted {seeded}", DISTANCE)
    said = text[:300].swapcase()
    parts = [{"type": "text", "text": part} for part in (said[:100], "0123456789", said[120:], "01234")]
    asked = {"prediction": {"type": "content", "content": parts}, "max_tokens": 300, **({"seed": 1} if seeded else {})}
    reply = headless.post("/v1/completions", prompt=text, **asked)
    details = reply["usage"]["completion_tokens_details"]
    assert reply["choices"][0]["text"] == said
    assert (details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]) == (280, 15)
    assert draft_counts([reply])[1] > 230


@pytest.mark.parametrize("draft_model", [False, True])
def test_a_seeded_reply_gets_the_same_drafts_whatever_came_before(serve, models, tmp_path, draft_model):
    """On a GPU, whose steps overlap. The history has the reply when it is asked for again, and must not be read."""
    echo_drafters.write_model(model := tmp_path / "swapping.gguf", "llama")
    with paced.unpaced(tmp_path) as device:
        server = serve("-m", model, *("--model-draft", model) * draft_model, "-c", 8192, "-np", 1, env=device)
    phrase = letters("phrase", 60)
    prompt = (letters("start", 100) + phrase + letters("between", 100) + phrase).ljust(DISTANCE, "a")
    counts = []
    for before in ("", letters("other", DISTANCE), "a" * DISTANCE):
        if before:
            swapped(server, before, 100)
        counts.append(draft_counts([swapped(server, prompt, 400, seed=1, temperature=0.1)]))
    assert counts[0] == counts[1] == counts[2]
    assert counts[0][1] > (300 if draft_model else 100)


@pytest.mark.parametrize("arch", ["lfm2", "head"])
def test_a_reply_that_ends_inside_a_draft_leaves_the_next_turn_nothing_to_evaluate(serve, models, arch):
    server = serve("-m", models[arch], "-c", 16384, "-np", 1, env=STEADY)
    for length in range(80, 85):
        # Lookups draft the prompt's special token, and the model says "." there.
        text = letters(length, length) + "." + letters(f"rest {length}", DISTANCE - length - 1)
        for prompt, stop in ((text.replace(".", SPECIAL[0]), "."), ("again " + text, text[length - 9 : length - 5])):
            reply = server.post("/completion", prompt=prompt, stop=[stop])
            assert reply["timings"]["draft_n_accepted"] > 40
            turn = server.post("/completion", prompt=prompt + reply["content"] + stop, n_predict=1)
            assert evaluated(turn) == 1


def test_a_draft_that_holds_a_whole_call_leaves_a_hybrids_next_turn_nothing_to_evaluate(serve, models):
    server = serve("-m", models["lfm2"], "-c", 16384, "-np", 1, "--chat-template-file", TEMPLATE, env=STEADY)
    tools = [{"name": "f"}]
    for number in range(8):
        script = f"{letters(number, 150 + 7 * number)}\n"
        script += '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
        history = [{"role": "user", "content": cue(script)}]
        first = server.post("/v1/messages", messages=history, tools=tools, prediction=script)
        held = sum(first["usage"][key] for key in ("input_tokens", "cache_read_input_tokens", "output_tokens"))
        result = {"type": "tool_result", "tool_use_id": first["content"][-1]["id"], "content": "Done."}
        history += [{"role": "assistant", "content": first["content"]}, {"role": "user", "content": [result]}]
        second = server.post("/v1/messages", messages=history, tools=tools, max_tokens=1)
        assert second["usage"]["cache_read_input_tokens"] >= held - 1


def test_a_chat_takes_a_prediction_and_refuses_one_that_is_no_text(echo_server):
    ask = {"messages": [{"role": "user", "content": cue("Hello there")}]}
    reply = echo_server.post("/v1/chat/completions", **ask, prediction={"type": "content", "content": "Hello then"})
    details = reply["usage"]["completion_tokens_details"]
    assert (details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]) == (9, 1)
    refused = echo_server.http.post("/v1/chat/completions", json=ask | {"prediction": {"content": [7]}})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "prediction")


@pytest.mark.parametrize("model", ["headless", "llama"])
def test_asking_for_a_head_that_is_not_there_is_an_error(models, model):
    command = [*SLOTWISE, "plan", "-m", models[model], "--spec-type", "draft-mtp"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode
    assert "has no head for multi-token prediction" in done.stderr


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


def test_one_seed_gives_one_text_whatever_is_cached(smol_server):
    ask = {"prompt": "Once upon a time, " * 20, "seed": 11, "n_predict": 24, "temperature": 1.5, "ignore_eos": True}
    cold, warm = (smol_server.post("/completion", **ask, cache_salt="seeded") for _ in range(2))
    assert warm["timings"]["prompt_n"] == 1
    assert cold["content"] == warm["content"] != smol_server.post("/completion", **ask | {"seed": 12})["content"]
