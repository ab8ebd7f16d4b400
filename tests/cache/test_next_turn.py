"""While the engine is idle, a reply is evaluated as the template will write it in the next prompt."""

import contextlib
import functools
import time

import anyio
import pytest

from actors.front.engine.next_turns import ExpectedTurn, NextTurns
from runtime.llama.vocabulary import Vocabulary
from runtime.request.next_turn import next_turn_job, sent_back
from runtime.request.prompts import Conversation
from tests.cache.test_privacy import on_disk
from tests.chat.round_trip import chat_templates
from tests.chat.support import CITY, WEATHER, assistant, chat_format, result, system, user
from tests.dialects.routes import CHAT, MESSAGES, RESPONSES, call
from tests.support.echo import ARCHITECTURES, cue
from tests.support.jobs import make_job
from tests.support.projector import data_url
from tests.support.recital import latest, letters, metric
from tests.support.server import serving, wait_for
from tests.support.showing import picture, write_pair
from tests.support.upstream import llama_cpp_source

TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Tells it", "parameters": CITY}}]
# What the template writes around a user's message and before the reply is 26 bytes, and around a result 33 more.
AROUND_RESULT = 33
RESULT_TAIL = 13 + len("\n</tool_response>")
MOST_EXTRA = 32


def qwen3_flags(model):
    template = llama_cpp_source() / "models" / "templates" / "Qwen-Qwen3-0.6B.jinja"
    return "-m", model, "-np", 2, "-c", 32768, "--chat-template-file", template, "--metrics"


@pytest.fixture(scope="module")
def servers(tmp_path_factory, echo_models):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def server(arch):
            return stack.enter_context(serving(tmp_path_factory.mktemp(arch), *qwen3_flags(echo_models[arch])))

        yield server


@pytest.fixture
def server(servers):
    return servers("llama")


def thought_and(seed, answer):
    return f"<think>\n{letters(seed, 150)}\n</think>\n\n{answer}"


def asks(seed, answer):
    return {"role": "user", "content": cue(thought_and(seed, answer))}


@contextlib.contextmanager
def then_a_pause(server):
    """The block makes a request, and ends once its next turn has been evaluated."""
    before = metric(server, "slotwise_next_turns_total")
    yield
    wait_for(lambda: metric(server, "slotwise_next_turns_total") > before, "the next turn")


def chat(server, messages, **fields):
    return server.post(CHAT.path, messages=messages, **fields)["choices"][0]["message"]


def evaluated(server):
    return latest(server)["evaluated_tokens"]


@pytest.mark.device
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_an_answer_is_not_evaluated_again_when_the_user_next_speaks(servers, arch):
    server, answer = servers(arch), letters(arch, 800)
    used, saved = (metric(server, f"slotwise_next_{name}_used_total") for name in ("turns", "turn_tokens"))
    messages = [asks(arch, answer)]
    with then_a_pause(server):
        messages.append({"role": "assistant", "content": chat(server, messages)["content"]})
    assert messages[-1]["content"] == answer
    [slot] = [slot for slot in server.get("/slots") if slot["next_turn"] == "ready"]
    assert (slot["is_processing"], slot["id_task"]) == (False, latest(server)["job"])

    # The reply now recites the cells of the rewritten answer, and goes on across their end.
    messages.append({"role": "user", "content": "Go on"})
    asked = {"max_tokens": 1024, "ignore_eos": True, "temperature": 0}
    recited = chat(server, messages, **asked)
    assert evaluated(server) <= len("Go on") + MOST_EXTRA
    assert answer in recited["content"]
    assert metric(server, "slotwise_next_turns_used_total") == used + 1
    assert metric(server, "slotwise_next_turn_tokens_used_total") >= saved + len(answer)
    assert recited == chat(server, messages, **asked, cache_prompt=False)


@pytest.mark.device
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_nor_is_a_whole_tool_loop_once_its_reasoning_is_dropped(servers, arch):
    server = servers(arch)
    # The template puts these spaces back.
    written = call("weather", {"city": letters(arch, 200)}).replace(" ", "")
    messages = [asks(f"loop {arch}", written)]
    for round in range(3):
        with then_a_pause(server):
            # The first guess is that a chat client drops the reasoning, and this one does not.
            messages.append(chat(server, messages, tools=TOOLS))
        if round > 1:
            assert evaluated(server) <= len(messages[-2]["content"]) + AROUND_RESULT + MOST_EXTRA
        script = thought_and(round, written if round < 2 else "Sunny")
        [made] = messages[-1]["tool_calls"]
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": cue(script, RESULT_TAIL)})
    with then_a_pause(server):
        messages.append(chat(server, messages, tools=TOOLS))
    assert messages[-1]["content"] == "Sunny"

    messages.append(asks("after", "Welcome"))
    assert chat(server, messages, tools=TOOLS)["content"] == "Welcome"
    assert evaluated(server) <= len(messages[-1]["content"]) + MOST_EXTRA


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("returned", [False, True], ids=["dropped", "returned"])
def test_a_wrong_guess_about_the_reasoning_costs_nothing(servers, arch, returned):
    server = servers(arch)
    messages = [asks(f"guess {arch} {returned}", call("weather", {"city": letters(1, 300)}))]
    with then_a_pause(server):
        messages.append(chat(server, messages, tools=TOOLS))
    if not returned:
        del messages[-1]["reasoning_content"]
    messages.append({"role": "tool", "content": cue("Sunny", RESULT_TAIL)})
    assert chat(server, messages, tools=TOOLS)["content"] == "Sunny"
    assert evaluated(server) <= len(messages[-1]["content"]) + AROUND_RESULT + MOST_EXTRA


def test_every_dialect_has_its_next_turn_evaluated(server):
    answer, follow_up = letters("dialects", 600), {"role": "user", "content": cue("Done")}
    most = len(follow_up["content"]) + MOST_EXTRA

    with then_a_pause(server):
        content = server.post(MESSAGES.path, messages=[first := asks("messages", answer)])["content"]
    server.post(MESSAGES.path, messages=[first, {"role": "assistant", "content": content}, follow_up])
    assert evaluated(server) <= most

    with then_a_pause(server), server.stream(RESPONSES.path, input=[asks("responses", answer)]) as events:
        id = list(events)[-1]["response"]["id"]
    server.post(RESPONSES.path, previous_response_id=id, input=[follow_up])
    assert evaluated(server) <= most

    ollama = {"model": "echo", "stream": False}
    with then_a_pause(server):
        message = server.post("/api/chat", messages=[first := asks("ollama", answer)], **ollama)["message"]
    server.post("/api/chat", messages=[first, message, follow_up], **ollama)
    assert evaluated(server) <= most


def test_a_next_turn_is_no_request_and_stays_in_its_own_cache(server):
    messages, requests = [asks("private", letters("private", 600))], len(server.get("/requests")["recent"])
    with then_a_pause(server):
        messages += [chat(server, messages, cache_salt="ann"), {"role": "user", "content": "More"}]
    assert len(server.get("/requests")["recent"]) == requests + 1
    chat(server, messages, cache_salt="bob", max_tokens=1)
    assert latest(server)["cached_tokens"] == 0
    chat(server, messages, cache_salt="ann", max_tokens=1)
    assert evaluated(server) <= len("More") + MOST_EXTRA


def test_after_a_long_busy_spell_only_recent_conversations_are_evaluated():
    async def rendered_after_waits(*waits):
        turns, rendered, begun = NextTurns(), [], anyio.Event()

        async def render(seconds):
            rendered.append(seconds)
            begun.set()

        for seconds in waits:
            turns.expect(ExpectedTurn("", (), functools.partial(render, seconds), answered=time.monotonic() - seconds))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(turns.run, lambda command: None, lambda: True)
            await begun.wait()
            tasks.cancel_scope.cancel()
        return rendered

    assert anyio.run(rendered_after_waits, 3600, 200, 5) == [5, 200]


def test_what_may_not_be_stored_stays_off_the_disk(tmp_path, echo_model):
    kept, unstored, deleted = answers = [letters(seed, 600) for seed in range(3)]
    with serving(tmp_path, *qwen3_flags(echo_model)) as server:
        for answer in answers:
            with then_a_pause(server):
                id = server.post(RESPONSES.path, input=[asks(answer, answer)], store=answer != unstored)["id"]
        assert server.http.delete(f"{RESPONSES.path}/{id}").status_code == 200
    assert [on_disk(tmp_path, answer) for answer in (kept, unstored, deleted)] == [True, False, False]


@pytest.mark.slow
def test_it_waits_for_an_idle_engine_and_is_dropped_if_the_real_turn_comes_first(server):
    early, late = ([asks(name, letters(name, 600))] for name in ("early", "late"))
    turns = metric(server, "slotwise_next_turns_total")
    busy = {"prompt": letters("busy", 1024), "n_predict": 25_000, "n_probs": 1}
    with then_a_pause(server), server.stream("/completion", **busy) as other:
        next(other)
        for messages in (early, late):
            messages += [chat(server, messages), {"role": "user", "content": "More"}]
        chat(server, early, max_tokens=0)
        assert evaluated(server) > 600
    chat(server, late, max_tokens=0)
    assert evaluated(server) <= len("More") + MOST_EXTRA
    assert metric(server, "slotwise_next_turns_total") == turns + 1


@pytest.mark.slow
def test_pictures_before_the_change_are_kept_and_one_after_it_ends_the_work(serve, tmp_path):
    server = serve(*qwen3_flags(tmp_path / "llama.gguf"), *write_pair(tmp_path, "llama")[2:])

    def shown(seed, text):
        url = data_url(picture("llama", seed).file)
        return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]

    messages = [{"role": "user", "content": shown(0, cue(thought_and(0, letters(0, 600))))}]
    with then_a_pause(server):
        messages += [chat(server, messages), asks(1, call("weather", {"city": "Oslo"}))]
    chat(server, messages, max_tokens=0)
    assert evaluated(server) <= len(messages[-1]["content"]) + MOST_EXTRA

    messages.append(chat(server, messages, tools=TOOLS))
    messages.append({"role": "tool", "content": shown(1, cue(thought_and(2, "Sunny"), RESULT_TAIL))})
    time.sleep(1)
    with then_a_pause(server):
        messages += [chat(server, messages, tools=TOOLS), asks(3, "Welcome")]
    assert chat(server, messages, tools=TOOLS)["content"] == "Welcome"


@pytest.mark.slow
def test_an_erased_slot_stays_empty(serve, echo_model, tmp_path):
    server = serve(*qwen3_flags(echo_model), "--slot-save-path", tmp_path)
    chat(server, [asks(0, letters(0, 600))], id_slot=0)
    server.post("/slots/0?action=erase")
    time.sleep(1)
    assert [slot["n_prompt_tokens"] for slot in server.get("/slots")] == [0, 0]


@pytest.mark.slow
def test_a_flag_turns_it_off(serve, echo_model):
    server, messages = serve(*qwen3_flags(echo_model), "--no-next-turn"), [asks(0, letters(0, 600))]
    messages += [chat(server, messages), {"role": "user", "content": "More"}]
    time.sleep(1)
    chat(server, messages, max_tokens=1)
    assert evaluated(server) > 600


@pytest.mark.slow
def test_whatever_the_template_a_real_next_prompt_begins_with_the_guess(echo_model):
    vocabulary, asked = Vocabulary.load(echo_model), (system("Be brief"), user("Weather?"))
    cases = [
        (assistant("Sunny " * 9, reasoning="Easy"), [user("Thanks")]),
        (assistant("", "Oslo", "Rome", reasoning="Look"), [result("Rain", "Oslo"), result("Sun", "Rome")]),
    ]

    def job(chat, conversation):
        rendered = chat.render(conversation)
        return make_job(rendered.tokens, boundaries=tuple(rendered.boundaries))

    wrong = []
    for path in chat_templates():
        chat = chat_format(vocabulary, chat_template_file=str(path))
        for reply, following in cases:
            first = Conversation(messages=asked, tools=(WEATHER,))
            expected = job(chat, sent_back(first, reply, usually_with_reasoning=True))
            guess = next_turn_job(job(chat, first), [0] * 9, expected, vocabulary.pieces.texts, rewinds=False)
            real = job(chat, Conversation(messages=(*asked, reply, *following), tools=(WEATHER,)))
            left = vocabulary.detokenize(list(real.tokens[len(guess.tokens) :])).partition(following[0].content)[0]
            if not real.prompt.startswith(guess.prompt) or len(vocabulary.tokenize(left, parse_special=True)) > 24:
                wrong.append((path.stem, left))
    assert wrong == [], str(wrong)
