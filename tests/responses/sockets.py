"""A WebSocket to /v1/responses, as plain JSON."""

import contextlib
import json
from dataclasses import dataclass

from websockets.sync.client import ClientConnection, connect

from tests.support.server import PATIENCE

LAST = ("response.completed", "response.incomplete", "response.failed", "error")


@dataclass
class Socket:
    connection: ClientConnection

    def send(self, **fields):
        self.connection.send(json.dumps({"type": "response.create"} | fields))

    def receive(self):
        return json.loads(self.connection.recv(PATIENCE))

    def until(self, *kinds):
        events = [self.receive()]
        while events[-1]["type"] not in kinds:
            events.append(self.receive())
        return events

    def events(self, **fields):
        self.send(**fields)
        return self.until(*LAST)

    def create(self, **fields):
        last = self.events(**fields)[-1]
        assert last["type"] == "response.completed", last
        return last["response"]

    def refusal(self, **fields):
        """The status and the code."""
        [event] = self.events(**fields)
        return event["status"], event["error"]["code"]


@contextlib.contextmanager
def open_socket(server, key="ann", path="/v1/responses", **headers):
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    url = f"ws://127.0.0.1:{server.port}{path}"
    with connect(url, additional_headers=headers, proxy=None, max_size=None, open_timeout=PATIENCE) as connection:
        yield Socket(connection)


def text_of(response):
    messages = [item for item in response["output"] if item["type"] == "message"]
    return "".join(part["text"] for item in messages for part in item["content"])
