"""Tidying the disk cache before any model opens it."""

import contextlib
from pathlib import Path

import anyio
import anyio.to_thread

from runtime.cache.folders import PROMPTS, remove_other_versions
from runtime.settings.schema import Settings


async def remove_old_caches(settings: Settings) -> None:
    """Remove the disk caches of other versions. On a slow disk this returns early, and the work goes on meanwhile."""
    root = Path(settings.cache_dir, PROMPTS)
    with anyio.move_on_after(settings.model.engine.disk_timeout), contextlib.suppress(OSError):
        await anyio.to_thread.run_sync(remove_other_versions, root, abandon_on_cancel=True)
