"""How much RAM and disk the cache may take: what the operator says, or else a share of what the machine has.

The share is taken of the free space plus what the cache already holds. So the cache shrinks when another program takes
more, and any number of caches together still leave some space free.
"""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

from runtime.machine import available_memory
from runtime.placement.plan import Plan
from runtime.placement.report import amount
from runtime.settings.engine import EngineSettings

_MIB = 1 << 20
_RAM_SHARE = 1 / 2
# The cache gets this much even if the weights need all RAM. Checkpoints save more time than that much of the weights in
# the page cache would.
_LEAST_RAM_SHARE = 1 / 16
_DISK_SHARE = 1 / 4
# Whatever the operator asks for, the cache does not fill the disk.
_MOST_DISK_SHARE = 9 / 10
# The share of a disk's size that may be written each hour. In a day that is three quarters of the disk, about what an
# SSD is rated for.
_HOURLY_SHARE = 1 / 32
# The hourly allowance on a small disk. With less, its cache could not take in a few long conversations.
_LEAST_HOURLY = 16 << 30


def ram_budget(settings: EngineSettings, plan: Plan) -> float:
    if settings.cache_ram is None:
        return _ram_share(plan.machine.ram, plan.in_ram().total) // settings.models_at_once
    return math.inf if settings.cache_ram < 0 else min(settings.cache_ram * _MIB, plan.machine.ram)


class RamShare:
    """Recomputes RAM's default budget while the engine runs. Make it after the model has loaded."""

    def __init__(self, settings: EngineSettings, plan: Plan) -> None:
        self._most = ram_budget(settings, plan)
        # The system counts mapped weights and untouched pages as free. This is how much of that the engine needs.
        self._needed = max(available_memory() - (plan.machine.ram - plan.in_ram().total), 0)

    def __call__(self, held: int) -> float:
        return min(self._most, _ram_share(available_memory() + held, self._needed))


def _ram_share(free: int, needed: int) -> int:
    return int(max((free - needed) * _RAM_SHARE, free * _LEAST_RAM_SHARE, 0))


class DiskBudget(NamedTuple):
    """At most `share` of the room that there is, and at most the bytes that the operator has `asked` for."""

    share: float
    asked: int | None = None

    def within(self, room: int) -> int:
        share = int(self.share * room)
        return share if self.asked is None else min(self.asked, share)


def disk_budget(settings: EngineSettings) -> DiskBudget:
    if settings.cache_disk is None:
        return DiskBudget(_DISK_SHARE / settings.models_at_once)
    return DiskBudget(_MOST_DISK_SHARE, settings.cache_disk * _MIB)


def hourly_writes(settings: EngineSettings, disk_size: int, budget: float) -> float:
    if settings.cache_disk_writes is None:
        return max(disk_size * _HOURLY_SHARE / settings.models_at_once, min(budget, _LEAST_HOURLY))
    return math.inf if settings.cache_disk_writes < 0 else settings.cache_disk_writes * _MIB


class DiskSpace(NamedTuple):
    size: int = 0
    free: int = 0


def disk_space(folder: Path) -> DiskSpace:
    """Return the size and free space of the disk for a folder, which need not exist. Blocks, and raises OSError."""
    folder = folder.absolute()
    usage = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return DiskSpace(usage.total, usage.free)


def describe_budgets(ram: float, disk: float, hourly: float, cell_bytes: int) -> dict[str, str]:
    """The fields of one log line."""

    def in_tokens(size: float) -> str:
        if size in (0, math.inf):
            return "no limit" if size else "off"
        return amount(int(size)) + (f" ({int(size) // cell_bytes:,} tokens)" if cell_bytes else "")

    fields = {"cache_ram": ram, "cache_disk": disk} | ({"cache_disk_writes": hourly} if disk else {})
    return {name: in_tokens(size) for name, size in fields.items()}
