"""What the schedule is given, and what it answers."""

from collections.abc import Container, Mapping, Sequence
from enum import IntEnum, auto

from msgspec import Struct

from runtime.cache.policy import IdleSlot
from runtime.request.job import AdapterSet, Share
from runtime.scheduling.batching import passes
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
    """One job's part of a batch: its next `count` pending tokens, and then `drafted` tokens of its draft.

    The last `outputs` of these tokens each get a row of logits or embeddings.
    """

    job: ScheduledJob
    count: int
    drafted: int = 0
    outputs: int = 0


class Batch(Struct, frozen=True):
    """The tokens for one call to libllama."""

    kind: BatchKind
    items: Sequence[BatchItem]
    tokens: int
    depth: float  # the number of cells that each token attends to
    passed: Mapping[int, int]  # by slot, each job's new `ScheduledJob.passed` once this batch has run
    # Whether it is a decode that runs before its turn. Its tokens are held back, and sent during a prompt's chunk.
    early: bool = False
    # For early decodes and their chunk, the seconds that readers are expected to wait between two tokens.
    gap: float = 0.0
    divided: bool = False  # whether it is a decode that takes several passes over the weights

    @property
    def adapters(self) -> AdapterSet:
        return self.items[0].job.job.adapters

    @property
    def has_drafts(self) -> bool:
        return any(item.drafted for item in self.items)


class EngineState(Struct, frozen=True, kw_only=True):
    """All that `schedule` needs to know.

    The engine serves either ordinary jobs or backfill jobs, never both. It is the backfill jobs' turn when there is no
    other job.
    """

    queue: Mapping[Share, Mapping[int, ScheduledJob]]  # each caller's queued jobs, of the kind whose turn it is
    active: Sequence[ScheduledJob]  # the jobs that have a slot, oldest first
    free: Mapping[int, IdleSlot]  # the slots that may be given out
    n_slots: int
    limits: BatchLimits
    costs: Mapping[BatchKind, CostModel]
    accounts: Accounts
    kept: Container[int] = ()  # the slots whose jobs may not be preempted
    adapters: Sequence[AdapterSet] = ()  # in the order of their last turns, the current set last
    turn_over: bool = True  # whether the current set of adapters has run long enough to be switched
    last: BatchKind = BatchKind.EMBED  # the kind of the last batch
    ahead: int = 0  # how many early decodes have run for the next chunk
    pool_full: bool = False  # whether the last batch found no room
    evictable: int | None = None  # with `pool_full`, the idle slot that would lose least
    crowded: bool = False  # whether a job was parked for lack of cells, and none have come free since
    backfill: bool = False  # whether it is the backfill jobs' turn
    protecting: bool = False  # whether some idle sequences may not be evicted for backfill jobs


class StepPlan(Struct, frozen=True, kw_only=True):
    """What to do next.

    The batch runs only if the rest of the plan changes nothing; otherwise the engine plans again.
    """

    evict: int | None = None  # an idle slot that is to give up cells
    park: ScheduledJob | None = None  # gives up its cells, and keeps its slot
    crowded: bool = False  # whether the parking is for a full pool, and not for another caller
    preempt: ScheduledJob | None = None  # gives up its slot, and goes back to the queue
    set_aside: Sequence[ScheduledJob] = ()  # backfill jobs that all go back to the queue, since another job has come
    start: Sequence[tuple[ScheduledJob, int]] = ()  # queued jobs, each with the slot that it gets
    admit: Sequence[ScheduledJob] = ()  # these get cells in this order, until one finds no room
    batch: Batch | None = None


def cost_models(device: DeviceProfile) -> dict[BatchKind, CostModel]:
    return {kind: CostModel(device, optimistic=kind is BatchKind.DECODE) for kind in BatchKind}


def record_cost(costs: Mapping[BatchKind, CostModel], batch: Batch, seconds: float) -> None:
    model, tokens, depth = costs[batch.kind], batch.tokens, batch.depth
    if batch.divided:
        # Only its last pass is learned from. The whole would make a single pass of as many tokens seem costly.
        held = [item.job.held for item in batch.items]
        *earlier, (tokens, depth) = passes(held, [item.count + item.drafted for item in batch.items])
        seconds = max(seconds - sum(model.seconds(*each) for each in earlier), seconds / (2 * len(earlier) + 2))
    if batch.kind is BatchKind.DECODE:
        model.record_decode(tokens, depth, seconds, drafted=batch.has_drafts)
    else:
        model.record(tokens, depth, seconds)
