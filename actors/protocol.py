"""What the front says to a model's child processes, and what they report."""

from typing import Literal

from msgspec import Struct

from runtime.models.stamp import Stamp
from runtime.request.events import Event, Failure
from runtime.request.job import Job
from runtime.request.media import Embeddings
from runtime.request.pieces import Pieces
from runtime.request.timing import Stopwatch
from runtime.settings.schema import Limits, LogSettings, ModelSettings
from runtime.status import ChatInfo, EngineInfo, Snapshot

Action = Literal["save", "restore", "erase"]


class LoadModel(Struct, frozen=True):
    """The first command, to an engine and to a fork server. The files must still be as `stamp` found them."""

    path: str
    stamp: Stamp
    settings: ModelSettings
    limits: Limits
    cache_dir: str
    log: LogSettings
    server_dir: str = ""


class Submit(Struct, frozen=True):
    """Jobs with their ids. They arrive together, so that they can share a prefix or a batch."""

    jobs: tuple[tuple[int, Job], ...]


class Cancel(Struct, frozen=True):
    ids: frozenset[int]


class EndReasoning(Struct, frozen=True):
    ids: frozenset[int]


class Encoded(Struct, frozen=True):
    """The embeddings of a chunk that the job `id` asked for."""

    id: int
    key: bytes
    embeddings: Embeddings


class SlotAction(Struct, frozen=True):
    """What is restored becomes `owner`'s. Without `any_owner`, a slot that holds another's conversation is refused."""

    id: int
    action: Action
    slot: int
    path: str = ""
    owner: str = ""
    any_owner: bool = True


class SpareCores(Struct, frozen=True):
    """How many cores the front's work needs. A decode's threads spin on each other, and crawl if one must wait."""

    count: int


class Shutdown(Struct, frozen=True):
    """Write the cache to disk and exit."""


Command = LoadModel | Submit | Cancel | EndReasoning | Encoded | SlotAction | SpareCores | Shutdown


class Ready(Struct, frozen=True, tag=True):
    info: EngineInfo
    snapshot: Snapshot


class WorkersReady(Struct, frozen=True, tag=True):
    pieces: Pieces
    chat: ChatInfo
    suggested_sampling: dict[str, str]


class LoadError(Struct, frozen=True, tag=True):
    """`changed` says that the model's files are no longer the ones that the front knows."""

    message: str
    changed: bool = False


class Update(Struct, frozen=True, tag=True):
    """All that happened since the last update. `busy_for` is how long the engine expects to be silent now.

    A job that is `queued` cannot be the cause of a crash until it is `started`, which maps jobs to slots. One
    that is preempted is queued again. `wanted` has the chunks whose embeddings jobs need, by job and key.
    `stopwatches` are those of the jobs that have a slot, or had one since the last update.
    """

    snapshot: Snapshot
    queued: list[int]
    started: dict[int, int]
    events: dict[int, list[Event]]
    busy_for: float
    wanted: list[tuple[int, bytes]] = []
    stopwatches: dict[int, Stopwatch] = {}


class ActionDone(Struct, frozen=True, tag=True):
    id: int
    tokens: int = 0
    size: int = 0
    failure: Failure | None = None


Report = Ready | WorkersReady | LoadError | Update | ActionDone
