"""What a slot is told, and what it answers."""

from msgspec import Struct

from actors.engine.matcher_workers import WorkerChannel
from runtime.cache.sequence import Move
from runtime.generation.generation import Generation
from runtime.llama.context import Rows
from runtime.request.events import CacheReport, Event
from runtime.request.job import Job
from runtime.request.media import Embeddings, MediaChunk
from runtime.scheduling.state import JobState
from runtime.speculation.drafting import NO_DRAFT, Draft


class Suspended(Struct, frozen=True):
    """A reply with its sampler, grammar and parser, between two slots. Nobody uses it until one takes it up."""

    generation: Generation
    channel: WorkerChannel
    stop_reasoning: bool = False  # whether its client has asked for the answer in the meantime


class Start(Struct, frozen=True):
    """Only takes note of the job. The work begins with `Resume`."""

    job: Job
    suspended: Suspended | None = None


class Resume(Struct, frozen=True):
    """Go on, if what the slot was waiting for is done."""


class Admitted(Struct, frozen=True):
    """The sequence holds as much of the context as was cached."""

    cache: CacheReport


class Prefilled(Struct, frozen=True):
    """The next `count` tokens were evaluated. `rows` has their logits where the prompt is scored."""

    count: int
    rows: Rows


class Logits(Struct, frozen=True):
    """All pending tokens and then `draft` were evaluated."""

    rows: Rows
    draft: tuple[int, ...]
    batch_seconds: float


class Chosen(Struct, frozen=True):
    """Comes in place of the logits that the slot has chosen `token` from. The device is already evaluating that."""

    token: int


class Embedded(Struct, frozen=True):
    rows: Rows


class Suspend(Struct, frozen=True):
    """Hand the reply over. Its cells stay behind, as any that are cached."""


class Stop(Struct, frozen=True):
    """The client has left."""


class Choose(Struct, frozen=True):
    """Asks for the reply's next token, if the device may evaluate it before the slot has accepted it.

    The next message is then `Chosen`, or the `logits` after all.
    """

    logits: Logits


class Supply(Struct, frozen=True):
    """A job that waits for these embeddings goes on with `Resume`."""

    key: bytes
    embeddings: Embeddings


class StopReasoning(Struct, frozen=True):
    """The client wants the answer now."""


class ExpectDraft(Struct, frozen=True):
    """The next batch evaluates `run` tokens, of which the last may be wrong."""

    run: int


# These are answered with a SlotOutput. Rows are read-only, and last until the next batch.
SlotMessage = Start | Resume | Admitted | Prefilled | Logits | Chosen | Embedded | Suspend | Stop
# These leave the job's state as it is, and get no answer. A Move comes from the cache, and may raise LoadFailed.
Notice = Supply | StopReasoning | ExpectDraft | Move


class SlotOutput(Struct, frozen=True):
    """The job's state after a message. `pending` tokens are known, and their evaluation has not yet ended.

    `draft` is the best that lookups found, and another source may offer up to `draft_room` tokens in its place.
    `chunk` is the next of its media to be evaluated, and `wanted` has the keys of embeddings to ask the front for.
    """

    state: JobState
    events: tuple[Event, ...] = ()
    pending: int = 0
    generated: int = 0
    draft: Draft = NO_DRAFT
    draft_room: int = 0
    chunk: MediaChunk | None = None
    wanted: tuple[bytes, ...] = ()
    suspended: Suspended | None = None
