"""What names a sequence, and a whole one outside the pool."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from runtime.request.job import Job, Sender

Blob = NDArray[np.uint8]

# Fewer tokens than this are evaluated again rather than saved, restored or waited for.
WORTHWHILE = 32


@dataclass(frozen=True, eq=False, slots=True)
class Checkpoint:
    """A window or recurrent state as it was after `position` tokens."""

    position: int
    state: Blob


@dataclass(eq=False, slots=True)
class Turn:
    """A request that has `ended`, at a time by the memory's clock. `gaps` lay between its latest turns.

    It is a `first` turn if nothing says that its conversation will go on. `return_rate` is then the share of such turns
    that have lately been `followed` by another. It is `left` once its conversation has gone another way.
    """

    hint: str
    calls_tool: bool
    ended: float
    first: bool
    gaps: tuple[float, ...] = ()
    return_rate: float = 0.0
    followed: bool = False
    left: bool = False


class Prospect(NamedTuple):
    """Whose conversation it is, and the signs that it will go on. `asked` says that the client wants it cached.

    What a `flex` reply leaves in the cache ranks below everything else there.
    """

    owner: str = ""
    returned: bool = False
    calls_tool: bool = False
    asked: bool = False
    turn: Turn | None = None  # once its job has ended
    flex: bool = False

    @property
    def lasting(self) -> bool:
        """Whether it is worth writing to disk while RAM still has room."""
        return self.returned or self.calls_tool or self.asked


@dataclass(frozen=True, slots=True)
class PrefixKey:
    """All that is needed to know whether a sequence is of use. `tokens` is packed int32.

    `hint` is the client's name for the conversation. The next turn of it will repeat the first `anchor` tokens.
    `sender` is the job for which its tokens may be written to disk. Without one they stay in memory.
    """

    tenant: str
    tokens: bytes
    hint: str = ""
    anchor: int = 0
    prospect: Prospect = Prospect()  # noqa: RUF009
    sender: Sender | None = None

    @classmethod
    def of(cls, job: Job, tokens: bytes | None = None) -> Self:
        """For a job's prompt, or for other tokens of that job's."""
        anchor = job.boundaries[-1] if job.boundaries else len(job.tokens) - 1
        # A next turn is flex work too, but its tokens are there for a request that is not.
        flex = job.share.flex and job.purpose != "next_turn"
        asked = job.retain or job.purpose == "prewarm"
        prospect = Prospect(job.share.owner, returned=bool(job.replay), asked=asked, flex=flex)
        sender = None if job.memory_only or flex else job.sender
        return cls(job.tenant, job.prompt if tokens is None else tokens, job.hint, anchor, prospect, sender)

    def until(self, length: int) -> Self:
        return replace(self, tokens=self.tokens[: 4 * length])

    def __len__(self) -> int:
        return len(self.tokens) // 4


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """A saved slot."""

    key: PrefixKey
    state: Blob
    checkpoints: tuple[Checkpoint, ...] = ()
