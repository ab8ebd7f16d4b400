"""A server's load in the schema that gateways read from /v1/loads, which comes from SGLang."""

from collections.abc import Sequence

from msgspec import Struct

from api.monitor.requests import RequestView
from api.monitor.views import EngineView, ModelView


class ServerLoad(Struct, frozen=True, kw_only=True):
    dp_rank: int = 0
    num_running_reqs: int
    num_waiting_reqs: int
    num_total_reqs: int
    max_running_requests: int
    num_waiting_uncached_tokens: int
    num_used_tokens: int
    max_total_num_tokens: int
    token_usage: float
    utilization: float
    gen_throughput: float
    cache_hit_rate: float


def load(models: Sequence[ModelView], requests: Sequence[RequestView]) -> ServerLoad:
    """The sum over `models`, whose running and queued requests are `requests`.

    Backfill work is left out, since it gives way to any request that a gateway sends.
    """
    requests = [request for request in requests if not request.backfill]
    engines = [model.engine for model in models if model.engine]
    queued = sum(request.state == "queued" for request in requests)
    running = len(requests) - queued
    slots = sum(len(engine.slots) for engine in engines)
    cells = sum(engine.cells for engine in engines)
    used = sum(_cells_at_work(engine) for engine in engines)
    cached = sum(model.cached_tokens for model in models)
    prompted = cached + sum(model.evaluated_tokens for model in models)
    return ServerLoad(
        num_running_reqs=running,
        num_waiting_reqs=queued,
        num_total_reqs=len(requests),
        max_running_requests=slots,
        num_waiting_uncached_tokens=sum(r.prompt_tokens - r.cached_tokens - r.evaluated_tokens for r in requests),
        num_used_tokens=used,
        max_total_num_tokens=cells,
        token_usage=used / max(cells, 1),
        utilization=running / max(slots, 1),
        gen_throughput=sum(r.generated_per_second or 0.0 for r in requests if r.state == "generating"),
        cache_hit_rate=cached / max(prompted, 1),
    )


def _cells_at_work(engine: EngineView) -> int:
    # What idle slots hold gives way on demand. Counted as load, it would turn a gateway away from every warm cache.
    busy = {slot.id for slot in engine.slots if not slot.available}
    return sum(segment.end - segment.start for segment in engine.segments if busy.intersection(segment.slots))
