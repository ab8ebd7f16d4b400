"""What to do after an engine has died. A job gets a strike for each death since its last token."""

from collections.abc import Mapping

_SUSPECT = 2
_GUILTY = 3
_LONGEST_DELAY = 10.0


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


def restart_delay(failures: int) -> float:
    """Seconds to wait after this many deaths in a row. The few that finding a culprit takes are not delayed."""
    return 0.0 if failures <= _GUILTY else min(0.25 * 2.0 ** (failures - _GUILTY - 1), _LONGEST_DELAY)
