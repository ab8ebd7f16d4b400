"""An engine leaves the front a core for a large request, and then takes it back."""

from pathlib import Path

import pytest

from runtime.machine import usable_cpus
from tests.support.recital import letters, recite

COUNTING = {"PYTHONPATH": str(Path(__file__).with_name("thread_log"))}


@pytest.mark.skipif(usable_cpus() < 2, reason="one core cannot be shared out")
def test_a_large_body_takes_one_thread_from_the_engine_for_a_while(serve, echo_model):
    cpus = usable_cpus()
    server = serve("-m", echo_model, "-c", 4096, "-t", cpus, env=COUNTING)

    def changes_after(size):
        server.post("/detokenize", tokens=[65] * size)
        recite(server, letters("threads", 1100), 2)  # the engine takes its commands in order
        return [line for line in server.log().splitlines() if line.startswith("threads now")]

    assert changes_after(100_000)[-2:] == [f"threads now {count} {count}" for count in (cpus - 1, cpus)]
