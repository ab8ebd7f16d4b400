"""What goes into the store, and what comes out."""

from collections.abc import Sequence

from msgspec import Struct, field

from api.dialects.wire import Json, new_id
from api.store.jobs import StoredJob
from runtime.request.events import Delta

# As in llama-server.
STREAM_SECONDS = 300


class Entry(Struct, frozen=True, kw_only=True):
    """A reply to keep. A response has an `id` and its input `items`, and a resumable stream has a name.

    `interruption` ends a stream that is no response's, if it is read after its server has died. With a `job`,
    the next server goes on with the reply instead.
    """

    owner: str
    id: str | None = None
    stream: str | None = None
    items: Sequence[Json] = ()
    interruption: bytes = b""
    job: StoredJob | None = None
    key: str = field(default_factory=lambda: new_id(""))

    @property
    def stored_as(self) -> str:
        """The name under which the disk cache knows the reply's tokens."""
        return self.id or stream_stored_as(self.owner, self.stream or "")


class Piece(Struct, frozen=True):
    """What a running reply adds to the store: its events from the byte `start`, and its deltas from `first_delta`.

    With a `job`, the deltas are that one's, and it replaces the job that was stored.
    """

    start: int
    events: bytes
    first_delta: int = 0
    deltas: Sequence[Delta] = ()
    job: StoredJob | None = None


class Claim(Struct, frozen=True):
    """A background response that this server has taken over, as far as it had come."""

    entry: Entry
    response: Json
    log: bytes
    deltas: list[Delta]


def stream_stored_as(owner: str, name: str) -> str:
    return f"stream/{owner}/{name}"


class Record(Struct, frozen=True, kw_only=True):
    """A reply as it was kept. One that has not `ended` and is not `running` was interrupted.

    A background response that waits for the next server counts as running.
    `length` counts the bytes of its events. Only a response has an `id`.
    """

    number: int
    id: str | None
    stream: str | None
    created: float
    ended: float | None
    running: bool
    length: int
    interruption: bytes
