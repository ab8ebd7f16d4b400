"""The server as operators see it, built from what the supervisors already hold: nothing here waits for an engine."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from msgspec import Struct

from api.monitor.pool import PoolSegment, segments
from api.monitor.requests import RequestView, request_view
from runtime.status import NextTurnState, RequestStatus, Series, SlotState

if TYPE_CHECKING:
    from actors.front.encoder.actor import Encoder
    from actors.front.models.loaded import LoadedModel

ModelState = Literal["unloaded", "loading", "loaded", "restarting"]


class SlotView(Struct, frozen=True, kw_only=True):
    """`request` is the running one. `shared_tokens` are the held tokens that another slot holds too."""

    id: int
    state: SlotState
    held_tokens: int
    shared_tokens: int
    request: RequestView | None
    next_turn: NextTurnState | None = None

    @property
    def available(self) -> bool:
        """Whether a new request could have it at once."""
        return self.state == "idle" or bool(self.request and self.request.backfill)


class StoreView(Struct, frozen=True):
    """A cache tier outside the pool. Its `entries` are segments."""

    entries: int
    bytes: int
    budget: int


class EncoderView(Struct, frozen=True, kw_only=True):
    """`encoded` and `hits` count chunks: pictures, their tiles, and stretches of audio."""

    encoded: Annotated[int, Series("slotwise_encoder_chunks_total", "Pictures, tiles and stretches of audio encoded")]
    hits: Annotated[int, Series("slotwise_encoder_hits_total", "Chunks needed again, and not encoded again")]
    seconds: Annotated[float, Series("slotwise_encoder_seconds_total", "Time spent encoding")]
    kept_bytes: Annotated[int, Series("slotwise_encoder_cache_bytes", "Size of the encoder's outputs in RAM")]
    waiting: Annotated[int, Series("slotwise_encoder_requests_waiting", "Requests that wait for the encoder")]
    restarts: Annotated[int, Series("slotwise_encoder_restarts_total", "Encoder processes replaced")]


class EngineView(Struct, frozen=True, kw_only=True):
    description: str
    devices: list[str]
    n_ctx: int
    cells: Annotated[int, Series("slotwise_pool_cells", "Size of the KV pool")]
    cells_used: Annotated[
        int, Series("slotwise_pool_cells_used", "Cells in use; idle slots keep the pool full, and give way on demand")
    ]
    segments: list[PoolSegment]
    ram: StoreView
    disk: StoreView
    shared_bytes: int  # what the two tiers save by storing a prefix once
    slots: list[SlotView]
    queued: Annotated[int, Series("llamacpp:requests_deferred", "Requests that wait for a slot")]
    restarts: Annotated[int, Series("slotwise_engine_restarts_total", "Engines replaced after a crash or a hang")]
    encoder: EncoderView | None

    @property
    def running(self) -> Annotated[int, Series("llamacpp:requests_processing", "Requests that hold a slot")]:
        return sum(slot.state != "idle" for slot in self.slots)

    @property
    def slot_states(self) -> Annotated[dict[str, int], Series("slotwise_slots", "Slots in each state", "state")]:
        states = Counter(slot.state for slot in self.slots)
        return {state: states[state] for state in get_args(SlotState)}

    @property
    def cache_bytes(self) -> Annotated[dict[str, int], Series("slotwise_cache_bytes", "Size of the cache", "tier")]:
        return {"ram": self.ram.bytes, "disk": self.disk.bytes}

    @property
    def cache_entries(self) -> Annotated[dict[str, int], Series("slotwise_cache_entries", "Cached segments", "tier")]:
        return {"ram": self.ram.entries, "disk": self.disk.entries}


class ModelView(Struct, frozen=True, kw_only=True):
    """The token counts run from the server's start and include running requests. `engine` is None unless loaded.

    `waiting` counts the requests that wait for it to load.
    """

    name: str
    state: ModelState
    failed: bool = False  # whether its last load failed
    error: str | None = None  # why, for an admin
    loads_on_request: bool = True
    cached_tokens: int
    evaluated_tokens: int
    generated_tokens: int
    waiting: int
    shares: str | None = None  # the name that shows the engine, where several names share one
    engine: EngineView | None

    @property
    def queued(self) -> int:
        return self.waiting + (self.engine.queued if self.engine else 0)


class Viewer(Struct, frozen=True):
    """The key that is looking."""

    name: str
    admin: bool


class Frame(Struct, frozen=True, kw_only=True):
    """One event of the live feed. `queued` is the head of the queue; `ended` is new since the last frame."""

    time: float
    viewer: Viewer
    draining: bool
    models: list[ModelView]
    queued: list[RequestView]
    ended: list[RequestView]


def live_requests(
    loaded: "LoadedModel", now: float, shown: Callable[[RequestStatus], bool], max_queued: int | None
) -> list[RequestView]:
    """The running requests, then the queued ones, each oldest first."""
    slots = {slot.job: slot for slot in loaded.supervisor.snapshot.slots if slot.state != "idle"}
    requests = list(filter(shown, loaded.supervisor.requests()))
    running = [status for status in requests if status.job in slots]
    queued = [status for status in requests if status.job not in slots]
    return [request_view(status, slots.get(status.job), now) for status in running + queued[:max_queued]]


def engine_view(loaded: "LoadedModel", now: float) -> EngineView:
    info, snapshot = loaded.info, loaded.supervisor.snapshot
    running = {request.job: request for request in live_requests(loaded, now, lambda _: True, 0)}
    pool = segments(snapshot.slots)
    shared: Counter[int] = Counter()
    for segment in pool:
        if len(segment.slots) > 1:
            shared.update(dict.fromkeys(segment.slots, segment.end - segment.start))
    return EngineView(
        description=info.description,
        devices=info.devices,
        n_ctx=info.n_ctx,
        cells=info.n_cells,
        cells_used=snapshot.cells_used,
        segments=pool,
        ram=StoreView(snapshot.ram_entries, snapshot.ram_bytes, info.ram_budget),
        disk=StoreView(snapshot.disk_entries, snapshot.disk_bytes, info.disk_budget),
        shared_bytes=snapshot.shared_bytes,
        slots=[
            SlotView(
                id=slot.id,
                state=slot.state,
                held_tokens=slot.held,
                shared_tokens=shared[slot.id],
                request=None if slot.job is None else running.get(slot.job),
                next_turn=slot.next_turn,
            )
            for slot in snapshot.slots
        ],
        queued=len(loaded.supervisor.requests()) - len(running),
        restarts=loaded.supervisor.restarts,
        encoder=_encoder_view(loaded.encoder) if loaded.encoder else None,
    )


def _encoder_view(encoder: "Encoder") -> EncoderView:
    return EncoderView(
        encoded=encoder.counts.encoded,
        hits=encoder.counts.hits,
        seconds=encoder.counts.seconds,
        kept_bytes=encoder.kept_bytes,
        waiting=encoder.requests_waiting,
        restarts=encoder.process.restarts,
    )
