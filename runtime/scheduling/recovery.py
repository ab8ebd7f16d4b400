"""What to do after an engine has died.

A job's `strikes` count the engines that died while working on it, since it last produced a token.
"""

import math
from collections.abc import Mapping

_STRIKES_TO_RUN_ALONE = 2
_STRIKES_TO_FAIL = 3
_DELAYS = (0.0, 0.0, 0.0, 0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 10.0)
_RESTARTS = 8
_FAILURES_IN_A_ROW = 3
_FAILING_SECONDS = 60.0


def job_to_fail(strikes: Mapping[int, int]) -> int | None:
    """Return the job to fail, if it has crashed the engine often and was the only one that the dead engine held."""
    if len(strikes) == 1:
        [(job, count)] = strikes.items()
        if count >= _STRIKES_TO_FAIL:
            return job
    return None


def is_suspect(strikes: int) -> bool:
    """Whether a job may be what crashes the engine, and so must run alone. One crash is taken for an accident."""
    return strikes >= _STRIKES_TO_RUN_ALONE


def next_suspect(strikes: Mapping[int, int]) -> int | None:
    """Return the suspect with the most strikes. It is sent to the engine while the other jobs go on waiting."""
    return max((job for job in strikes if is_suspect(strikes[job])), key=strikes.__getitem__, default=None)


def restart_delay(deaths: int) -> float:
    """Seconds to wait after this many deaths with no process ready in between. The first few restart at once."""
    return _DELAYS[min(deaths, len(_DELAYS) - 1)]


def most_restarts(asked: int | None, *, remote: bool) -> float:
    """How many engines in a row may fail to start. None can start while an RPC worker is away, which may take long."""
    if asked is not None:
        return asked
    return math.inf if remote else _RESTARTS


def is_failing(failed_in_a_row: int, seconds_since: float) -> bool:
    """Whether to report that an engine fails every request.

    This expires after a while. A gateway sends no requests to such a server, so no success could ever clear it.
    """
    return failed_in_a_row >= _FAILURES_IN_A_ROW and seconds_since < _FAILING_SECONDS
