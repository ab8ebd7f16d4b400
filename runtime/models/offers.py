"""The models that a server offers by name. Finding them reads folders, but no weights and no network."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.models.folder import Found, scan
from runtime.models.resolve import model_name, on_disk
from runtime.models.selection import parts
from runtime.settings.schema import ModelSettings, Settings

Origin = Literal["flags", "preset", "models_dir", "cache"]


@dataclass(frozen=True)
class Offer:
    """`path` is None until the model is downloaded. `size` is in bytes, and `modified` in seconds since 1970."""

    settings: ModelSettings
    origin: Origin
    path: Path | None = None
    size: int = 0
    modified: float = 0.0


def find_offers(settings: Settings) -> dict[str, Offer]:
    """The config file's models, then the folder's; or else the server's one model.

    A table that names no source holds the settings of the folder's model of that name. Among several models, each
    one's first alias is its name.
    """
    if not settings.several:
        return {model_name(settings.model.source): _offer(settings.model, "flags", settings)}
    folder = settings.supervision.models_dir
    found = [] if folder is None else scan(Path(folder))
    _refuse_repeats(entry.name for entry in found)
    by_name = {entry.name: entry for entry in found}
    models = {name: _chosen(name, by_name.get(name), settings) for name in settings.models | by_name}
    _refuse_repeats(alias for model, _ in models.values() for alias in model.source.alias)
    at_once = min(settings.supervision.models_max or len(models), len(models))
    return {name: _offer(sharing(model, at_once), origin, settings) for name, (model, origin) in models.items()}


def offered_models(settings: Settings) -> dict[str, ModelSettings]:
    return {name: offer.settings for name, offer in find_offers(settings).items()}


def sharing(model: ModelSettings, at_once: int) -> ModelSettings:
    return replace(model, engine=replace(model.engine, models_at_once=at_once))


def _chosen(name: str, found: Found | None, settings: Settings) -> tuple[ModelSettings, Origin]:
    model = settings.models.get(name, settings.model)
    if model.source.model or model.source.hf_repo:
        return _named(model, name), "preset"
    if found:
        model = replace(model, source=replace(model.source, model=str(found.path)))
        return found.complete(_named(model, name, *found.aliases)), "models_dir"
    raise StartupError(f"[models.{name}] needs a model or an hf-repo")


def _named(model: ModelSettings, *names: str) -> ModelSettings:
    return replace(model, source=replace(model.source, alias=tuple(dict.fromkeys((*names, *model.source.alias)))))


def _offer(model: ModelSettings, origin: Origin, settings: Settings) -> Offer:
    with contextlib.suppress(OSError):
        if path := on_disk(model.source, Path(settings.cache_dir)):
            files = list(path.glob("*.safetensors")) if path.is_dir() else parts(str(path))
            sizes = [os.path.getsize(file) for file in files]
            return Offer(model, origin, path, sum(sizes), path.stat().st_mtime)
    return Offer(model, origin)


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise StartupError(f"{uses} models are called {name}: rename one")
