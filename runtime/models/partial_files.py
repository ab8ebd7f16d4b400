"""Removing what a download has left behind, and no other will go on from."""

import contextlib
import fcntl
from pathlib import Path


def remove_if_abandoned(file: Path, lock: Path) -> None:
    """Remove a partial file, unless its writer is alive. A writer holds an flock on `lock` while the file exists."""
    # Where the file system has no locks, or the file is another user's, it stays.
    with contextlib.suppress(OSError):
        with contextlib.suppress(FileNotFoundError), lock.open("rb") as held:
            fcntl.flock(held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        file.unlink()
