"""A WebSocket across a restart on an inherited socket."""

from types import SimpleNamespace

import pytest
from websockets.exceptions import ConnectionClosedOK

from tests.responses.conftest import say
from tests.responses.sockets import LAST, open_socket, text_of
from tests.restarts.service import Service
from tests.support.recital import letters


@pytest.mark.slow
def test_a_socket_finishes_its_response_and_its_client_goes_on_with_the_next_server(tmp_path, echo_model):
    reply = letters("handover", 900)
    with Service(tmp_path, echo_model) as service:
        address = SimpleNamespace(port=service.socket.getsockname()[1])
        service.start()
        with open_socket(address) as socket:
            socket.send(input=say(reply))
            socket.until("response.created")
            service.servers[-1].process.terminate()
            first = socket.until(*LAST)[-1]["response"]
            with pytest.raises(ConnectionClosedOK, match="1001"):
                socket.receive()
        assert text_of(first) == reply
        service.start()
        with open_socket(address) as socket:
            assert text_of(socket.create(input=say("Again."), previous_response_id=first["id"])) == "Again."
