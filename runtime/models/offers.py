"""The models that a server offers by name. Finding them reads folders, but no weights and no network."""

import contextlib
import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.models.cached import HubFile, cached_models
from runtime.models.downloaded import DownloadRecords
from runtime.models.folder import Found, scan
from runtime.models.resolve import REPO, draft_source, model_name, on_disk
from runtime.models.selection import parts
from runtime.settings.changes import engine_part
from runtime.settings.schema import DEFAULT_REPO, ModelSettings, Settings, SourceSettings
from runtime.settings.values import read_text

Origin = Literal["flags", "preset", "models_dir", "cache"]


@dataclass(frozen=True)
class Offer:
    """A name, and what it stands for. `weights` is equal for names of the same file.

    `path` is None until the model is downloaded. `size` is in bytes, and `modified` in seconds since 1970.

    A `hidden` model can be used, and is not listed.
    """

    settings: ModelSettings
    origin: Origin
    weights: str
    path: Path | None = None
    size: int = 0
    modified: float = 0.0
    hidden: bool = False

    @functools.cached_property
    def engine(self) -> str:
        """A value that is equal for names whose settings need the same engine."""
        return repr(engine_part(self.settings))

    @property
    def identity(self) -> tuple[str, str]:
        """A value that is equal for the names that share one loaded model."""
        return self.weights, self.engine


def find_offers(settings: Settings, *, strict: bool = True) -> dict[str, Offer]:
    """The models that the operator named, then the folder's, then the cache's; or else the server's one model.

    Settings that name no source are those of the model of that name, and unless `strict` it may be missing. Among
    several models, each one's first alias is its name.
    """
    if not settings.several:
        return {model_name(settings.model.source): _offer(settings.model, "flags", settings)}
    router = settings.router
    found = [] if router.models_dir is None else scan(Path(router.models_dir))
    _refuse_repeats(entry.name for entry in found)
    in_folder, in_cache = {entry.name: entry for entry in found}, _in_cache(settings)
    models: dict[str, tuple[ModelSettings, Origin]] = {}
    for name in settings.models | in_folder:
        if chosen := _chosen(name, settings.models.get(name, settings.model), in_folder.get(name), in_cache.get(name)):
            models[name] = chosen
        elif strict:
            raise StartupError(f"{name} needs a model or an hf-repo, since no file on offer has that name")
    taken = [alias for model, _ in models.values() for alias in model.source.alias]
    _refuse_repeats(taken)
    models |= {
        n: (_from_cache(_named(settings.model, n), file), "cache") for n, file in in_cache.items() if n not in taken
    }
    offers = {name: _offer(model, origin, settings) for name, (model, origin) in models.items()}
    count = len({offer.identity for offer in offers.values()})
    at_once = min(router.models_max or count, count)
    hidden = {path for offer in offers.values() for path in _deduplicated(offer, settings)}
    return {
        name: dataclasses.replace(
            offer,
            settings=replace(offer.settings, engine=replace(offer.settings.engine, models_at_once=at_once)),
            hidden=offer.origin == "cache" and offer.path in hidden,
        )
        for name, offer in offers.items()
    }


def with_templates_read(settings: Settings) -> Settings:
    """Put each template's text in place of its file's name, so that an edit takes effect only at a reload."""

    def read(model: ModelSettings) -> ModelSettings:
        if not (path := model.chat.chat_template_file):
            return model
        if not (text := read_text(path)).strip():
            raise StartupError(f"the chat template {path} is empty")
        return replace(model, chat=replace(model.chat, chat_template=text, chat_template_file=None))

    models = {name: read(model) for name, model in settings.models.items()}
    return replace(settings, model=read(settings.model), models=models)


def offered_models(settings: Settings) -> dict[str, ModelSettings]:
    return {name: offer.settings for name, offer in find_offers(settings).items()}


def weights_of(source: SourceSettings, cache_dir: Path) -> str:
    """Return a text that is equal for sources that lead to the same file, through links or not.

    That of a repository changes once its file has been downloaded.
    """
    path = None
    with contextlib.suppress(OSError):
        path = on_disk(source, cache_dir)
    if path and (source.model or source.model_url):
        return os.path.realpath(path)
    # The repository counts, since the projector and the drafter come from it too.
    repo, _, quant = (source.hf_repo or DEFAULT_REPO).partition(":")
    return f"{repo} {os.path.realpath(path) if path else source.hf_file or quant.upper()}"


def _in_cache(settings: Settings) -> dict[str, HubFile]:
    """A download is offered once it is whole."""
    try:
        files = cached_models() if settings.router.models_cache else {}
        for name, record in DownloadRecords(settings.data_dir, settings.server_dir).all().items():
            if record.whole:
                files[name] = HubFile(record.repo, record.files[0])
    except OSError as error:
        raise StartupError(f"cannot read {error.filename}: {error.strerror}") from None
    return files


def _chosen(
    name: str, model: ModelSettings, found: Found | None, cached: HubFile | None
) -> tuple[ModelSettings, Origin] | None:
    if model.source.given:
        return _named(model, name), "preset"
    if found:
        model = replace(model, source=replace(model.source, model=str(found.path)))
        return found.complete(_named(model, name, *found.aliases)), "models_dir"
    if cached:
        return _from_cache(_named(model, name), cached), "preset"
    if REPO.fullmatch(name) and ":" in name:
        return _named(replace(model, source=replace(model.source, hf_repo=name)), name), "preset"
    return None


def _from_cache(model: ModelSettings, cached: HubFile) -> ModelSettings:
    return replace(model, source=replace(model.source, hf_repo=cached.repo, hf_file=cached.file, offline=True))


def _deduplicated(offer: Offer, settings: Settings) -> Iterator[Path | None]:
    if offer.origin == "preset" and offer.settings.loading.dedup_cache_models:
        yield offer.path
        if draft := draft_source(offer.settings.source):
            yield on_disk(draft, Path(settings.cache_dir))


def _named(model: ModelSettings, *names: str) -> ModelSettings:
    return replace(model, source=replace(model.source, alias=tuple(dict.fromkeys((*names, *model.source.alias)))))


def _offer(model: ModelSettings, origin: Origin, settings: Settings) -> Offer:
    weights = weights_of(model.source, Path(settings.cache_dir))
    with contextlib.suppress(OSError):
        if path := on_disk(model.source, Path(settings.cache_dir)):
            files = list(path.glob("*.safetensors")) if path.is_dir() else parts(str(path))
            sizes = [os.path.getsize(file) for file in files]
            return Offer(model, origin, weights, path, sum(sizes), path.stat().st_mtime)
    return Offer(model, origin, weights)


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise StartupError(f"{uses} models are called {name}: rename one")
