"""Pull a model from the Hugging Face hub into huggingface_hub's own cache."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from runtime.errors import StartupError
from runtime.models.convert.checkpoint import SafetensorsModel
from runtime.models.convert.pipeline import check_convertible, convert
from runtime.models.orders import Pull
from runtime.models.selection import DESCRIPTIONS, choose_gguf, is_checkpoint, nothing_to_load, parts
from runtime.models.store import ModelStore

LISTING_TIMEOUT = 30


class Unreachable(StartupError):
    """The hub gave no answer, so a cached copy is the best there is."""


@dataclass(frozen=True)
class Revision:
    """One commit of a repository. `fetch` returns the folder that the file is then in."""

    place: str
    files: Collection[str]
    fetch: Callable[[str], Path]

    def fetch_all(self, names: list[str]) -> Path:
        if missing := [name for name in names if name not in self.files]:
            raise StartupError(f"{self.place} lacks {', '.join(missing)}")
        folders = [self.fetch(name) for name in names]
        return folders[0]


def pull(order: Pull, store: ModelStore, warn: Callable[[str], None]) -> Path:
    path = _obtain(_revision(order, warn), order, store)
    try:
        store.remember(order.key, path)
    except OSError as error:
        warn(f"the next start will have to look {order.repo} up again: {error}")
    return path


def _obtain(revision: Revision, order: Pull, store: ModelStore) -> Path:
    if order.file and not (order.file.endswith(".gguf") and order.file in revision.files):
        raise nothing_to_load(revision.place, revision.files, order.file)
    if chosen := order.file or choose_gguf(revision.files, order.quant):
        return revision.fetch_all(parts(chosen)) / parts(chosen)[0]
    if not is_checkpoint(revision.files):
        raise nothing_to_load(revision.place, revision.files, order.quant)
    # The small files come first, so that a model that cannot be converted costs no large download.
    folder = revision.fetch_all([name for name in revision.files if any(fnmatchcase(name, p) for p in DESCRIPTIONS)])
    checkpoint = SafetensorsModel(folder, order.repo)
    check_convertible(checkpoint, order.quant)
    revision.fetch_all(checkpoint.shards())
    return convert(folder, order.repo, order.quant, store)


def _revision(order: Pull, warn: Callable[[str], None]) -> Revision:
    if order.offline or constants.HF_HUB_OFFLINE:
        if cached := _cached(order.repo):
            return cached
        raise StartupError(f"{order.repo} is not in the cache, and offline mode forbids downloading it")
    try:
        return _latest(order)
    except Unreachable as error:
        if not (cached := _cached(order.repo)):
            raise
        warn(f"{error}; using the cached copy")
        return cached


def _latest(order: Pull) -> Revision:
    with _explained(order.repo):
        info = huggingface_hub.model_info(order.repo, token=order.token, timeout=LISTING_TIMEOUT)

    def fetch(name: str) -> Path:
        with _explained(order.repo):
            path = huggingface_hub.hf_hub_download(order.repo, name, revision=info.sha, token=order.token)
        return Path(path).absolute().parents[name.count("/")]

    return Revision(order.repo, [file.rfilename for file in info.siblings or []], fetch)


def _cached(repo: str) -> Revision | None:
    try:
        repos = huggingface_hub.scan_cache_dir().repos
    except errors.CacheNotFound:
        return None
    revisions = [
        r for cached in repos if (cached.repo_type, cached.repo_id) == ("model", repo) for r in cached.revisions
    ]
    if not revisions:
        return None
    newest = max(revisions, key=lambda revision: revision.last_modified)
    files = [file.file_path.relative_to(newest.snapshot_path).as_posix() for file in newest.files]
    return Revision(f"the cached copy of {repo}", files, lambda _: newest.snapshot_path)


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise StartupError(f"{repo} is gated: accept its terms on the hub, then set HF_TOKEN or --hf-token") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            reason = "check the name, and set HF_TOKEN or --hf-token if it is private"
            raise StartupError(f"cannot find {repo} on the hub (HTTP {status}): {reason}") from error
        raise Unreachable(f"cannot download {repo}: the hub answered HTTP {status}") from error
    # huggingface_hub passes on whatever its HTTP client and its transfer library raise.
    except Exception as error:
        raise Unreachable(f"cannot download {repo}: {str(error) or type(error).__name__}") from error
