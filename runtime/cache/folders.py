"""The disk cache of all models together: what it holds, and clearing it. Servers may be using it meanwhile."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

from runtime.cache import files
from runtime.cache.disk_thread import note_progress

VERSION = 3
PROMPTS, DELETIONS = "prompts", "deletions"
SEGMENT, LEASE, LABEL = ".kv", ".lease", "model.txt"
_UNUSED_SECONDS = 7 * 24 * 3600


class FolderUsage(NamedTuple):
    """What one folder holds. A model can have several: for other settings, servers, or files of the same name."""

    folder: Path
    model: str
    segments: int
    size: int
    last_used: float


def folder_name(identity: bytes) -> str:
    return f"{VERSION}-{xxhash.xxh3_64_hexdigest(identity)}"


def file_name(segment: bytes, tag: str) -> str:
    return f"{segment.hex()}-{tag}{SEGMENT}" if tag else f"{segment.hex()}{SEGMENT}"


def holdings(root: Path) -> list[FolderUsage]:
    """The most recently used first."""
    found = []
    for folder in _folders(root):
        if stats := [status for path, status in _files(folder) if path.suffix == SEGMENT]:
            label = folder / LABEL
            model = os.fsdecode(label.read_bytes()) if label.exists() else "(unknown)"
            size, last_used = sum(status.st_size for status in stats), max(status.st_mtime for status in stats)
            found.append(FolderUsage(folder, model, len(stats), size, last_used))
    return sorted(found, key=lambda holding: -holding.last_used)


def clear(holding: FolderUsage) -> None:
    files.remove_unfinished(holding.folder)
    for path, _ in _files(holding.folder):
        if path.suffix == SEGMENT:
            path.unlink(missing_ok=True)


def remove_tagged(root: Path, tag: str) -> None:
    """Delete the files that were written for one reply, or may have been. Raises OSError."""
    for folder in _folders(root):
        files.remove_unfinished(folder)
        for path in folder.glob(f"*-{tag}{SEGMENT}"):
            path.unlink(missing_ok=True)


def remove_other_versions(root: Path) -> None:
    """Nothing reads their files, and those may hold prompts that this version would not have written."""
    for folder in _folders(root):
        if not folder.name.startswith(f"{VERSION}-"):
            with contextlib.suppress(OSError):
                for path, _ in _files(folder):
                    if path.suffix in (SEGMENT, LEASE, files.UNFINISHED, ".trial") or path.name == LABEL:
                        path.unlink(missing_ok=True)
                if folder != root:
                    folder.rmdir()


def age_out(root: Path) -> None:
    """Delete what no server has used for a week, and what killed writers left."""
    with contextlib.suppress(OSError):
        for folder in _folders(root):
            files.remove_unfinished(folder)
            for path, status in _files(folder):
                if path.suffix == SEGMENT and time.time() - status.st_mtime > _UNUSED_SECONDS:
                    path.unlink(missing_ok=True)


def _folders(root: Path) -> list[Path]:
    return [root, *(path for path in root.iterdir() if path.is_dir())] if root.is_dir() else []


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for entry in os.scandir(folder):
        note_progress()
        with contextlib.suppress(FileNotFoundError):
            if not entry.is_dir():
                yield Path(entry.path), entry.stat()
