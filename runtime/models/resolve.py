"""Find the GGUF that the settings name. A model that is already on disk needs no network and no heavy import."""

import functools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

import structlog
from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.models.delegate import delegate
from runtime.models.header import without_accessories
from runtime.models.hub_cache import CachedRepo
from runtime.models.orders import Convert, Download, Pull, PullFile
from runtime.models.selection import choose_drafter, choose_gguf, is_checkpoint, nothing_to_load, parts
from runtime.models.store import ModelStore
from runtime.settings.schema import DEFAULT_REPO, ModelSettings, SourceSettings
from runtime.settings.values import TRUTH

REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<quant>[\w.-]+))?")
_log = structlog.get_logger()


def model_name(source: SourceSettings) -> str:
    if source.alias:
        return source.alias[0]
    file = source.model or (source.model_url or "").partition("?")[0]
    return source.hf_repo or Path(file).name or DEFAULT_REPO


def resolve_model(source: SourceSettings, cache_dir: Path, *, refresh: bool = False) -> Path:
    """Return the model's (first) GGUF, downloaded and converted if need be.

    A repository that was pulled before is not looked at again, unless `refresh` asks for its latest revision.
    """
    try:
        if source.model_url:
            return _from_url(source.model_url, source, cache_dir, refresh)
        if source.model and not source.hf_repo:
            return _local(source.model, cache_dir)
        return _remote(source, cache_dir, refresh)
    except OSError as error:
        raise StartupError(f"cannot read the model: {error}") from error


def with_draft(model: ModelSettings, cache_dir: Path, *, refresh: bool = False) -> ModelSettings:
    """With the drafter's file: that of --hf-repo-draft, or else one that comes with the model in its repository."""
    source, engine = model.source, model.engine
    if draft := draft_source(source):
        try:
            path = _remote(draft, cache_dir, refresh, drafter=engine.spec_type)
        except OSError as error:
            raise StartupError(f"cannot read the drafter: {error}") from error
        return replace(model, engine=replace(engine, model_draft=str(path)))
    is_unwanted = engine.spec_type in ("draft-simple", "ngram", "none") or engine.embeds
    if not source.hf_repo or engine.model_draft or is_unwanted:
        return model
    choose = functools.partial(choose_drafter, spec_type=engine.spec_type)
    try:
        found = in_repository(resolve_model(source, cache_dir), source, choose, "drafter")
    except (StartupError, OSError) as error:
        _log.warning("going without the repository's drafter", cause=str(error))
        return model
    return replace(model, engine=replace(engine, model_draft=str(found), draft_was_found=True)) if found else model


def in_repository(
    gguf: Path, source: SourceSettings, choose: Callable[[Collection[str], str], str | None], what: str
) -> Path | None:
    """The file that `choose` picks to go with a model from the hub, downloaded if need be.

    The cached list of files says whether there is one, so a model without one asks the hub nothing.
    """
    repo = (source.hf_repo or "").partition(":")[0]
    cached = CachedRepo(repo)
    if not (snapshot := cached.snapshot_of(gguf)):
        return None
    name = gguf.relative_to(snapshot.folder).as_posix()
    if not (wanted := choose({*cached.listing(), *snapshot.files}, name)):
        return None
    try:
        for part in parts(wanted):
            if part in snapshot.files:
                continue
            if is_offline(source):
                raise StartupError(f"{part} of {repo} is not in the cache, and offline mode forbids downloading it")
            _log.info(f"fetching the {what}", repository=repo, file=part)
            delegate(PullFile(repo, snapshot.folder.name, part, source.hf_token))
    except StartupError:
        if not (other := choose(snapshot.files, name)):
            raise
        return snapshot.folder / other
    return snapshot.folder / wanted


def draft_source(source: SourceSettings) -> SourceSettings | None:
    own = SourceSettings(hf_repo=source.hf_repo_draft, hf_token=source.hf_token, offline=source.offline)
    return own if own.given else None


def downloaded(flag: str, url: str, path: Path, source: SourceSettings, refresh: bool) -> Path:
    """The file at `path`, fetched from the URL that `flag` gave if it is not there or is to be refreshed."""
    if is_offline(source) and not path.exists():
        raise StartupError(f"{flag} has not been downloaded, and offline mode forbids it")
    if not path.exists() or (refresh and not is_offline(source)):
        _log.info(f"fetching {flag}", path=str(path))
        try:
            delegate(Download(url, str(path), source.hf_token))
        except StartupError as error:
            if not path.exists():
                raise StartupError(f"cannot download {flag}: {error}") from error
            _log.warning(f"cannot download {flag}: {error}; using the cached copy")
    return path


def is_offline(source: SourceSettings) -> bool:
    return source.offline or TRUTH.get(os.environ.get("HF_HUB_OFFLINE", "").lower(), False)


def on_disk(source: SourceSettings, cache_dir: Path) -> Path | None:
    """The file or folder that the settings name, or the download that they lead to if there is one."""
    if source.model and not source.hf_repo:
        return Path(os.path.expanduser(source.model))
    if source.model_url:
        return ModelStore(cache_dir).download(source.model_url)
    if not (spec := REPO.fullmatch(source.hf_repo or DEFAULT_REPO)):
        return None
    if known := ModelStore(cache_dir).recall(_order(spec, source, cache_dir).key):
        return known
    for snapshot in CachedRepo(spec["repo"]).snapshots():
        if (file := source.hf_file or choose_gguf(snapshot.files, spec["quant"])) and file in snapshot.files:
            return snapshot.folder / file
    return None


def _from_url(url: str, source: SourceSettings, cache_dir: Path, refresh: bool) -> Path:
    """A file that the operator names is theirs, and is never replaced."""
    path = Path(source.model or ModelStore(cache_dir).download(url))
    address, mark, query = url.partition("?")
    if len(addresses := parts(address)) != len(names := parts(path.name)):
        raise StartupError("--model-url and --model must both name a split GGUF of as many parts, or neither")
    for part, name in zip(addresses, names, strict=True):
        downloaded("--model-url", part + mark + query, path.with_name(name), source, refresh and not source.model)
    return whole_gguf(path)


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
    hint = f"; for a Hugging Face repository use -hf {name}" if REPO.fullmatch(name) and ".gguf" not in name else ""
    raise StartupError(f"model file not found: {name}{hint}")


def _in_folder(folder: Path, quant: str | None, cache_dir: Path) -> Path:
    files = without_accessories(folder, os.listdir(folder))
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


def _remote(source: SourceSettings, cache_dir: Path, refresh: bool, *, drafter: str | None = None) -> Path:
    name = source.hf_repo or DEFAULT_REPO
    if not (spec := REPO.fullmatch(name)):
        raise StartupError(f"a Hugging Face repository is written owner/name[:quant], not {name!r}")
    order = replace(_order(spec, source, cache_dir), drafter=drafter)
    if (source.offline or not refresh) and (known := ModelStore(cache_dir).recall(order.key)):
        return known
    _log.info("fetching the model", repository=name)
    return delegate(order)
