"""What fitting starts from, and what it decides. Amounts of memory are bytes."""

import functools
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple

from runtime.settings.placement import ALL_LAYERS

HOST = "CPU"
PAGE = 256  # cells


class DeviceMemory(NamedTuple):
    """`margin` is the part of `free` that fitting leaves alone."""

    name: str
    free: int
    total: int
    margin: int = 0
    shares_ram: bool = False


class TargetMachine(NamedTuple):
    """`devices` take the model's layers, in this order. `draft_devices` are any that only the draft model uses.

    Once it has `refused` an allocation, the devices' margins stand for memory that they turned out not to have.
    """

    ram: int
    swap: int = 0
    devices: tuple[DeviceMemory, ...] = ()
    draft_devices: tuple[DeviceMemory, ...] = ()
    refused: bool = False

    @property
    def all_devices(self) -> tuple[DeviceMemory, ...]:
        return self.devices + self.draft_devices

    def without(self, taken: Mapping[str, int]) -> "TargetMachine":
        """The machine once others have taken this much, by the device's name."""

        def left(device: DeviceMemory) -> DeviceMemory:
            return device._replace(free=max(device.free - taken.get(device.name, 0), 0))

        in_ram = [HOST, *(device.name for device in self.all_devices if device.shares_ram)]
        ram = max(self.ram - sum(taken.get(name, 0) for name in in_ram), 0)
        devices, draft_devices = tuple(map(left, self.devices)), tuple(map(left, self.draft_devices))
        return self._replace(ram=ram, devices=devices, draft_devices=draft_devices)


class ModelTraits(NamedTuple):
    """As for -ngl, the output counts as the last of the `layers`. `longest` is the most tokens of one request."""

    layers: int
    longest: int
    has_experts: bool

    def layers_for(self, n_gpu_layers: int | None) -> int:
        """The most layers that this value of -ngl puts on devices."""
        return self.layers if n_gpu_layers is None or n_gpu_layers == ALL_LAYERS else min(n_gpu_layers, self.layers)


class Layout(NamedTuple):
    """For each device, its number of layers, and how many of the first of these leave their experts in RAM.

    The devices hold the model's last layers, and the host the rest.
    """

    layers: tuple[int, ...]
    without_experts: tuple[int, ...]

    def layers_without_experts(self, model: ModelTraits) -> list[int]:
        starts = accumulate(self.layers, initial=model.layers - sum(self.layers))
        runs = (range(start, start + count) for start, count in zip(starts, self.without_experts, strict=False))
        return [layer for run in runs for layer in run if layer < model.layers - 1]


class PoolSize(NamedTuple):
    cells: int
    slots: int


class MemoryUsage(NamedTuple):
    """`pool` includes the slots' windows and recurrent states."""

    weights: int = 0
    pool: int = 0
    compute: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.pool + self.compute

    def plus(self, other: "MemoryUsage") -> "MemoryUsage":
        return MemoryUsage(self.weights + other.weights, self.pool + other.pool, self.compute + other.compute)


# By the device's name, or HOST. One that is not used may be missing.
Usages = Mapping[str, MemoryUsage]
Measure = Callable[[Layout, PoolSize], Usages]


class Plan(NamedTuple):
    model: ModelTraits
    machine: TargetMachine
    layout: Layout
    size: PoolSize
    usages: Usages

    def usage(self, name: str) -> MemoryUsage:
        return self.usages.get(name, MemoryUsage())

    def in_ram(self) -> MemoryUsage:
        """The host's, with that of the devices that have no memory of their own."""
        shared = (self.usage(device.name) for device in self.machine.all_devices if device.shares_ram)
        return functools.reduce(MemoryUsage.plus, shared, self.usage(HOST))
