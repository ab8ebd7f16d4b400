"""The set of adapters that a request runs under, and the cache that the set has to itself."""

from collections.abc import Sequence

from msgspec.structs import replace

from runtime.errors import RequestError
from runtime.request.job import AdapterSet, Job
from runtime.request.params import AdapterScale
from runtime.status import AdapterInfo

_MARK = "+lora:"


def adapter_set(scales: Sequence[AdapterScale], loaded: int, named: int | None = None) -> AdapterSet:
    """`loaded` counts the model's adapters, and `named` is the one that the request gave as its model."""
    if len({entry.id for entry in scales}) < len(scales):
        raise RequestError("`lora` takes each adapter at most once", param="lora")
    chosen = tuple(sorted((entry.id, entry.scale) for entry in scales if entry.scale))
    if chosen and (unknown := chosen[-1][0]) >= loaded:
        known = f"the ids are 0 to {loaded - 1}, as GET /lora-adapters shows" if loaded else "--lora loads them"
        raise RequestError(f"This model has no adapter {unknown}: {known}", param="lora")
    if named is not None and named not in dict(chosen):
        raise RequestError(f"`model` names adapter {named}, and `lora` turns it off; give only one", param="lora")
    return chosen


def under_adapters(jobs: list[Job], chosen: AdapterSet, adapters: Sequence[AdapterInfo]) -> list[Job]:
    """Return the jobs with these adapters, and with a tenant that keeps their cached tokens apart.

    The tenant identifies the adapters by their contents, since ids and paths change from one start to the next. Saved
    slots store it, so its form must not change between releases.
    """
    if not chosen:
        return jobs
    suffix = "".join(sorted(f"{_MARK}{adapters[id].fingerprint}*{scale!r}" for id, scale in chosen))
    return [replace(job, adapters=chosen, tenant=job.tenant + suffix) for job in jobs]


def adapters_of(tenant: str, adapters: Sequence[AdapterInfo]) -> AdapterSet:
    """The set that a saved slot's tenant was made under. Raises RequestError if one of them is not loaded."""
    chosen: dict[int, float] = {}
    for entry in tenant.split(_MARK)[1:]:
        fingerprint, _, scale = entry.partition("*")
        ids = [id for id, adapter in enumerate(adapters) if adapter.fingerprint == fingerprint and id not in chosen]
        if not ids:
            raise RequestError("Unable to restore slot: it was saved under an adapter that is not loaded now")
        chosen[ids[0]] = float(scale)
    return tuple(sorted(chosen.items()))
