"""Telling whether a model's files have been replaced."""

import os
from collections.abc import Iterable

from runtime.errors import ModelChanged, StartupError
from runtime.models.selection import parts

# Each file's name, inode, size and time.
Stamp = tuple[tuple[str, int, int, int], ...]


def stamp_of(model: str) -> Stamp:
    return _stat(parts(model))


def check_stamp(stamp: Stamp) -> None:
    for now, then in zip(_stat(name for name, *_ in stamp), stamp, strict=True):
        if now != then:
            raise ModelChanged(f"{now[0]} has changed since it was loaded")


def _stat(names: Iterable[str]) -> Stamp:
    try:
        found = {name: os.stat(name) for name in names}
    except OSError as error:
        raise StartupError(f"cannot read {error.filename}: {error.strerror}") from error
    return tuple((name, status.st_ino, status.st_size, status.st_mtime_ns) for name, status in found.items())
