"""Which names share one loaded model, and what becomes of each model when the names change."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from runtime.errors import StartupError
from runtime.models.offers import Offer
from runtime.settings.changes import changes, engine_part
from runtime.settings.schema import ModelSettings

K = TypeVar("K")


@dataclass(frozen=True)
class OfferedModel:
    """The names that have the same weights and the same engine settings, in the order in which they are offered."""

    offers: Mapping[str, Offer]

    @property
    def name(self) -> str:
        """What the log calls the model."""
        return next(iter(self.offers))

    @functools.cached_property
    def offer(self) -> Offer:
        """The offer by which the model is loaded.

        The choice matters, since a projector is looked for beside a file in --models-dir, and not beside any other.
        """
        return min(self.offers.values(), key=lambda offer: offer.origin != "models_dir")

    @property
    def pinned(self) -> bool:
        return any(offer.settings.loading.pinned for offer in self.offers.values())

    @property
    def loads_on_startup(self) -> bool:
        return any(offer.settings.loading.load_on_startup for offer in self.offers.values())

    @functools.cached_property
    def idle_limit(self) -> float:
        """For how many seconds it stays loaded while nobody uses it: the longest that any of its names asks for."""
        limits = [offer.settings.loading.sleep_idle_seconds for offer in self.offers.values()]
        return math.inf if self.pinned or min(limits) < 0 else max(limits)


def group_names(offers: Mapping[str, Offer]) -> list[OfferedModel]:
    groups: defaultdict[Hashable, dict[str, Offer]] = defaultdict(dict)
    for name, offer in offers.items():
        groups[offer.identity][name] = offer
    return [OfferedModel(group) for group in groups.values()]


def check_places(models: Sequence[OfferedModel], places: int) -> None:
    """Raises StartupError if --models-max, where 0 is no limit, leaves no room for what the models ask for."""
    at_start = sum(model.loads_on_startup for model in models)
    pinned = sum(model.pinned for model in models)
    if places and at_start > places:
        raise StartupError(f"{at_start} models have load-on-startup, and --models-max is {places}")
    if places and pinned >= places and len(models) > places:
        raise StartupError(f"--models-max is {places}, and the pinned models would leave no place for the others")


def successors(
    known: Mapping[K, OfferedModel], offered: Iterable[OfferedModel], old_names: Container[str]
) -> dict[K, OfferedModel]:
    """After a reload, pair each known model with the offered model that takes its place, if there is one.

    The first choice is one that needs no new engine. The second is one with one of its names, preferably with the same
    weights, so that its replies can go on. The last is one with its weights under a new name. No offered model is
    paired twice.
    """
    unpaired = list(offered)
    pairs: dict[K, OfferedModel] = {}

    def pair(marks: Callable[[OfferedModel], Iterable[Hashable]], candidates: list[OfferedModel]) -> None:
        """Pair models that have a mark in common."""
        by_mark = {mark: model for model in reversed(candidates) for mark in marks(model)}
        taken = set()
        for key, model in known.items():
            alike = (by_mark[mark] for mark in marks(model) if mark in by_mark)
            if key not in pairs and (found := next((each for each in alike if each.name not in taken), None)):
                pairs[key] = found
                taken.add(found.name)
        unpaired[:] = [model for model in unpaired if model.name not in taken]

    pair(lambda model: [model.offer.identity], unpaired)
    pair(lambda model: [(name, model.offer.weights) for name in model.offers], unpaired)
    pair(lambda model: model.offers, unpaired)
    newly_named = [model for model in unpaired if not any(name in old_names for name in model.offers)]
    pair(lambda model: [model.offer.weights], newly_named)
    return pairs


def loaded_twice(models: Iterable[OfferedModel]) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the names of two models that have one file, with the settings that keep them from sharing an engine."""
    first_with: dict[str, OfferedModel] = {}
    for model in models:
        first = first_with.setdefault(model.offer.weights, model)
        if first is not model:
            yield first.name, model.name, engine_differences(first.offer.settings, model.offer.settings)


def engine_differences(before: ModelSettings, after: ModelSettings) -> list[str]:
    return [change.flag for change in changes(engine_part(before), engine_part(after))]


def keeping_weights(offer: Offer, earlier: Offer) -> Offer:
    """Return `offer` as a rescan takes it while its model is in use.

    A link that points elsewhere now, or a newer revision in the cache, replaces a loaded model only at a reload.
    """
    if offer.settings.source != earlier.settings.source:
        return offer
    return dataclasses.replace(offer, weights=earlier.weights)
