"""What the schedule is made from: each job's one state, and the engine's limits."""

from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from runtime.cache.entry import PrefixKey
from runtime.request.job import Job
from runtime.request.media import MediaChunk
from runtime.request.timing import Cause, Stopwatch
from runtime.speculation.drafting import NO_DRAFT, Draft


class JobState(Enum):
    QUEUED = auto()  # waits for a slot
    STARTING = auto()  # its slot is setting up its sampler and grammar
    ALLOCATING = auto()  # waits for cells, for the disk, or for a prefix that another job is evaluating
    PARKED = auto()  # gave its cells up to older jobs, and waits for them again
    LOADING = auto()  # has its cells, which are being filled from RAM or the disk
    PREFILL = auto()  # has prompt tokens to evaluate
    ENCODING = auto()  # waits for the embeddings of a picture or of audio
    DECODE = auto()  # needs the logits for its next token
    BLOCKED = auto()  # waits for its grammar's worker
    FINISHED = auto()


RUNNING = (JobState.LOADING, JobState.PREFILL, JobState.ENCODING, JobState.DECODE, JobState.BLOCKED)
WAITING_FOR_CELLS = (JobState.ALLOCATING, JobState.PARKED)
# A job can also finish from any state. A running one allocates again after a context shift, and one that is preempted
# queues again.
_TRANSITIONS = {
    JobState.QUEUED: (JobState.STARTING,),
    JobState.STARTING: (JobState.ALLOCATING, JobState.QUEUED),
    **dict.fromkeys(WAITING_FOR_CELLS, (*RUNNING, JobState.ALLOCATING, JobState.QUEUED)),
    **dict.fromkeys(RUNNING, (*RUNNING, *WAITING_FOR_CELLS, JobState.QUEUED)),
    JobState.FINISHED: (),
}
# The cause that a job's time is charged to in each state. The job table sets a more exact one where it knows it.
_CAUSES: dict[JobState, Cause] = {
    JobState.QUEUED: "set_aside",
    JobState.STARTING: "starting",
    JobState.ALLOCATING: "cells",
    JobState.PARKED: "set_aside",
    JobState.LOADING: "cache",
    JobState.PREFILL: "prefill",
    JobState.ENCODING: "encoder",
    JobState.DECODE: "decode",
    JobState.BLOCKED: "grammar",
    JobState.FINISHED: "replying",
}


@dataclass(eq=False, slots=True)
class ScheduledJob:
    """The scheduler's record of one job."""

    id: int
    job: Job
    prompt: PrefixKey
    state: JobState = JobState.QUEUED
    slot: int = -1
    held: int = 0  # the tokens that its slot's sequence holds
    pending: int = 0  # the tokens after those that are known, and not yet evaluated
    generated: int = 0
    draft: Draft = NO_DRAFT
    draft_room: int = 0  # the longest draft that it could take
    marks: frozenset[int] = frozenset()  # where its prefill must stop, for a checkpoint
    passed: int = 0  # how many tokens of other jobs have gone ahead of it since its last turn
    chunk: MediaChunk | None = None  # the next chunk of a picture or a clip to be evaluated
    short_of_cells: bool = False  # whether the pool had no room when it last asked
    reached: int = 0  # while it is parked or preempted, the tokens that it held before
    # It cannot be parked or preempted again until it holds this many tokens. Otherwise two jobs could evict each other
    # for ever.
    protected: int = 0
    stopwatch: Stopwatch = field(default_factory=lambda: Stopwatch.start("slot"))

    @property
    def at_media(self) -> bool:
        return self.chunk is not None and self.chunk.start <= self.held

    def become(self, state: JobState) -> None:
        if state is not self.state:
            assert state is JobState.FINISHED or state in _TRANSITIONS[self.state], (self.state, state)
            self.state = state
            self.stopwatch.switch(_CAUSES[state])


class DeviceProfile(Struct, frozen=True):
    """What suits the kernels of one kind of device."""

    tile: int  # attention works on this many tokens at a time, and is much slower on fewer
    tiled_share: float  # what a token costs in a full tile, as a share of its cost in a smaller batch
    row_group: int  # matrix products take this many rows at a time
    growth: float  # a small batch shares one pass over the weights, so it costs about `size ** growth`
    embedding_tokens: int  # an embedding model attends over its whole batch, so a larger one costs more than it saves
    asynchronous: bool  # whether the device goes on computing after a call has returned
    efficient_tokens: int | None  # a smaller chunk may cost much more for each token; None means a physical batch


CPU = DeviceProfile(
    tile=64,
    tiled_share=0.5,
    row_group=4,
    growth=0.5,
    embedding_tokens=256,
    asynchronous=False,
    efficient_tokens=256,
)
GPU = DeviceProfile(
    tile=32,
    tiled_share=1.0,
    row_group=1,
    growth=0.2,
    embedding_tokens=8192,
    asynchronous=True,
    efficient_tokens=None,
)


class Rollback(Struct, frozen=True):
    """How a model with a recurrent state takes back a draft.

    Before a draft makes a run longer than `undoable` tokens, the sequence's state must be copied.
    """

    undoable: int
    copy_seconds: float


class BatchLimits(Struct, frozen=True, kw_only=True):
    """What the settings, the model and its placement allow in a batch."""

    device: DeviceProfile
    n_batch: int
    n_ubatch: int
    n_outputs: int  # the most rows of logits
    pause: float  # --pause-target, in seconds
    level_drafts: bool = False  # whether all drafts in a batch must be equally long
    rollback: Rollback | None = None  # None if taking a wrong draft back costs nothing
    # Whether several devices each hold some layers. They work at the same time only on one call's physical batches.
    pipelined: bool = False
    # If some weights are in RAM, a call of more tokens than this uploads them to a device. Otherwise 0.
    host_tokens: int = 0

    @property
    def efficient_chunk(self) -> int:
        """The smallest chunk whose tokens cost about as little as they can."""
        if self.pipelined:
            return self.n_batch
        return min(self.device.efficient_tokens or self.n_ubatch, self.n_ubatch)
