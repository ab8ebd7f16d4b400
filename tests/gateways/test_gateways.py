"""The set-ups in configs/gateways, as shipped, before two real replicas."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import echo
from tests.support.server import PATIENCE, ROOT, free_port, serving, wait_for

pytestmark = pytest.mark.slow

CONFIGS = ROOT / "configs" / "gateways"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
# An odd number, so that round robin moves every conversation at every turn.
CONVERSATIONS = ["apples", "boats", "clocks", "deserts", "engines"]
TURNS = 4


@pytest.fixture
def replicas(tmp_path_factory, echo_model):
    # A cache folder each: through a shared one, a replica could find the other's conversations on disk.
    flags = ("-m", echo_model, "--alias", "echo", "-np", 4, "-c", 32768)
    with serving(tmp_path_factory.mktemp("one"), *flags) as one, serving(tmp_path_factory.mktemp("two"), *flags) as two:
        yield one, two


@contextlib.contextmanager
def running(program, command, port, env):
    if not shutil.which(program, path=PATH):
        pytest.skip(f"{program} is not installed")
    process = subprocess.Popen(command, env=os.environ | env | {"PATH": PATH})
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False) as http:

            def answers():
                assert process.poll() is None, f"{program} exited"
                with contextlib.suppress(httpx.TransportError):
                    return http.get("/health").is_success

            wait_for(answers, program)
            sockets = psutil.Process(process.pid).net_connections()
            assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
            yield http
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def smg(replicas, *flags):
    port = free_port()
    command = ["sh", CONFIGS / "smg.sh", "--port", str(port), "--prometheus-port", str(free_port()), *flags]
    with running("smg", [*command, "--worker-urls", *(replica.url for replica in replicas)], port, {}) as http:

        def both_joined():
            return sum(worker["is_healthy"] for worker in http.get("/workers").json()["workers"]) == len(replicas)

        wait_for(both_joined, "smg to register the replicas")
        yield http


def haproxy(replicas, config=CONFIGS / "haproxy.cfg"):
    port = free_port()
    env = {f"REPLICA_{number}": f"127.0.0.1:{replica.port}" for number, replica in enumerate(replicas, 1)}
    command = ["haproxy", "-db", "-f", config]
    return running("haproxy", command, port, env | {"GATEWAY": f"127.0.0.1:{port}"})


def say(http, messages, topic, headers):
    """Add a turn to `messages`, and return its usage."""
    answer = f"{topic} {len(messages)}"
    messages.append({"role": "user", "content": f"{topic} " * 20 + echo.cue(answer)})
    response = http.post("/v1/chat/completions", json={"model": "echo", "messages": messages}, headers=headers)
    assert response.status_code == 200, response.text
    assert response.json()["choices"][0]["message"]["content"] == answer
    messages.append({"role": "assistant", "content": answer})
    return response.json()["usage"]


def share_reused(http, *, named, prefix=""):
    """Of the tokens that conversations repeat from their last turn, the share that came from a cache."""
    histories = {prefix + topic: [] for topic in CONVERSATIONS}
    repeated = dict.fromkeys(histories, 0)
    reusable = reused = 0
    for _ in range(TURNS):
        for topic, messages in histories.items():
            usage = say(http, messages, topic, {"x-session-id": topic} if named else {})
            reusable += repeated[topic]
            reused += min(repeated[topic], usage["prompt_tokens_details"]["cached_tokens"])
            repeated[topic] = usage["prompt_tokens"] + len(messages[-1]["content"])
    print(f"{reused} of {reusable} tokens reused")
    return reused / reusable


def served(replica):
    return len(replica.get("/requests")["recent"])


def test_smg_keeps_conversations_with_their_caches(replicas):
    with smg(replicas) as http:
        assert share_reused(http, named=False) >= 0.9
    assert all(served(replica) for replica in replicas)
    with smg(replicas, "--policy", "round_robin") as http:
        assert share_reused(http, named=False, prefix="other ") < 0.6


def test_haproxy_keeps_conversations_with_their_caches(replicas, tmp_path):
    with haproxy(replicas) as http:
        assert share_reused(http, named=True) >= 0.9
    assert all(served(replica) for replica in replicas)
    control = tmp_path / "round-robin.cfg"
    control.write_text(re.sub(r"balance .*", "balance roundrobin", (CONFIGS / "haproxy.cfg").read_text()))
    with haproxy(replicas, control) as http:
        assert share_reused(http, named=True, prefix="other ") < 0.6


@pytest.mark.parametrize("gateway", [smg, haproxy])
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_no_new_request_fails_after_a_replica_stops(replicas, gateway, stop):
    histories = {topic: [] for topic in CONVERSATIONS}
    with gateway(replicas) as http:
        for topic, messages in histories.items():
            say(http, messages, topic, {"x-session-id": topic})
        leaving, staying = sorted(replicas, key=served, reverse=True)
        before = served(staying)
        getattr(leaving.process, stop)()
        if stop == "kill":
            leaving.process.wait()
        for _ in range(2):
            for topic, messages in histories.items():
                say(http, messages, topic, {"x-session-id": topic})
    assert served(staying) - before > len(CONVERSATIONS)


def test_smg_reads_the_replicas_load(replicas):
    with smg(replicas) as http:
        loads = wait_for(lambda: len(found := http.get("/loads").json()["loads"]) == 2 and found, "smg's load report")
    assert {load["worker"] for load in loads} == {replica.url for replica in replicas}
    assert {(load["max_running_requests"], load["max_total_num_tokens"]) for load in loads} == {(4, 32768)}


def test_haproxy_passes_the_native_routes(replicas):
    with haproxy(replicas) as http:
        headers = {"x-session-id": "one", "X-Request-Id": "through-haproxy"}
        reply = http.post("/completion", json={"prompt": echo.cue("hello", 0), "id_slot": 3}, headers=headers)
        assert reply.json()["content"] == "hello"
        assert http.get("/slots/3", headers={"x-session-id": "one"}).json()["request"]["id"] == "through-haproxy"
