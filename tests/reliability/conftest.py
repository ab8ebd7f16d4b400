import pytest

from tests.reliability.saboteur import Saboteur


@pytest.fixture
def saboteur(tmp_path):
    return Saboteur(tmp_path)


@pytest.fixture(scope="module", params=["asyncio", "trio"])
def loop(request):
    return request.param
