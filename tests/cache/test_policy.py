from array import array

from hypothesis import given
from hypothesis import strategies as st

from runtime.cache.entry import PrefixKey
from runtime.cache.index import PrefixIndex
from runtime.cache.policy import checkpoint_marks, common_prefix, least_useful, reusable

sequences = st.lists(st.sampled_from([0, 1, 256, 70_000]), max_size=6)


def key(tokens, tenant="", **fields):
    return PrefixKey(tenant, array("i", tokens).tobytes(), **fields)


@given(st.lists(st.tuples(sequences, st.sampled_from("ab")), max_size=30), sequences)
def test_the_index_yields_every_match_of_the_tenant_longest_first(stored, prompt):
    index = PrefixIndex()
    for i, (tokens, tenant) in enumerate(stored):
        index.add(key(tokens, tenant), i)
    for i in range(0, len(stored), 3):
        index.remove(key(*stored[i]), i)
    ours = [tokens for i, (tokens, tenant) in enumerate(stored) if i % 3 and tenant == "a"]
    expected = [max(n for n in range(min(len(t), len(prompt)) + 1) if t[:n] == prompt[:n]) for t in ours]
    assert [common for _, common in index.matches(key(prompt, "a"))] == sorted(filter(None, expected), reverse=True)


def test_only_attention_is_cut_anywhere():
    held = key(range(100), checkpoints=(20, 60))
    assert common_prefix(held.tokens, key([*range(70), 0]).tokens) == 70
    assert reusable("attention", held, 70) == 70
    for memory in ("window", "recurrent"):
        assert [reusable(memory, held, common) for common in (10, 60, 70, 100)] == [0, 60, 60, 100]


def test_checkpoints_go_after_the_system_prompt_and_around_the_last_messages():
    assert checkpoint_marks(1000, [100, 200, 300, 400, 500, 990]) == {100, 400, 500, 990, 999}
    assert least_useful([100, 500, 990, 999]) == 999


def test_a_long_history_keeps_the_checkpoint_at_its_last_question():
    strides = range(8192, 50_000, 8192)
    assert least_useful([*strides, 50_962, 53_000]) in strides
