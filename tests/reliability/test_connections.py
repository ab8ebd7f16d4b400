"""A slow, rude or broken client hurts only itself, on both event loops."""

import contextlib
import http.client
import socket
import time

import h2.connection
import psutil
import pytest

from tests.reliability import wire
from tests.reliability.dialects import CHAT, NATIVE, endless
from tests.reliability.saboteur import FLAGS, Saboteur, unfinished
from tests.support.server import PATIENCE, serving, wait_for

LIMITS = "--header-timeout 1 --reader-timeout 1 --max-queue 1 --max-body-size 100000 -np 1 -c 131072"


@pytest.fixture(scope="module")
def saboteur(tmp_path_factory, loop):
    saboteur = Saboteur(tmp_path_factory.mktemp(loop))
    saboteur.order("short-minute")
    return saboteur


@pytest.fixture(scope="module")
def server(saboteur, echo_model, loop):
    flags = *FLAGS, *LIMITS.split(), "--loop", loop, "--host", f"{wire.HOST},{saboteur.folder / 's.sock'}"
    with serving(saboteur.folder, "-m", echo_model, *flags, env=saboteur.env) as server:
        # A pooled connection could be used at the very moment that the short timeout closes it.
        server.http.headers["Connection"] = "close"
        yield server
    assert "Traceback" not in server.log()


def read_until_closed(connection):
    connection.settimeout(PATIENCE)
    with contextlib.suppress(ConnectionResetError):
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def test_headers_that_trickle_in_are_cut_off(server):
    def is_cut_off():
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(b"a")
            time.sleep(0.05)
            return False
        return True

    with wire.connect(server.port) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        wait_for(is_cut_off)


def test_a_reader_that_has_stopped_loses_its_slot_to_the_next(server):
    with wire.connect(server.port, narrow=True) as stalled:
        stalled.sendall(wire.post(NATIVE.path, endless(NATIVE) | {"stream": True}))
        [request] = wait_for(lambda: unfinished(server))
        assert CHAT.say(server, "my turn") == "my turn"
    assert [ended["outcome"] for ended in server.get("/requests")["recent"] if ended["id"] == request["id"]] == [
        "cancelled"
    ]


def test_a_stopped_reader_is_cut_off_where_the_kernel_has_no_timeout(server, saboteur):
    """On a Unix socket here, and on every socket of macOS."""
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(saboteur.folder / "s.sock"))
        stalled.sendall(wire.post(NATIVE.path, endless(NATIVE) | {"stream": True}))
        [request] = wait_for(lambda: unfinished(server))
        assert CHAT.say(server, "my turn") == "my turn"
    recent = server.get("/requests")["recent"]
    assert [ended["outcome"] for ended in recent if ended["id"] == request["id"]] == ["cancelled"]


def test_head_of_an_endless_stream_is_answered(server):
    with contextlib.closing(http.client.HTTPConnection(wire.HOST, server.port, timeout=PATIENCE)) as client:
        for path in ("/slots/live", "/health"):
            client.request("HEAD", path)
            response = client.getresponse()
            assert (response.status, response.read()) == (200, b"")


def test_a_silent_stream_outlives_every_timeout(server, saboteur):
    """Quart's own is a minute, and is shortened for this server."""
    reply, engine = saboteur.freeze(server, b"wait", lambda: CHAT.stream(server, "wait for it"))
    time.sleep(1.2)
    engine.resume()
    assert CHAT.text(reply.result()) == "wait for it"


@pytest.mark.slow
def test_a_stream_outlives_a_real_minute(serve, echo_model, loop, tmp_path):
    saboteur = Saboteur(tmp_path)
    server = serve("-m", echo_model, *FLAGS, "--loop", loop, "--hang-timeout", 600, env=saboteur.env)
    reply, engine = saboteur.freeze(server, b"wait", lambda: CHAT.stream(server, "wait for it"))
    time.sleep(62)
    engine.resume()
    assert CHAT.text(reply.result()) == "wait for it"


def test_a_full_queue_refuses_until_a_client_leaves_it(server, saboteur):
    running, engine = saboteur.freeze(server, b"hold", lambda: CHAT.say(server, "hold the slot"))
    with wire.connect(server.port) as queued:
        queued.sendall(wire.post(CHAT.path, CHAT.asking("queued")))
        wait_for(lambda: len(unfinished(server)) == 2)
        refusal = server.http.post(CHAT.path, json=CHAT.asking("one too many"))
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert "--max-queue" in refusal.text
    wait_for(lambda: len(unfinished(server)) == 1)
    with server.stream(CHAT.path, **CHAT.asking("room again")) as events:
        engine.resume()
        assert CHAT.text(events) == "room again"
    assert running.result() == "hold the slot"


def test_a_client_that_sends_all_of_a_refused_body_first_still_reads_the_refusal(server):
    with contextlib.closing(http.client.HTTPConnection(wire.HOST, server.port, timeout=PATIENCE)) as client:
        client.request("POST", CHAT.path, b" " * 10_000_000)
        assert b"--max-body-size" in client.getresponse().read()


def _http2_with_a_raw_path():
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.send_headers(1, {":method": "GET", ":path": "/é", ":scheme": "http", ":authority": "x"}.items(), True)
    return client.data_to_send()


HANDSHAKE = (
    b"GET /v1/responses HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
BROKEN = {
    "noise": bytes(range(256)),
    "a TLS greeting": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\r\n\r\n",
    "a bad chunk": b"POST /completion HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    "an upgrade to HTTP/2": b"GET /health HTTP/1.1\r\nHost: x\r\nUpgrade: h2c\r\nHTTP2-Settings: \xff\r\n\r\n",
    "HTTP/2 with a raw path": _http2_with_a_raw_path(),
    "a websocket of another version": HANDSHAKE.replace(b"Version: 13", b"Version: 8"),
    "a websocket that does not wait for its handshake": HANDSHAKE + b"\x81\x80abcd",
}


@pytest.mark.parametrize("data", BROKEN.values(), ids=BROKEN)
def test_broken_http_ends_only_its_own_connection(server, data):
    with wire.connect(server.port) as connection:
        connection.sendall(data)
        read_until_closed(connection)
    assert CHAT.say(server, "still here") == "still here"


def test_a_broken_frame_closes_its_websocket_with_a_protocol_error(server):
    with wire.connect(server.port) as connection:
        connection.sendall(HANDSHAKE)
        assert connection.recv(4096).startswith(b"HTTP/1.1 101 ")
        connection.sendall(b"\xff" * 20)
        closing = connection.recv(4096)
        assert (closing[0], int.from_bytes(closing[2:4])) == (0x88, 1002)
        read_until_closed(connection)
    assert CHAT.say(server, "still here") == "still here"


def test_a_socket_is_closed_when_its_client_leaves(serve, echo_model, loop):
    server = serve("-m", echo_model, *FLAGS, "--loop", loop, "--header-timeout", 1000)
    front = psutil.Process(server.process.pid)
    before = front.num_fds()
    for _ in range(20):
        with contextlib.closing(http.client.HTTPConnection(wire.HOST, server.port)) as client:
            client.request("GET", "/health")
            client.getresponse().read()
    wait_for(lambda: front.num_fds() <= before, "the sockets to be closed")
