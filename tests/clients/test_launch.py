"""`slotwise launch`: with a program that stands in for the agents, and with the real ones."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from api.cli.agents import AGENTS, Served
from tests.clients.agents import CONTEXT, SETTINGS, Aider, ClaudeCode, Codex, OpenCode
from tests.clients.scripting import scripted_template
from tests.support.server import ROOT, SLOTWISE, free_port, serving

KEY = "a-key-for-the-launch-tests"
STAND_IN = f"""#!{sys.executable}
import json, os, re, signal, sys
files = {{path: open(path).read() for path in re.findall(r"/[^\\s=\\"]+[.]json", " ".join(sys.argv))}}
print(json.dumps({{"arguments": sys.argv[1:], "variables": dict(os.environ), "files": files}}), flush=True)
if "--wait" in sys.argv:
    signal.pause()
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_models):
    flags = "-m", echo_models["llama"], "--alias", "otter", "-c", 12288, "--api-key", KEY
    with serving(tmp_path_factory.mktemp("launch"), *flags) as server:
        yield server


@pytest.fixture
def launch(server, tmp_path):
    for name in ("claude", "codex"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def launch(*arguments, key=KEY):
        variables = {"PATH": str(tmp_path), "HOME": str(tmp_path)} | ({"LLAMA_API_KEY": key} if key else {})
        variables |= {"HTTP_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "wiki.example"}
        command = [*SLOTWISE, "launch", "--url", server.url, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=ROOT, env=variables, **pipes)

    return launch


def test_the_agent_gets_the_servers_model_and_its_own_arguments(launch, server):
    process = launch("claude", "--help", "--model", "codex")
    printed, complaints = process.communicate()
    assert (process.returncode, complaints) == (7, "")
    seen = json.loads(printed)
    assert seen["arguments"][-3:] == ["--help", "--model", "codex"]
    [(path, settings)] = seen["files"].items()
    given = json.loads(settings)["env"]
    assert given["ANTHROPIC_BASE_URL"] == server.url
    assert (given["ANTHROPIC_MODEL"], given["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == ("otter", "12288")
    assert given["ANTHROPIC_AUTH_TOKEN"] == KEY
    assert seen["variables"]["NO_PROXY"].split(",")[:3] == ["wiki.example", "localhost", "127.0.0.1"]
    assert not Path(path).exists()


def test_ending_the_command_ends_the_agent_and_removes_its_files(launch):
    process = launch("codex", "--wait")
    [path] = json.loads(process.stdout.readline())["files"]
    assert Path(path).parent.stat().st_mode & 0o077 == 0
    process.terminate()
    process.communicate()
    assert (process.returncode, Path(path).exists()) == (128 + signal.SIGTERM, False)


@pytest.mark.parametrize(
    ("arguments", "key", "advice"),
    [
        (["vim"], KEY, "launch needs an agent: claude, codex, opencode, aider"),
        (["aider"], KEY, "install it with `pipx install aider-chat`"),
        (["--url", f"127.0.0.1:{free_port()}", "claude"], KEY, "start `slotwise serve`, or give its --url"),
        (["claude"], "", "the server needs a key; put yours in LLAMA_API_KEY"),
        (["claude"], "another", "the server does not accept this key"),
    ],
    ids=["unknown agent", "missing agent", "no server", "no key", "wrong key"],
)
def test_what_is_missing_gets_one_line(launch, arguments, key, advice):
    process = launch(*arguments, key=key)
    printed, [line] = (text.splitlines() for text in process.communicate())
    assert (process.returncode, printed) == (1, [])
    assert advice in line


@pytest.mark.parametrize("name", AGENTS)
def test_no_key_is_on_a_command_line(name, tmp_path):
    setup = AGENTS[name].setup(Served("http://127.0.0.1:8080", KEY, "local", 65536, sees=False), tmp_path)
    assert KEY not in " ".join(setup.arguments)
    assert KEY in " ".join(setup.variables.values())


def test_codex_gets_the_catalog_that_the_manual_ships(tmp_path):
    setup = AGENTS["codex"].setup(Served("http://127.0.0.1:8080", KEY, "local", 65536, sees=False), tmp_path)
    assert list(setup.files.values()) == [json.loads((SETTINGS / "codex-models.json").read_text())]


class Launching:
    """A sandbox that runs its agents through `slotwise launch`."""

    def __init__(self, box):
        self.box, self.home, self.project = box, box.home, box.project

    def run(self, program, *arguments, **variables):
        path = os.pathsep.join([str(program.parent), os.defpath, os.path.dirname(shutil.which("node") or "")])
        variables |= {"PATH": path, "PYTHONPATH": ROOT, "LLAMA_API_KEY": KEY}
        return self.box.run(*SLOTWISE, "launch", program.name, *arguments, **variables)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ClaudeCode, Codex, OpenCode, Aider])
def test_a_real_agent_works_though_its_own_settings_name_another_server(kind, box, serve, echo_models, tmp_path):
    agent = kind(Launching(box))
    own = {box.home / place: "" for _, place in agent.settings}
    for path in own:
        own[path] = path.read_text().replace(":8080", ":8081")
        path.write_text(own[path])
    replies = agent.replies("hello.txt", "Hello, otter\n", "Greeting written.")
    (tmp_path / "scripted.jinja").write_text(scripted_template("Qwen3-Coder", {"Write a greeting": replies}))
    flags = "--alias", "otter/7b", "-c", CONTEXT, "--api-key", KEY, "--chat-template-file", tmp_path / "scripted.jinja"
    box.connect(serve("-m", echo_models["llama"], *flags).port)
    assert "Greeting written." in agent.run("Write a greeting", resume=False)
    assert (box.project / "hello.txt").read_text() == "Hello, otter\n"
    assert {path: path.read_text() for path in own} == own
