"""How long the cache takes to find a prompt's best match among 10,000 stored conversations."""

import math
import random
import statistics
import time
from array import array

import numpy as np

from runtime.cache.entry import PrefixKey
from runtime.cache.segments import blocks
from runtime.cache.store import SegmentStore

ENTRIES, SYSTEM_TOKENS, OWN_TOKENS = 10_000, 3000, 1000


def main() -> None:
    """All conversations begin with one system prompt, which is the tree's worst case."""
    rng = random.Random(0)

    def tokens(count: int) -> bytes:
        return array("i", rng.choices(range(150_000), k=count)).tobytes()

    system, store, times = tokens(SYSTEM_TOKENS), SegmentStore(math.inf, None, 1), []
    keys = [PrefixKey("", system + tokens(OWN_TOKENS)) for _ in range(ENTRIES)]
    for key in keys:
        for block in blocks(key):
            store.put(block, np.zeros(1, np.uint8), key, 1.0, store.retention(key, 1.0))
    for key in keys[:1000]:
        kept = rng.randint(SYSTEM_TOKENS, len(key))
        prompt = PrefixKey("", key.tokens[: 4 * kept] + tokens(200))
        began = time.perf_counter()
        cover = store.cover(blocks(prompt), 0)
        times.append((time.perf_counter() - began) * 1000)
        assert cover.end >= kept
    print(f"median {statistics.median(times):.3f} ms, 99% {np.percentile(times, 99):.3f} ms")


if __name__ == "__main__":
    main()
