"""With a recurrent state, replies with drafts and replies without take a pass over the weights each."""

import pytest

from runtime.scheduling.plan import BatchKind, EngineState, cost_models, record_cost
from runtime.scheduling.schedule import schedule
from runtime.scheduling.shares import Accounts
from runtime.scheduling.state import GPU, BatchLimits, JobState, Rollback
from runtime.speculation.drafting import Draft
from tests.engine.simulator import job

LIMITS = BatchLimits(
    device=GPU, n_batch=2048, n_ubatch=512, n_outputs=512, pause=0.25, level_drafts=True, rollback=Rollback(64, 0.0)
)


def one_pass(tokens):
    return 0.010 + tokens * 1e-4


@pytest.fixture
def costs():
    costs = cost_models(GPU)
    for tokens in [*range(1, 65)] * 3:
        costs[BatchKind.DECODE].record(tokens, 0, one_pass(tokens))
    return costs


def decode(costs, odds, room=0):
    """The next batch of replies whose drafts have these odds, and may be padded to `room` tokens."""
    jobs = [job(slot, JobState.DECODE, 100, 1) for slot in range(len(odds))]
    for each, probs in zip(jobs, odds, strict=True):
        each.draft, each.draft_room = Draft((1,) * len(probs), tuple(probs)), room
    state = EngineState(queue={}, active=jobs, free={}, accounts=Accounts(), n_slots=8, limits=LIMITS, costs=costs)
    return schedule(state).batch


def drafted(batch):
    return [item.drafted for item in sorted(batch.items, key=lambda item: item.job.slot)]


def test_a_short_draft_is_not_worth_a_second_pass_and_a_long_one_is(costs):
    assert drafted(decode(costs, [[0.9, 0.8], [], [], []])) == [0, 0, 0, 0]
    assert drafted(decode(costs, [[0.99] * 20, [], [], []])) == [20, 0, 0, 0]


def test_padding_the_other_drafts_saves_the_second_pass(costs):
    assert drafted(decode(costs, [[0.9, 0.8], [0.9, 0.8], [0.9], []], room=8)) == [2, 2, 2, 2]


def test_two_passes_do_not_make_one_of_as_many_tokens_seem_costly(costs):
    batch = decode(costs, [[0.99] * 20, [], [], []])
    for _ in range(50):
        record_cost(costs, batch, one_pass(3) + one_pass(21))
    for tokens in (21, 24):
        assert costs[BatchKind.DECODE].seconds(tokens, 100) == pytest.approx(one_pass(tokens), rel=0.02)
