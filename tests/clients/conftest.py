import pytest

from tests.clients.isolation import can_isolate, sandbox


@pytest.fixture
def box():
    if not can_isolate():
        pytest.skip("the clients run only where `unshare` can give them a network of their own")
    with sandbox() as box:
        yield box
