"""The models in --models-dir."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import structlog

from runtime.errors import StartupError
from runtime.models.header import without_accessories
from runtime.models.ollama.store import stored_models
from runtime.models.selection import is_checkpoint, models_among, stem
from runtime.settings.schema import ModelSettings

# Enough for publisher/repository/QUANT/. Without a limit, a large tree would be walked at every rescan.
_DEEPEST = 3
_log = structlog.get_logger()


class Found(NamedTuple):
    """`complete` adds what lies beside the weights, such as a projector, to the settings that the operator gave."""

    name: str
    path: Path
    aliases: tuple[str, ...] = ()
    complete: Callable[[ModelSettings], ModelSettings] = lambda model: model


def scan(folder: Path) -> list[Found]:
    try:
        return sorted((found for read in READERS for found in read(folder)), key=lambda found: found.name)
    except OSError as error:
        raise StartupError(f"--models-dir: cannot read {error.filename}: {error.strerror}") from None


def _files_and_subfolders(root: Path, below: tuple[str, ...] = ()) -> Iterator[Found]:
    """The models in the subfolder that the names in `below` lead to, and in its own subfolders.

    A subfolder's only model is named by the subfolder's path. Any other is named by that path and the file's stem.
    """
    folder = root.joinpath(*below)
    with os.scandir(folder) as listing:
        entries = list(listing)
    folders = {entry.name for entry in entries if _is_folder(entry)}
    files = {entry.name for entry in entries} - folders
    ggufs = without_accessories(folder, (file for file in models_among(files) if file in files))
    if below and len(ggufs) == 1:
        yield Found("/".join(below), folder / ggufs[0])
    elif below and not ggufs and is_checkpoint(files):
        yield Found("/".join(below), folder)
        # Its subfolders are its own parts, or the steps of its training.
        return
    else:
        yield from (Found("/".join((*below, stem(file))), folder / file) for file in ggufs)
    for name in sorted(folders):
        if len(below) < _DEEPEST and _is_searched(folder / name):
            try:
                yield from _files_and_subfolders(root, (*below, name))
            except PermissionError:
                _warn_unreadable(folder / name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_searched(folder: Path) -> bool:
    """Whether to search a subfolder. A link to a folder above it is skipped, or the same models would repeat."""
    if folder.name.startswith(".") or folder.name == "lost+found":
        return False
    return not folder.is_symlink() or folder.resolve() not in map(Path.resolve, folder.absolute().parents)


@functools.lru_cache(4096)
def _warn_unreadable(folder: Path) -> None:
    """Log a warning once for each folder, and not at every rescan."""
    _log.warning("not offering the models in a folder that the server may not read", folder=str(folder))


def _ollama_store(folder: Path) -> Iterator[Found]:
    return (Found(name, model.path, complete=model.complete) for name, model in stored_models(folder))


# One for each way to lay a folder out. They run at the start and at every rescan, so they must be quick.
READERS: tuple[Callable[[Path], Iterable[Found]], ...] = (_files_and_subfolders, _ollama_store)
