"""What the server knows about itself. None of it holds prompt text."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Struct

from runtime.errors import Fault
from runtime.request.events import Ending, Usage
from runtime.request.params import SamplingParams

MemoryKind = Literal["attention", "window", "recurrent", "none"]
SlotState = Literal["idle", "prefill", "generating", "parked"]
NextTurnState = Literal["evaluating", "ready"]


class Series(NamedTuple):
    """Annotate a field, or a property's result, with this, and /metrics and its manual have that figure.

    A name that ends in `_total` is a counter. With a `label`, the value maps each of the label's values to a number.
    """

    name: str
    help: str
    label: str = ""


class AdapterInfo(Struct, frozen=True):
    """`fingerprint` is a hash of the adapter's file, and the others are from its metadata."""

    fingerprint: str
    task_name: str
    prompt_prefix: str


class EngineInfo(Struct, frozen=True, kw_only=True):
    """Facts fixed when a model loads. `n_ctx` is the most that one request may use, and `n_cells` the whole pool."""

    description: str
    devices: list[str]
    memory: MemoryKind
    pooling: Literal["none", "mean", "cls", "last", "rank"]
    n_slots: int
    n_ctx: int
    n_cells: int
    n_ctx_train: int
    n_batch: int
    n_ubatch: int
    n_threads: int
    n_embd: int
    n_params: int
    model_bytes: int
    cell_bytes: int
    context_fitted: bool
    speculates: bool
    adapters: tuple[AdapterInfo, ...] = ()
    fingerprint: str = ""  # a hash of the weights, which is the same in every release
    # For the weights, the pool and the compute buffers, as they were planned.
    host_bytes: int = 0
    device_bytes: int = 0
    memory_held: dict[str, int] = {}  # the same for each device by its name, and for RAM as "CPU"
    # For the cache, in bytes. -1 is no limit.
    ram_budget: int = 0
    disk_budget: int = 0


class ChatInfo(Struct, frozen=True, kw_only=True):
    """A model's chat template. `tools_native` is false if slotwise has to write the tools or the past calls itself."""

    source: str
    capabilities: dict[str, bool]
    tool_syntax: str
    tools_native: bool
    reasoning_syntax: str | None


class Span(Struct, frozen=True, array_like=True):
    """Positions `start` to `end` of a sequence. Spans of one `origin` are the same cells, whichever slots hold them."""

    origin: int
    start: int
    end: int


class SlotStatus(Struct, frozen=True, kw_only=True):
    """`job` and `usage` stay after a request ends. `held` is the number of tokens in the slot's KV sequence."""

    id: int
    state: SlotState = "idle"
    job: int | None = None
    usage: Usage = Usage()
    held: int = 0
    owner: str | None = None  # whose conversation it holds
    spans: list[Span] = []
    next_turn: NextTurnState | None = None  # of the conversation that an idle slot holds


class Snapshot(Struct, frozen=True, kw_only=True):
    """The engine between two steps. The counts from `decodes` on start with this engine process."""

    slots: list[SlotStatus] = []
    cells_used: int = 0
    ram_bytes: int = 0
    ram_entries: int = 0
    disk_bytes: int = 0
    disk_entries: int = 0
    spared_cores: int = 0  # that it leaves to the front and its other children
    shared_bytes: Annotated[
        int, Series("slotwise_cache_shared_bytes", "What RAM and disk would hold more if each sequence were whole")
    ] = 0
    disk_stalled: Annotated[bool, Series("slotwise_disk_stalled", "1 while the disk hangs")] = False
    decodes: Annotated[int, Series("llamacpp:n_decode_total", "Batches evaluated")] = 0
    slots_decoded: int = 0
    parkings: Annotated[
        int, Series("slotwise_parkings_total", "Requests paused for lack of cells; if it grows, raise -c or lower -np")
    ] = 0
    disk_stalls: Annotated[int, Series("slotwise_disk_stalls_total", "Times that the disk has hung")] = 0
    copied_bytes: Annotated[int, Series("slotwise_cache_copied_bytes_total", "Bytes copied out of the pool")] = 0
    written_bytes: Annotated[int, Series("slotwise_disk_written_bytes_total", "Bytes written to the disk cache")] = 0
    unwritten_bytes: Annotated[
        int, Series("slotwise_disk_refused_bytes_total", "Bytes not written because of --cache-disk-writes")
    ] = 0
    preemptions: Annotated[
        int, Series("slotwise_preemptions_total", "Running requests set aside to give another caller its turn")
    ] = 0
    next_turns: Annotated[int, Series("slotwise_next_turns_total", "Next turns evaluated ahead of their request")] = 0
    next_turns_used: Annotated[int, Series("slotwise_next_turns_used_total", "Next turns that a request then used")] = 0
    next_turn_tokens: Annotated[int, Series("slotwise_next_turn_tokens_total", "Tokens evaluated for next turns")] = 0
    next_turn_tokens_used: Annotated[
        int, Series("slotwise_next_turn_tokens_used_total", "Tokens of next turns that a request then used")
    ] = 0
    adapter_switches: Annotated[int, Series("slotwise_adapter_switches_total", "Changes of the adapters in use")] = 0
    switching_seconds: Annotated[
        float, Series("slotwise_adapter_switch_seconds_total", "Time spent changing adapters")
    ] = 0.0

    @property
    def slots_per_decode(self) -> Annotated[float, Series("llamacpp:n_busy_slots_per_decode", "Mean slots in a batch")]:
        return self.slots_decoded / max(self.decodes, 1)


class Caller(Struct, frozen=True, kw_only=True):
    """Who asked, and by which route."""

    id: str
    route: str
    dialect: str
    user: str = ""
    key: str = ""  # the API key's name
    places: tuple[str, ...] = ()  # for each message of the conversation, where the request had it
    reply: str = ""  # a completion's id


class RequestStatus(Struct, frozen=True, kw_only=True):
    """One choice of a request, waiting, running or ended. Its times are Unix times; `slot` is None while it queues."""

    job: int
    model: str
    caller: Caller
    params: SamplingParams
    stream: bool
    backfill: bool = False
    arrived: float
    ended: float | None = None
    slot: int | None = None
    usage: Usage = Usage()
    queue_ms: float | None = None
    first_token_ms: float | None = None
    outcome: Ending | Fault | None = None
    cause: str | None = None
