"""Checks a reload before it replaces a model that works, and restores the old settings if the new ones fail to load."""

import contextlib
import functools
import os
from typing import NamedTuple

import anyio
import anyio.to_thread
import structlog

from actors.front.models.catalog import Catalog, Listing
from actors.front.models.loaded import LoadedModel
from actors.front.models.managed import ManagedModel
from actors.front.models.room import measure
from actors.front.models.table import ModelTable, is_outdated
from runtime.errors import RequestError, StartupError
from runtime.models.delegate import stopping_children
from runtime.models.model_files import find_files
from runtime.models.offers import Offer
from runtime.models.ollama.failures import explained
from runtime.models.sharing import OfferedModel
from runtime.models.states import SERVING, STARTING
from runtime.settings.schema import ModelSettings, Settings

READ_SECONDS = 10.0
_in_thread = functools.partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
_log = structlog.get_logger()


class CheckedReload(NamedTuple):
    """`replaced` names the models that will get a new engine, and `new_files` has those whose files were replaced."""

    settings: Settings
    listing: Listing
    new_files: tuple[ManagedModel, ...]
    replaced: list[str]


async def check_reload(table: ModelTable, settings: Settings) -> CheckedReload:
    """Download what the loaded models will need, while they go on serving.

    Raises StartupError for a mistake, and TimeoutError if the disk does not answer.
    """
    with anyio.fail_after(READ_SECONDS):
        listing = await _in_thread(Listing.read, settings)
        assert table.listing
        earlier = table.listing.offers
        await _in_thread(_check_paths, listing.offers, earlier)
        pairs = table.pair(listing)
        new_files = tuple([model for model in pairs if await _has_new_files(model)])
    replaced = []
    for model, offered in pairs.items():
        if model.loaded:
            await _check_templates(model.loaded, offered)
        if model.state in SERVING | STARTING and (model in new_files or is_outdated(model, offered, settings)):
            replaced.append(offered.name)
            if model.loaded:
                await _check_load(offered, settings)
        elif not (listing.several or model.lifecycle) and offered.offer.identity != model.offered.offer.identity:
            # It is unloaded for now, and a server whose only model cannot load exits.
            await _check_load(offered, settings)
    return CheckedReload(settings, listing, new_files, replaced)


def revert(model: ManagedModel, error: StartupError, catalog: Catalog, settings: Settings) -> None:
    """Give a model's names the settings with which it last worked, if those are not the ones that have just failed."""
    earlier, model.fallback = model.fallback, None
    if not earlier or not is_outdated(model, earlier, settings):
        return
    cause = str(explained(error))
    _log.error("the new settings do not load, so the model gets its old ones back", model=model.name, cause=cause)
    # The reload may have given the names of its old adapters to others.
    with contextlib.suppress(StartupError):
        catalog.revert(earlier.offers, cause)


def _check_paths(offers: dict[str, Offer], earlier: dict[str, Offer]) -> None:
    """Check that the files that the reload adds exist. One that was missing before must not block the reload."""
    for name, offer in offers.items():
        known = _local_files(earlier[name].settings) if name in earlier else {}
        for path, kind in _local_files(offer.settings).items():
            if path not in known and not _exists(os.path.expanduser(path)):
                raise StartupError(f"{name}: {kind} file not found: {path}")


def _exists(path: str) -> bool:
    """A folder may be followed by a quantisation."""
    return os.path.exists(path) or os.path.isdir(path.rpartition(":")[0])


def _local_files(model: ModelSettings) -> dict[str, str]:
    """Return what each path stands for. One that is given with a URL is only where the download goes."""
    paths = {
        None if model.source.model_url else model.source.model: "model",
        None if model.media.mmproj_url else model.media.mmproj: "projector",
        model.engine.model_draft: "drafter",
    }
    return {path: kind for path, kind in paths.items() if path} | dict.fromkeys(model.adapters.files, "adapter")


async def _has_new_files(model: ManagedModel) -> bool:
    files = model.lifecycle.files if model.lifecycle else None
    return files is not None and await _in_thread(files.have_changed)


async def _check_templates(loaded: LoadedModel, offered: OfferedModel) -> None:
    for name, offer in offered.offers.items():
        try:
            await loaded.under(name, offer.settings).describe_template()
        except RequestError as error:
            if not loaded.workers.closed:
                raise StartupError(f"{name}: {error.message}") from None


async def _check_load(offered: OfferedModel, settings: Settings) -> None:
    try:
        with stopping_children():
            files = await _in_thread(find_files, offered.offer.settings, settings)
    except StartupError as error:
        raise StartupError(f"{offered.name}: {error}") from None
    if problem := (await measure(files, {}, {}, None)).error:
        raise StartupError(f"{offered.name}: {problem}")
