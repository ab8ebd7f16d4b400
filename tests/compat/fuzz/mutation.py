"""Mutations that keep enough of an input's shape for it to get past the first check."""

import copy
from collections.abc import Callable, Sequence
from random import Random
from typing import Any


def splice(data: bytes, fragments: Sequence[bytes], rng: Random) -> bytes:
    """Replace a stretch with a fragment, a random byte or another stretch, sometimes many times over."""
    start, source = rng.randint(0, len(data)), rng.randint(0, len(data))
    inserted = rng.choice([b"", rng.randbytes(1), data[source : source + 40], *rng.choices(fragments, k=4)])
    times = rng.choice([2, 130, 1100]) if rng.random() < 0.03 else 1
    return data[:start] + inserted * times + data[start + rng.choice([0, 0, 1, 1, 4, 30]) :]


def graft(tree: Any, keys: Sequence[str], value: Callable[[str], Any], rng: Random) -> None:
    """Add, replace or remove one member somewhere in `tree`. `value` makes up a value for a key."""
    node = rng.choice([tree, rng.choice(containers(tree))])
    if isinstance(node, dict):
        key = rng.choice(list(node) if node and rng.random() < 0.5 else keys)
        if rng.random() < 0.15:
            node.pop(key, None)
        else:
            node[key] = copy.deepcopy(value(key))
    else:
        at = rng.randint(0, len(node))
        new = rng.choice(node) if node and rng.random() < 0.5 else value("")
        node[at : at + rng.randint(0, 1)] = [copy.deepcopy(new) for _ in range(rng.choice([0, 1, 1, 2]))]


def containers(tree: Any) -> list[Any]:
    found = [tree]
    for node in found:
        found += (item for item in (node.values() if isinstance(node, dict) else node) if isinstance(item, dict | list))
    return found
