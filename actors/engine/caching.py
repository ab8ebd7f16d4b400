"""Opening the tiers below a model's pool, each with its budget."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path

import structlog

from actors.protocol import LoadModel
from runtime.cache import budgets
from runtime.cache.disk import DiskFolder
from runtime.cache.disk_thread import DiskThread
from runtime.cache.disk_tier import DiskTier, WriteAllowance
from runtime.cache.files import Provenance
from runtime.cache.folders import PROMPTS
from runtime.cache.segments import block_size
from runtime.cache.store import SegmentStore
from runtime.llama.context import Context
from runtime.placement.plan import Plan


def open_store(
    load: LoadModel, context: Context, plan: Plan, provenance: Provenance, cell_bytes: int, wake: Callable[[], None]
) -> SegmentStore:
    path, root, settings = Path(load.path), Path(load.cache_dir, PROMPTS), load.settings.engine
    disk = None
    if settings.cache_disk != 0 and context.memory != "none":
        # The fingerprint only samples the weights. A cache can afford a false miss, so it also goes by the file's
        # modification time.
        layout = f"{provenance.layout}-{context.saves_ranges}-{block_size(context.n_cells)}"
        if context.companion:
            # A prompt that was cached without the drafter's cells would leave the drafter with no context in every
            # later turn.
            layout += f"-{context.companion.identity.hex()}"
        strict = Provenance(f"{provenance.model}-{path.stat().st_mtime_ns}", layout)
        folder = DiskFolder(root, budgets.disk_budget(settings), strict, path.name, load.server_dir)
        disk = DiskTier(folder, settings.disk_timeout, wake)
    share = budgets.RamShare(settings, plan) if settings.cache_ram is None else None
    store = SegmentStore(budgets.ram_budget(settings, plan), disk, cell_bytes, context.n_cells, share)
    # The disk's budget is known once the store has listed the folder.
    budget = hourly = 0.0
    if disk is not None:
        budget, size = disk.budget, _measure(root, DiskThread(settings.disk_timeout, wake)).size
        # If the disk has not answered, its size is 0 here, and it gets the smallest allowance.
        hourly = budgets.hourly_writes(settings, size, budget or math.inf)
        disk.allowance = WriteAllowance(hourly)
    if not settings.embeds:
        fields = budgets.describe_budgets(store.ram.budget, budget, hourly, cell_bytes)
        structlog.get_logger().info("prompt cache", model=path.name, **fields)
    return store


def _measure(root: Path, thread: DiskThread) -> budgets.DiskSpace:
    """Return the disk's size and free space, which are 0 if it fails or hangs."""
    with contextlib.closing(thread):
        thread.wait(future := thread.submit(lambda: budgets.disk_space(root)))
    return future.result() if future.done() and not future.exception() else budgets.DiskSpace()
