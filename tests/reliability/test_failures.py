"""What the server does when restarting cannot help, or it cannot start at all."""

import socket

import pytest

from tests.reliability.dialects import CHAT, NATIVE, error_of
from tests.reliability.saboteur import FLAGS, has_ended, restarts
from tests.support.server import PATIENCE, wait_for


@pytest.mark.restarts(2)
def test_a_cache_entry_that_crashes_the_engine_is_set_aside(serve, saboteur, echo_model):
    first = serve("-m", echo_model, *FLAGS)
    NATIVE.say(first, "remember me")
    first.process.terminate()
    first.process.wait(PATIENCE)

    saboteur.order("abort-on-restore")
    second = serve("-m", echo_model, *FLAGS, env=saboteur.env)
    assert NATIVE.say(second, "remember me") == "remember me"
    assert restarts(second) == 2


@pytest.mark.restarts(5)
def test_an_engine_that_keeps_dying_ends_in_503_and_a_failed_exit(serve, saboteur, echo_model):
    server = serve("-m", echo_model, *FLAGS, "--max-restarts", 5, env=saboteur.env)
    reply, engine = saboteur.freeze(server, b"so far", lambda: CHAT.stream(server, "so far, so good"))
    saboteur.order("fail-to-start")
    engine.kill()
    wait_for(lambda: server.http.get("/health").status_code == 503, "503 from /health")
    assert "gave up" in error_of(CHAT.ending(reply.result()))["message"]
    assert server.process.wait(PATIENCE) == 1
    assert server.log().splitlines()[-1].endswith("after 5 restarts: the engine exited with status 3")


def test_killing_the_front_leaves_no_process_even_in_a_decode(serve, saboteur, echo_model):
    server = serve("-m", echo_model, *FLAGS, env=saboteur.env)
    [engine] = server.engines()
    saboteur.order("slow-decode")
    with server.stream(NATIVE.path, prompt="Hello"):
        wait_for((saboteur.folder / "decoding").exists)
        server.process.kill()
    wait_for(lambda: has_ended(engine), "the engine to follow the front")


def complaint(server):
    """All that a server which cannot start says, beyond its routine log."""
    assert server.process.wait(PATIENCE) == 1
    [line] = [line for line in server.log().splitlines() if "[info]" not in line]
    return line


def test_a_busy_port_is_one_line(serve, echo_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = complaint(serve("-m", echo_model, "--port", port, wait=False))
    assert line == f"slotwise: cannot listen on 127.0.0.1:{port}: Address already in use"


@pytest.mark.parametrize("kept", [0.01, 0.9], ids=["in the header", "in the weights"])
def test_a_truncated_model_is_one_line(serve, echo_model, tmp_path, kept):
    data = echo_model.read_bytes()
    (path := tmp_path / "cut.gguf").write_bytes(data[: int(len(data) * kept)])
    assert "cut.gguf" in complaint(serve("-m", path, wait=False))


def test_a_file_that_is_no_certificate_is_one_line(serve, echo_model):
    flags = "--ssl-cert-file", echo_model, "--ssl-key-file", echo_model
    assert "for TLS" in complaint(serve("-m", echo_model, *flags, wait=False))
