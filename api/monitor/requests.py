"""A request as operators see it. The view has no field for the client's text, so none can leak through it."""

from typing import Literal

from msgspec import Struct

from api.monitor.misses import Miss, explain_miss
from runtime.logs import without_quotations
from runtime.request.events import CacheReport
from runtime.status import RequestStatus, SlotStatus

RequestState = Literal["queued", "prefill", "generating", "parked", "finished"]
MAX_USER_LENGTH = 64


class RequestView(Struct, frozen=True, kw_only=True):
    """One choice of a request. `age_ms` stops when it ends; `evaluated_tokens` counts uncached prompt tokens.

    A queued request is `set_aside` if it has had a slot, and will go on from where it was.
    """

    id: str
    job: int
    model: str
    route: str
    dialect: str
    key: str
    user: str
    backfill: bool = False
    state: RequestState
    waits_for_model: bool
    set_aside: bool
    slot: int | None
    outcome: str | None
    cause: str | None
    reasoning_looped: bool = False
    arrived: float
    age_ms: float
    queue_ms: float
    first_token_ms: float | None
    prompt_tokens: int
    cached_tokens: int
    evaluated_tokens: int
    generated_tokens: int
    progress: float
    prompt_per_second: float | None
    generated_per_second: float | None
    draft_acceptance: float | None
    cache: CacheReport
    miss: Miss | None


def request_view(status: RequestStatus, slot: SlotStatus | None, now: float) -> RequestView:
    """`slot` is the slot that is running this request, if one is."""
    usage = slot.usage if slot else status.usage
    state = _state(status, slot)
    age_ms = max(0.0, (status.ended or now) - status.arrived) * 1000
    cached, processed = usage.cache.tokens, usage.processed
    # Until it has begun on the prompt, a request may still be waiting for a prefix that another one is evaluating.
    looked_up = processed > 0
    miss = explain_miss(usage.cache, status.caller.places, cache_prompt=status.params.cache_prompt)
    return RequestView(
        id=status.caller.id,
        job=status.job,
        model=status.model,
        route=status.caller.route,
        dialect=status.caller.dialect,
        key=status.caller.key,
        user=status.caller.user[:MAX_USER_LENGTH],
        backfill=status.backfill,
        state=state,
        waits_for_model=False,
        set_aside=state == "queued" and status.queue_ms is not None,
        slot=status.slot,
        outcome=status.outcome and status.outcome.value,
        cause=status.cause and without_quotations(status.cause),
        reasoning_looped=usage.reasoning_looped,
        arrived=round(status.arrived, 3),
        age_ms=round(age_ms, 1),
        queue_ms=round(age_ms if status.queue_ms is None else status.queue_ms, 1),
        first_token_ms=None if status.first_token_ms is None else round(status.first_token_ms, 1),
        prompt_tokens=usage.prompt,
        cached_tokens=cached,
        evaluated_tokens=processed - cached,
        generated_tokens=usage.generated,
        progress=_ratio(processed, usage.prompt, 3) or 0.0,
        prompt_per_second=_ratio((processed - cached) * 1000, usage.prompt_ms, 1),
        generated_per_second=_ratio(usage.timed_tokens * 1000, usage.generation_ms, 1) if usage.timed_tokens else None,
        draft_acceptance=_ratio(usage.drafts_accepted, usage.drafted, 3),
        cache=usage.cache,
        miss=miss if looked_up else None,
    )


def _state(status: RequestStatus, slot: SlotStatus | None) -> RequestState:
    if status.outcome is not None:
        return "finished"
    return "queued" if slot is None or slot.state == "idle" else slot.state


def _ratio(part: float, whole: float, digits: int) -> float | None:
    return round(part / whole, digits) if whole > 0 else None
