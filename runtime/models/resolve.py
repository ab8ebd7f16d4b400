"""Find the GGUF that the settings name. A model that is already on disk needs no network and no heavy import."""

import os
import re
from pathlib import Path

import structlog

from runtime.errors import StartupError
from runtime.models.delegate import delegate
from runtime.models.hub_cache import CachedRepo
from runtime.models.orders import Convert, Pull
from runtime.models.selection import choose_gguf, is_checkpoint, nothing_to_load, parts
from runtime.models.store import ModelStore
from runtime.settings.schema import DEFAULT_REPO, SourceSettings

_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<quant>[\w.-]+))?")
_log = structlog.get_logger()


def model_name(source: SourceSettings) -> str:
    if source.alias:
        return source.alias[0]
    return source.hf_repo or (Path(source.model).name if source.model else DEFAULT_REPO)


def resolve_model(source: SourceSettings, cache_dir: Path, *, refresh: bool = False) -> Path:
    """Return the model's (first) GGUF, downloaded and converted if need be.

    A repository that was pulled before is not looked at again, unless `refresh` asks for its latest revision.
    """
    try:
        if source.model and not source.hf_repo:
            return _local(source.model, cache_dir)
        return _remote(source, cache_dir, refresh)
    except OSError as error:
        raise StartupError(f"cannot read the model: {error}") from error


def on_disk(source: SourceSettings, cache_dir: Path) -> Path | None:
    """The file or folder that the settings name, or that their repository was last pulled to."""
    if source.model and not source.hf_repo:
        return Path(os.path.expanduser(source.model))
    spec = _REPO.fullmatch(source.hf_repo or DEFAULT_REPO)
    return ModelStore(cache_dir).recall(_order(spec, source, cache_dir).key) if spec else None


def _order(spec: re.Match[str], source: SourceSettings, cache_dir: Path) -> Pull:
    return Pull(str(cache_dir), spec["repo"], spec["quant"], source.hf_file, source.hf_token, source.offline)


def _local(name: str, cache_dir: Path) -> Path:
    path = Path(os.path.expanduser(name))
    if path.is_dir():
        return _in_folder(path, None, cache_dir)
    if path.exists():
        return whole_gguf(path)
    folder, _, quant = str(path).rpartition(":")
    if os.path.isdir(folder):
        return _in_folder(Path(folder), quant, cache_dir)
    hint = f"; for a Hugging Face repository use -hf {name}" if _REPO.fullmatch(name) and ".gguf" not in name else ""
    raise StartupError(f"model file not found: {name}{hint}")


def _in_folder(folder: Path, quant: str | None, cache_dir: Path) -> Path:
    files = os.listdir(folder)
    if chosen := choose_gguf(files, quant):
        return whole_gguf(folder / chosen)
    if not is_checkpoint(files):
        raise nothing_to_load(str(folder), files, quant)
    name = folder.resolve().name
    if (converted := ModelStore(cache_dir).conversion(folder, name, quant)).exists():
        return converted
    _log.info("converting the model", folder=str(folder))
    return delegate(Convert(str(cache_dir), str(folder), name, quant))


def whole_gguf(path: Path, what: str = "model") -> Path:
    files = [path.with_name(name) for name in parts(path.name)]
    for file in files:
        if not file.is_file():
            raise StartupError(f"{what} file not found: {file}")
        with file.open("rb") as stream:
            if stream.read(4) != b"GGUF":
                hint = "; to convert a safetensors model, name its folder" if file.suffix == ".safetensors" else ""
                raise StartupError(f"{file} is not a GGUF file{hint}")
    return files[0]


def _remote(source: SourceSettings, cache_dir: Path, refresh: bool) -> Path:
    name = source.hf_repo or DEFAULT_REPO
    if not (spec := _REPO.fullmatch(name)):
        raise StartupError(f"a Hugging Face repository is written owner/name[:quant], not {name!r}")
    if source.model:
        _log.warning("--hf-repo takes precedence over --model", ignored=source.model)
    order = _order(spec, source, cache_dir)
    if (source.offline or not refresh) and (known := ModelStore(cache_dir).recall(order.key)):
        CachedRepo(order.repo).adopt(known)
        return known
    _log.info("fetching the model", repository=name)
    return delegate(order)
