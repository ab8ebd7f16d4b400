"""The key that identifies a cached sequence, what is known of its conversation, and a saved slot."""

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
class EndedTurn:
    """One request of a conversation, after it has ended. Times are by the cache's clock (`SegmentStore.now`)."""

    hint: str  # the client's name for the conversation
    calls_tool: bool  # whether its reply ended with a tool call
    ended: float
    first: bool  # whether there is no sign yet that its conversation will go on
    gaps: tuple[float, ...] = ()  # the times between the conversation's latest turns
    return_rate: float = 0.0  # for a first turn, the share of recent first turns that have had a second
    followed: bool = False  # whether the conversation's next turn has come
    left: bool = False  # whether the conversation has since been edited, and goes on without this turn


class ReuseSigns(NamedTuple):
    """Whose conversation a sequence is, and the signs that it will go on. `policy.chance` weighs them."""

    owner: str = ""
    returned: bool = False  # whether it has had an earlier turn
    calls_tool: bool = False  # whether its reply ended with a tool call
    asked: bool = False  # whether the client asked for it to be cached
    turn: EndedTurn | None = None  # set once its job has ended
    backfill: bool = False  # whether it is a backfill job's, and so is evicted before everything else

    @property
    def lasting(self) -> bool:
        """Whether it is likely to go on, and so is written to disk even while RAM has room."""
        return self.returned or self.calls_tool or self.asked


@dataclass(frozen=True, slots=True)
class PrefixKey:
    """A sequence's tokens, and all else that the cache needs to match, rank and store it."""

    tenant: str  # only sequences of one tenant match
    tokens: bytes  # packed int32
    hint: str = ""  # the client's name for the conversation
    anchor: int = 0  # the conversation's next turn will repeat this many tokens, up to the end of the last message
    reuse: ReuseSigns = ReuseSigns()  # noqa: RUF009
    sender: Sender | None = None  # the job for which the tokens may be written to disk; without one they may not

    @classmethod
    def of(cls, job: Job, tokens: bytes | None = None) -> Self:
        """Return the key of a job's prompt, or of other `tokens` of that job."""
        anchor = job.boundaries[-1] if job.boundaries else len(job.tokens) - 1
        # A next turn is backfill work too, but its tokens are there for a request that is not.
        backfill = job.share.backfill and job.purpose != "next_turn"
        asked = job.retain or job.purpose == "prewarm"
        reuse = ReuseSigns(job.share.owner, returned=bool(job.replay), asked=asked, backfill=backfill)
        sender = None if job.memory_only or backfill else job.sender
        return cls(job.tenant, job.prompt if tokens is None else tokens, job.hint, anchor, reuse, sender)

    def until(self, length: int) -> Self:
        return replace(self, tokens=self.tokens[: 4 * length])

    def __len__(self) -> int:
        return len(self.tokens) // 4


@dataclass(frozen=True, eq=False, slots=True)
class SavedSlot:
    """A whole sequence outside the pool, as /slots saves and restores it."""

    key: PrefixKey
    state: Blob
    checkpoints: tuple[Checkpoint, ...] = ()
