"""A server whose config file a test edits while it runs."""

import contextlib
import signal
from dataclasses import dataclass
from pathlib import Path

from tests.support.recital import letters, recital
from tests.support.server import Server, serving, wait_for

PROMPT = letters("reload", 1100)


@dataclass
class Edited:
    server: Server
    path: Path
    original: str

    def write(self, *replacements, more=""):
        """The original file with each (old, new) replaced, and `more` after it."""
        text = self.original
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new, 1)
        self.path.write_text(text + more)

    def reload(self, *replacements, more=""):
        """Return what the server logged about it."""
        self.write(*replacements, more=more)
        before = len(self.server.log())
        self.server.get("/models?reload=1")
        return self.server.log()[before:]

    def hang_up(self, *replacements, more=""):
        self.write(*replacements, more=more)
        before = len(self.server.log())
        self.server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "by=SIGHUP" in self.server.log()[before:], "the reload")
        return self.server.log()[before:]

    def props(self, model):
        return self.server.get(f"/props?model={model}")["default_generation_settings"]


@contextlib.contextmanager
def edited(folder, text, *flags, **options):
    (path := folder / "slotwise.toml").write_text(text)
    with serving(folder, "--config", path, *flags, **options) as server:
        yield Edited(server, path, text)
    assert "Traceback" not in server.log()


class Recital:
    """A reply that goes on until its reader leaves, if the model has --context-shift."""

    def __init__(self, server, events):
        self.server = server
        self.events = events
        self.text = next(events)["content"]

    def goes_on(self):
        """Read past all that has been generated so far, and check every byte."""
        [request] = wait_for(lambda: self.server.get("/requests")["running"], "the reply to run")
        while len(self.text) < request["generated_tokens"] + 200:
            self.text += next(self.events)["content"]
        return self.text == recital(PROMPT, len(self.text))

    def error(self):
        return next(event for event in self.events if "error" in event)["error"]["message"]


@contextlib.contextmanager
def reciting(server, model):
    with server.stream("/completion", prompt=PROMPT, model=model) as events:
        yield Recital(server, events)
    wait_for(lambda: not server.get("/requests")["running"], "the reply to end")
