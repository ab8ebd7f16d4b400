"""The engine process: loads one model, then runs the scheduler until the front says to stop or goes away."""

import gc
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import structlog
from msgspec.structs import replace

from actors.engine.adapter_turns import AdapterTurns
from actors.engine.caching import open_store
from actors.engine.loading import load_engine
from actors.engine.matcher_workers import MatcherWorkers
from actors.engine.scheduler import Scheduler
from actors.engine.slot import SlotConfig
from actors.pipe import ChildEnd, Mailbox
from actors.protocol import Ready
from runtime.cache.archive import Archive
from runtime.cache.provenance import provenance_of
from runtime.llama.sizing import state_seconds
from runtime.machine import usable_cpus
from runtime.scheduling.state import CPU, GPU, BatchLimits, Rollback
from runtime.speculation.history import DraftHistory
from runtime.status import EngineInfo

_MIB = 1 << 20
_FORCED_MAX = 32
# The share of --pause-target that one sequence is copied for in a step, in or out of the pool.
_COPYING = 1 / 8


def main() -> None:
    front = ChildEnd.from_stdin()
    mailbox = Mailbox(front.commands)
    with front.loading():
        scheduler, info = assemble(front, mailbox)
    front.send(Ready(info, scheduler.snapshot()))
    gc.freeze()
    gc.set_threshold(10_000)
    scheduler.run()


def assemble(front: ChildEnd, mailbox: Mailbox) -> tuple[Scheduler, EngineInfo]:
    load = front.load
    context, info, guesser, adapters, plan = load_engine(load)
    path, model, settings = Path(load.path), context.model, context.model.settings
    provenance = provenance_of(path, settings, context, adapters.vector_fingerprint)
    store = open_store(load, context, plan, provenance, info.cell_bytes, mailbox.wake)
    ram_budget = int(store.ram.budget) if store.ram.budget < math.inf else -1
    info = replace(info, ram_budget=ram_budget, disk_budget=0 if store.disk is None else int(store.disk.budget))
    info = replace(info, fingerprint=provenance.model)
    archive = Archive(
        context,
        store,
        cell_bytes=info.cell_bytes,
        max_checkpoints=settings.ctx_checkpoints,
        seconds=settings.pause_target / 1000 * _COPYING,
        wake=mailbox.wake,
    )
    config = SlotConfig(
        context=context,
        n_ctx=info.n_ctx,
        context_shift=settings.context_shift,
        forced_max=max(min(_FORCED_MAX, context.n_batch // info.n_slots), 1),
        draft_max=settings.draft_max * info.speculates,
        history=DraftHistory(settings.draft_history * _MIB) if info.speculates and settings.draft_history else None,
        matchers=MatcherWorkers(front.forks, load.limits),
        sampling=ThreadPoolExecutor(usable_cpus(), "sampling"),
        setup=ThreadPoolExecutor(2, "setup"),
        shortlists=settings.backend_sampling,
        most_seconds=settings.max_reply_time,
    )
    limits = BatchLimits(
        device=GPU if model.devices else CPU,
        n_batch=context.n_batch,
        n_ubatch=context.n_ubatch,
        n_outputs=context.n_outputs,
        pause=settings.pause_target / 1000,
        pipelined=context.pipelined,
        host_tokens=context.host_tokens,
        level_drafts=context.memory != "attention",
        rollback=Rollback(context.undoable, state_seconds(context)) if info.speculates and context.undoable else None,
    )
    scheduler = Scheduler(
        mailbox, front.send, n_slots=info.n_slots, config=config, limits=limits, archive=archive,
        provenance=provenance, settings=settings, adapters=AdapterTurns(adapters) if adapters.info else None,
        guesser=guesser,
    )  # fmt: skip
    # On a CPU the first call is no slower than the next, and a full batch would add seconds to every start.
    if limits.device.asynchronous and not (settings.embeddings or settings.reranking):
        scheduler.runner.warm_up()
    return scheduler, info


if __name__ == "__main__":
    status = 0
    try:
        main()
    except Exception:
        structlog.get_logger().exception("the engine failed")
        status = 1
    sys.stderr.flush()
    # A thread may be stuck on the disk, and freeing the model would only take time.
    os._exit(status)
