"""What crosses the pipe between a supervisor and its engine."""

from typing import Literal

from msgspec import Struct

from runtime.request.events import Event, Failure
from runtime.request.job import Job
from runtime.settings.schema import EngineSettings, LogSettings
from runtime.status import EngineInfo, Snapshot

Action = Literal["save", "restore", "erase"]


class LoadModel(Struct, frozen=True, tag=True):
    """The first command."""

    path: str
    settings: EngineSettings
    cache_dir: str
    log: LogSettings
    loop: str


class Submit(Struct, frozen=True, tag=True):
    """Jobs by id. They arrive together, so that they can share a prefix or a batch."""

    jobs: dict[int, Job]


class Cancel(Struct, frozen=True, tag=True):
    id: int


class SlotAction(Struct, frozen=True, tag=True):
    id: int
    action: Action
    slot: int
    path: str = ""


class SpareCore(Struct, frozen=True, tag=True):
    """Whether the front needs a core to itself. A decode's threads spin on each other, and crawl if one must wait."""

    wanted: bool


class Shutdown(Struct, frozen=True, tag=True):
    """Write the cache to disk and exit."""


Command = LoadModel | Submit | Cancel | SlotAction | SpareCore | Shutdown


class Ready(Struct, frozen=True, tag=True):
    info: EngineInfo
    snapshot: Snapshot


class LoadError(Struct, frozen=True, tag=True):
    message: str


class Update(Struct, frozen=True, tag=True):
    """All that happened since the last update. `busy_for` is how long the engine expects to be silent now.

    A job that is `queued` cannot be the cause of a crash until it is `seated`, which maps jobs to slots.
    """

    snapshot: Snapshot
    queued: list[int]
    seated: dict[int, int]
    events: dict[int, list[Event]]
    busy_for: float


class ActionDone(Struct, frozen=True, tag=True):
    id: int
    tokens: int = 0
    size: int = 0
    failure: Failure | None = None


Report = Ready | LoadError | Update | ActionDone
