import contextlib
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.server import Server, serving, sse_events, wait_for

KEYS = """
[keys.ann]
key = "secret-of-ann"
cache-group = "team"
[keys.bob]
key = "secret-of-bob"
[keys.cat]
key = "secret-of-cat"
cache-group = "team"
max-tokens = 5
models = ["talk"]
[keys.root]
key = "secret-of-root"
admin = true
"""
KEY_FILE = "secret-of-old\n"


def auth(name):
    return {"Authorization": f"Bearer secret-of-{name}"}


@dataclass
class Team:
    """A server, called by the name of a key."""

    server: Server
    folder: Path
    models: str
    streams: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def send(self, name, method, route, id=None, **body):
        headers = auth(name) | ({"X-Request-Id": id} if id else {})
        return self.server.http.request(method, route, headers=headers, json=body or None)

    def get(self, name, route):
        response = self.send(name, "GET", route)
        assert response.status_code == 200, response.text
        return response.json()

    def complete(self, name, prompt="p" * 100, **body):
        body = {"model": "chat", "n_predict": 10, "ignore_eos": True} | body
        return self.send(name, "POST", "/completion", prompt=prompt, **body)

    def stream(self, name, method, route, id=None, **body):
        headers = auth(name) | ({"X-Request-Id": id} if id else {})
        response = self.streams.enter_context(
            self.server.http.stream(method, route, headers=headers, json=body or None)
        )
        assert response.status_code == 200, response.read()
        # Collected as garbage, the iterator would close the connection.
        return self.streams.enter_context(contextlib.closing(sse_events(response.iter_lines())))

    def endless(self, name, id, **body):
        return self.stream(
            name, "POST", "/completion", id, model="chat", prompt=id * 50, stream=True, ignore_eos=True, **body
        )

    def live(self, name="root"):
        listed = self.get(name, "/requests")
        return listed["running"] + listed["queued"]

    def reload(self, keys=KEYS, key_file=KEY_FILE):
        """Return what the server logged about it."""
        write_config(self.folder, self.models, keys, key_file)
        before = len(self.server.log())
        self.server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "SIGHUP" in self.server.log()[before:], "the reload")
        return self.server.log()[before:]


def write_config(folder, models, keys, key_file):
    (folder / "config.toml").write_text(models + keys)
    (folder / "keys.txt").write_text(key_file)


@contextlib.contextmanager
def team_server(folder, model, *flags):
    """With --context-shift a reply can go on for ever, so a test decides when it ends."""
    models = f"[models.chat]\nmodel = '{model}'\nalias = 'talk'\n[models.other]\nmodel = '{model}'\n"
    # An engine setting of its own keeps the second name from sharing the first's engine.
    models += "ctx-checkpoints = 8\n"
    write_config(folder, models, KEYS, KEY_FILE)
    (folder / "slots").mkdir(exist_ok=True)
    files = (
        "--config",
        folder / "config.toml",
        "--api-key-file",
        folder / "keys.txt",
        "--slot-save-path",
        folder / "slots",
    )
    with serving(folder, *files, "-np", 3, "-c", 8192, "--context-shift", "--metrics", *flags) as server:
        team = Team(server, folder, models)
        with team.streams:
            yield team


@pytest.fixture(scope="package")
def shared_team(tmp_path_factory, echo_model):
    with team_server(tmp_path_factory.mktemp("team"), echo_model, "--models-max", 1) as team:
        yield team


@pytest.fixture
def team(shared_team):
    with shared_team.streams:
        yield shared_team
    shared_team.reload()
    wait_for(lambda: not shared_team.live(), "an idle server")
