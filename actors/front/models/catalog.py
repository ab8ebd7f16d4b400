"""What a server offers, kept up to date while it runs."""

import threading
from collections.abc import Callable, Iterator, Mapping

import anyio
import anyio.to_thread
import structlog

from actors.front.models.adapters import AdapterCatalog
from runtime.errors import Fault, RequestError, StartupError
from runtime.models.offers import Offer, find_offers, with_templates_read
from runtime.models.ollama.manifests import short_name
from runtime.models.sharing import check_places, group_names, keeping_weights, loaded_twice
from runtime.settings.schema import Settings

_SCAN_SECONDS = 5.0
_log = structlog.get_logger()


class Listing:
    """The names on offer at one time, and the `models` that they stand for.

    `aliases` has a name for itself and for each of its aliases. Raises StartupError if two names clash.
    """

    def __init__(self, settings: Settings, offers: dict[str, Offer]) -> None:
        self.settings = settings
        self.several = settings.several
        self.offers = offers
        self.models = group_names(offers)
        self.adapters = AdapterCatalog({name: offer.settings for name, offer in offers.items()})
        self.aliases = {alias: name for name in offers for alias in (name, *offers[name].settings.source.alias)}
        self.spellings = {short_name(name.lower()): name for name in (*self.adapters.names, *self.aliases)}

    @classmethod
    def read(cls, settings: Settings) -> "Listing":
        """This blocks, and raises StartupError."""
        settings = with_templates_read(settings)
        listing = cls(settings, find_offers(settings))
        check_places(listing.models, settings.router.models_max)
        return listing

    def remarks(self) -> Iterator[str]:
        """Say which names share a model, and what keeps the other names of a file from doing so."""
        for model in self.models:
            if len(model.offers) > 1:
                yield f"{', '.join(model.offers)} share one loaded model"
        for first, second, flags in loaded_twice(self.models):
            yield f"{first} and {second} each load the same file, since they differ in {', '.join(flags)}"


class Catalog:
    """A model that is removed from the folder while it is `in_use` stays on offer until it has been unloaded.

    `reverted` says, for each name that has its settings from before the last reload, why the new ones failed.
    """

    def __init__(self, settings: Settings, in_use: Callable[[str], bool], changed: Callable[[], None]) -> None:
        self.several = settings.several
        self.listing = Listing.read(settings)
        self.reverted: dict[str, str] = {}
        self._in_use = in_use
        self._changed = changed
        self._scanning = anyio.Lock()
        self._reading = threading.Lock()
        self._scanned = -1.0
        self._problem = ""
        self._explain(set())

    @property
    def offers(self) -> dict[str, Offer]:
        return self.listing.offers

    @property
    def aliases(self) -> dict[str, str]:
        return self.listing.aliases

    @property
    def adapters(self) -> AdapterCatalog:
        return self.listing.adapters

    def known_as(self, model: str | None) -> str | None:
        """As in Ollama, a name may be in either case, and have its registry before it or `:latest` after it."""
        if not model or model in self.aliases or model in self.adapters.names:
            return model
        return self.listing.spellings.get(short_name(model.lower()), model)

    def resolve(self, model: str | None, allowed: Callable[[str], bool]) -> str:
        """A single-model server takes any name. A model that is not `allowed` is as one that does not exist."""
        base = self.adapters.model_of(self.known_as(model))
        name = self.aliases.get(base or "") if self.several else next(iter(self.offers))
        if name and allowed(name):
            return name
        names = list(filter(allowed, self.offers))
        problem = f"model '{model}' not found" if model else "the request names no model"
        fault = Fault.NOT_FOUND if model else Fault.INVALID
        offer = "this server has" if len(names) == len(self.offers) else "this key may use"
        raise RequestError(f"{problem}; {offer}: {', '.join(names) or 'none'}", param="model", fault=fault)

    async def look_for(self, model: str | None) -> None:
        """Rescan if that name is not known."""
        model = self.known_as(model)
        if self.several and model and model not in self.aliases and model not in self.adapters.names:
            await self.rescan()

    async def rescan(self) -> None:
        """Take in the files that have come and gone. Callers that arrive during one scan share the next."""
        asked = anyio.current_time()
        with anyio.move_on_after(_SCAN_SECONDS):
            async with self._scanning:
                if self.several and self._scanned <= asked and not self._reading.locked():
                    began = anyio.current_time()
                    await self._rescan()
                    self._scanned = began

    def reload(self, listing: Listing) -> None:
        self.reverted = {}
        said = set(self.listing.remarks())
        self._take(listing)
        self._explain(said)

    def revert(self, earlier: Mapping[str, Offer], cause: str) -> None:
        """Give these names their earlier settings back until the next reload, as far as they are still on offer."""
        kept = {name: offer for name, offer in earlier.items() if name in self.offers or not self.several}
        self._take(Listing(self.listing.settings, self.offers | kept if self.several else kept))
        self.reverted |= dict.fromkeys(kept, cause)

    async def _rescan(self) -> None:
        settings = self.listing.settings
        try:
            found = await anyio.to_thread.run_sync(self._find, settings, abandon_on_cancel=True)
            offers = self._with_those_in_use(found)
            # After a reload during the scan, what it found is out of date.
            if self.listing.settings is settings and offers != self.offers:
                self._take(Listing(settings, offers))
                self._changed()
        except StartupError as error:
            if self._problem != str(error):
                _log.warning("the list of models stays as it was", cause=str(error))
            self._problem = str(error)
        else:
            self._problem = ""

    def _find(self, settings: Settings) -> dict[str, Offer]:
        """On a dead mount this outlasts its caller, and the lock then keeps further threads from piling up."""
        with self._reading:
            return find_offers(settings, strict=False)

    def _with_those_in_use(self, found: dict[str, Offer]) -> dict[str, Offer]:
        offers = dict(found)
        for name, earlier in self.offers.items():
            if name in self.reverted:
                offers[name] = earlier
            elif self._in_use(name) and name in found:
                offers[name] = keeping_weights(found[name], earlier)
            elif self._in_use(name) and earlier.origin != "cache":
                offers[name] = earlier
        return offers

    def _take(self, listing: Listing) -> None:
        listing.adapters.keep_defaults(self.adapters)
        self.listing = listing

    def _explain(self, already_said: set[str]) -> None:
        if not self.offers:
            _log.warning("there is no model to offer yet", models_dir=self.listing.settings.router.models_dir)
        for remark in self.listing.remarks():
            if remark not in already_said:
                _log.info(remark)
