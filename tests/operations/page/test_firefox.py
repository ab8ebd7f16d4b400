"""The page in Firefox, driven over WebDriver BiDi. Playwright needs a later Firefox than the long-term release."""

import itertools
import json
import os
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from tests.operations.page.conftest import cancel_replies
from tests.support import echo, projector
from tests.support.server import PATIENCE, free_port, wait_for

pytestmark = pytest.mark.slow

REPLY = "<think>\nHm.\n</think>\n\n```python\nimport os\n```\n\n|a|\n|-|\n|$x^2$|\n\n"
CALL = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'
CHOOSE = """const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(%s)], "picture"));
    Object.assign(document.querySelector("#files"), { files: files.files }).dispatchEvent(new Event("change"));"""


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._ids = itertools.count()
        self.errors = []
        self._command("session.new", capabilities={})
        self._command("session.subscribe", events=["log.entryAdded"])
        self._context = self._command("browsingContext.create", type="tab")["context"]

    def _command(self, method, **params):
        id = next(self._ids)
        self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(PATIENCE))).get("id") != id:
            if answer["params"]["level"] == "error":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, server):
        self._command("browsingContext.navigate", context=self._context, url=server.url, wait="complete")
        self.wait_for("#chat:not([hidden])")

    def reload(self):
        self._command("browsingContext.reload", context=self._context, wait="complete")

    def run(self, script):
        target = {"context": self._context}
        done = self._command("script.evaluate", expression=f"{{ {script} }}", target=target, awaitPromise=True)
        assert done["type"] == "success", done
        return done["result"].get("value")

    def texts(self, selector):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return json.loads(self.run(f"JSON.stringify({nodes}.map(node => node.textContent))"))

    def wait_for(self, selector):
        return wait_for(lambda: self.texts(selector), selector, every=0.2)

    def click(self, selector):
        self.run(f"document.querySelector({json.dumps(selector)}).click()")

    def send(self, text):
        self.run(f"document.querySelector('#message').value = {json.dumps(text)}")
        self.click("#send")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    path = shutil.which("firefox") or shutil.which("firefox-esr")
    if path is None:
        pytest.skip("Firefox is not on PATH")
    home, port = tmp_path_factory.mktemp("firefox"), free_port()
    command = [path, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", str(port)]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env={"HOME": str(home), "PATH": os.defpath}, stdout=log, stderr=log)
    try:
        wait_for(lambda: "BiDi listening" in (home / "log").read_text(), "Firefox", every=0.2)
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=PATIENCE, ping_interval=None) as socket:
            yield Tab(socket)
    finally:
        process.terminate()
        process.wait(PATIENCE)


def test_a_conversation_with_a_picture_reasoning_and_a_tool_call(able, tab):
    tab.open(able)
    for control in ("#open-settings", "[name=clock]", "#settings-form .primary"):
        tab.click(control)
    tab.run(CHOOSE % list(projector.picture("seen")))
    tab.wait_for("#attachments img")
    tab.send(echo.cue(REPLY + CALL))
    tab.wait_for("#transcript[aria-busy=false] .reply + .reply")
    tab.reload()
    tab.wait_for(".question img")
    assert tab.texts(".reply:nth-child(2) :is(details:not([hidden]) summary, .hljs-keyword, td msup, .call code)") == [
        "Reasoning",
        "import",
        "x2",
        "get_time",
    ]
    tab.click("#to-watch")
    assert "web page" in tab.wait_for("#recent tr")[0]
    assert tab.errors == []


def test_a_reply_streams_on_through_a_reload(server, tab):
    tab.open(server)
    try:
        tab.send("on and\n\n" * 200)
        tab.wait_for(".reply .paragraph")
        tab.reload()
        shown = len(tab.wait_for(".reply .paragraph"))
        tab.wait_for(f".reply .paragraph:nth-child({shown + 200})")
        tab.click("#send")
        assert tab.wait_for(".ending:not([hidden]) span") == ["Stopped."]
    finally:
        cancel_replies(server)
    assert tab.errors == []
