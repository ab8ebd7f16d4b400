"""Tokens a minute. Nothing here reads a clock."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from runtime.errors import RateLimited
from runtime.settings.keys import Key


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


class Quotas:
    """A bucket for each named key that has a limit."""

    def __init__(self) -> None:
        self._buckets: dict[str, Bucket] = {}

    def load(self, keys: Iterable[Key], now: float) -> None:
        """What a key has spent stays spent under its new limit."""
        buckets = {}
        for key in keys:
            if limit := key.tokens_per_minute:
                old = self.bucket(key.name, now)
                buckets[key.name] = Bucket(limit, limit - (old.per_minute - old.level if old else 0), now)
        self._buckets = buckets

    def bucket(self, name: str, now: float) -> Bucket | None:
        self.spend(name, 0, now)
        return self._buckets.get(name)

    def spend(self, name: str, tokens: int, now: float) -> None:
        if bucket := self._buckets.get(name):
            bucket.spend(tokens, now)

    def check(self, name: str, now: float) -> None:
        """Any request may begin while a token is left, so that none is too large ever to be served."""
        if (bucket := self.bucket(name, now)) and bucket.level < 1:
            raise RateLimited(name, bucket.per_minute, math.ceil(bucket.seconds_until(1)))
