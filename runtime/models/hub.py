"""Pull a model from the Hugging Face hub, or find it among earlier downloads when the hub is not to be had."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from runtime.errors import StartupError
from runtime.models.convert.checkpoint import SafetensorsModel
from runtime.models.convert.pipeline import check_convertible, convert
from runtime.models.hub_cache import CachedRepo, HubSnapshot
from runtime.models.hub_transfer import download_file
from runtime.models.orders import Pull, PullFile
from runtime.models.selection import (
    DESCRIPTIONS,
    PREFERRED_QUANTS,
    choose_for_drafting,
    choose_gguf,
    is_checkpoint,
    models_among,
    nothing_to_load,
    parts,
)
from runtime.models.store import ModelStore

LISTING_TIMEOUT = 30
Warn = Callable[[str], None]


class HubError(StartupError):
    """The hub refused or gave no answer, so a cached copy is the best there is."""


def pull(order: Pull, store: ModelStore, warn: Warn) -> Path:
    """The GGUF that the order names, downloaded and converted as far as need be."""
    cached = CachedRepo(order.repo)
    try:
        if order.offline or constants.HF_HUB_OFFLINE:
            raise HubError("offline mode forbids downloading it")
        path, certain = _download(order, cached, warn), True
    except HubError as error:
        path, certain = _find(order, cached, error)
        if not (order.offline or constants.HF_HUB_OFFLINE):
            warn(f"{error}; using the cached copy")
    if path.is_dir():
        path = convert(path, order.repo, order.quant, store)
    if not certain:
        warn(f"serving {path.name} from the cache; online, {order.repo} may choose another quant, so name one")
        return path
    try:
        store.remember(order.key, path)
    except OSError as error:
        warn(f"the next start will have to look {order.repo} up again: {error}")
    return path


def pull_file(order: PullFile) -> Path:
    hub, cached = client(order.token), CachedRepo(order.repo)
    cached.remove_abandoned_downloads()
    with explained(order.repo):
        # Without a network this fails at once, where a download would try again and again.
        hub.model_info(order.repo, timeout=LISTING_TIMEOUT)
        return download_file(hub, order.repo, order.commit, order.file)


def client(token: str | None) -> huggingface_hub.HfApi:
    endpoint = os.environ.get("MODEL_ENDPOINT", "").rstrip("/") or None
    # llama-server's variable may name another site, which must not get the login that `hf` has stored.
    return huggingface_hub.HfApi(endpoint, token=token or (False if endpoint else None))


def _download(order: Pull, cached: CachedRepo, warn: Warn) -> Path:
    """A GGUF, or the folder of a checkpoint."""
    hub = client(order.token)
    cached.remove_abandoned_downloads()
    with explained(order.repo):
        info = hub.model_info(order.repo, timeout=LISTING_TIMEOUT)
    files = [file.rfilename for file in info.siblings or []]

    def fetch(names: list[str]) -> Path:
        if missing := [name for name in names if name not in files]:
            raise StartupError(f"{order.repo} lacks {', '.join(missing)}")
        with explained(order.repo):
            paths = [download_file(hub, order.repo, info.sha, name) for name in names]
        return paths[0].parents[names[0].count("/")]

    if chosen := _choose(order, files):
        snapshot = fetch(parts(chosen))
    elif is_checkpoint(files) and not order.file:
        # The small files come first, so that a model that cannot be converted costs no large download.
        snapshot = fetch([name for name in files if any(fnmatchcase(name, pattern) for pattern in DESCRIPTIONS)])
        checkpoint = SafetensorsModel(snapshot, order.repo)
        check_convertible(checkpoint, order.quant)
        fetch(checkpoint.shards())
    else:
        raise nothing_to_load(order.repo, files, order.file or order.quant)
    # Only now: after a failed download, the ref must still lead to the files that are whole.
    try:
        cached.record_pull(snapshot.name, files)
    except OSError as error:
        warn(f"other programs may not find {order.repo} in the cache: {error}")
    return snapshot / parts(chosen)[0] if chosen else snapshot


def _find(order: Pull, cached: CachedRepo, cause: HubError) -> tuple[Path, bool]:
    """The cached GGUF or checkpoint folder, and whether it is known to be the quant that the hub would give."""
    snapshots = cached.snapshots()
    held = {name for snapshot in snapshots for name in snapshot.files}
    listing = _known_listing(order.repo, cached)
    if order.file or order.quant:
        choices = [_choose(order, files) for files in (listing, *(snapshot.files for snapshot in snapshots))]
    else:
        choices = [_choose(order, {*listing, *snapshots[0].files} if listing and snapshots else held)]
    for name in filter(None, choices):
        for snapshot in snapshots:
            if snapshot.files.issuperset(parts(name)):
                certain = order.file or order.quant or listing or choose_gguf([name], PREFERRED_QUANTS[0])
                return snapshot.folder / parts(name)[0], bool(certain)
    wanted = order.file or next(filter(None, choices), None)
    if not wanted and (whole := next((s for s in snapshots if _is_whole_checkpoint(s, order.repo)), None)):
        return whole.folder, True
    missing = f"{wanted or order.quant} of {order.repo}" if wanted or order.quant else order.repo
    others = [name for name in models_among(held) if name != wanted]
    note = f" (which has {', '.join(others)})" if others else ""
    raise StartupError(f"{missing} is not in the cache{note}, and {cause}") from cause


def _choose(order: Pull, files: Collection[str]) -> str | None:
    if order.file:
        return order.file if order.file.lower().endswith(".gguf") and order.file in files else None
    return choose_for_drafting(files, order.quant, order.drafter) if order.drafter else choose_gguf(files, order.quant)


def _known_listing(repo: str, cached: CachedRepo) -> list[str]:
    """The repository's files as `hf download` or slotwise last saw them. llama-server keeps no such list."""
    try:
        return [file.path for file in huggingface_hub.get_cached_repo_tree(repo, cache_dir=cached.cache)]
    except (errors.CachedRepoTreeNotFoundError, OSError, ValueError):
        return cached.listing()


def _is_whole_checkpoint(snapshot: HubSnapshot, repo: str) -> bool:
    return is_checkpoint(snapshot.files) and snapshot.files.issuperset(SafetensorsModel(snapshot.folder, repo).shards())


@contextlib.contextmanager
def explained(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise HubError(f"{repo} is gated: accept its terms on the hub, then set HF_TOKEN or --hf-token") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            reason = "check the name, and set HF_TOKEN or --hf-token if it is private"
            raise HubError(f"cannot find {repo} on the hub (HTTP {status}): {reason}") from error
        raise HubError(f"cannot download {repo}: the hub answered HTTP {status}") from error
    # huggingface_hub passes on whatever its HTTP client and its transfer library raise.
    except Exception as error:
        raise HubError(f"cannot download {repo}: {str(error) or type(error).__name__}") from error
