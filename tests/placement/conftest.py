import pytest

from tests.placement.models import SMALL_MOE, write_random


@pytest.fixture(scope="session")
def moe(tmp_path_factory):
    return write_random(tmp_path_factory.mktemp("moe") / "moe.gguf", SMALL_MOE)
