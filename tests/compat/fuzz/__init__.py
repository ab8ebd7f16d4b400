"""Fuzz targets. Each module has `seeds()`, `mutate(data, rng)` and `run(data)`, which says if the input was taken."""
