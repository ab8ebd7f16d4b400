"""The models of an Ollama store. Nothing here writes, since the store is Ollama's."""

import functools
from collections.abc import Iterator
from pathlib import Path

import structlog

from runtime.errors import StartupError
from runtime.models.ollama.manifests import find_manifests, read_layers
from runtime.models.ollama.modelfile import Modelfile

_log = structlog.get_logger()


def stored_models(folder: Path) -> Iterator[tuple[str, Modelfile]]:
    """`folder` is the store, or Ollama's home. A model that cannot be read is left out, and the log says why."""
    store = folder if (folder / "blobs").is_dir() else folder / "models"
    for name, manifest in find_manifests(store).items():
        try:
            modelfile = Modelfile(name, read_layers(store, manifest))
        except (StartupError, OSError) as error:
            _say_once("not offering an Ollama model", name, cause=str(error))
            continue
        if modelfile.unused:
            _say_once("leaving out part of an Ollama model", name, unused="; ".join(modelfile.unused))
        yield name, modelfile


@functools.lru_cache(4096)
def _say_once(event: str, model: str, **details: str) -> None:
    """Log a message only once, since the store is read again whenever a client lists the models."""
    _log.warning(event, model=model, **details)
