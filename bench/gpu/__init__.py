"""Test and race slotwise on an offline CUDA machine: `pack` makes the bundle, and `python3 -m bench.gpu` runs there."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
# What the bundle has beyond a checkout, and everything that its steps write.
OFFLINE = ROOT / "offline"
WHEELS = OFFLINE / "wheels"
# The steps' XDG_CACHE_HOME, where the tests' own look-up finds llama.cpp's source and so fetches nothing.
CACHE = OFFLINE / "cache"
BUILD = OFFLINE / "build"
MODELS = OFFLINE / "models"
REVISION = OFFLINE / "revision"
