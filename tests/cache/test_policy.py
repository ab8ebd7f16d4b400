"""The cache's decisions, with no model."""

from array import array
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from runtime.cache import policy
from runtime.cache.disk_tier import WriteAllowance
from runtime.cache.entry import PrefixKey, Prospect
from runtime.cache.returns import Returns
from runtime.cache.segments import Segment, SegmentTree, blocks
from runtime.cache.tier import Tier
from runtime.request.media import placeholders
from runtime.request.reading import read_placement

sequences = st.lists(st.sampled_from([0, 1, 256, 70_000]), max_size=9)


def key(tokens, tenant="", **fields):
    return PrefixKey(tenant, array("i", tokens).tobytes(), **fields)


def segments(tokens, tenant="", size=2, owner=b"", prospect=Prospect()):  # noqa: B008
    worth, path = policy.worth(prospect, 1, 1), blocks(key(tokens, tenant), size)
    return [Segment(block, False, 10, owner, 0, worth, lasting=prospect.lasting) for block in path]


@given(st.lists(st.tuples(sequences, st.sampled_from("ab")), max_size=30), sequences, st.integers(0, 9))
def test_the_tree_carries_a_prompt_as_far_as_any_sequence_of_its_tenant_agrees(stored, prompt, have):
    tree = SegmentTree()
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
    tree = SegmentTree()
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


def fill(tier, conversation):
    tier.tick()
    for segment in conversation:
        tier.add(segment)
    return list(tier.overflow())


def test_a_conversation_is_worn_away_from_its_end():
    tier, old = Tier(80), segments(range(12))
    fill(tier, old)
    assert fill(tier, segments(range(100, 110))) == old[:2:-1]


def test_passers_by_do_not_push_out_an_agent_but_it_does_not_stay_for_ever():
    tier, agent = Tier(100), segments(range(12), prospect=Prospect(calls_tool=True))
    fill(tier, agent)
    stayed = [
        all(segment in tier for segment in agent) for n in range(60) if fill(tier, segments([n + 50] * 8)) or True
    ]
    assert all(stayed[:10])
    assert not any(segment in tier for segment in agent)


def test_an_agent_that_never_came_back_soon_gives_way_to_conversations_that_do():
    tier, agent = Tier(100), segments(range(16), prospect=Prospect(calls_tool=True))
    fill(tier, agent)
    chats = [segments([n + 50] * 8, prospect=Prospect(returned=True)) for n in range(2)]
    for chat in chats:
        fill(tier, chat)
    assert all(segment in tier for segment in chats[-1])


def test_one_keys_flood_leaves_another_its_share():
    tier, light = Tier(100), segments(range(14), owner=b"light")
    fill(tier, light)
    for n in range(100):
        fill(tier, segments([n + 50] * 8, owner=b"heavy", prospect=Prospect(asked=True)))
    assert [segment in tier for segment in light] == [True] * 5 + [False] * 2


def test_a_next_turn_is_told_from_a_stranger_behind_the_same_system_prompt():
    returns, system = Returns(), list(range(300))
    returns.note(key([*system, 1, 2, 3, 9, 9], anchor=303))
    assert returns.follows_one(key([*system, 1, 2, 3, *range(500)]))
    assert not returns.follows_one(key([*system, 1, 2, 4, *range(500)]))
    assert not returns.follows_one(key([*system, 1, 2, 3], "another"))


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
