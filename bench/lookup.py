"""How long the cache takes to find a prompt's best match among 10,000 stored conversations."""

import math
import random
import statistics
import time
from array import array

import numpy as np

from runtime.cache.entry import Entry, PrefixKey
from runtime.cache.store import Store
from runtime.status import MemoryKind

ENTRIES, SYSTEM_TOKENS, OWN_TOKENS = 10_000, 3000, 1000


def measure(memory: MemoryKind) -> list[float]:
    """All entries begin with one system prompt, which is the index's worst case."""
    rng = random.Random(0)

    def tokens(count: int) -> bytes:
        return array("i", rng.choices(range(150_000), k=count)).tobytes()

    def no_worker(_: object) -> None:
        raise AssertionError("there is no disk")

    system, store = tokens(SYSTEM_TOKENS), Store(memory, math.inf, None, no_worker)
    keys = [PrefixKey("", system + tokens(OWN_TOKENS), (SYSTEM_TOKENS,)) for _ in range(ENTRIES)]
    for key in keys:
        store.put(Entry(key, np.zeros(1, np.uint8)))
    times = []
    for key in keys[:1000]:
        kept = rng.randint(SYSTEM_TOKENS, len(key))
        prompt = PrefixKey("", key.tokens[: 4 * kept] + tokens(200))
        began = time.perf_counter()
        match, _ = store.lookup(prompt)
        times.append((time.perf_counter() - began) * 1000)
        assert match
        assert match.usable >= (kept if memory == "attention" else SYSTEM_TOKENS)
    return times


def main() -> None:
    for memory in ("attention", "recurrent"):
        times = measure(memory)
        print(f"{memory:10} median {statistics.median(times):.3f} ms, 99% {np.percentile(times, 99):.3f} ms")


if __name__ == "__main__":
    main()
