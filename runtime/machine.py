"""The cores and the memory that this process may use."""

import os
from pathlib import Path

import psutil


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """One for each physical core."""
    allowed = usable_cpus()
    threads = min(psutil.cpu_count(logical=False) or allowed, allowed)
    if len(quota := _cgroup_numbers("cpu.max")) == 2:
        threads = min(threads, quota[0] // quota[1])
    return max(threads, 1)


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *_cgroup_numbers("memory.max")])


def _cgroup_numbers(name: str) -> list[int]:
    """A container's limit. Empty where there is none."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
