import random

import pytest

from tests.reliability.soak import HABITS, Soak, echo_servers
from tests.support.variants import quick_only


@pytest.fixture(scope="module", params=quick_only(["asyncio", "trio"], "asyncio"))
def loop(request):
    return request.param


@pytest.mark.restarts(3)
def test_a_short_soak_loses_no_byte(tmp_path, loop):
    # A client that never reads takes the whole reader timeout, and has a test of its own.
    habits = HABITS | {"never reads": 0}
    with echo_servers(tmp_path, loop, seeing=("lfm2",)) as servers:
        soak = Soak(servers, seconds=0.1, kills=3, random=random.Random(1))
        soak.run(clients=45, pause=0, habits=habits)
    assert soak.problems == []
    assert soak.counts["restarts"] == 3
    assert soak.counts["replies checked"] > 30
    assert soak.counts["requests with a picture"]
