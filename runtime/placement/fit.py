"""Choosing a model's layers, experts, pool and slots for the memory that is free.

Speed is given up in the order in which it costs least: first the spare pool, then experts, of which a token reads
few, then the pool down to its least, and last whole layers.
"""

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

from runtime.placement.plan import (
    HOST,
    PAGE,
    DeviceMemory,
    Layout,
    Measure,
    MemoryUsage,
    ModelTraits,
    Plan,
    PoolSize,
    TargetMachine,
)
from runtime.settings.engine import EngineSettings

T = TypeVar("T")
Budgets = Mapping[str, float]

DEFAULT_SLOTS = 8
_MORE_SLOTS = (32, 16)
_CELLS_PER_SLOT = 8192
_LEAST_CELLS = 4096
# A coding agent's first prompt needs most of this.
_USEFUL_CELLS = 32768
_MOST_CELLS = 1 << 19
_MARGIN = 1 << 30
_RETRY_SHARE = 0.8


def default_margin(total: int) -> int:
    """For what libllama does not count: the driver, kernels' scratch memory, and the desktop."""
    return min(_MARGIN, total // 8)


def fit(model: ModelTraits, machine: TargetMachine, settings: EngineSettings, measure: Measure) -> Plan:
    """What the settings fix is kept. If nothing fits, the result is the smallest plan that they allow.

    The exception is -ngl, which many set to 99 out of habit: if its layers cannot load, it is only an upper limit.
    """
    measure = functools.cache(measure)

    def search(*, keeps_layers: bool) -> Plan:
        layout, size = _Search(model, machine, settings, measure, keeps_layers=keeps_layers).run()
        return Plan(model, machine, layout, size, measure(layout, size))

    if settings.n_gpu_layers is not None and _can_load(plan := search(keeps_layers=True)):
        return plan
    return search(keeps_layers=False)


def _can_load(plan: Plan) -> bool:
    """A margin is given up before what the user asked for, unless an allocation has been refused."""
    machine = plan.machine
    return all(
        plan.usage(device.name).total <= (max(device.free - device.margin, 0) if machine.refused else device.free)
        for device in machine.all_devices
    )


def after_refusal(plan: Plan) -> TargetMachine:
    """The machine to fit to next, when it refused this plan's allocations: it has less than it said."""
    machine = plan.machine
    if not any(plan.layout.layers):
        host = plan.usage(HOST)
        return machine._replace(ram=min(machine.ram, host.weights + host.pool + host.compute), devices=())
    devices = (
        device._replace(margin=max(device.margin, device.free - int(plan.usage(device.name).total * _RETRY_SHARE)))
        for device in machine.devices
    )
    return machine._replace(devices=tuple(devices), refused=True)


def split_layers(count: int, shares: Sequence[float]) -> tuple[int, ...]:
    """As libllama reads --tensor-split."""
    shares = shares if any(shares) else [1] * len(shares)
    ends = (math.ceil(count * upto / sum(shares) - 1e-6) for upto in accumulate(shares))
    return tuple(end - start for start, end in pairwise([0, *ends]))


class _Search:
    def __init__(
        self,
        model: ModelTraits,
        machine: TargetMachine,
        settings: EngineSettings,
        measure: Measure,
        *,
        keeps_layers: bool,
    ) -> None:
        self._model, self._machine, self._settings, self._measure = model, machine, settings, measure
        self._budgets: Budgets = {device.name: device.free - device.margin for device in machine.all_devices}
        self._layers = model.layers_for(settings.n_gpu_layers)
        # -ngl asks for whole layers, and the tensor split cannot leave any out.
        self._moves_layers = settings.fit and not keeps_layers and settings.split_mode != "tensor"
        experts_given = settings.cpu_moe or settings.n_cpu_moe is not None
        self._moves_experts = self._moves_layers and model.has_experts and not experts_given
        on_cards = self._layers and machine.devices and not any(device.shares_ram for device in machine.devices)
        self._pool_in_ram = not (on_cards and settings.kv_offload)

    def run(self) -> tuple[Layout, PoolSize]:
        settings, whole = self._settings, self._spread(self._layers)
        if not settings.fit:
            return whole, PoolSize(settings.ctx_size or self._model.longest, settings.parallel or DEFAULT_SLOTS)
        if settings.parallel is None and settings.ctx_size is None and not self._pool_in_ram:
            for slots in _MORE_SLOTS:
                size = self._at_least(slots * min(_CELLS_PER_SLOT, self._model.longest), slots)
                if self._fits(layout := self._balanced(whole, size), size, self._shared(layout, self._useful(slots))):
                    return self._grown(layout, size)
        slots = settings.parallel or self._affordable_slots(whole)
        useful, least = self._useful(slots), self._least(slots)
        if self._fits(layout := self._balanced(whole, useful), useful):
            return self._grown(layout, useful)
        lightest = functools.partial(self._spread, experts=not self._moves_experts)
        if self._fits(layout := self._balanced(lightest(self._layers), useful), useful):
            return self._grown(self._with_experts(layout, useful), useful)
        if self._fits(layout := self._balanced(lightest(self._layers), least), least):
            layout, size = self._grown(layout, least)
            return self._with_experts(layout, size), size
        if not self._moves_layers:
            return layout, least
        # The output alone is not worth a device.
        count = _last(
            [0, *range(2, self._layers)], lambda count: self._fits(self._balanced(lightest(count), least), least)
        )
        return self._grown(self._with_experts(self._balanced(lightest(count), least), least), least)

    def _at_least(self, cells: int, slots: int) -> PoolSize:
        """A pool of `cells`, unless -c says otherwise, or --fit-ctx asks for more, or no requests could fill it."""
        settings, longest = self._settings, self._model.longest
        if settings.ctx_size is not None:
            return PoolSize(settings.ctx_size or longest, slots)
        least = min(_LEAST_CELLS, longest) if settings.fit_ctx is None else max(settings.fit_ctx, PAGE)
        least *= 1 if settings.kv_unified else slots
        return PoolSize(min(max(cells, least), longest * slots), slots)

    def _least(self, slots: int) -> PoolSize:
        return self._at_least(0, slots)

    def _useful(self, slots: int) -> PoolSize:
        wanted = self._settings.fit_ctx is None and not self._pool_in_ram
        return self._at_least(min(_USEFUL_CELLS, self._model.longest) if wanted else 0, slots)

    def _affordable_slots(self, layout: Layout) -> int:
        """Halve the slots while that saves a tenth of the memory.

        Each slot has its own window or recurrent state. On Metal each also has room in the compute buffer for a copy of
        one layer's whole pool.
        """
        room = self._machine.ram if self._pool_in_ram else sum(self._budgets.values())

        def needs(slots: int) -> int:
            return sum(usage.total for usage in self._measure(layout, self._useful(slots)).values())

        slots = DEFAULT_SLOTS
        while slots > 1 and needs(slots) - needs(slots // 2) > room / 10 > 0:
            slots //= 2
        return slots // 2 if slots == DEFAULT_SLOTS and self._slots_crowd_the_pool(layout) else slots

    def _slots_crowd_the_pool(self, layout: Layout) -> bool:
        """Whether half the slots would make a pool in a GPU's share of RAM a tenth larger.

        Such a pool starts small, and what Metal needs for each slot shows only once it has grown.
        """
        if not (self._settings.kv_unified and any(device.shares_ram for device in self._machine.devices)):
            return False
        _, with_all = self._grown(layout, self._useful(DEFAULT_SLOTS))
        _, with_half = self._grown(layout, self._useful(DEFAULT_SLOTS // 2))
        return with_half.cells >= 1.1 * with_all.cells

    def _spread(self, count: int, *, experts: bool = True) -> Layout:
        devices, given = self._machine.devices, self._settings.tensor_split
        shares = [*given, *[0.0] * len(devices)][: len(devices)]
        layers = split_layers(count, shares if any(shares) else [max(self._budgets[d.name], 0) for d in devices])
        return Layout(layers, (0,) * len(layers) if experts else layers)

    def _balanced(self, layout: Layout, size: PoolSize, budgets: Budgets | None = None) -> Layout:
        """Layers differ, and so do the devices' buffers: move layers off an overfull device while that helps."""
        if len(layout.layers) < 2 or any(self._settings.tensor_split):
            return layout
        loads = self._loads(layout, size, budgets)[: len(layout.layers)]
        source = loads.index(max(loads))
        if loads[source] <= 1 or not layout.layers[source]:
            return layout
        for target in sorted((i for i, load in enumerate(loads) if load < 1), key=loads.__getitem__):
            layers = tuple(count - (i == source) + (i == target) for i, count in enumerate(layout.layers))
            moved = Layout(layers, layers if any(layout.without_experts) else layout.without_experts)
            if sorted(self._loads(moved, size, budgets)[: len(layers)], reverse=True) < sorted(loads, reverse=True):
                return self._balanced(moved, size, budgets)
        return layout

    def _with_experts(self, layout: Layout, size: PoolSize) -> Layout:
        """Bring back as many layers' experts as each device has room for."""

        def options(layout: Layout, device: int) -> list[Layout]:
            moved = layout.without_experts
            before, count, after = moved[:device], moved[device], moved[device + 1 :]
            return [Layout(layout.layers, (*before, fewer, *after)) for fewer in range(count, -1, -1)]

        for device in reversed(range(len(layout.layers))):
            layout = _last(options(layout, device), lambda option: self._fits(option, size))
        return layout

    def _grown(self, layout: Layout, size: PoolSize) -> tuple[Layout, PoolSize]:
        """Give the pool the memory that is left, or with several models this one's part of it."""
        if self._settings.ctx_size is not None:
            return layout, size
        longest = self._model.longest
        # RAM has other uses, so a pool there stops at what one request can use.
        for_one = (self._pool_in_ram or sum(layout.layers) < self._model.layers) and self._settings.kv_unified
        most = longest if for_one else min(longest * size.slots, max(_MOST_CELLS, longest))
        sizes = [PoolSize(cells, size.slots) for cells in _steps(size.cells, most)]
        budgets = self._shared(layout, size)

        def arranged(size: PoolSize) -> Layout:
            return layout if any(layout.without_experts) else self._balanced(layout, size, budgets)

        def fits(size: PoolSize) -> bool:
            return self._fits(arranged(size), size, budgets) and self._leaves_ram(arranged(size), size)

        size = sizes[-1] if fits(sizes[-1]) else _last(sizes, fits)
        return arranged(size), size

    def _shared(self, layout: Layout, size: PoolSize) -> Budgets:
        """Budgets for growing from `size`: a model's part of each device, or for a small pool half the rest."""
        if (models := self._settings.models_at_once) == 1:
            return self._budgets
        usages, small = self._measure(layout, size), size.cells < self._useful(size.slots).cells

        def shared(device: DeviceMemory) -> float:
            need, budget = usages.get(device.name, MemoryUsage()).total, self._budgets[device.name]
            return min(max((need + budget) / 2 if small else need, (device.total - device.margin) / models), budget)

        return {device.name: shared(device) for device in self._machine.all_devices}

    def _leaves_ram(self, layout: Layout, size: PoolSize) -> bool:
        """Half of what the weights leave stays free, for the RAM cache and the rest of the machine."""
        usage = Plan(self._model, self._machine, layout, size, self._measure(layout, size)).in_ram()
        return usage.pool + usage.compute <= (self._machine.ram - usage.weights) / 2 / self._settings.models_at_once

    def _loads(self, layout: Layout, size: PoolSize, budgets: Budgets | None) -> list[float]:
        """The share of its budget that each device needs."""
        usages = self._measure(layout, size)
        return [
            usages.get(name, MemoryUsage()).total / max(most, 1) for name, most in (budgets or self._budgets).items()
        ]

    def _fits(self, layout: Layout, size: PoolSize, budgets: Budgets | None = None) -> bool:
        return not self._budgets or max(self._loads(layout, size, budgets)) <= 1


def _last(options: Sequence[T], fits: Callable[[T], bool]) -> T:
    """The last that fits, of options that need more and more. The first is not tried."""
    return options[bisect.bisect_left(options, True, lo=1, key=lambda option: not fits(option)) - 1]


def _steps(least: int, most: int) -> Iterator[int]:
    """Round sizes, about 3% apart."""
    cells = least
    while cells < most:
        yield cells
        step = max(1 << cells.bit_length() >> 6, PAGE)
        cells = (cells // step + 1) * step
    yield max(least, most)
