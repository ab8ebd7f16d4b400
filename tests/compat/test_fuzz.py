"""The fuzz targets for a few thousand seeded inputs, unguided. `bench.fuzz` runs them at length."""

from random import Random

import pytest

from tests.compat.fuzz import cache_files, output, requests


@pytest.mark.parametrize(("target", "count"), [(requests, 1500), (output, 1500), (cache_files, 5000)])
def test_damaged_input_raises_only_the_declared_errors(target, count):
    rng, seeds, taken = Random(0), target.seeds(), 0
    for _ in range(count):
        data = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            data = target.mutate(data, rng)
        taken += target.run(data)
    # Inputs that are all refused at the first check would test nothing behind it.
    assert count / 10 < taken < count
