"""Fair shares: what each key and each user has been served, and whose turn it is.

Service is counted in generated tokens, divided by the weight. The least served go first, and a job that holds a slot
counts as `QUANTUM` tokens in advance, so that slots are spread between callers before any of them has been served.

While two keys both have requests waiting, their service drifts apart by at most 2 * QUANTUM * (slots + 3) tokens, plus
a sixteenth of the longest context. That holds for weights of 1 or more, if the cache has room for preempted replies.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from runtime.request.job import Share

QUANTUM = 256
# What a prompt's token counts for. It is evaluated in a large batch, where it takes a fraction of the time.
PROMPT_TOKEN = 1 / 4
# What moving a token's cell out of the pool and back counts for.
MOVED_TOKEN = 1 / 32
# A caller who has used less than its share builds up credit, but at most this much: enough to get a slot at once.
_CREDIT = 2 * QUANTUM
_FEW_ACCOUNTS = 64


class Ledger:
    """Counts the service of callers who compete with each other.

    Its clock is the service that each would have had under an even split (the virtual time of fair queueing).
    """

    def __init__(self) -> None:
        self._served: dict[str, float] = {}
        self._waiting: Mapping[str, float] = {}
        self._clock = 0.0
        self._prune_at = _FEW_ACCOUNTS

    def service(self, name: str, weight: float = 1.0) -> float:
        served = self._served.get(name, 0.0)
        return served if name in self._waiting else max(served, self._clock - _CREDIT / weight)

    def charge(self, tokens: Mapping[str, float], weights: Mapping[str, float], waiting: Mapping[str, float]) -> None:
        """Add a batch's `tokens` to each caller's service, and advance the clock.

        `weights` has the weights of the callers in the batch, and `waiting` those of the callers who wanted more.
        """
        busy = {**weights, **waiting}
        for name, weight in busy.items():
            self._served[name] = self.service(name, weight) + tokens.get(name, 0.0) / weight
        self._waiting = waiting
        level = min(map(self._served.__getitem__, waiting)) if waiting else max(map(self._served.__getitem__, weights))
        # The clock also runs by itself, or a stream of new names would keep an older one waiting for ever.
        running = sum(tokens.values()) / sum(busy.values()) if waiting else 0.0
        self._clock = max(level, self._clock + running)
        if len(self._served) > self._prune_at:
            owed = self._clock - _CREDIT
            self._served = {name: served for name, served in self._served.items() if served > owed or name in busy}
            self._prune_at = 2 * len(self._served) + _FEW_ACCOUNTS


class Accounts:
    """One ledger for the owners, which are the API keys, and one for the end users of each owner."""

    def __init__(self) -> None:
        self.owners = Ledger()
        self.users: defaultdict[str, Ledger] = defaultdict(Ledger)

    def charge(self, tokens: Mapping[Share, float], waiting: Iterable[Share], limited: Iterable[str] = ()) -> None:
        """Record a batch's tokens for the owners and their users.

        An owner who is `limited` waits only because of its own `max_running`, and so does not count as waiting.
        """
        by_owner: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        for share, count in tokens.items():
            by_owner[share.owner][share.user] += count
        owners: dict[str, float] = {}
        users: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for share in waiting:
            owners[share.owner], users[share.owner][share.user] = share.weight, 1.0
        for owner in limited:
            owners.pop(owner, None)
        totals = {owner: sum(counts.values()) for owner, counts in by_owner.items()}
        self.owners.charge(totals, {share.owner: share.weight for share in tokens}, owners)
        for owner, counts in by_owner.items():
            self.users[owner].charge(counts, dict.fromkeys(counts, 1.0), users[owner])


class Turns:
    """Ranks callers. `holders` has a share for each job that holds what they compete for: a slot, or cells."""

    def __init__(self, accounts: Accounts, holders: Iterable[Share] = ()) -> None:
        self._accounts = accounts
        self._owners: Counter[str] = Counter()
        self._users: Counter[tuple[str, str]] = Counter()
        for share in holders:
            self.hold(share)

    def hold(self, share: Share) -> None:
        self._owners[share.owner] += 1
        self._users[share.owner, share.user] += 1

    def at_limit(self, share: Share) -> bool:
        return 0 < share.max_running <= self._owners[share.owner]

    def rank(self, share: Share) -> tuple[float, str, int, float]:
        """Return the key by which callers are sorted. The lowest goes first."""
        return self._owner(share), share.owner, share.priority, self._user(share)

    def outranks(self, waiter: Share, holder: Share, cells: int) -> bool:
        """Whether a job of `holder`, which has `cells` to move, must be preempted or parked for `waiter`.

        The margin is wide enough that `holder` would not then outrank `waiter` and take its place back.
        """
        cost = QUANTUM + cells * MOVED_TOKEN
        if waiter.owner != holder.owner:
            return self._owner(holder) - cost / holder.weight > self._owner(waiter) + QUANTUM / waiter.weight
        if waiter.priority != holder.priority:
            return waiter.priority < holder.priority
        return self._user(holder) - cost > self._user(waiter) + QUANTUM

    def _owner(self, share: Share) -> float:
        served = self._accounts.owners.service(share.owner, share.weight)
        return served + QUANTUM * self._owners[share.owner] / share.weight

    def _user(self, share: Share) -> float:
        ledger = self._accounts.users.get(share.owner)
        return (ledger.service(share.user) if ledger else 0.0) + QUANTUM * self._users[share.owner, share.user]


def prefill_ranks(accounts: Accounts, shares: Iterable[Share]) -> dict[Share, tuple[int, bool, int]]:
    """Return the keys by which callers' prompts are sorted.

    Callers whose service is within a quantum of each other get the same key, so that the shorter prompt can go first.
    """
    turns = Turns(accounts)
    ranks = {share: turns.rank(share) for share in shares}
    least_served = min(ranks.values())[0]
    # For each owner, the priority and the service of its user who goes first.
    best = {owner: (priority, user) for _, owner, priority, user in sorted(ranks.values(), reverse=True)}
    coarse = {}
    for share, (served, owner, priority, user_served) in ranks.items():
        best_priority, best_user_served = best[owner]
        owner_quanta = int((served - least_served) // QUANTUM)
        user_quanta = int((user_served - best_user_served) // QUANTUM)
        coarse[share] = owner_quanta, priority > best_priority, user_quanta
    return coarse
