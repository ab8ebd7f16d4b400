"""The models that a server offers by name."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.settings.schema import ModelSettings, Settings

_SHARD = re.compile(r"-(\d{5})-of-\d{5}$")


def offered_models(settings: Settings) -> dict[str, ModelSettings]:
    """The config file's models, then the models folder's; none for a server of one model.

    A table that names no source holds the settings of the folder's model of that name.
    Each model's first alias is its name.
    """
    folder = settings.supervision.models_dir
    found = {} if folder is None else _scan(Path(folder))
    models = {}
    for name in settings.models | found:
        model = settings.models.get(name, settings.model)
        source = replace(model.source, alias=tuple(dict.fromkeys((name, *model.source.alias))))
        if source.model is None and source.hf_repo is None:
            if name not in found:
                raise StartupError(f"[models.{name}] needs a model or an hf-repo")
            source = replace(source, model=str(found[name]))
        models[name] = replace(model, source=source)
    if folder is not None and not models:
        raise StartupError(f"--models-dir {folder} holds no GGUF file and no model's folder")
    _refuse_repeats(alias for model in models.values() for alias in model.source.alias)
    at_once = min(settings.supervision.models_max or len(models), len(models))
    return {
        name: replace(model, engine=replace(model.engine, models_at_once=at_once)) for name, model in models.items()
    }


def _scan(folder: Path) -> dict[str, Path]:
    try:
        found = sorted(_models_in(folder))
    except OSError as error:
        raise StartupError(f"--models-dir: cannot read {error.filename}: {error.strerror}") from None
    _refuse_repeats(name for name, _ in found)
    return dict(found)


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise StartupError(f"{uses} models are called {name}: rename one")


def _models_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each GGUF by its stem; a subfolder's one model by the subfolder's name, and its several as folder/stem."""
    yield from _ggufs(folder)
    for child in sorted(folder.iterdir()):
        if child.name.startswith(".") or child.name == "lost+found" or not child.is_dir():
            continue
        ggufs = _ggufs(child)
        if len(ggufs) == 1:
            yield child.name, ggufs[0][1]
        elif ggufs:
            yield from ((f"{child.name}/{name}", path) for name, path in ggufs)
        elif any(child.glob("*.safetensors")):
            yield child.name, child


def _ggufs(folder: Path) -> list[tuple[str, Path]]:
    """Without projectors, which are not models, and with a split model's first file alone."""
    return [
        (_SHARD.sub("", path.stem), path)
        for path in sorted(folder.iterdir())
        if path.suffix.lower() == ".gguf"
        and not path.name.startswith(".")
        and "mmproj" not in path.name.lower()
        and not ((shard := _SHARD.search(path.stem)) and int(shard[1]) != 1)
    ]
