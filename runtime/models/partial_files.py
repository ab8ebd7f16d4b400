"""Removing what a download has left behind, and no other will go on from."""

import contextlib
import errno
import fcntl
from collections.abc import Iterator
from pathlib import Path


def remove_if_abandoned(file: Path, lock: Path) -> None:
    """Remove a partial file, unless its writer is alive. A writer holds an flock on `lock` while the file exists."""
    # Where the file system has no locks, or the file is another user's, it stays.
    with contextlib.suppress(OSError):
        with contextlib.suppress(FileNotFoundError), lock.open("rb") as held:
            fcntl.flock(held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        file.unlink()


@contextlib.contextmanager
def removed_if_disk_fills(file: Path) -> Iterator[None]:
    """A partial file that has taken the last free byte does not stay, since nothing else could write to that disk."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            file.unlink(missing_ok=True)
        raise
