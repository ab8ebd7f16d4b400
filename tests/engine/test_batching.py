import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runtime.scheduling import batching
from runtime.scheduling.batching import (
    Prefill,
    attended,
    covered_chunk,
    covering_steps,
    fitted_chunk,
    passed_after,
    pausing_chunk,
    plan_whole,
    unwatched_chunk,
)
from runtime.scheduling.costs import CostModel
from runtime.scheduling.drafts import Decode, fixed_length, plan_drafts, plan_guesses
from runtime.scheduling.state import CPU, GPU, BatchLimits, Rollback

LIMITS = BatchLimits(device=CPU, n_batch=2048, n_ubatch=512, n_outputs=136, pause=0.25)
LONG = Prefill(0, 9000, 9000)
UPLOADING = replace(LIMITS, device=GPU, host_tokens=31)


def uploading(tokens, _):
    return tokens * 5e-3 if tokens <= UPLOADING.host_tokens else 1 + tokens * 3e-4


def plan_prefill(prompts, budget):
    return batching.plan_prefill(prompts, budget, CPU)


def machine(seconds, sizes=(64, 128, 256, 512), depths=(0, 1000, 2000), *, optimistic=False):
    costs = CostModel(CPU, optimistic=optimistic)
    for _ in range(5):
        for size in sizes:
            for depth in depths:
                costs.record(size, depth, seconds(size, depth))
    return costs


def test_costs_follow_size_and_depth():
    costs = machine(lambda tokens, depth: tokens * (1e-3 + depth * 1e-6))
    assert costs.seconds(192, 3000) == pytest.approx(192 * 4e-3, rel=0.05)


def test_one_slow_call_does_not_spoil_an_estimate():
    costs = machine(lambda *_: 0.005, sizes=[1], depths=[100] * 10)
    costs.record(1, 100, 5.0)
    assert costs.seconds(1, 100) < 0.006


def test_a_timing_far_above_its_neighbours_is_believed_only_once_it_is_sure():
    costs, believed = machine(lambda tokens, _: tokens * 1e-3, sizes=[64]), []
    for _ in range(3):
        costs.record(128, 0, 9.0)
        believed.append((costs.is_sure(128), round(costs.seconds(128, 0), 3)))
        assert costs.cautious_seconds(128, 0) == pytest.approx(9.0)
    assert believed == [(False, 0.128), (False, 0.128), (True, 9.0)]


@pytest.mark.parametrize(("token_seconds", "chunk"), [(1e-5, 2048), (1e-3, 192), (2e-3, 64), (0.1, 64)])
def test_a_chunk_that_readers_wait_for_fits_the_pause_or_is_one_tile(token_seconds, chunk):
    costs = machine(lambda tokens, _: tokens * token_seconds, sizes=(8, 16, 64, 128, 512))
    assert pausing_chunk(costs, 0, LIMITS) == chunk


def test_readers_wait_for_a_large_chunk_where_a_small_one_would_take_nearly_as_long():
    assert pausing_chunk(machine(uploading, sizes=(31, 32, 512)), 0, UPLOADING) == 512


@pytest.mark.parametrize("timed", [1, 3, 8, 15, 31, 40])
def test_a_chunk_fits_the_pause_when_only_short_prompts_were_timed(timed):
    def seconds(tokens, _):
        return 0.005 + tokens * 1.2e-3

    chunk = pausing_chunk(machine(seconds, sizes=[timed], depths=[20]), 0, replace(LIMITS, pause=0.3))
    assert 0.15 < seconds(chunk, 0) < 0.6


@pytest.mark.parametrize(("token_seconds", "chunk"), [(1e-5, 2048), (2e-4, 1024), (1e-3, 512), (3e-3, 320), (0.1, 256)])
def test_a_chunk_that_early_tokens_cover_is_never_a_wasteful_one(token_seconds, chunk):
    assert covered_chunk(machine(lambda tokens, _: tokens * token_seconds), 0, LIMITS) == chunk


def test_chunks_are_large_while_nobody_reads():
    assert unwatched_chunk(machine(lambda tokens, _: tokens * 1e-2), 0, LIMITS) == 512
    assert unwatched_chunk(machine(lambda tokens, _: tokens * 1e-5), 0, LIMITS) == 2048


@pytest.mark.parametrize("size", [unwatched_chunk, covered_chunk])
def test_cards_in_a_pipeline_get_whole_batches_however_long_they_take(size):
    costs, limits = machine(lambda tokens, _: tokens * 1e-2), replace(LIMITS, device=GPU)
    assert [size(costs, 0, replace(limits, pipelined=pipelined)) for pipelined in (False, True)] == [512, 2048]


@pytest.mark.parametrize(("ready", "chunk"), [(20, 512), (40, 31), (150, 31), (400, 512), (9000, 512)])
def test_a_short_prompt_goes_in_pieces_that_upload_no_weights(ready, chunk):
    assert fitted_chunk(512, ready, machine(uploading, sizes=(31, 32, 512)), 0, UPLOADING) == chunk


def test_weights_that_are_quickly_uploaded_are():
    costs = machine(lambda tokens, _: 0.01 + tokens * 1e-3, sizes=(31, 32, 512))
    assert fitted_chunk(512, 40, costs, 0, UPLOADING) == 512


@pytest.mark.parametrize(
    ("chunk", "tile", "decode", "steps"),
    [(0.1, 0.01, 0.01, 1), (1.0, 0.1, 0.01, 5), (1.0, 0.1, 0.2, 5), (6.0, 1.5, 0.125, 8), (6.0, 1.5, 1.0, 5)],
)
def test_decodes_keep_the_pause_target_unless_one_tile_overruns_it_and_they_are_slow(chunk, tile, decode, steps):
    assert covering_steps(chunk, tile, decode, LIMITS) == steps


def test_a_short_prompt_does_not_wait_behind_a_long_one():
    assert plan_prefill({0: LONG, 1: Prefill(0, 20, 20)}, 128) == {1: 20, 0: 108}


def test_no_prompt_is_cut_to_less_than_a_tile():
    assert plan_prefill({0: LONG, 1: Prefill(0, 20, 20)}, 64) == {1: 20}
    assert plan_prefill({0: Prefill(0, 140, 140)}, 128) == {0: 76}


def test_a_gpu_is_left_a_few_tokens_rather_than_enough_to_upload_weights_for():
    assert batching.plan_prefill({0: Prefill(0, 520, 520)}, 512, GPU) == {0: 512}


def test_a_chunk_takes_in_the_end_of_a_prompt_that_is_less_than_a_tile():
    assert fitted_chunk(64, 77, CostModel(CPU), 0, LIMITS) == 77


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(1, 400))
def test_a_plan_keeps_its_budget_and_always_gets_on(lengths, budget):
    plan = plan_prefill({slot: Prefill(0, length, length) for slot, length in enumerate(lengths)}, budget)
    assert 0 < sum(plan.values()) <= budget
    assert all(0 < share <= lengths[slot] for slot, share in plan.items())


def test_a_stream_of_short_prompts_does_not_starve_a_long_one():
    turns = [
        0 in plan_prefill({0: Prefill(0, 100_000, 100_000, passed), 1: Prefill(0, 64, 64)}, 64)
        for passed in range(0, 4096, 64)
    ]
    assert turns.index(True) == 32


def test_equal_prompts_finish_one_after_another_however_many_wait():
    prompts, turns = dict.fromkeys(range(40), Prefill(0, 256, 256)), []
    while prompts:
        plan = plan_prefill(prompts, 128)
        turns += plan
        left = {slot: prompt.left - plan.get(slot, 0) for slot, prompt in prompts.items()}
        prompts = {s: Prefill(0, left[s], left[s], n) for s, n in passed_after(prompts, plan).items() if left[s]}
    assert turns == sorted(turns)


def test_only_later_arrivals_count_as_overtaking():
    assert passed_after(dict.fromkeys([5, 1, 3], LONG._replace(passed=10)), {1: 64}) == {5: 74, 1: 0, 3: 10}


def test_prefill_stops_at_a_checkpoint():
    assert plan_prefill({0: Prefill(0, 900, 30)}, 512) == {0: 30}


def test_an_uneven_batch_attends_to_every_sequence():
    assert attended([1000, 1000], [1, 1]) < 1001 < 2000 < attended([1000, 1000], [1, 2])


def test_drafts_are_as_long_as_pays():
    cheap = machine(lambda tokens, _: 0.005 + tokens * 1e-5, sizes=range(1, 10), depths=[0])
    dear = machine(lambda tokens, _: tokens * 0.005, sizes=range(1, 10), depths=[0])
    between = machine(lambda tokens, _: 0.003 + tokens * 0.002, sizes=range(1, 10), depths=[0])
    replies = {0: Decode(0, 1, [0.95, 0.9, 0.4, 0.3])}
    assert [plan_drafts(replies, costs, room=8) for costs in (cheap, between, dear)] == [{0: 4}, {0: 2}, {}]
    assert plan_drafts(replies, cheap, room=1) == {0: 1}


def test_where_a_state_must_be_copied_only_short_or_sure_drafts_pay():
    costs = machine(lambda tokens, _: 0.005 + tokens * 1e-5, sizes=range(1, 18), depths=[0])

    def planned(hit_rate, undoable):
        replies = {0: Decode(0, 1, [hit_rate**n for n in range(1, 17)])}
        return plan_drafts(replies, costs, 32, Rollback(undoable, copy_seconds=0.005)).get(0, 0)

    assert (planned(0.7, 1), planned(0.7, 4), planned(0.99, 1)) == (0, 3, 16)


def test_a_guessing_model_is_called_for_as_long_as_pays():
    costs = machine(lambda tokens, _: 0.010 + tokens * 1e-5, sizes=range(1, 18), depths=[0])
    replies = {0: Decode(0, 1, [0.7**n for n in range(1, 17)])}
    assert [plan_guesses(replies, [0], costs, seconds.__mul__) for seconds in (0.001, 0.005, 0.008)] == [4, 1, 0]


def test_deep_replies_get_runs_of_one_length_even_if_some_must_be_padded():
    costs = machine(lambda tokens, depth: 0.010 + tokens * (1e-4 + depth * 1e-8), range(1, 18), [0, 200_000])

    def planned(held, room):
        odds = [0.9, 0.8, 0.7], [0.9], [], [0.9, 0.8, 0.7]
        return plan_drafts({slot: Decode(held, 1, probs, room) for slot, probs in enumerate(odds)}, costs, room=32)

    assert planned(held=10, room=8) == {0: 3, 1: 1, 3: 3}
    assert planned(held=45_000, room=8) == dict.fromkeys(range(4), 3)
    assert planned(held=45_000, room=0) == {}


def test_replies_that_are_about_as_easy_to_guess_share_the_places():
    costs = machine(lambda tokens, _: 0.010 + tokens * 1e-4, sizes=range(1, 19), depths=[0])
    replies = {0: Decode(0, 1, [0.999] * 16, room=16), 1: Decode(0, 1, [0.998] * 16, room=16)}
    assert plan_drafts(replies, costs, room=16) == {0: 8, 1: 8}


def test_longer_drafts_are_tried_until_it_is_known_where_a_gpus_costs_level_off():
    def seconds(tokens):
        return 0.007 if tokens == 1 else 0.016 + tokens * 1e-4

    costs = machine(lambda tokens, _: seconds(tokens), sizes=(1, 8), depths=[0], optimistic=True)
    replies = {slot: Decode(0, 1, [0.8, 0.64, 0.51], room=3) for slot in range(8)}
    for _ in range(12):
        length = plan_guesses(replies, replies, costs, lambda length: 0.002 * length)
        costs.record(8 * (1 + length), 0, seconds(8 * (1 + length)))
    assert length == 3


def test_a_seeded_draft_is_as_long_as_it_is_likely():
    reply = Decode(0, 1, [0.95, 0.85, 0.7, 0.55, 0.4])
    assert [fixed_length([reply] * count) for count in (1, 2, 8, 32)] == [4, 2, 1, 0]
    assert fixed_length([reply], Rollback(undoable=1, copy_seconds=0)) == 2


def test_what_a_draft_costs_the_next_decodes_is_put_down_to_the_draft():
    costs = machine(lambda tokens, _: 0.010 + tokens * 1e-4, sizes=(1, 2), depths=[0], optimistic=True)
    replies = {0: Decode(0, 1, [0.5])}
    assert plan_drafts(replies, costs, room=8) == {0: 1}
    for _ in range(50):
        costs.record_decode(2, 0, 0.0102, drafted=True)
        for excess in (0.003, 0.003, 0):
            costs.record_decode(1, 0, 0.0101 + excess, drafted=False)
    assert (costs.seconds(1, 0), costs.aftermath) == pytest.approx((0.0101, 0.006), rel=0.01)
    assert plan_drafts(replies, costs, room=8) == {}
    for _ in range(50):
        costs.record_decode(2, 0, 0.0102, drafted=True)
    assert plan_drafts(replies, costs, room=8) == {0: 1}


def test_an_untried_draft_fills_the_kernels_groups_of_four():
    costs = machine(lambda *_: 0.005, sizes=[1], depths=[0], optimistic=True)
    assert plan_drafts({0: Decode(0, 1, [0.95**i for i in range(1, 10)])}, costs, room=32) == {0: 7}


@pytest.mark.parametrize(("tiled_seconds", "drafted"), [(0.005, 63), (0.020, 0)])
def test_a_whole_tile_is_tried_where_shorter_drafts_do_not_pay(tiled_seconds, drafted):
    def seconds(tokens, _=0):
        return tokens * (tiled_seconds if tokens >= CPU.tile else 0.012)

    costs, drafts = machine(seconds, sizes=[1, 4, 8], depths=[0], optimistic=True), []
    for _ in range(30):
        drafts.append(plan_drafts({0: Decode(0, 1, [0.995**i for i in range(1, 64)])}, costs, room=99).get(0, 0))
        costs.record(1 + drafts[-1], 0, seconds(1 + drafts[-1]))
    assert (drafts[0], drafts[-1]) == (63, drafted)


def drafts_over_steps(seconds, first_slowdown, steps=100):
    """Plan, time and record each step, as the runner does. The first call with a draft is slowed."""
    costs, drafts = machine(lambda tokens, _: seconds(tokens), sizes=[1], depths=[0], optimistic=True), []
    for step in range(steps):
        drafts.append(plan_drafts({0: Decode(0, 1, [0.95**i for i in range(1, 10)])}, costs, room=32).get(0, 0))
        costs.record(1 + drafts[-1], 0, seconds(1 + drafts[-1]) * (1 if step else first_slowdown))
    return drafts


@pytest.mark.parametrize("slowdown", [1.5, 3, 10, 100])
def test_a_slow_first_trial_does_not_turn_drafts_off(slowdown):
    assert min(drafts_over_steps(lambda tokens: 0.0035 + tokens * 0.0015, slowdown)[20:]) >= 7


def test_drafts_that_never_pay_are_soon_given_up():
    drafts = drafts_over_steps(lambda tokens: tokens * 0.005, 1)
    assert any(drafts)
    assert not any(drafts[20:])


def test_an_embedding_input_is_never_cut():
    assert plan_whole({0: 100, 1: 100, 2: 100}, 256) == [0, 1]
    assert plan_whole({0: 500, 1: 5}, 256) == [0]
