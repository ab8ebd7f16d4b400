"""The cache's decisions, with no model."""

from array import array
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.cache import policy
from runtime.cache.conversations import Arrival, ConversationTracker
from runtime.cache.disk_tier import WriteAllowance
from runtime.cache.entry import PrefixKey, ReuseSigns
from runtime.cache.segments import Segment, SegmentTree, block_size, blocks
from runtime.cache.tier import SPARE, Tier
from runtime.request.media import placeholders
from runtime.request.reading import read_placement

sequences = st.lists(st.sampled_from([0, 1, 256, 70_000]), max_size=9)


def key(tokens, tenant="", **fields):
    return PrefixKey(tenant, array("i", tokens).tobytes(), **fields)


def segments(tokens, tenant="", size=2, owner=b""):
    return [Segment(block, False, 10, owner, 0, 1.0) for block in blocks(key(tokens, tenant), size)]


@given(st.lists(st.tuples(sequences, st.sampled_from("ab")), max_size=30), sequences, st.integers(0, 9))
def test_the_tree_carries_a_prompt_as_far_as_any_sequence_of_its_tenant_agrees(stored, prompt, have):
    tree = SegmentTree(cell_bytes=5)
    for segment in (segment for tokens, tenant in stored for segment in segments(tokens, tenant)):
        if segment.name not in tree.named:
            tree.add(segment)
    ours = [tokens for tokens, tenant in stored if tenant == "a"]
    longest = max((n for t in ours for n in range(min(len(t), len(prompt)) + 1) if t[:n] == prompt[:n]), default=0)
    cover = tree.cover(blocks(key(prompt, "a"), 2), have, lambda _: True)
    assert cover.end == max(longest, have)
    assert [segment.block.start for segment in cover.segments] == list(
        range(have // 2 * 2, longest * (longest > have), 2)
    )
    for segment in list(tree.named.values()):
        tree.remove(segment)
    assert tree.shared_bytes == 0


def test_sharing_saves_a_prefix_for_each_further_sequence():
    tree = SegmentTree(cell_bytes=5)
    for last in range(3):
        for segment in segments([1, 2, 3, 4, last]):
            if segment.name not in tree.named:
                tree.add(segment)
    assert (len(tree.named), tree.shared_bytes) == (5, 2 * 20)


def test_no_block_and_no_match_ends_inside_a_picture():
    picture = placeholders(b"cat", 6, 3)
    assert [block.end for block in blocks(key([1, 2, 3, *picture, 4, 5, 6, 7, 8]), 4)] == [9, 13, 14]
    assert [block.end for block in blocks(key([1, 2, 3, *picture[:4]]), 4)] == [3]
    assert policy.common_prefix(key([1, *picture]).tokens, key([1, *picture[:5], -1]).tokens) == 1


def test_a_large_pool_is_copied_in_larger_blocks():
    assert [block_size(1 << power) for power in (12, 17, 18, 19, 22)] == [128, 128, 256, 512, 512]


def fill(tier, conversation, level):
    for segment in conversation:
        tier.place(segment, level)
    return list(tier.overflow())


def test_a_conversation_loses_its_end_first_and_spare_segments_go_before_it():
    tier, old, spare = Tier(100), segments(range(12)), segments(range(50, 54))
    fill(tier, old, 0)
    fill(tier, spare, SPARE)
    assert fill(tier, segments(range(100, 114)), 1) == [*spare[::-1], *old[:2:-1]]


def test_one_keys_flood_leaves_another_its_share():
    tier, light = Tier(100), segments(range(14), owner=b"light")
    fill(tier, light, 0)
    for n in range(100):
        fill(tier, segments([n + 50] * 8, owner=b"heavy"), n + 1)
    assert [segment in tier for segment in light] == [True] * 5 + [False] * 2


def end_turn(conversations, tokens, now=0.0, *, calls_tool=False, **fields):
    """A turn whose reply is its last two tokens."""
    turn = key(tokens, anchor=len(tokens) - 2, **fields)
    turn = replace(turn, reuse=ReuseSigns(returned=conversations.arrival(turn).returned))
    return conversations.note(turn, now, calls_tool=calls_tool).reuse


def level(reuse):
    return policy.level(reuse, policy.worth(reuse, 1, 1), now=0)


def test_passers_by_do_not_push_out_an_agent_but_it_does_not_stay_for_ever():
    conversations, now, outranks = ConversationTracker(), 0.0, []
    agent = end_turn(conversations, [1] * 40, calls_tool=True)
    for n in range(60):
        now += policy.ageing(40, 100, lasting=False)
        outranks.append(level(agent) > level(end_turn(conversations, [n + 50] * 40, now)))
    assert all(outranks[:10])
    assert not outranks[-1]


def test_a_first_turn_is_worth_more_where_first_turns_come_back():
    chances = []
    for come_back in (False, True):
        conversations = ConversationTracker()
        for n in range(50):
            first = end_turn(conversations, [n] * 40)
            if come_back:
                end_turn(conversations, [n] * 80)
        chances.append(policy.chance(first))
    assert chances == pytest.approx([0.05, 0.5], abs=0.02)


def test_of_two_conversations_the_one_with_longer_gaps_goes_first_but_one_pause_does_not_count():
    conversations = ConversationTracker()

    def after(token, times):
        return [level(end_turn(conversations, [token] * 40 * (n + 1), now)) for n, now in enumerate(times)][-1]

    assert after(1, [0, 3, 6, 9]) < after(2, [6, 7, 8, 9]) == after(3, [0, 1, 2, 9])


def test_a_next_turn_is_told_from_a_stranger_behind_the_same_system_prompt():
    conversations, system = ConversationTracker(), list(range(300))
    end_turn(conversations, [*system, 1, 2, 3, 9, 9])
    assert conversations.arrival(key([*system, 1, 2, 3, *range(500)])) == Arrival(returned=True)
    assert not conversations.arrival(key([*system, 1, 2, 4, *range(500)])).returned
    assert not conversations.arrival(key([*system, 1, 2, 3], "another")).returned


def test_a_branch_is_taken_to_be_left_unless_something_says_that_it_will_go_on():
    system = list(range(300))
    first, second, third = ([*system, *[token] * 300] for token in (1, 2, 3))
    for signs, left in (({}, True), ({"hint": "another"}, False), ({"calls_tool": True}, False)):
        conversations = ConversationTracker()
        turn = end_turn(conversations, first, **signs).turn
        assert conversations.arrival(key(second)) == (Arrival(False, turn, 256) if left else Arrival(False))
    conversations = ConversationTracker()
    for tokens in (first, second, [*first, *[1] * 50]):
        end_turn(conversations, tokens)
    assert conversations.arrival(key(third)).leaves is None


def test_a_client_can_ask_for_its_prompt_to_be_kept():
    marked = {"type": "text", "text": "", "cache_control": {"type": "ephemeral"}}
    asking = [{"prompt_cache_retention": "24h"}, {"system": [marked]}, {"messages": [{"content": [marked]}]}, marked]
    silent = [{}, {"prompt_cache_retention": "in_memory"}, {"messages": [{"content": "cache_control"}, 3]}]
    assert [read_placement(body).retain for body in asking + silent] == [True] * 4 + [False] * 3


def test_an_hours_writes_are_bounded_and_half_is_kept_for_conversations():
    allowance = WriteAllowance(100)
    allowance.spend(45, now=0)
    assert [allowance.allows(10, 1, needed=needed) for needed in (False, True)] == [False, True]
    allowance.spend(50, now=1000)
    assert [allowance.allows(10, now, needed=True) for now in (3599, 3600)] == [False, True]


@given(st.lists(st.integers(1, 9000), min_size=1, max_size=40), st.sampled_from([2, 1600]))
def test_a_resume_loses_2_percent_or_a_stride(messages, checkpoint_tokens):
    boundaries = [sum(messages[: n + 1]) for n in range(len(messages))]
    marks = sorted(policy.checkpoint_marks(0, boundaries[-1] + 3, boundaries, checkpoint_tokens))
    kept = sorted(set(marks) - policy.surplus_checkpoints(marks, (), checkpoint_tokens, 1000))
    assert set(boundaries[-3:]) <= set(marks)
    for before, after in pairwise([0, *kept]):
        assert after - before <= max(0.02 * after, 512, checkpoint_tokens)


def test_a_long_history_with_few_checkpoints_keeps_those_at_its_last_question():
    strides = list(range(8192, 50_000, 8192))
    assert policy.surplus_checkpoints([*strides, 50_962, 53_000], (), 0, 4) < set(strides)
