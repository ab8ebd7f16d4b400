"""Tokens a minute, and tokens a day. A day ends at midnight in UTC."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runtime.errors import RateLimited
from runtime.settings.keys import Key

_DAY = 86400


@dataclass
class Bucket:
    """Holds a minute's tokens and refills steadily. A reply is never cut for it, so `level` can fall below zero."""

    per_minute: int
    level: float
    at: float

    def spend(self, tokens: int, now: float) -> None:
        """Negative `tokens` are given back."""
        refilled = min(self.per_minute, self.level + (now - self.at) * self.per_minute / 60)
        self.level, self.at = min(self.per_minute, refilled - tokens), now

    def seconds_until(self, level: float) -> float:
        return max(0.0, (level - self.level) * 60 / self.per_minute)


class Allowance(NamedTuple):
    """What a key has left of one quota. Times are seconds from now."""

    limit: int
    period: str
    left: float
    until_a_token: float
    until_whole: float


class Quotas:
    """What each key has spent, by name. As in the usage counts, the keys without one are counted together.

    `now` is on a steady clock, and `calendar` gives the Unix time.
    """

    def __init__(self, calendar: Callable[[], float] = time.time) -> None:
        self._calendar = calendar
        self._buckets: dict[str, Bucket] = {}
        self._daily_limits: dict[str, int] = {}
        self._day = 0
        self._spent: dict[str, int] = {}

    def load(self, keys: Sequence[Key], now: float) -> None:
        """What a key has spent stays spent under its new limit."""
        buckets = {}
        for key in keys:
            if limit := key.tokens_per_minute:
                old = self.bucket(key.name, now)
                buckets[key.name] = Bucket(limit, limit - (old.per_minute - old.level if old else 0), now)
        self._buckets = buckets
        self._daily_limits = {key.name: key.tokens_per_day for key in keys if key.tokens_per_day}

    def bucket(self, name: str, now: float) -> Bucket | None:
        if bucket := self._buckets.get(name):
            bucket.spend(0, now)
        return bucket

    def spend(self, name: str, tokens: int, now: float) -> None:
        if bucket := self._buckets.get(name):
            bucket.spend(tokens, now)
        self.add_to_day(name, tokens)

    def add_to_day(self, name: str, tokens: int) -> None:
        """This counts for keys without a quota too, since a reload may give them one."""
        spent = self._spent_today()
        # What is given back may have been charged yesterday.
        spent[name] = max(0, spent.get(name, 0) + tokens)

    def spent_today(self, name: str) -> int:
        return self._spent_today().get(name, 0)

    def allowance(self, name: str, now: float) -> Allowance | None:
        """Return the quota that holds the key up longest, or else the one with the fewest tokens left."""
        quotas = []
        if bucket := self.bucket(name, now):
            waits = bucket.seconds_until(1), bucket.seconds_until(bucket.per_minute)
            quotas.append(Allowance(bucket.per_minute, "minute", bucket.level, *waits))
        if limit := self._daily_limits.get(name):
            left = limit - self.spent_today(name)
            until_midnight = _DAY - self._calendar() % _DAY
            quotas.append(Allowance(limit, "day", left, 0 if left >= 1 else until_midnight, until_midnight))
        return max(quotas, key=lambda quota: (quota.until_a_token, -quota.left), default=None)

    def check(self, name: str, now: float) -> None:
        """Any request may begin while a token is left, so that none is too large ever to be served."""
        if (quota := self.allowance(name, now)) and quota.left < 1:
            raise RateLimited(name, quota.limit, quota.period, math.ceil(quota.until_a_token))

    def _spent_today(self) -> dict[str, int]:
        day = int(self._calendar() // _DAY)
        if day != self._day:
            self._day = day
            self._spent = {}
        return self._spent
