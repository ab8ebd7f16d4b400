"""Backfill jobs take only what other requests leave: steps, slots, cells and room in the cache."""

import random
import time

import pytest
from msgspec.structs import replace

from runtime.cache.entry import PrefixKey, ReuseSigns
from runtime.cache.policy import BACKFILL_EPOCH, IdleSlot, is_in_use
from runtime.cache.tier import Tier
from runtime.request.job import Share
from runtime.scheduling.plan import BatchKind, cost_models
from runtime.scheduling.queue import JobQueue
from runtime.scheduling.schedule import is_backfill_turn, schedule
from runtime.scheduling.state import CPU, JobState
from tests.batches.support import User, line
from tests.cache.test_policy import segments
from tests.dialects.routes import COMPLETIONS
from tests.engine.test_schedule import EMPTY, LIMITS, engine, job
from tests.support.echo import ARCHITECTURES
from tests.support.recital import evaluated, letters, metric, recital, recite
from tests.support.server import serving, wait_for

BACKFILL = Share(owner="night", backfill=True)


def test_backfill_jobs_have_their_turn_only_while_there_is_no_other_job():
    queue, first, other = JobQueue(), job(0, JobState.QUEUED, share=BACKFILL), job(1, JobState.QUEUED)
    assert not is_backfill_turn(queue, [])
    queue.add(first)
    assert is_backfill_turn(queue, [])
    assert not is_backfill_turn(queue, [other])
    queue.add(other)
    assert not is_backfill_turn(queue, [first])


def test_they_all_give_way_whatever_they_are_doing_and_their_chunks_are_small():
    states = (JobState.PREFILL, JobState.STARTING, JobState.LOADING, JobState.BLOCKED)
    lines = [job(slot, state, 5000, share=BACKFILL) for slot, state in enumerate(states)]
    plan = schedule(engine(lines, backfill=False))
    assert (plan.set_aside, plan.batch) == (lines, None)
    limits = replace(LIMITS, n_batch=2048)
    assert schedule(engine(lines, limits, backfill=True)).batch.tokens == limits.efficient_chunk


@pytest.mark.parametrize(("seconds", "tokens"), [(0.01, 256), (8, 64)], ids=["fast", "slow"])
def test_a_request_that_arrives_waits_for_one_tile_of_a_next_turn_on_a_slow_device(seconds, tokens):
    costs = cost_models(CPU)
    for size in (64, 256) * 3:
        costs[BatchKind.PREFILL].record(size, 0, seconds * size / 256)
    limits = replace(LIMITS, device=CPU, n_batch=2048, n_ubatch=512)
    turn = job(0, JobState.PREFILL, 5000, share=BACKFILL, purpose="next_turn")
    assert schedule(engine([turn], limits, backfill=True, costs=costs)).batch.tokens == tokens


def test_a_protected_slot_goes_only_to_its_own_next_turn():
    held = IdleSlot(PrefixKey("", b"turnsaid", anchor=1), 0.0, protected=True)
    stranger = job(0, JobState.QUEUED, share=BACKFILL)
    own, other = (
        job(1, JobState.QUEUED, share=BACKFILL, purpose="next_turn", follows=turn) for turn in (b"turn", b"else")
    )

    def started(waiting, free):
        return list(schedule(engine(queue={BACKFILL: {waiting.id: waiting}}, free=free, backfill=True)).start)

    assert started(stranger, {0: held}) == started(other, {0: held}) == []
    assert started(stranger, {0: held, 1: EMPTY}) == [(stranger, 1)]
    assert started(own, {0: held, 1: EMPTY}) == [(own, 0)]


def test_a_protection_lapses_so_that_a_full_pool_starves_no_batch():
    first, agent = (PrefixKey("", bytes(400), reuse=ReuseSigns(calls_tool=calls)) for calls in (False, True))
    assert [is_in_use(first, seconds) for seconds in (59, 61)] == [True, False]
    assert [is_in_use(agent, seconds) for seconds in (299, 301)] == [True, False]


def test_in_ram_they_push_out_only_each_other_whatever_their_keys_share():
    tier, theirs, lines = Tier(100), segments(range(16)), segments(range(10), owner=b"night")
    for segment in theirs:
        tier.place(segment, -50)
    for age, segment in enumerate(lines):
        tier.place(segment, BACKFILL_EPOCH + age)
    assert (list(tier.overflow()), tier.room) == (lines[:3], 20)
    # A request of the usual rank has used this one since.
    tier.promote(lines[3], -60)
    tier.budget = 90
    assert (list(tier.overflow()), tier.room) == ([lines[4]], 0)
    assert not tier.would_keep(b"night", 10, BACKFILL_EPOCH + 9, 0)


@pytest.fixture(scope="module")
def small(tmp_path_factory, echo_model):
    """Its pool and RAM each hold about four of the tests' prompts."""
    flags = "-np", 3, "-c", 6144, "--cache-ram", 1, "--cache-disk", 0, "--max-queue", 4, "--context-shift"
    with serving(tmp_path_factory.mktemp("backfill"), "-m", echo_model, *flags, "--spec-type", "none") as server:
        yield server


def reciting(prompts, count):
    """The lines of a batch, which ask for so many tokens after each prompt."""
    bodies = ({"prompt": prompt, "max_tokens": count} for prompt in prompts)
    return [line(f"line-{number}", body, COMPLETIONS.path) for number, body in enumerate(bodies)]


def check_recited(user, id, lines):
    output, errors = user.results(user.ended(id))
    assert errors == []
    texts = [result["response"]["body"]["choices"][0]["text"] for result in output]
    assert texts == [recital(each["body"]["prompt"], each["body"]["max_tokens"]) for each in lines]


def test_a_flood_of_them_costs_no_conversation_its_cache(small):
    prompts = [letters(f"conversation {number}", 1100) for number in range(4)]
    for prompt in prompts:
        recite(small, prompt)
    user, lines = User(small), reciting([letters(seed, 1200) for seed in range(20)], 40)
    check_recited(user, user.start(lines, COMPLETIONS.path), lines)
    assert [evaluated(recite(small, prompt)) for prompt in reversed(prompts)] == [1] * 4


def test_they_stand_still_while_another_request_runs_and_fill_no_queue_for_it(small):
    def generated():
        requests = small.get("/requests")
        return [[request["generated_tokens"] for request in requests[state]] for state in ("running", "queued")]

    user = User(small)
    id = user.start(reciting([letters(f"line {n}", 1024) for n in range(7)], 10**9), COMPLETIONS.path)
    wait_for(lambda: sum(map(len, now := generated())) == 7 and any(now[0]))
    # A gateway sees no load.
    [load] = small.get("/v1/loads")["loads"]
    assert (load["num_total_reqs"], load["num_used_tokens"]) == (0, 0)
    assert small.http.get("/slots?fail_on_no_slot=1").status_code == 200
    with user.busy():
        running, queued = generated()
        assert (len(running), len(queued)) == (1, 7)
        wait_for(lambda: generated()[0][0] > running[0] + 100)
        assert generated()[1] == queued
    wait_for(lambda: max(generated()[0], default=0) > max(queued))
    user.cancel(id)


@pytest.mark.slow
@pytest.mark.device
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_reply_is_exact_when_the_two_ranks_crowd_one_pool(serve, echo_models, arch):
    server = serve("-m", echo_models[arch], "-np", 4, "-c", 6144, "--cache-ram", 64, "--metrics")
    user, rolls = User(server), random.Random(0)

    def prompt():
        return letters(rolls.randrange(3), 1024) + letters(rolls.random(), rolls.randrange(900))

    lines = []
    for number in range(60):
        grammar = {"grammar": "root ::= [a-zA-Z]+"} if rolls.random() < 0.2 else {}
        body = {"prompt": prompt(), "max_tokens": rolls.randrange(1, 400), **grammar}
        lines.append(line(str(number), body, COMPLETIONS.path))
    id = user.start(lines, COMPLETIONS.path)
    for _ in range(12):
        recite(server, prompt(), rolls.randrange(1, 9))
        time.sleep(rolls.random() / 2)
    check_recited(user, id, lines)
    assert metric(server, "slotwise_preemptions_total") > 0


def test_the_flex_service_tier_orders_only_its_own_keys_requests(small):
    """Its client waits, so it must get its answer on a server that is never idle."""
    with User(small).busy():
        recite(small, letters("patient", 1100), service_tier="flex")
