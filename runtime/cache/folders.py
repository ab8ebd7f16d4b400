"""The disk cache of all models together: what it holds, and clearing it. Servers may be using it meanwhile."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runtime.cache.disk_thread import note_progress

PROMPTS = "prompts"
SEGMENT, LEASE, LABEL = ".kv", ".lease", "model.txt"
_UNUSED_SECONDS = 7 * 24 * 3600
_UNFINISHED_SECONDS = 3600


class Holding(NamedTuple):
    """One model's folder. Other settings, or another file of the same name, make another."""

    folder: Path
    model: str
    segments: int
    size: int
    last_used: float


def holdings(root: Path) -> list[Holding]:
    """The most recently used first. Files that lie in `root` itself are an earlier release's."""
    found = []
    for folder in _folders(root):
        if stats := [status for path, status in _files(folder) if path.suffix in (SEGMENT, ".trial")]:
            label = folder / LABEL
            model = os.fsdecode(label.read_bytes()) if label.exists() else "(unknown)"
            size, last_used = sum(status.st_size for status in stats), max(status.st_mtime for status in stats)
            found.append(Holding(folder, model, len(stats), size, last_used))
    return sorted(found, key=lambda holding: -holding.last_used)


def clear(holding: Holding) -> None:
    for path, _ in _files(holding.folder):
        if path.suffix != LEASE and path.name != LABEL:
            path.unlink(missing_ok=True)


def age_out(root: Path) -> None:
    """Delete what no server has used for a week, and what killed writers left."""
    with contextlib.suppress(OSError):
        for folder in _folders(root):
            for path, status in _files(folder):
                most = _UNFINISHED_SECONDS if path.name.startswith(".") else _UNUSED_SECONDS
                if path.suffix != LEASE and path.name != LABEL and time.time() - status.st_mtime > most:
                    path.unlink(missing_ok=True)


def _folders(root: Path) -> list[Path]:
    return [root, *(path for path in root.iterdir() if path.is_dir())] if root.is_dir() else []


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for entry in os.scandir(folder):
        note_progress()
        with contextlib.suppress(FileNotFoundError):
            if not entry.is_dir():
                yield Path(entry.path), entry.stat()
