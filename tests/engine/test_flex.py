"""Flex jobs take only what other requests leave: steps, slots, cells and room in the cache."""

import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from runtime.cache.entry import PrefixKey, Prospect
from runtime.cache.policy import FLEX_EPOCH, IdleSlot, is_in_use
from runtime.cache.tier import Tier
from runtime.request.job import Share
from runtime.scheduling.queue import JobQueue
from runtime.scheduling.schedule import is_flex_turn, schedule
from runtime.scheduling.state import JobState
from tests.cache.test_policy import segments
from tests.dialects.routes import CHAT, COMPLETIONS, MESSAGES, NATIVE, RESPONSES, refusal
from tests.engine.test_schedule import EMPTY, LIMITS, engine, job
from tests.support.echo import ARCHITECTURES, cue
from tests.support.recital import evaluated, latest, letters, metric, recital, recite, together
from tests.support.server import serving, wait_for

FLEX = Share(owner="night", flex=True)
AS_FLEX = {"service_tier": "flex"}


def test_flex_jobs_have_their_turn_only_while_there_is_no_other_job():
    queue, line, other = JobQueue(), job(0, JobState.QUEUED, share=FLEX), job(1, JobState.QUEUED)
    assert not is_flex_turn(queue, [])
    queue.add(line)
    assert is_flex_turn(queue, [])
    assert not is_flex_turn(queue, [other])
    queue.add(other)
    assert not is_flex_turn(queue, [line])


def test_they_all_give_way_whatever_they_are_doing_and_their_chunks_are_small():
    states = (JobState.PREFILL, JobState.STARTING, JobState.LOADING, JobState.BLOCKED)
    lines = [job(slot, state, 5000, share=FLEX) for slot, state in enumerate(states)]
    plan = schedule(engine(lines, flex=False))
    assert (plan.set_aside, plan.batch) == (lines, None)
    limits = replace(LIMITS, n_batch=2048)
    assert schedule(engine(lines, limits, flex=True)).batch.tokens == limits.efficient_chunk


def test_a_protected_slot_goes_only_to_its_own_next_turn():
    held = IdleSlot(PrefixKey("", b"turnsaid", anchor=1), 0.0, protected=True)
    line = job(0, JobState.QUEUED, share=FLEX)
    own, other = (job(1, JobState.QUEUED, share=FLEX, purpose="next_turn", follows=turn) for turn in (b"turn", b"else"))

    def started(waiting, free):
        return list(schedule(engine(queue={FLEX: {waiting.id: waiting}}, free=free, flex=True)).start)

    assert started(line, {0: held}) == started(other, {0: held}) == []
    assert started(line, {0: held, 1: EMPTY}) == [(line, 1)]
    assert started(own, {0: held, 1: EMPTY}) == [(own, 0)]


def test_a_protection_lapses_so_that_a_full_pool_starves_no_batch():
    first, agent = (PrefixKey("", bytes(400), prospect=Prospect(calls_tool=calls)) for calls in (False, True))
    assert [is_in_use(first, seconds) for seconds in (59, 61)] == [True, False]
    assert [is_in_use(agent, seconds) for seconds in (299, 301)] == [True, False]


def test_in_ram_they_push_out_only_each_other_whatever_their_keys_share():
    tier, theirs, lines = Tier(100), segments(range(16)), segments(range(10), owner=b"night")
    for segment in theirs:
        tier.place(segment, -50)
    for age, segment in enumerate(lines):
        tier.place(segment, FLEX_EPOCH + age)
    assert (list(tier.overflow()), tier.room) == (lines[:3], 20)
    # A request of the usual rank has used this one since.
    tier.promote(lines[3], -60)
    tier.budget = 90
    assert (list(tier.overflow()), tier.room) == ([lines[4]], 0)
    assert not tier.would_keep(b"night", 10, FLEX_EPOCH + 9, 0)


@pytest.fixture(scope="module")
def small(tmp_path_factory, echo_model):
    """Its pool and RAM each hold about four of the tests' prompts."""
    flags = "-np", 3, "-c", 6144, "--cache-ram", 1, "--cache-disk", 0, "--max-queue", 4, "--context-shift"
    with serving(tmp_path_factory.mktemp("flex"), "-m", echo_model, *flags, "--spec-type", "none") as server:
        yield server


@contextlib.contextmanager
def endless(server, prompt, **fields):
    with server.stream("/completion", prompt=prompt, **fields) as events:
        yield (event["content"] for event in events)


def test_a_flood_of_them_costs_no_conversation_its_cache(small):
    prompts = [letters(f"conversation {number}", 1100) for number in range(4)]
    for prompt in prompts:
        recite(small, prompt)
    for wave in range(5):
        together(lambda seed: recite(small, letters(seed, 1200), 40, **AS_FLEX), range(4 * wave, 4 * wave + 4))
    assert [evaluated(recite(small, prompt)) for prompt in reversed(prompts)] == [1] * 4


def test_they_stand_still_while_another_request_runs_and_fill_no_queue_for_it(small):
    def generated():
        requests = small.get("/requests")
        return [[request["generated_tokens"] for request in requests[state]] for state in ("running", "queued")]

    prompts = [letters(f"line {number}", 1024) for number in range(7)]
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(endless(small, prompt, user="night", **AS_FLEX)) for prompt in prompts]
        begun = "".join(itertools.islice(lines[0], 20))
        assert "queue is full" in refusal(CHAT.send(small, **AS_FLEX), 503)
        with endless(small, letters("day", 1024), user="day") as reply:
            next(reply)
            running, queued = generated()
            assert (len(running), len(queued)) == (1, 7)
            wait_for(lambda: generated()[0][0] > running[0] + 100)
            assert generated()[1] == queued
        rest = "".join(itertools.islice(lines[0], max(queued) + 100))
    assert begun + rest == recital(prompts[0], len(begun + rest))


@pytest.mark.slow
@pytest.mark.device
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_reply_is_exact_when_the_two_ranks_crowd_one_pool(serve, echo_models, arch):
    server = serve("-m", echo_models[arch], "-np", 4, "-c", 6144, "--cache-ram", 64, "--metrics")

    def client(seed):
        rolls = random.Random(seed)
        for _ in range(12):
            prompt = letters(rolls.randrange(3), 1024) + letters(rolls.random(), rolls.randrange(900))
            if seed and rolls.random() < 0.2:
                server.post("/completion", prompt=prompt, generate=False)
            grammar = {"grammar": "root ::= [a-zA-Z]+"} if rolls.random() < 0.2 else {}
            recite(server, prompt, rolls.randrange(1, 400 if seed else 9), **grammar, **(AS_FLEX if seed else {}))
            time.sleep(0 if seed else rolls.random() / 2)

    together(client, range(6))
    assert metric(server, "slotwise_preemptions_total") > 0


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES, COMPLETIONS, NATIVE], ids=lambda route: route.path)
@pytest.mark.parametrize("fields", [{"generate": False}, {"generate": True, "prompt_cache_options": {"prewarm": True}}])
def test_a_prewarm_generates_nothing_and_leaves_its_prompt_cached(echo_server, route, fields):
    script = letters(f"{route.path} {fields}", 50)
    echo_server.post(route.path, **route.body(script), **fields)
    assert (latest(echo_server)["generated_tokens"], latest(echo_server)["outcome"]) == (0, "eos")
    assert route.say(echo_server, script) == script
    assert latest(echo_server)["evaluated_tokens"] == 1


def test_a_prewarm_is_a_complete_reply_in_each_dialect(echo_server):
    warm = {"prompt_cache_options": {"prewarm": True, "ttl": "30m"}}
    response = RESPONSES.events(echo_server, "ok", **warm)[-1]["response"]
    assert (response["status"], response["output"], response["usage"]["output_tokens"]) == ("completed", [], 0)
    assert CHAT.send(echo_server, **warm).json()["choices"][0]["finish_reason"] == "stop"
    assert MESSAGES.send(echo_server, **warm).json()["usage"]["output_tokens"] == 0
    assert CHAT.say(echo_server, "ok", prompt_cache_options={"prewarm": False}) == "ok"
    assert "takes true or false" in refusal(CHAT.send(echo_server, prompt_cache_options={"prewarm": "yes"}))
    assert "takes an object" in refusal(CHAT.send(echo_server, prompt_cache_options=True))


@pytest.mark.device
def test_a_prewarmed_system_prompt_serves_a_hybrids_first_turn(serve, echo_models):
    server, rules = serve("-m", echo_models["lfm2"]), {"role": "system", "content": letters("rules", 3000)}
    server.post(CHAT.path, messages=[rules], generate=False, store=False)
    assert CHAT.say(server, "", messages=[rules, {"role": "user", "content": cue("ok")}]) == "ok"
    assert latest(server)["cached_tokens"] >= 3000


@pytest.mark.slow
def test_a_prewarm_does_not_keep_its_client_waiting_on_a_busy_server(small):
    with endless(small, letters("busy", 1024)) as reply:
        next(reply)
        with ThreadPoolExecutor(1) as thread:
            prewarm = thread.submit(small.post, RESPONSES.path, input=letters("late", 500), generate=False)
            while not prewarm.done():
                next(reply)
        assert prewarm.result()["status"] == "completed"
        assert latest(small)["evaluated_tokens"] == 0
