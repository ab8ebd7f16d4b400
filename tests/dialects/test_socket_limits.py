"""The limits on a request's body hold for each message on a WebSocket."""

import json
import threading

from tests.responses.sockets import open_socket
from tests.support.server import PATIENCE


def test_a_message_past_a_limit_is_refused_by_its_flag_and_the_socket_goes_on(strict_server):
    nested = json.loads("[" * 20 + "]" * 20)
    hello = {"role": "user", "content": "Hi"}
    with open_socket(strict_server) as socket:
        for fields, flag in [
            ({"input": "x" * 300_000}, "--max-body-size"),
            ({"input": "Hi", "metadata": nested}, "--max-json-depth"),
            ({"input": [hello] * 4}, "--max-messages"),
        ]:
            [refusal] = socket.events(**fields)
            assert flag in refusal["error"]["message"]
        half = {"input": [hello | {"padding": "x" * 60_000}], "generate": False, "store": False}
        [refusal] = socket.events(**half, previous_response_id=socket.create(**half)["id"])
        assert "--max-body-size" in refusal["error"]["message"]


def test_a_message_that_stops_halfway_times_out(strict_server):
    refused = threading.Event()

    def fragments():
        yield '{"type": '
        refused.wait(PATIENCE)
        yield '"response.create"}'

    with open_socket(strict_server) as socket:
        sender = threading.Thread(target=socket.connection.send, args=[fragments()])
        sender.start()
        try:
            assert "--body-timeout" in socket.receive()["error"]["message"]
        finally:
            refused.set()
            sender.join()
        assert socket.create(input="Hi", generate=False)["output"] == []
