"""What the schedule is given, and what it answers."""

from collections.abc import Container, Mapping, Sequence
from enum import IntEnum, auto

from msgspec import Struct

from runtime.cache.policy import IdleSlot
from runtime.request.job import AdapterSet, Share
from runtime.scheduling.costs import CostModel
from runtime.scheduling.shares import Accounts
from runtime.scheduling.state import BatchLimits, DeviceProfile, ScheduledJob


class BatchKind(IntEnum):
    """The kinds take turns in this order. libllama is much slower on a batch that mixes them."""

    PREFILL = auto()  # tokens of several prompts, or the embeddings of one's picture or audio
    SCORE = auto()  # a prefill with logits for every token
    DECODE = auto()
    EMBED = auto()


class BatchItem(Struct, frozen=True):
    """A job's next `count` pending tokens and then `drafted` of its draft. The last `outputs` get a row of output."""

    job: ScheduledJob
    count: int
    drafted: int = 0
    outputs: int = 0


class Batch(Struct, frozen=True):
    """`depth` is the number of cells that each token attends to. `passed` has the jobs' new counts, by slot.

    An `early` decode runs ahead of its turn, and its tokens are held back to be sent during a prompt's chunk. For
    those decodes and that chunk, `gap` is the time that readers are expected to wait between two steps' tokens.
    """

    kind: BatchKind
    items: Sequence[BatchItem]
    tokens: int
    depth: float
    passed: Mapping[int, int]
    early: bool = False
    gap: float = 0.0

    @property
    def adapters(self) -> AdapterSet:
        return self.items[0].job.job.adapters

    @property
    def has_drafts(self) -> bool:
        return any(item.drafted for item in self.items)


class EngineState(Struct, frozen=True, kw_only=True):
    """`queue` has each caller's lane, and `active` the jobs that have a slot, oldest first.

    `free` has the slots that may be given out. Nobody is preempted from those that are `kept`.
    `pool_full` says that the last batch found no room, and `evictable` is then the idle slot that would lose least.
    `crowded` says that a job was parked, and no cells have come free since. `adapters` has the sets in the order of
    their last turns, the current one last, and `turn_over` says that this one has run long enough to be switched.
    `ahead` counts the early decodes that have run for the next chunk.

    The engine serves one rank at a time. It is the `flex` jobs' turn if there is no other job, and `queue` has only
    the lanes of the rank whose turn it is. `protecting` says that some idle cells are kept from the flex jobs.
    """

    queue: Mapping[Share, Mapping[int, ScheduledJob]]
    active: Sequence[ScheduledJob]
    free: Mapping[int, IdleSlot]
    n_slots: int
    limits: BatchLimits
    costs: Mapping[BatchKind, CostModel]
    accounts: Accounts
    kept: Container[int] = ()
    adapters: Sequence[AdapterSet] = ()
    turn_over: bool = True
    last: BatchKind = BatchKind.EMBED
    ahead: int = 0
    pool_full: bool = False
    evictable: int | None = None
    crowded: bool = False
    flex: bool = False
    protecting: bool = False


class Plan(Struct, frozen=True, kw_only=True):
    """The batch runs only if nothing else in the plan changes anything; otherwise the engine plans again.

    The jobs in `admit` are given cells in this order, until one finds no room. A job that is preempted gives up its
    slot, and one that is parked its cells. Flex jobs that are `set_aside` give up their slots all at once.
    """

    evict: int | None = None
    park: ScheduledJob | None = None
    crowded: bool = False  # whether the parking is for a full pool, and not for another caller
    preempt: ScheduledJob | None = None
    set_aside: Sequence[ScheduledJob] = ()
    start: Sequence[tuple[ScheduledJob, int]] = ()
    admit: Sequence[ScheduledJob] = ()
    batch: Batch | None = None


def cost_models(device: DeviceProfile) -> dict[BatchKind, CostModel]:
    return {kind: CostModel(device, hopeful=kind is BatchKind.DECODE) for kind in BatchKind}


def record_cost(costs: Mapping[BatchKind, CostModel], batch: Batch, seconds: float) -> None:
    if batch.kind is BatchKind.DECODE:
        costs[batch.kind].record_decode(batch.tokens, batch.depth, seconds, drafted=batch.has_drafts)
    else:
        costs[batch.kind].record(batch.tokens, batch.depth, seconds)
