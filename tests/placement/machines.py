"""Published models' shapes, the cards that people have, and arithmetic that stands in for libllama's figures."""

import functools
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from runtime.placement.fit import default_margin, fit
from runtime.placement.plan import HOST, DeviceMemory, MemoryUsage, ModelTraits, TargetMachine
from tests.settings.support import loaded

MIB, GIB = 1 << 20, 1 << 30


class Shape(NamedTuple):
    """Sizes are MiB at about 4 bits a weight. `cell` is bytes of one layer's KV, and `slot` of its window or state.

    `cell` is an average, where only one layer in `sparsity` keeps every token.
    """

    blocks: int
    longest: int
    dense: float
    output: float
    cell: float
    experts: float = 0
    slot: int = 0
    sparsity: int = 1

    def measure(self, machine, settings, layout, size):
        traits = self.traits()
        places = [HOST] * (traits.layers - sum(layout.layers))
        places += [
            device.name for device, count in zip(machine.devices, layout.layers, strict=True) for _ in range(count)
        ]
        moved = {
            *layout.layers_without_experts(traits),
            *range(self.blocks * settings.cpu_moe or settings.n_cpu_moe or 0),
        }
        weights, pool = defaultdict(int), defaultdict(int)
        weights[HOST] += self.output * MIB
        weights[places.pop()] += self.output * MIB
        for layer, place in enumerate(places):
            weights[place] += self.dense * MIB
            weights[HOST if layer in moved else place] += self.experts * MIB
            pool[place if settings.kv_offload else HOST] += self.cell * size.cells + self.slot * size.slots
        compute = 200 * MIB + 2 * settings.ubatch_size * size.cells
        # Metal gathers one layer's cells for each sequence, and has room for each to hold the whole pool.
        scratch = {"MTL0": int(self.cell * self.sparsity) * size.cells * (size.slots + 1) * settings.kv_unified}
        return {
            name: MemoryUsage(int(weights[name]), int(pool[name]), compute + scratch.get(name, 0)) for name in weights
        }

    def traits(self):
        return ModelTraits(self.blocks + 1, self.longest, self.experts > 0)


MODELS = {
    "llama-8b": Shape(32, 131_072, dense=124, output=411, cell=4096),
    "qwen3-14b": Shape(40, 40_960, dense=189, output=609, cell=4096),
    "llama-70b": Shape(80, 131_072, dense=489, output=822, cell=4096),
    # Five layers in six keep only a window of 1,024 tokens.
    "gemma3-27b": Shape(62, 131_072, dense=236, output=1103, cell=8192 / 6, slot=1024 * 8192 * 5 // 6, sparsity=6),
    "qwen3-30b-a3b": Shape(48, 262_144, dense=12, experts=348, output=243, cell=2048),
    "gpt-oss-120b": Shape(36, 131_072, dense=29, experts=1614, output=587, cell=1024, slot=128 * 1024, sparsity=2),
    # Three layers in four are recurrent.
    "qwen3-next-80b": Shape(48, 262_144, dense=22, experts=928, output=243, cell=512, slot=3 * MIB // 2, sparsity=4),
}


def cards(*sizes, ram=128, used=0.4):
    """A desktop and the driver take some of each."""
    devices = (
        DeviceMemory(f"CUDA{i}", int((n - used) * GIB), n * GIB, default_margin(n * GIB)) for i, n in enumerate(sizes)
    )
    return TargetMachine(ram * GIB, devices=tuple(devices))


def mac(size, free):
    """Metal may use three quarters of the RAM."""
    allowed = size * GIB * 3 // 4
    return TargetMachine(free * GIB, devices=(DeviceMemory("MTL0", allowed, allowed, GIB, shares_ram=True),))


MACHINES = {
    "8 GB": cards(8),
    "24 GB": cards(24),
    "24 + 12 GB": cards(24, 12),
    "H100": cards(80, ram=200),
    "Mac": mac(64, free=56),
    "CPU": TargetMachine(14 * GIB),
}


def planned(model, machine, flags="", **fields):
    """The plan, and the settings that it was made for."""
    shape, machine = MODELS[model], MACHINES.get(machine, machine)
    settings = replace(loaded(flags).settings.model.engine, **fields)
    return fit(shape.traits(), machine, settings, functools.partial(shape.measure, machine, settings)), settings
