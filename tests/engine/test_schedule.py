"""The schedule on its own, with no model."""

import copy
import dataclasses
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import IdleSlot
from runtime.request.job import Share
from runtime.scheduling.costs import CostModel
from runtime.scheduling.plan import BatchKind, EngineState
from runtime.scheduling.schedule import schedule
from runtime.scheduling.shares import Accounts
from runtime.scheduling.state import CPU, GPU, RUNNING, BatchLimits, JobState, ScheduledJob
from runtime.speculation.drafting import Draft
from tests.engine.simulator import MACHINES, PAUSE, Simulation, draft_shares, prefill_share, prompt_share
from tests.support.jobs import make_job
from tests.support.variants import quick_only

LIMITS = BatchLimits(device=CPU, n_batch=256, n_ubatch=128, n_outputs=24, pause=0.3)
EMPTY = IdleSlot(PrefixKey("", b""), 0.0)


def job(slot, state, pending=1, *, held=0, generated=0, draft=0, **fields):
    guess = Draft((0,) * draft, (0.99,) * draft)
    return ScheduledJob(slot, make_job([1], **fields), PrefixKey("", b""), state, slot, held, pending, generated, guess)


def engine(active=(), limits=LIMITS, **fields):
    if "costs" not in fields:
        fields["costs"] = {kind: CostModel(limits.device) for kind in BatchKind}
        for model in fields["costs"].values():
            model.record(8, 0, 0.01)
    usual = {"queue": {}, "free": {}, "n_slots": 8, "accounts": Accounts()}
    return EngineState(**usual | fields, active=active, limits=limits)


@st.composite
def active_jobs(draw):
    def one(slot):
        return st.one_of(
            st.builds(job, st.just(slot), st.just(JobState.PREFILL), st.integers(2, 3000), unscored=st.integers(0, 1)),
            st.builds(job, st.just(slot), st.just(JobState.PREFILL), st.integers(1, 128), embed=st.just(True)),
            st.builds(job, st.just(slot), st.just(JobState.DECODE), st.integers(1, 32), draft=st.integers(0, 31),
                      generated=st.just(1), stream=st.booleans()),
            st.builds(job, st.just(slot), st.sampled_from([JobState.BLOCKED, JobState.PARKED, JobState.STARTING])),
        )  # fmt: skip

    return [draw(one(slot)) for slot in draw(st.lists(st.integers(0, 7), unique=True, min_size=1))]


@given(active_jobs(), st.sampled_from(list(BatchKind)), st.sampled_from([CPU, GPU]))
def test_no_batch_exceeds_its_limits_and_planning_changes_nothing(active, last, device):
    before = [dataclasses.astuple(job) for job in copy.deepcopy(active)]
    batch = schedule(engine(active, replace(LIMITS, device=device), last=last)).batch
    assert [dataclasses.astuple(job) for job in active] == before
    assert (batch is None) == all(job.state not in (JobState.PREFILL, JobState.DECODE) for job in active)
    if batch:
        embeds = batch.kind is BatchKind.EMBED
        assert 0 < batch.tokens <= (LIMITS.n_ubatch if embeds else LIMITS.n_batch)
        assert embeds or sum(item.outputs for item in batch.items) <= LIMITS.n_outputs
        assert [item.job.slot for item in batch.items] == sorted({item.job.slot for item in batch.items})
        for item in batch.items:
            prompt = batch.kind in (BatchKind.PREFILL, BatchKind.SCORE)
            assert item.job.state is (JobState.DECODE if batch.kind is BatchKind.DECODE else JobState.PREFILL)
            assert 0 < item.count < item.job.pending if prompt else item.count == item.job.pending
            assert item.drafted <= len(item.job.draft.tokens)


@given(active_jobs())
def test_nobody_starves_however_many_short_requests_arrive(active):
    """Every reply goes on, and every prompt or input that is done is followed at once by a short one."""
    waiting = {job for job in active if job.state in (JobState.PREFILL, JobState.DECODE)}
    last = BatchKind.EMBED
    for _ in range(4000):
        if not waiting:
            return
        batch = schedule(engine(active, last=last)).batch
        last = batch.kind
        for other in active:
            other.passed = batch.passed.get(other.slot, other.passed)
        for item in batch.items:
            waiting.discard(served := item.job)
            if served.state is JobState.PREFILL:
                active.remove(served)
                active.append(job(served.slot, served.state, 65, embed=served.job.embed, unscored=served.job.unscored))
    pytest.fail(f"{waiting} never had a turn")


@given(active_jobs(), st.none() | st.integers(0, 7))
def test_an_idle_sequence_leaves_first_and_the_oldest_job_is_never_parked(active, evictable):
    running = [job for job in active if job.state in RUNNING]
    if len(running) > 1:
        plan = schedule(engine(active, pool_full=True, evictable=evictable))
        assert (plan.evict, plan.park) == ((None, running[-1]) if evictable is None else (evictable, None))


def test_slots_go_in_order_of_arrival_and_a_job_that_waits_for_its_own_holds_up_nobody():
    pinned, first, second, third = job(0, JobState.QUEUED, id_slot=8), *(job(n, JobState.QUEUED) for n in (1, 2, 3))
    plan = schedule(engine(queue={Share(): dict(enumerate([pinned, first, second, third]))}, free={1: EMPTY, 2: EMPTY}))
    assert list(plan.start) == [(first, 1), (second, 2)]


def test_nobody_is_admitted_between_a_parking_and_the_end_of_a_job():
    active = [job(0, JobState.DECODE), job(1, JobState.PARKED), job(2, JobState.ALLOCATING)]
    assert [list(schedule(engine(active, crowded=crowded)).admit) for crowded in (False, True)] == [active[1:], []]


def test_a_job_takes_only_the_transitions_in_its_table():
    with pytest.raises(AssertionError):
        job(0, JobState.QUEUED).become(JobState.DECODE)


def test_replies_take_turns_in_decodes_that_are_too_small_to_upload_the_weights():
    simulation = Simulation(MACHINES["card, 30B with experts in RAM"])
    replies, turns = [job(slot, JobState.DECODE, draft=8) for slot in range(40)], Counter()
    for _ in range(40):
        batch = simulation.step(replies)
        assert batch.tokens == 31
        turns.update(item.job.slot for item in batch.items)
    assert len(turns) == 40
    assert min(turns.values()) >= 20


@pytest.mark.parametrize("name", quick_only(MACHINES, "CPU, 1.7B", "consumer card"))
def test_drafts_come_within_5_percent_of_the_best_fixed_length(name):
    assert {case: share for case, share in draft_shares(MACHINES[name], [0]).items() if share < 0.95} == {}


@pytest.mark.parametrize("name", MACHINES)
def test_a_reader_takes_little_of_a_prompts_speed(name):
    machine = MACHINES[name]
    # A decode of the largest model is a fifth of the pause target.
    assert prompt_share(machine, range(3)) > (0.65 if machine.cards > 1 else 0.8)


@pytest.mark.parametrize("name", MACHINES)
def test_a_reader_seldom_waits_longer_than_the_pause_target_or_eight_decodes(name):
    _, pauses = prefill_share(MACHINES[name], 8000)
    allowed = max(PAUSE, 8 * MACHINES[name].seconds(1, 500))
    assert sum(pause > 1.25 * allowed for pause in pauses) <= 1
