"""What to do after an engine has died. A job gets a strike for each death since its last token."""

from collections.abc import Mapping

_SUSPECT = 2
_GUILTY = 3
_LONGEST_DELAY = 10.0
_FAILING = 3
_FAILING_SECONDS = 60.0


def convicted(strikes: Mapping[int, int]) -> int | None:
    """Given the jobs that the dead engine held, the one that must fail: it has brought an engine down on its own."""
    if len(strikes) == 1:
        [(job, count)] = strikes.items()
        if count >= _GUILTY:
            return job
    return None


def is_suspect(strikes: int) -> bool:
    """One death is taken for an accident."""
    return strikes >= _SUSPECT


def next_suspect(strikes: Mapping[int, int]) -> int | None:
    """Of the jobs that wait to be sent again, the one to try while the others go on waiting."""
    return max((job for job in strikes if is_suspect(strikes[job])), key=strikes.__getitem__, default=None)


def restart_delay(deaths: int) -> float:
    """Seconds to wait after this many deaths with no engine ready in between."""
    return 0.0 if deaths <= 3 else min(0.25 * 2.0 ** (deaths - 4), _LONGEST_DELAY)


def is_failing(failed_in_a_row: int, seconds_since: float) -> bool:
    """Whether an engine fails every request. That lapses, since a gateway sends none to a server that says so."""
    return failed_in_a_row >= _FAILING and seconds_since < _FAILING_SECONDS
