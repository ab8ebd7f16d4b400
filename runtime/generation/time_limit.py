"""The server's limit on the time that a reply spends generating."""

import time


class TimeLimit:
    """The time for which a reply is set aside does not count, since a backfill job may be for hours."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self._last_token: float | None = None

    def pause(self) -> None:
        """Leave out the time between the last token and the next."""
        self._last_token = None

    def is_over(self) -> bool:
        """Ask this at every token."""
        now = time.perf_counter()
        if self._last_token is not None:
            self._left -= now - self._last_token
        self._last_token = now
        return self._left <= 0
