"""The cores and the memory that this process may use."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

# Arm's efficiency cores rate themselves at under half of the largest, and its middle cores well above that.
_LEAST_CAPACITY = 0.6
_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def default_threads() -> int:
    """Return the number of performance cores. A decode's threads wait for each other, so a slow core slows all."""
    if sys.platform == "darwin":
        count = subprocess.run(["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True).stdout
        return int(count or psutil.cpu_count(logical=False) or 1)
    threads = performance_cores(os.sched_getaffinity(0), Path("/sys/devices"))
    if len(quota := _cgroup_numbers("cpu.max")) == 2:
        threads = min(threads, quota[0] // quota[1])
    return max(threads, 1)


def performance_cores(cpus: set[int], devices: Path) -> int:
    """The physical cores of these CPUs, without efficiency cores unless there are no others."""
    folders = {cpu: devices / f"system/cpu/cpu{cpu}" for cpu in cpus - _cpu_list(devices / "cpu_atom/cpus") or cpus}
    capacities = {cpu: int(_text(folder / "cpu_capacity") or 1) for cpu, folder in folders.items()}
    fast = (cpu for cpu, capacity in capacities.items() if capacity >= _LEAST_CAPACITY * max(capacities.values()))
    return len({_text(folders[cpu] / "topology/thread_siblings_list") or cpu for cpu in fast})


def available_memory() -> int:
    """Return the free bytes of RAM, counting the page cache as free. In a container, its limit applies too."""
    return min([psutil.virtual_memory().available, *cgroup_room(*_CGROUPS)])


def total_memory() -> int:
    limits = (limit for limit, _ in _cgroup_limits(*_CGROUPS))
    return min([psutil.virtual_memory().total, *limits])


def cgroup_room(root: Path, membership: Path) -> Iterator[int]:
    """What is left under each memory limit of this process's control groups, and of those above them."""
    return (limit - held for limit, held in _cgroup_limits(root, membership))


def _cgroup_limits(root: Path, membership: Path) -> Iterator[tuple[int, int]]:
    """Yield each limit, with what the processes under it hold."""
    # By a group's controller, which version 2 does not name: the file with its limit, and the count of what it holds.
    versions = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
    for line in _text(membership).splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in versions:
            continue
        limit_file, held = versions[controller]
        path = Path(group.lstrip("/"))
        for folder in (root / controller / part for part in (path, *path.parents)):
            if (limit := _text(folder / limit_file)).isdigit():
                words = _text(folder / "memory.stat").split()
                yield int(limit), int(dict(zip(words[::2], words[1::2], strict=True)).get(held, 0))


def free_swap() -> int:
    # macOS makes swap files as it needs them.
    return psutil.virtual_memory().total if sys.platform == "darwin" else psutil.swap_memory().free


def _cpu_list(path: Path) -> set[int]:
    """Read a list of CPUs such as 0-3,8."""
    ranges = (part.split("-") for part in _text(path).split(",") if part)
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _cgroup_numbers(name: str) -> list[int]:
    """A container's limit. Empty where there is none."""
    words = _text(Path("/sys/fs/cgroup", name)).split()
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []


def _text(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
