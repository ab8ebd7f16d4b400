"""Idle connections and unfinished bodies take a bounded share of the server, and keep no valid request out."""

import contextlib
import http.client
import json
import select
import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.reliability import wire
from tests.reliability.dialects import CHAT
from tests.reliability.saboteur import unfinished
from tests.support import server as servers
from tests.support.server import PATIENCE, serving, wait_for
from tests.support.variants import quick_only

KEY, OTHER_KEY = "a-valid-key", "another-valid-key"
FILE_LIMIT, CONNECTIONS = 256, 128
MIB = 1 << 20
# Nothing times out during a test, so only the server's making room lets a request in.
FLAGS = f"--api-key {KEY},{OTHER_KEY} -c 4096 --header-timeout 1000 --body-timeout 1000".split()
BUDGET = "--max-body-size", "4M", "--max-body-memory", "16M"


@pytest.fixture(scope="module", params=quick_only(["asyncio", "trio"], "asyncio"))
def loop(request):
    return request.param


@contextlib.contextmanager
def with_few_files(folder, *flags):
    limited = ["sh", "-c", f'ulimit -n {FILE_LIMIT} && exec "$@"', "sh", *servers.SLOTWISE]
    with contextlib.ExitStack() as running:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(servers, "SLOTWISE", limited)
            server = running.enter_context(serving(folder, *FLAGS, *BUDGET, *flags, wait=False))
        yield server
    assert server.process.returncode == 0
    for trouble in ("Traceback", "Too many open files", "dropped a connection", "still open"):
        assert trouble not in server.log()


def headers(key=KEY):
    """Each request has a new connection, which must find room."""
    return {"Authorization": f"Bearer {key}", "Connection": "close"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_model, loop):
    with with_few_files(tmp_path_factory.mktemp(loop), "-m", echo_model, "--loop", loop) as server:
        server.http.headers.update(headers())
        wait_for(server.healthy)
        yield server


@pytest.fixture
def crowd():
    """Open connections that each send `data`, and then nothing."""
    with contextlib.ExitStack() as opened:

        def crowd(server, count, data=b""):
            connections = []
            for _ in range(count):
                connections.append(opened.enter_context(wire.connect(server.port)))
                connections[-1].sendall(data)
            return connections

        yield crowd


def unfinished_post(size, sent, key=KEY):
    head = f"POST /tokenize HTTP/1.1\r\nHost: {wire.HOST}\r\nX-Api-Key: {key}\r\nContent-Length: {size}\r\n\r\n"
    return head.encode() + b'{"content": "hi"'.ljust(sent)


def answered(connections):
    waiting = select.poll()
    for connection in connections:
        waiting.register(connection, select.POLLIN)
    ready = {descriptor for descriptor, _ in waiting.poll(0)}
    return [connection for connection in connections if connection.fileno() in ready]


def response_on(connection):
    connection.settimeout(PATIENCE)
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def say_padded(server, text, size):
    response = server.http.post(CHAT.path, content=json.dumps(CHAT.asking(text)).ljust(size))
    assert response.status_code == 200, response.text
    return CHAT.whole_text(response.json())


WITHOUT_A_KEY = {
    "silence": b"",
    "half of the headers": b"GET /health HTTP/1.1\r\nHost: ",
    "an open route": b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "an unfinished body": unfinished_post(1000, 100, key="wrong"),
}


@pytest.mark.parametrize("data", WITHOUT_A_KEY.values(), ids=WITHOUT_A_KEY)
def test_a_valid_key_is_served_among_more_connections_than_files(server, crowd, data):
    [upload] = crowd(server, 1, unfinished_post(100, 99))
    crowd(server, FILE_LIMIT + 10, data)
    assert CHAT.say(server, "let me in") == "let me in"
    upload.sendall(b"}")
    assert response_on(upload).status == 200


def test_a_connection_without_a_key_gets_one_answer(server, crowd):
    [connection] = crowd(server, 1, WITHOUT_A_KEY["an open route"] * 5)
    connection.settimeout(PATIENCE)
    assert b"".join(iter(lambda: connection.recv(1 << 16), b"")).count(b"HTTP/1.1 200") == 1


@pytest.mark.restarts(1)
def test_idle_connections_leave_files_for_a_new_engine(server, crowd):
    warnings = server.log().count("too many connections")
    crowd(server, FILE_LIMIT + 10)
    server.engines()[0].kill()
    assert CHAT.say(server, "a new engine") == "a new engine"
    assert server.log().count("too many connections") <= warnings + 2


def test_unfinished_bodies_cannot_hold_every_connection(server, crowd):
    crowd(server, CONNECTIONS + 10, unfinished_post(1000, 100))
    assert CHAT.say(server, "let me in") == "let me in"


def test_more_valid_clients_than_there_is_room_for_are_all_served(server, crowd):
    for connection in crowd(server, CONNECTIONS + 50, unfinished_post(100, 99) + b"}"):
        assert response_on(connection).status == 200


def test_bytes_after_a_request_do_not_keep_its_place_once_the_client_has_left(server, crowd):
    """A place that was kept would be found still open at the shutdown."""
    request = f"GET /slots/live HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: {KEY}\r\n\r\nGET ".encode()
    for connection in crowd(server, 3, request):
        assert connection.recv(12) == b"HTTP/1.1 200"
        connection.close()
    front = psutil.Process(server.process.pid)
    wait_for(lambda: len(front.net_connections("tcp")) == 1, "only the listener to be left")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_unfinished_tls_handshakes_make_room_too(tmp_path, echo_model, loop, crowd):
    cert, key = wire.write_certificate(tmp_path)
    flags = "-m", echo_model, "--loop", loop, "--ssl-cert-file", cert, "--ssl-key-file", key
    trust = ssl.create_default_context(cafile=cert)
    with with_few_files(tmp_path, *flags) as server:
        url = server.url.replace("http:", "https:")
        with httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=PATIENCE) as server.http:
            server.http.headers.update(headers())
            wait_for(server.healthy)
            idle = [trust.wrap_socket(plain, server_hostname=wire.HOST) for plain in crowd(server, 10)]
            idle += crowd(server, CONNECTIONS) + crowd(server, CONNECTIONS, b"\x16\x03\x01\x02\x00")
            assert CHAT.say(server, "in private") == "in private"
        for connection in idle:
            connection.close()


@pytest.mark.parametrize("size", [3 * MIB, 200_000])
def test_unfinished_bodies_share_a_budget_and_give_way(server, crowd, size):
    count = 20 * MIB // size
    bodies = crowd(server, count, unfinished_post(size + 1, size))
    assert say_padded(server, "short", 0) == "short"
    assert say_padded(server, "with screenshots", 4 * MIB) == "with screenshots"
    # A refusal is sent at once, so whoever has none is still held.
    wait_for(lambda: (count - len(answered(bodies))) * size <= 16 * MIB, "the bodies to fit the budget")
    refusal = response_on(answered(bodies)[0])
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    assert b"--max-body-memory" in refusal.read()


@pytest.mark.parametrize("key", ["wrong", OTHER_KEY])
def test_others_bodies_do_not_push_out_a_slow_upload(server, crowd, key):
    [upload] = crowd(server, 1, unfinished_post(2 * MIB, 2 * MIB - 1))
    others = crowd(server, 8, unfinished_post(3 * MIB + 1, 3 * MIB, key))
    wait_for(lambda: len(answered(others)) >= 4)
    upload.sendall(b"}")
    assert response_on(upload).status == 200


def test_an_announced_size_takes_no_room(server, crowd):
    announced = crowd(server, 20, unfinished_post(4 * MIB, 20))
    assert say_padded(server, "with screenshots", 4 * MIB) == "with screenshots"
    assert answered(announced) == []


def test_open_requests_count_until_they_end_and_leave_room_for_small_ones(server):
    [engine] = server.engines()
    assert CHAT.say(server, "ready") == "ready"
    with ThreadPoolExecutor() as pool:
        engine.suspend()
        try:
            waiting = [pool.submit(say_padded, server, "waited", 14 * MIB // 4) for _ in range(4)]
            wait_for(lambda: len(unfinished(server)) == 4)
            assert server.http.post("/tokenize", content='{"content": "hi"}'.ljust(2 * MIB)).status_code == 503
            assert server.http.post("/tokenize", content='{"content": "hi"}'.ljust(MIB)).status_code == 200
        finally:
            engine.resume()
        assert [reply.result() for reply in waiting] == ["waited"] * 4
    assert say_padded(server, "room again", 4 * MIB) == "room again"


def test_a_background_reply_and_the_history_that_it_continues_count_until_it_ends(server):
    def respond(padding, **fields):
        said = {"role": "user", "content": "Hi", "padding": "x" * padding}
        return server.http.post("/v1/responses", json={"input": [said], "max_output_tokens": 1, **fields})

    size = 3 * MIB
    earlier = {"previous_response_id": respond(size).json()["id"]}
    [engine] = server.engines()
    engine.suspend()
    try:
        waiting = [respond(size, background=True) for _ in range(2)]
        waiting += [respond(0, background=True, **earlier) for _ in range(2)]
        assert [response.status_code for response in waiting] == [200] * 4
        for refused in respond(size, background=True), respond(0, background=True, **earlier):
            assert refused.status_code == 503
            assert "--max-body-memory" in refused.text
    finally:
        engine.resume()
    for response in waiting:
        assert server.http.get(f"/v1/responses/{response.json()['id']}?stream=true").is_success
    assert respond(size).status_code == 200


def test_clients_that_stop_reading_stored_items_share_the_budget(server):
    said = {"role": "user", "content": "Hi", "padding": "x" * 7 * (MIB // 2)}
    first = server.post("/v1/responses", input=[said], max_output_tokens=1)["id"]
    route = f"/v1/responses/{first}/input_items"
    with contextlib.ExitStack() as opened:
        statuses = []
        for _ in range(8):
            reader = opened.enter_context(socket.socket())
            # With small segments the kernel's buffers stay small too, and cannot take in the whole reply.
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            reader.connect(("127.0.0.1", server.port))
            reader.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: {KEY}\r\n\r\n".encode())
            statuses.append(response_on(reader).status)
        assert (statuses[0], statuses[-1]) == (200, 503)
        assert CHAT.say(server, "still served") == "still served"
    wait_for(lambda: server.http.get(route).is_success, "the readers to have left")


def test_refused_bodies_do_not_pile_up(server):
    def refuse(count):
        for _ in range(count):
            assert server.http.post("/tokenize", content=b'{"content": "'.ljust(4 * MIB)).status_code == 400
        return psutil.Process(server.process.pid).memory_info().rss

    before = refuse(4)
    assert max(refuse(1) for _ in range(20)) - before < 40 * MIB
