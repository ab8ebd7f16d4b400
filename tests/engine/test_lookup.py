"""Drafts by lookup, without a model."""

import random
from array import array

from hypothesis import given
from hypothesis import strategies as st

from runtime.speculation.drafting import Draft
from runtime.speculation.history import DraftHistory, TenantHistory
from runtime.speculation.lookup import LookupDrafter

MIB = 1 << 20


def text(seed, count, vocabulary=50_000):
    return array("i", random.Random(seed).choices(range(vocabulary), k=count))


def drafts(reply, prompt=(7,), **sources):
    """The draft after each token of a reply."""
    context = array("i", prompt)
    drafter, proposed = LookupDrafter(context.tobytes(), **sources), []
    for generated, token in enumerate(reply, 1):
        context.append(token)
        drafter.follow(context, generated)
        proposed.append(list(drafter.propose(16).tokens))
    return proposed


def test_the_drafter_learns_when_to_give_up():
    assert sum(map(len, drafts(text(0, 600, vocabulary=12))[-200:])) < 40
    assert {len(draft) for draft in drafts(text(0, 300) * 2)[-200:]} == {16}


def test_a_draft_stops_before_a_picture():
    prompt = [*range(100, 140), -5, -6, 140]
    assert drafts(range(100, 135), prompt)[-1] == [*range(135, 140)]


def test_a_draft_stops_before_the_replys_end():
    assert Draft((5, 6, 2, 7), (0.9, 0.8, 0.7, 0.6)).before({2}) == ((5, 6), (0.9, 0.8))


def test_the_longest_match_in_the_history_wins_and_then_the_latest():
    history, shared = TenantHistory(DraftHistory(MIB), "ann"), text(1, 8)
    history.add(shared + text(2, 30))
    history.add(shared + text(3, 30))
    history.add(shared[-3:] + text(4, 30))
    match = history.find(shared.tobytes())
    assert (match.length, list(history.read(match.position, 99))) == (8, list(text(3, 30)))


def test_the_history_keeps_the_newest_within_its_budget():
    store = DraftHistory(MIB)
    history = TenantHistory(store, "ann")
    for seed in range(100):
        history.add(text(seed, 2000))
    assert store.nbytes <= MIB
    assert drafts(text(99, 2000)[:100], history=history)[-1] == list(text(99, 2000)[100:116])
    assert not any(drafts(text(0, 2000)[:100], history=history))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 90)), max_size=60))
def test_no_place_in_the_history_reads_as_another_tenants_text(additions):
    """The ring is so small that it wraps, as it may while a reply follows a place in it."""
    store = DraftHistory(28 * 200)
    tenants = [TenantHistory(store, name) for name in ("ann", "bob")]
    for whose, length in additions:
        tenants[whose].add(array("i", [1 + whose] * length))
        for own, tenant in enumerate(tenants, 1):
            assert {token for place in range(0, 200, 3) for token in tenant.read(place, 200)} <= {own}
        assert tenants[not whose].find(array("i", [1 + whose] * 16).tobytes()) is None


def test_a_prediction_is_followed_from_its_start_and_again_after_an_edit():
    predicted = text(5, 200)
    proposed = drafts(predicted[:50] + text(6, 9) + predicted[60:], prediction=predicted.tobytes())
    assert proposed[0][:4] == list(predicted[1:5])
    assert proposed[50 + 9 + 1][:4] == list(predicted[62:66])


def test_a_predictions_counts_do_not_depend_on_the_steps():
    predicted = text(7, 300, vocabulary=40)
    reply = predicted[:90] + text(8, 20, vocabulary=40) + predicted[150:280]

    def counts(step):
        drafter = LookupDrafter(b"", prediction=predicted.tobytes())
        for end in range(step, len(reply) + step, step):
            drafter.follow(reply[:end], len(reply[:end]))
            drafter.propose(16)
        return drafter.prediction.accepted, drafter.prediction.rejected

    accepted, rejected = counts(1)
    assert counts(7) == counts(len(reply)) == (accepted, rejected)
    assert 220 <= accepted <= len(reply)
    assert accepted + rejected == len(predicted)
