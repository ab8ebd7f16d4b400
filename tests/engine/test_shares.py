"""Fair shares, on the real schedule with no model."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.cache.entry import PrefixKey
from runtime.request.job import Share
from runtime.scheduling.plan import BatchKind
from runtime.scheduling.queue import JobQueue
from runtime.scheduling.schedule import charge, schedule
from runtime.scheduling.shares import PROMPT_TOKEN, QUANTUM, Accounts
from runtime.scheduling.state import JobState, ScheduledJob
from tests.engine.test_schedule import EMPTY, engine, job
from tests.support.jobs import make_job

ANN, BOB = Share(owner="ann"), Share(owner="bob")
COSTS = engine().costs


@dataclass
class Server:
    """Carries plans out as the job table does, with room for every cell. A decode adds `stride` tokens to a reply."""

    n_slots: int
    stride: int = 1
    queue: JobQueue = field(default_factory=JobQueue)
    active: dict = field(default_factory=dict)
    accounts: Accounts = field(default_factory=Accounts)
    served: Counter = field(default_factory=Counter)
    lengths: dict = field(default_factory=dict)
    started: list = field(default_factory=list)
    preempted: int = 0
    last: BatchKind = BatchKind.EMBED

    def submit(self, share, prompt=1, reply=4000, count=1):
        for _ in range(count):
            entry = ScheduledJob(len(self.lengths), make_job(share=share), PrefixKey("", b""), pending=prompt)
            self.lengths[entry] = reply
            self.queue.add(entry)
        return entry

    def step(self):
        for _ in range(2 * self.n_slots + 2):
            free = {slot: EMPTY for slot in range(self.n_slots) if slot not in self.active}
            state = engine(list(self.active.values()), queue=self.queue.ordinary, free=free, n_slots=self.n_slots,
                           accounts=self.accounts, last=self.last, costs=COSTS)  # fmt: skip
            plan = schedule(state)
            if not (plan.start or plan.preempt):
                return plan.batch and self._run(state, plan.batch)
            for entry, slot in plan.start:
                self.queue.discard(entry.id)
                self.active[slot], entry.slot = entry, slot
                self._set_state(entry)
                self.started.append(entry)
            if entry := plan.preempt:
                entry.protected, self.preempted = entry.held + 1, self.preempted + 1
                self.queue.add(self.active.pop(entry.slot), first=True)
        pytest.fail("jobs preempt each other for ever")

    def run(self, steps):
        for _ in range(steps):
            self.step()

    def holders(self):
        return Counter(entry.job.share for entry in self.active.values())

    def _set_state(self, entry):
        entry.state = JobState.PREFILL if entry.pending > (self.stride if entry.generated else 1) else JobState.DECODE

    def _run(self, state, batch):
        charge(state, batch)
        self.last, decodes = batch.kind, batch.kind is BatchKind.DECODE
        for item in batch.items:
            entry = item.job
            self.served[entry.job.share] += item.count * (1 if decodes else PROMPT_TOKEN)
            entry.held += item.count
            entry.pending = self.stride if decodes else entry.pending - item.count
            entry.generated += self.stride * decodes
            self._set_state(entry)
            if entry.generated >= self.lengths[entry]:
                del self.active[entry.slot]


WEIGHTS = st.sampled_from([1, 2, 5])
ARRIVAL = st.tuples(
    st.integers(0, 2), st.integers(1, 4000), st.integers(1, 4000), st.integers(1, 12), st.integers(0, 60)
)


@settings(max_examples=40)
@given(st.sampled_from([1, 2, 8]), st.tuples(WEIGHTS, WEIGHTS, WEIGHTS), st.lists(ARRIVAL, min_size=4, max_size=14))
def test_over_any_arrivals_two_busy_keys_are_served_by_their_weights(n_slots, weights, arrivals):
    """The bound is in the docstring of `shares.py`. It holds over any time in which both have a request waiting."""
    server, shares = Server(n_slots, stride=32), [Share(owner=str(n), weight=w) for n, w in enumerate(weights)]
    bound, leads = 2 * (n_slots + 3) * QUANTUM + 8000 / 16, {}
    for key, prompt, reply, count, steps in [*arrivals, (0, 1, 1, 1, 300)]:
        server.submit(shares[key], prompt, reply, count)
        for _ in range(steps):
            server.step()
            for one, other in itertools.combinations(shares, 2):
                if one in server.queue.ordinary and other in server.queue.ordinary:
                    lead = server.served[one] / one.weight - server.served[other] / other.weight
                    least, most = leads.get((one, other), (lead, lead))
                    least, most = leads[one, other] = min(least, lead), max(most, lead)
                    assert most - least <= bound
                else:
                    leads.pop((one, other), None)


def test_a_heavier_key_gets_that_much_more():
    server, heavy = Server(4, stride=16), Share(owner="bob", weight=3)
    server.submit(ANN, count=60), server.submit(heavy, count=60)
    server.run(1000)
    assert server.served[heavy] / server.served[ANN] == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("n_slots", [1, 8])
@pytest.mark.parametrize("newcomer", [BOB, Share(owner="ann", user="another"), Share(owner="ann", priority=-1)])
def test_a_newcomer_does_not_wait_for_long_replies_to_end(n_slots, newcomer):
    server = Server(n_slots)
    server.submit(ANN, count=60)
    server.run(300)
    light = server.submit(newcomer, reply=20)
    server.run(20)
    assert (light.generated, server.preempted) == (20, 1)
    server.step()
    assert len(set(server.started)) == n_slots + 1, "the reply that gave way goes on before any new one"


def test_a_single_caller_is_served_in_order_of_arrival_and_never_preempted():
    server = Server(2, stride=32)
    server.submit(ANN, 500, 1000, count=6)
    server.run(200)
    assert ([entry.id for entry in server.started], server.preempted) == (list(range(6)), 0)


def test_neither_priority_nor_many_users_take_from_another_key():
    server = Server(4, stride=16)
    for user in range(30):
        server.submit(Share(owner="ann", user=str(user), priority=-100))
    server.submit(BOB, count=30)
    server.run(500)
    assert server.served[BOB] == pytest.approx(server.served.total() / 2, rel=0.05)


def test_time_spent_idle_earns_no_more_than_a_turn():
    server = Server(4, stride=16)
    server.submit(ANN, count=60), server.submit(BOB, reply=10**6)
    server.run(1000)
    server.submit(BOB, count=60)
    server.served.clear()
    server.run(200)
    assert server.served[BOB] - server.served[ANN] <= 7 * QUANTUM


def test_a_stream_of_new_users_starves_no_old_one_and_leaves_few_accounts():
    server = Server(1, stride=32)
    old = server.submit(Share(user="old"), reply=2000)
    for user in range(1500):
        if len(server.queue) < 3:
            server.submit(Share(user=str(user)), reply=64)
        server.step()
    assert old.generated >= 2000
    assert len(server.accounts.users[""]._served) < 150


def test_a_key_at_its_limit_leaves_slots_free_and_still_shares_between_its_users():
    server, first, second = Server(4), *(Share(owner="ann", user=user, max_running=2) for user in "12")
    server.submit(first, count=5)
    server.run(300)
    assert server.holders() == {first: 2}
    server.submit(second)
    server.step()
    assert server.holders() == {first: 1, second: 1}


def test_a_light_keys_prompt_goes_before_a_heavy_keys_shorter_ones():
    accounts = Accounts()
    accounts.charge({ANN: 5000}, [])
    active = [job(0, JobState.PREFILL, 200, share=ANN), job(1, JobState.PREFILL, 3000, share=BOB)]
    assert [item.job for item in schedule(engine(active, accounts=accounts)).batch.items] == active[1:]


def test_cells_go_to_the_key_that_has_had_least():
    accounts = Accounts()
    accounts.charge({ANN: 5000}, [])
    heavy = [job(slot, JobState.DECODE, held=1000 - slot, share=ANN) for slot in (0, 1)]
    parked, light = job(2, JobState.PARKED, share=ANN), job(3, JobState.ALLOCATING, share=BOB)
    active = [*heavy, parked, light]
    assert schedule(engine(active, accounts=accounts)).admit == [light, parked]
    assert schedule(engine(active, accounts=accounts, crowded=True)).admit == [light]
    light.short_of_cells = True
    assert schedule(engine(active, accounts=accounts)).park is heavy[1]
    light.state = JobState.DECODE
    assert schedule(engine(active, accounts=accounts, pool_full=True)).park is heavy[1]


def test_adapter_sets_take_turns_and_never_share_a_batch():
    sets = [(), ((0, 1.0),), ((1, 0.5),)]
    active = [job(slot, JobState.DECODE, adapters=sets[slot % 3]) for slot in range(6)]

    def slots(**fields):
        return [item.job.slot for item in schedule(engine(active, **fields)).batch.items]

    assert slots(adapters=sets, turn_over=False) == [2, 5]
    assert slots(adapters=sets, turn_over=True) == [0, 3]
    assert slots(adapters=sets[::2], turn_over=True) == [1, 4]
