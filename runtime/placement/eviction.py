"""Which loaded models make way for another, by their count and by memory. Amounts of memory are bytes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from runtime.placement.plan import HOST, Plan

K = TypeVar("K")
# By the device's name, or HOST for RAM. A device that shares the RAM counts under both.
Memory = Mapping[str, int]


class Resident(NamedTuple):
    """A model that has processes. One that is `leaving` will free its place and its memory without being asked."""

    memory: Memory
    last_used: float = 0.0
    busy: bool = False
    yielding: bool = False  # it was chosen earlier, and is finishing its requests
    evictable: bool = True  # false while it loads, and if it is pinned
    leaving: bool = False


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


def by_card(memory: Memory) -> dict[str, int]:
    """Where every card has a part of every layer, a plan has one device for all, such as CUDA0+CUDA1."""
    cards = {name: name.split("+") for name in memory}
    return {card: size // len(cards[name]) for name, size in memory.items() for card in cards[name]}
