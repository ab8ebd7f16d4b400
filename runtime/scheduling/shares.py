"""Fair shares: what each key and each user has been served, and whose turn it is.

Service is counted in generated tokens, divided by the weight. The least served go first, and a job that holds a slot
counts as `QUANTUM` tokens in advance, so that slots are spread between callers before any of them has been served.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from runtime.request.job import Share

QUANTUM = 256
# What a prompt's token counts for. It is evaluated in a large batch, where it takes a fraction of the time.
PROMPT_TOKEN = 1 / 4
# What moving a token's cell out of the pool and back counts for.
MOVED_TOKEN = 1 / 32
# A caller who has asked for less than its share is owed this much at most: enough to be given a slot at once.
_CREDIT = 2 * QUANTUM
_FEW_ACCOUNTS = 64


class Ledger:
    """The service of callers who compete with each other. Its clock is where an even split would have them all."""

    def __init__(self) -> None:
        self._served: dict[str, float] = {}
        self._waiting: Mapping[str, float] = {}
        self._clock = 0.0
        self._prune_at = _FEW_ACCOUNTS

    def service(self, name: str, weight: float = 1.0) -> float:
        served = self._served.get(name, 0.0)
        return served if name in self._waiting else max(served, self._clock - _CREDIT / weight)

    def charge(self, tokens: Mapping[str, float], weights: Mapping[str, float], waiting: Mapping[str, float]) -> None:
        """`weights` has those who were served, and `waiting` those who would have taken more."""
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
    """The owners' ledger, and one for each owner's users."""

    def __init__(self) -> None:
        self.owners = Ledger()
        self.users: defaultdict[str, Ledger] = defaultdict(Ledger)

    def charge(self, tokens: Mapping[Share, float], waiting: Iterable[Share], limited: Iterable[str] = ()) -> None:
        """Owners who are `limited` wait by their own `max_running`, which earns them nothing against the others."""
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
    """The order of callers, given the jobs that hold what they compete for: slots, or cells."""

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
        """The lowest goes first."""
        return self._owner(share), share.owner, share.priority, self._user(share)

    def outranks(self, waiter: Share, holder: Share, cells: int) -> bool:
        """Whether `holder` must give way, at the cost of moving `cells`. It would not then outrank `waiter` in turn."""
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
    """Whose prompts go first. Callers within a quantum of each other rank alike, so the shorter prompt can win."""
    turns = Turns(accounts)
    ranks = {share: turns.rank(share) for share in shares}
    least = min(ranks.values())[0]
    best = {owner: (priority, user) for _, owner, priority, user in sorted(ranks.values(), reverse=True)}
    return {
        share: (int((served - least) // QUANTUM), priority > best[owner][0], int((user - best[owner][1]) // QUANTUM))
        for share, (served, owner, priority, user) in ranks.items()
    }
