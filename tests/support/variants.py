"""Which variants of a costly test `make test` runs. `make test-slow` runs the others."""

import pytest


def quick_only(values, *quick):
    """The parameters `values`, of which all but those in `quick` are marked slow."""
    return [value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values]
