"""The models in --models-dir."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runtime.errors import StartupError
from runtime.models.ollama.store import stored_models
from runtime.settings.schema import ModelSettings

_SHARD = re.compile(r"-(\d{5})-of-\d{5}$")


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


def _files_and_subfolders(folder: Path) -> Iterator[Found]:
    """Each GGUF by its stem; a subfolder's one model by the subfolder's name, and its several as folder/stem."""
    yield from _ggufs(folder)
    for child in sorted(folder.iterdir()):
        if child.name.startswith(".") or child.name == "lost+found" or not child.is_dir():
            continue
        ggufs = _ggufs(child)
        if len(ggufs) == 1:
            yield Found(child.name, ggufs[0].path)
        elif ggufs:
            yield from (Found(f"{child.name}/{found.name}", found.path) for found in ggufs)
        elif any(child.glob("*.safetensors")):
            yield Found(child.name, child)


def _ollama_store(folder: Path) -> Iterator[Found]:
    return (Found(name, model.path, complete=model.complete) for name, model in stored_models(folder))


def _ggufs(folder: Path) -> list[Found]:
    """Without projectors, which are not models, and with a split model's first file alone."""
    return [
        Found(_SHARD.sub("", path.stem), path)
        for path in sorted(folder.iterdir())
        if path.suffix.lower() == ".gguf"
        and not path.name.startswith(".")
        and "mmproj" not in path.name.lower()
        and not ((shard := _SHARD.search(path.stem)) and int(shard[1]) != 1)
    ]


# One for each way to lay a folder out. They run at the start and at every rescan, so they must be quick.
READERS: tuple[Callable[[Path], Iterable[Found]], ...] = (_files_and_subfolders, _ollama_store)
