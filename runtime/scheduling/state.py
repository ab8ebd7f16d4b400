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
# Where a job's time goes once it has entered a state. The job table knows more about some, and says so.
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
    """Its slot's sequence holds `held` tokens, and `pending` more are known.

    `passed` counts the tokens that were put before its own since its last turn. While it gives way, `reached` is what
    it held. It cannot be made to give way again until it holds `protected` tokens. Otherwise two jobs could evict each
    other for ever.
    """

    id: int
    job: Job
    prompt: PrefixKey
    state: JobState = JobState.QUEUED
    slot: int = -1
    held: int = 0
    pending: int = 0
    generated: int = 0
    draft: Draft = NO_DRAFT
    draft_room: int = 0  # the longest draft that it could take
    marks: frozenset[int] = frozenset()  # where its prefill must stop, for a checkpoint
    passed: int = 0
    chunk: MediaChunk | None = None  # the next one to be evaluated
    short_of_cells: bool = False
    reached: int = 0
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
    """What suits a kind of device's kernels.

    Attention works on `tile` tokens at a time, and is much slower on fewer: a token of a tile may cost only
    `tiled_share` of what one of a smaller batch does. Products take `row_group` rows at a time.
    A small batch shares one pass over the weights, so its cost grows as its size to the power `growth`. An encoder
    attends over its whole batch, so beyond `embedding_tokens` a batch costs more than it saves. An `asynchronous`
    device goes on computing after a call has returned.

    A chunk of fewer than `efficient_tokens` may cost much more for each token, and None stands for a physical batch.
    """

    tile: int
    tiled_share: float
    row_group: int
    growth: float
    embedding_tokens: int
    asynchronous: bool
    efficient_tokens: int | None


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
    """Before a draft makes a run longer than `undoable` tokens, the sequence's state must be copied."""

    undoable: int
    copy_seconds: float


class BatchLimits(Struct, frozen=True, kw_only=True):
    """`n_outputs` bounds a batch's rows of logits, and `pause` is --pause-target in seconds.

    With `level_drafts`, a batch's drafts must be equally long. Without a `rollback`, taking one back is free.
    Devices that are `pipelined` each hold some layers, and work at the same time only on one call's physical batches.
    Unless `host_tokens` is 0, some weights are in RAM, and a call of more tokens than that uploads them to a device.
    """

    device: DeviceProfile
    n_batch: int
    n_ubatch: int
    n_outputs: int
    pause: float
    level_drafts: bool = False
    rollback: Rollback | None = None
    pipelined: bool = False
    host_tokens: int = 0

    @property
    def efficient_chunk(self) -> int:
        """The smallest chunk whose tokens cost about as little as they can."""
        if self.pipelined:
            return self.n_batch
        return min(self.device.efficient_tokens or self.n_ubatch, self.n_ubatch)
