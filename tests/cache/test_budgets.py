"""The default budgets follow the machine, and say what they hold in tokens."""

import re
import subprocess

import numpy as np
import pytest

from runtime.cache import budgets
from runtime.cache.entry import PrefixKey
from runtime.cache.segments import blocks
from runtime.cache.store import SegmentStore
from runtime.machine import cgroup_room
from runtime.placement.plan import HOST, MemoryUsage, Plan, TargetMachine
from runtime.settings.engine import EngineSettings
from tests.support.server import ROOT, SLOTWISE

GIB = 1 << 30


def plan(free, needed):
    return Plan(None, TargetMachine(free * GIB, 0, (), ()), None, None, {HOST: MemoryUsage(weights=needed * GIB)})


@pytest.mark.parametrize(
    ("free", "needed", "given", "expected"),
    [
        (24, 4, {}, 10),
        (24, 4, {"models_at_once": 4}, 2.5),
        (16, 60, {}, 1),
        (24, 4, {"cache_ram": 2048}, 2),
        (4, 1, {"cache_ram": 8192}, 4),
    ],
)
def test_the_ram_budget_is_a_share_of_what_the_model_leaves(free, needed, given, expected):
    assert budgets.ram_budget(EngineSettings(**given), plan(free, needed)) == expected * GIB


def test_servers_that_each_started_on_a_free_machine_leave_some_of_it_free(monkeypatch):
    held = [0, 0, 0]
    monkeypatch.setattr(budgets, "available_memory", lambda: 24 * GIB - sum(held))
    shares = [budgets.RamShare(EngineSettings(), plan(24, 0)) for _ in held]
    for _ in range(20):
        for server, share in enumerate(shares):
            held[server] = int(share(held[server]))
            assert sum(held) <= 21 * GIB
    assert held == pytest.approx([6 * GIB] * 3, rel=0.01)


def test_a_store_gives_ram_up_when_its_share_falls(monkeypatch):
    monkeypatch.setattr("runtime.cache.store._BUDGET_SECONDS", -1)
    store, key = SegmentStore(GIB, None, 1, ram_share=lambda held: held / 2), PrefixKey("", bytes(4 * 512))
    for block in blocks(key):
        store.put(block, np.zeros(1, np.uint8), key, 1.0, store.retention(key, 1.0))
    store.poll()
    assert sorted(segment.end for segment in store.ram) == [128, 256]


def test_the_disks_budgets_follow_its_room_and_its_size():
    default, asked = EngineSettings(), EngineSettings(cache_disk=200 << 10)
    assert [budgets.disk_budget(settings).within(80 * GIB) for settings in (default, asked)] == [20 * GIB, 72 * GIB]
    disks = [(2048, 400), (100, 20), (8, 1)]
    assert [budgets.hourly_writes(default, size * GIB, budget * GIB) / GIB for size, budget in disks] == [64, 16, 1]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "900", "memory.stat": "anon 200\nfile 600"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "900", "a/memory.stat": "anon 200"}),
        ("5:cpu:/a\n4:memory:/a", {"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "total_rss 200"}),
    ],
    ids=["a container", "a service", "version 1"],
)
def test_a_control_groups_limit_counts(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_room(tmp_path, tmp_path / "membership")) == [700]


def test_the_plan_and_the_log_give_each_budget_in_tokens(echo_server, echo_model, tmp_path):
    command = [*SLOTWISE, "plan", "-m", echo_model, "--cache-dir", tmp_path, "--cache-ram", "1"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "cache_ram: 1.0 MiB (4,096 tokens)" in printed
    for text in (printed, echo_server.log()):
        named = re.findall(r"(cache_\w+)\W+[\d.]+ .iB \([\d,]+ tokens\)", text)
        assert named == ["cache_ram", "cache_disk", "cache_disk_writes"]
