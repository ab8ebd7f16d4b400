"""What each key has spent today, from the usage counts, so that a restart does not fill its daily quota."""

from datetime import UTC, datetime

import anyio
import structlog

from api.keys.keyring import Keyring
from api.monitor.observer import ServerObserver
from api.monitor.usage_file import UsageFileError, UsageSelection

_READ_SECONDS = 5.0
_log = structlog.get_logger()


async def restore_daily_quotas(observer: ServerObserver, keyring: Keyring) -> None:
    """Call this once, before any request. A disk that fails does not keep the server from starting."""
    if not (observer.usage and keyring):
        return
    today = datetime.now(UTC).date().isoformat()
    try:
        with anyio.fail_after(_READ_SECONDS):
            rows = await observer.usage.read(UsageSelection(today, today, None, None), keyring.names_ever())
    except (UsageFileError, TimeoutError) as error:
        _log.warning("daily quotas start afresh", cause=str(error) or "the disk with the usage counts does not answer")
        return
    for row, counts in rows.items():
        observer.quotas.add_to_day(row.key, counts.prompt_tokens - counts.cached_tokens + counts.generated_tokens)
