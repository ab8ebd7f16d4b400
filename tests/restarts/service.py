"""A server as systemd runs it: the test holds the socket, and starts one process after another on it."""

import contextlib
import signal
import socket
import sys

import httpx
import openai

from tests.dialects import TEMPLATE
from tests.support import server as support
from tests.support.server import PATIENCE, serving

# Puts the socket where systemd would, and becomes the command that follows.
_ACTIVATE = """
import os, sys
os.dup2(0, 3)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.execve(sys.argv[1], sys.argv[1:], os.environ | {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())})
"""
_MOST_CONNECTIONS = 100
KEYS = '[keys.ann]\nkey = "ann"\n[keys.bob]\nkey = "bob"\n'


class Service(contextlib.ExitStack):
    def __init__(self, folder, model, *flags):
        super().__init__()
        self.folder, self.model, self.flags = folder, model, flags
        self.config = folder / "config.toml"
        self.config.write_text(KEYS)
        self.socket = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.http = self.client("ann")
        http = self.enter_context(openai.DefaultHttpxClient(trust_env=False, timeout=PATIENCE))
        self.gpt = openai.OpenAI(base_url=f"{self.url}/v1", api_key="ann", max_retries=0, http_client=http)
        self.servers = []

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}"}
        return self.enter_context(httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False))

    def start(self, *flags, model=None, env=None):
        """Return at once, since clients wait in the socket's backlog."""
        usual = "--config", self.config, "-c", 131072, "--chat-template-file", TEMPLATE
        command = [sys.executable, "-c", _ACTIVATE, *support.SLOTWISE]
        source = ("-m", model or self.model) if self.model else ()
        flags = *source, *usual, *self.flags, *flags
        started = serving(self.folder, *flags, env=env, wait=False, command=command, stdin=self.socket)
        self.servers.append(self.enter_context(started))

    def stop(self, how=signal.SIGTERM):
        server = self.servers[-1]
        server.process.send_signal(how)
        assert server.process.wait(PATIENCE) == (0 if how == signal.SIGTERM else -how), server.log()
        assert "Traceback" not in server.log(), server.log()

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()


def read_on(service, id, events, enough=lambda: False):
    """Add a response's events to `events` as a client would, across restarts, until its end or until `enough()`."""
    for _ in range(_MOST_CONNECTIONS):
        after = events[-1].sequence_number if events else -1
        try:
            with service.gpt.responses.retrieve(id, stream=True, starting_after=after) as stream:
                for event in stream:
                    events.append(event)
                    if enough() or event.type in ("response.completed", "response.incomplete", "response.failed"):
                        return events
        except openai.APITimeoutError:
            raise
        except openai.APIConnectionError:
            pass
        except openai.APIError as error:
            if error.code != "server_restarting":
                raise
    raise AssertionError(f"the stream of {id} keeps breaking off")


def text_of(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")
