"""What is left of a quota, in the headers that each dialect's clients read."""

import math
from datetime import UTC, datetime, timedelta

from api.keys.quota import Allowance


def quota_headers(quota: Allowance, path: str) -> dict[str, str]:
    """In both dialects `reset` is when the quota will be whole."""
    limit, remaining = str(quota.limit), str(max(0, math.floor(quota.left)))
    seconds = math.ceil(quota.until_whole)
    if path.startswith("/v1/messages"):
        pattern = "anthropic-ratelimit-tokens-{}"
        reset = f"{datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
    else:
        pattern = "x-ratelimit-{}-tokens"
        reset = _duration(seconds)
    return {pattern.format("limit"): limit, pattern.format("remaining"): remaining, pattern.format("reset"): reset}


def _duration(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m{seconds}s"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
