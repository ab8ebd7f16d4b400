"""A model spread over RPC workers, of which one goes away."""

import signal

import pytest

from runtime.scheduling import recovery
from tests.devices import rpc
from tests.reliability.dialects import CHAT
from tests.reliability.saboteur import FLAGS, Saboteur, background, restarts
from tests.support.server import wait_for


@pytest.mark.restarts
@pytest.mark.parametrize("away", [3, pytest.param(10, marks=pytest.mark.slow)])
def test_a_worker_that_dies_and_returns_costs_a_pause(serve, tmp_path, echo_models, away):
    """The worker is `away` for that many restarts of the engine."""
    saboteur = Saboteur(tmp_path)
    with rpc.Worker(tmp_path) as steady, rpc.Worker(tmp_path) as flaky:
        spread = ("--rpc", f"{steady.address},{flaky.address}", "-ngl", "all", "-ts", "1,3")
        server = serve("-m", echo_models["lfm2"], *FLAGS, *spread, env=saboteur.env | rpc.environment())
        reply, engine = saboteur.freeze(server, b"before", lambda: CHAT.stream(server, "before and after"))
        flaky.kill()
        engine.resume()
        wait_for(lambda: not server.healthy() and restarts(server) >= away, "engines that cannot start")
        assert f"cannot use the worker at {flaky.address}" in server.log()
        flaky.start()
        assert CHAT.text(reply.result()) == "before and after"
        assert server.healthy()


def test_only_max_restarts_ends_the_wait_for_a_worker():
    a_week = 7 * 24 * 360
    assert recovery.most_restarts(None, remote=True) > a_week
    assert recovery.restart_delay(a_week) == 10
    assert [recovery.most_restarts(asked, remote=True) for asked in (0, 5)] == [0, 5]
    assert recovery.most_restarts(None, remote=False) == 8


@pytest.mark.slow
@pytest.mark.restarts
def test_a_worker_that_falls_silent_costs_a_pause(serve, tmp_path, echo_model):
    with rpc.Worker(tmp_path) as worker:
        server = serve("-m", echo_model, *FLAGS, "--rpc", worker.address, "--hang-timeout", 1, env=rpc.environment())
        assert CHAT.say(server, "before") == "before"
        worker.process.send_signal(signal.SIGSTOP)
        reply = background(CHAT.say, server, "after")
        wait_for(lambda: "stopped answering" in server.log(), "the engine to be given up")
        worker.process.send_signal(signal.SIGCONT)
        assert reply.result() == "after"


@pytest.mark.slow
def test_the_device_tests_put_the_pool_on_one_worker_and_compute_on_both(serve, tmp_path, echo_model, monkeypatch):
    """By the workers' own account."""
    monkeypatch.setenv("GGML_RPC_DEBUG", "1")
    with rpc.two_workers(tmp_path) as placed:
        assert CHAT.say(serve("-m", echo_model, "-c", 16384, env=placed), "remote") == "remote"
    logs = [path.read_text() for path in tmp_path.glob("worker-*.log")]
    assert ["[graph_compute]" in log for log in logs] == [True, True]
    # A token has a key and a value of 64 half-precision numbers.
    assert sorted("size: 4.00 MiB" in log for log in logs) == [False, True]
