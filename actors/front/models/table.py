"""The manager's models, and the names that lead to each. It follows the catalog."""

import math
from collections.abc import Iterator

import anyio

from actors.front.models.catalog import Listing
from actors.front.models.managed import ManagedModel
from runtime.errors import Fault
from runtime.models.sharing import OfferedModel, successors
from runtime.models.states import RESIDENT, SERVING, STARTING, ModelState, Trigger
from runtime.request.events import Failure
from runtime.settings.schema import Settings

_REMOVED = Failure(Fault.UNAVAILABLE, "the model is no longer offered")


class ModelTable:
    def __init__(self) -> None:
        self.listing: Listing | None = None  # the one that it has last followed
        self._models: list[ManagedModel] = []
        self._by_name: dict[str, ManagedModel] = {}

    def __iter__(self) -> Iterator[ManagedModel]:
        return iter(self._models)

    def get(self, name: str) -> ManagedModel | None:
        return self._by_name.get(name)

    def residents(self) -> list[ManagedModel]:
        return [model for model in self._models if model.state in RESIDENT]

    def pair(self, listing: Listing) -> dict[ManagedModel, OfferedModel]:
        """Return what each model would be under this listing. Those that have processes get the first choice."""
        if not listing.several:
            return dict(zip(self._models, listing.models, strict=False))
        pairs = successors({model: model.offered for model in self.residents()}, listing.models, self._by_name)
        taken = {offered.name for offered in pairs.values()}
        others = {model: model.offered for model in self._models if model.state not in RESIDENT}
        left = [offered for offered in listing.models if offered.name not in taken]
        return pairs | successors(others, left, self._by_name)

    def follow(self, listing: Listing, settings: Settings) -> None:
        """Have every name lead to a model that is, or will be, loaded as the name now says."""
        pairs = self.pair(listing)
        asked = {name for model in self._models if model.offered.loads_on_startup for name in model.offered.offers}
        for model in self._models:
            model.retired = model not in pairs
            if model.retired:
                model.requested_at = None
                continue
            if pairs[model].offer.identity != model.offered.offer.identity:
                model.last = None
            model.offered = pairs[model]
        successor_of = {offered.name: model for model, offered in pairs.items()}
        current = [successor_of.get(offered.name) or ManagedModel(offered) for offered in listing.models]
        self._models = [*(model for model in self.residents() if model.retired), *current]
        self._by_name = {name: model for model in current for name in model.offered.offers}
        self.listing = listing
        for model in current:
            if model.offered.loads_on_startup and asked.isdisjoint(model.offered.offers):
                model.request()
        for model in self.residents():
            self.bring_up_to_date(model, settings)

    def bring_up_to_date(self, model: ManagedModel, settings: Settings) -> None:
        """Begin to replace or unload a model whose processes are not what its names ask for, or stop doing so."""
        if not is_outdated(model, None if model.retired else model.offered, settings):
            model.apply(Trigger.UP_TO_DATE)
            if model.state in SERVING:
                model.fallback = model.offered
            return
        deadline = anyio.current_time() + settings.supervision.drain_timeout
        if model.state in STARTING and model.retired:
            model.dismiss(_REMOVED, deadline)
        elif model.state in STARTING:
            model.replace()
        else:
            model.apply(Trigger.OUTDATED)
        if model.state is not ModelState.OUTDATED:
            return
        model.drain_failure = _REMOVED if model.retired else None
        # If all its names lead to other models now, nobody waits for it, and its replies may take their time.
        is_unhurried = model.retired and all(name in self._by_name for name in model.offered.offers)
        model.drain_deadline = math.inf if is_unhurried else min(model.drain_deadline, deadline)

    def forget_if_retired(self, model: ManagedModel) -> None:
        if model.retired:
            self._models.remove(model)


def is_outdated(model: ManagedModel, offered: OfferedModel | None, settings: Settings) -> bool:
    """Whether a model that has processes needs others, or none, to be as `offered`."""
    assert model.lifecycle
    return not offered or model.has_new_files or not model.lifecycle.has_settings_of(offered, settings.limits)
