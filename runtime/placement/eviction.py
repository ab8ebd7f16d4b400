"""Which loaded models make way for another, by their count and by memory. Amounts of memory are bytes."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from runtime.placement.fit import default_margin
from runtime.placement.plan import HOST, DeviceMemory, Plan, TargetMachine

K = TypeVar("K")
# By the device's name, or HOST for RAM. A device that shares the RAM counts under both.
Memory = Mapping[str, int]

# A model that is larger than the cards would fill them. It leaves a tenth to others, or it and a small model that is
# used with it would evict each other at every request.
_SHARE_OF_AN_OVERSIZED = 0.9


class Resident(NamedTuple):
    """A model that has processes. One that is `leaving` will free its place and its memory without being asked."""

    memory: Memory
    last_used: float = 0.0
    busy: bool = False
    yielding: bool = False  # it was chosen earlier, and is finishing its requests
    evictable: bool = True  # false while it loads, and if it is pinned
    leaving: bool = False


class Demand(NamedTuple, Generic[K]):
    """A model that is to load once the others hold no more than `allowance`. `displaced` have had to go for it."""

    allowance: Memory
    displaced: Collection[K] = ()


def serve_queue(residents: Mapping[K, Resident], queue: Mapping[K, Demand[K]]) -> tuple[dict[K, K], K | None]:
    """Return the models that must go, each with the one that needs its memory, and the model that may load now.

    Only the first in the queue makes busy models go. A later one passes it if it fits, or needs only idle ones to go.
    A model that had to go for an earlier one may not pass that, so each can delay it only once, and none starves.
    """
    evictions: dict[K, K] = {}
    fitting: list[K] = []
    held_back: set[K] = set()
    for place, (key, demand) in enumerate(queue.items()):
        if key not in held_back:
            if has_room(residents.values(), demand.allowance):
                fitting.append(key)
            chosen = choose_evictions(residents, math.inf, demand.allowance)
            if place == 0 or not any(residents[other].busy for other in chosen):
                evictions = dict.fromkeys(chosen, key) | evictions
        held_back.update(demand.displaced)
    return evictions, next(iter(fitting), None)


def choose_evictions(residents: Mapping[K, Resident], places: float, allowance: Memory) -> list[K]:
    """Return the models that must go, so that at most `places` stay and hold no more than `allowance`.

    Idle models go before busy ones, and the least recently used first. If that cannot be reached, all go that help.
    """
    staying = {key: resident for key, resident in residents.items() if not resident.leaving}
    candidates = [key for key, resident in staying.items() if resident.evictable]
    candidates.sort(key=lambda key: _reluctance(residents[key]))
    evicted = []
    for key in candidates:
        if _is_in_the_way(staying[key], staying.values(), allowance):
            evicted.append(key)
            del staying[key]
    # A small model need not go if a larger one that had to go too makes enough room alone.
    for key in reversed(evicted.copy()):
        if not _is_in_the_way(residents[key], [*staying.values(), residents[key]], allowance):
            evicted.remove(key)
            staying[key] = residents[key]
    for key in candidates:
        if key in staying and len(staying) > places:
            evicted.append(key)
            del staying[key]
    return evicted


def has_room(residents: Iterable[Resident], allowance: Memory) -> bool:
    """Whether a load may go ahead: the others hold no more than `allowance`, or waiting would not change that."""
    everyone = list(residents)
    may_go = (resident for resident in everyone if resident.evictable or resident.leaving)
    return not any(_is_in_the_way(resident, everyone, allowance) for resident in may_go)


def _reluctance(resident: Resident) -> tuple[bool, bool, float]:
    # A model that already yields goes on doing so, or busy models would take turns and none would leave.
    return resident.busy, not resident.yielding, resident.last_used


def _is_in_the_way(resident: Resident, everyone: Iterable[Resident], allowance: Memory) -> bool:
    held = total(other.memory for other in everyone)
    return any(resident.memory.get(name) and held[name] > most for name, most in allowance.items())


def total(memories: Iterable[Memory]) -> Counter[str]:
    summed: Counter[str] = Counter()
    for memory in memories:
        summed.update(memory)
    return summed


def memory_held(plan: Plan) -> dict[str, int]:
    """What a model holds once it has loaded by this plan."""
    on_devices = by_card({name: usage.total for name, usage in plan.usages.items() if name != HOST and usage.total})
    return on_devices | {HOST: plan.in_ram().total}


def memory_needed(plan: Plan, n_gpu_layers: int | None) -> dict[str, int]:
    """What is worth evicting other models for, given the plan that the model would have without them."""
    held = memory_held(plan)
    if sum(plan.layout.layers) == plan.model.layers_for(n_gpu_layers) and not any(plan.layout.without_experts):
        return held
    return {name: size if name == HOST else int(size * _SHARE_OF_AN_OVERSIZED) for name, size in held.items()}


def allowance_beside(
    needed: Memory, machine: TargetMachine, held: Memory, ram: int, margin: int | None
) -> dict[str, int]:
    """Return the most that other models may hold of each memory that a model needs.

    They hold `held` now, which the machine's free memory shows. `ram` is all that it has.
    """
    free = by_card({device.name: device.free for device in machine.all_devices})
    # Fitting keeps its own margin whatever is asked for here, and would move layers to RAM for it.
    margins = by_card({device.name: device.margin for device in machine.all_devices})
    # The system counts mapped weights as free, though their models would crawl without them.
    free[HOST] = min(machine.ram, ram - held.get(HOST, 0))
    margins[HOST] = default_margin(ram) if margin is None else 0
    return {
        name: held.get(name, 0) + free[name] - size - max(margins[name], margin or 0)
        for name, size in needed.items()
        if size and name in free
    }


def with_freed(machine: TargetMachine, freed: Memory) -> TargetMachine:
    def after(device: DeviceMemory) -> DeviceMemory:
        gained = freed.get(device.name) or sum(freed.get(card, 0) for card in device.name.split("+"))
        return device._replace(free=min(device.free + gained, device.total))

    return machine._replace(
        ram=machine.ram + freed.get(HOST, 0),
        devices=tuple(map(after, machine.devices)),
        draft_devices=tuple(map(after, machine.draft_devices)),
    )


def by_card(memory: Memory) -> dict[str, int]:
    """Where every card has a part of every layer, a plan has one device for all, such as CUDA0+CUDA1."""
    cards = {name: name.split("+") for name in memory}
    return {card: size // len(cards[name]) for name, size in memory.items() for card in cards[name]}
