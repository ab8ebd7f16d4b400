"""Find a model's projector. One that the operator names must be there; without one that is only found, text works."""

import os
from pathlib import Path

import structlog

from runtime.errors import StartupError
from runtime.models.header import without_accessories
from runtime.models.resolve import downloaded, in_repository, whole_gguf
from runtime.models.selection import base_name, choose_projector, is_quant, models_among
from runtime.models.store import ModelStore
from runtime.settings.schema import ModelSettings, Settings, SourceSettings

_log = structlog.get_logger()


def resolve_projector(model: ModelSettings, gguf: Path, settings: Settings, *, refresh: bool = False) -> Path | None:
    """The projector for the `gguf` that `resolve_model` gave. `refresh` downloads --mmproj-url again."""
    source, media = model.source, model.media
    try:
        if media.mmproj_url:
            path = Path(media.mmproj or ModelStore(Path(settings.cache_dir)).download(media.mmproj_url))
            # A file that the operator names is theirs, and is never replaced.
            path = downloaded("--mmproj-url", media.mmproj_url, path, source, refresh and not media.mmproj)
            return whole_gguf(path, "projector")
        if media.mmproj:
            return whole_gguf(Path(media.mmproj), "projector")
    except OSError as error:
        raise StartupError(f"cannot read the projector: {error}") from error
    if not media.mmproj_auto:
        return None
    try:
        if source.hf_repo:
            return in_repository(gguf, source, choose_projector, "projector")
        return _beside(gguf, source, settings.router.models_dir)
    except (StartupError, OSError) as error:
        _log.warning("going without the model's projector, so it takes only text", cause=str(error))
        return None


def _beside(gguf: Path, source: SourceSettings, models_dir: str | None) -> Path | None:
    """A file that is named by itself gets none, as in llama-server. Among several models, the names must match."""
    root = Path(models_dir) if models_dir else None
    in_models_dir = root in gguf.parents
    if not in_models_dir and (source.model is None or os.path.isfile(source.model)):
        return None
    folders = [gguf.parent]
    if root in gguf.parent.parent.parents and is_quant(gguf.parent.name):
        # A repository with a folder for each quant has one projector for them all.
        folders.append(gguf.parent.parent)
    for folder in folders:
        files = os.listdir(folder)
        models = without_accessories(folder, models_among([*files, gguf.name]))
        shared = folder == root or len(set(map(base_name, models))) > 1
        if chosen := choose_projector(files, gguf.name, named_alike=shared):
            return folder / chosen
    return None
