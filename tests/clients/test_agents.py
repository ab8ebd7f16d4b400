"""The real coding agents against the real engine. With `-s`, each test prints the tokens of its turns."""

import json
from itertools import pairwise
from typing import NamedTuple

import pytest

from tests.clients.agents import CONTEXT, Aider, ClaudeCode, Codex, OpenCode
from tests.clients.scripting import call, scripted_template
from tests.support.echo import DISTANCE

pytestmark = pytest.mark.slow
every_memory = pytest.mark.parametrize("arch", ["llama", "lfm2"], ids=["plain", "hybrid"])
FIRST, SECOND = "Write a greeting", "Write a farewell"
NO_TITLE = {"CLAUDE_CODE_DISABLE_TERMINAL_TITLE": 1}


class Turn(NamedTuple):
    """A request after the first. `new` is how much the conversation grew since the end of the reply before."""

    new: int
    evaluated: int
    reused: int
    reply_before: int


@pytest.fixture
def start(serve, box, echo_models, tmp_path):
    def start(arch, plot, template="Qwen3-Coder"):
        (tmp_path / "scripted.jinja").write_text(scripted_template(template, plot))
        flags = "--alias", "local", "-c", CONTEXT, "--cache-disk", 0
        server = serve("-m", echo_models[arch], "--chat-template-file", tmp_path / "scripted.jinja", *flags)
        box.connect(server.port)
        return server

    return start


def turns(server):
    requests = sorted(server.get("/requests")["recent"], key=lambda request: request["job"])
    # Codex's prewarms generate nothing.
    requests = [request for request in requests if request["generated_tokens"]]
    # A request for a title has a short prompt of its own.
    longest = max(request["prompt_tokens"] for request in requests)
    requests = [request for request in requests if request["prompt_tokens"] > longest / 2]
    found = []
    for before, request in pairwise(requests):
        # A reply's last token is sampled and never evaluated.
        reply = before["generated_tokens"] - 1
        new = request["prompt_tokens"] - before["prompt_tokens"] - reply
        found.append(Turn(new, request["evaluated_tokens"], request["cached_tokens"], reply))
    print(f"\nfirst prompt: {requests[0]['prompt_tokens']}", *found, sep="\n")
    return found


def assert_only_new_tokens_were_evaluated(found):
    """Within 5%. Each turn also holds a script, which must not widen that margin."""
    new = sum(turn.new for turn in found)
    assert sum(turn.evaluated for turn in found) - new <= 0.05 * (new - DISTANCE * len(found))


def write_and_resume(agent, start, arch, template="Qwen3-Coder"):
    first = agent.replies("hello.txt", "Grüß dich, otter\n", "Greeting written.")
    second = agent.replies("bye.txt", 'Bye, "otter"\n  <3\n', "Farewell written.")
    server = start(arch, {FIRST: first, SECOND: second}, template)
    assert "Greeting written." in agent.run(FIRST, resume=False)
    assert (agent.box.project / "hello.txt").read_text() == "Grüß dich, otter\n"
    assert "Farewell written." in agent.run(SECOND, resume=True)
    assert (agent.box.project / "bye.txt").read_text() == 'Bye, "otter"\n  <3\n'
    found = turns(server)
    assert len(found) == len(first) + len(second) - 1
    return found


@every_memory
@pytest.mark.parametrize("kind", [ClaudeCode, Codex, OpenCode])
def test_an_agent_writes_a_file_and_resumes_from_the_cache(box, start, kind, arch):
    assert_only_new_tokens_were_evaluated(write_and_resume(kind(box), start, arch))


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, OpenCode])
def test_reasoning_comes_back_whole_within_a_task(box, start, kind):
    first, second, resumed, *rest = write_and_resume(kind(box), start, "lfm2", "Qwen3.5-4B")
    assert_only_new_tokens_were_evaluated([first, second, *rest])
    # At a new task the template drops the earlier reasoning. The task before is evaluated again, from a checkpoint.
    assert resumed.reused > 0.9 * first.reused


@every_memory
def test_aider_writes_a_file_and_resumes_behind_its_system_prompt(box, start, arch):
    # aider puts the history between its examples and the files, and takes its reminder off the earlier task.
    [resumed] = write_and_resume(Aider(box), start, arch)
    assert resumed.reused > 1000


@every_memory
def test_a_call_that_claude_code_rewrites_costs_no_more_than_its_reply(box, start, arch):
    path = box.project / "hello.txt"
    replies = [
        call("Write", file_path=path, content="Hello\n"),
        call("Edit", file_path=path, old_string="Hello", new_string="Hi"),
        call("Bash", command=f"cd {box.project} && cat hello.txt"),
        "Greeting written.",
    ]
    server = start(arch, {FIRST: replies})
    assert "Greeting written." in ClaudeCode(box).run(FIRST, "--tools=Write,Edit,Bash", resume=False)
    assert path.read_text() == "Hi\n"
    found = turns(server)
    assert len(found) == 3
    assert all(turn.evaluated <= turn.new + turn.reply_before + 1 for turn in found)


@every_memory
def test_a_tool_that_claude_code_loads_costs_only_its_own_tokens(box, start, arch):
    notebook = box.project / "hello.ipynb"
    notebook.write_text(json.dumps({"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}))
    cell = {"notebook_path": notebook, "new_source": "Hello", "cell_type": "markdown", "edit_mode": "insert"}
    replies = [
        call("Read", file_path=notebook),
        call("ToolSearch", query="select:NotebookEdit", max_results=1),
        call("NotebookEdit", **cell),
        "Greeting written.",
    ]
    server = start(arch, {FIRST: replies})
    assert "Greeting written." in ClaudeCode(box).run(FIRST, resume=False)
    assert [cell["source"] for cell in json.loads(notebook.read_text())["cells"]] == ["Hello"]
    assert_only_new_tokens_were_evaluated(turns(server))


@every_memory
def test_codex_prewarms_its_instructions_and_tools_over_a_websocket(box, start, arch):
    server = start(arch, {FIRST: ["Greeting written."]}, "Qwen3-Coder" if arch == "llama" else "Qwen3.5-4B")
    assert "Greeting written." in Codex(box).run(FIRST, resume=False)
    prewarm, turn = sorted(server.get("/requests")["recent"], key=lambda request: request["job"])
    print(f"\nprewarmed: {prewarm['prompt_tokens']}, reused: {turn['cached_tokens']} of {turn['prompt_tokens']}")
    assert prewarm["generated_tokens"] == 0
    assert turn["cached_tokens"] > prewarm["prompt_tokens"] - 64


def test_codex_has_the_server_compact_its_history_and_goes_on_from_the_summary(box, start):
    agent, summary = Codex(box), "The greeting is in hello.txt."
    first = agent.replies("hello.txt", "Hello\n", "Greeting written.")
    start("llama", {FIRST: first, "nothing but the summary": [summary], summary: ["I remember the greeting."]})
    assert "Greeting written." in agent.run(FIRST, resume=False)
    config = box.home / ".codex/config.toml"
    config.write_text(f"model_auto_compact_token_limit = 20000\n{config.read_text()}")
    assert "I remember the greeting." in agent.run("Go on", resume=True)
    [record] = box.home.glob(".codex/sessions/**/*.jsonl")
    assert '"encrypted_content":"slotwise-1.' in record.read_text()
    assert summary not in record.read_text()


def test_codex_gets_a_call_to_a_tool_that_it_did_not_offer_under_that_name(box, start):
    agent = Codex(box)
    # With no catalog, Codex's prompt tells the model to use apply_patch, which is not among its tools.
    config = box.home / ".codex/config.toml"
    config.write_text(config.read_text().replace("model_catalog_json", "# model_catalog_json"))
    patch, *_ = agent.replies("hello.txt", "Hello\n", "")
    start("llama", {FIRST: [patch, "There is no such tool."]})
    assert "There is no such tool." in agent.run(FIRST, resume=False)
    [record] = box.home.glob(".codex/sessions/**/*.jsonl")
    items = [json.loads(line)["payload"] for line in record.read_text().splitlines()]
    assert [item["name"] for item in items if item.get("type", "").endswith("_call")] == ["apply_patch"]
    assert list(box.project.glob("*.txt")) == []


@pytest.mark.parametrize("documented", [True, False], ids=["documented", "no permission mode"])
def test_claude_code_at_a_terminal_has_no_dialog_on_auto_mode(box, start, documented):
    agent = ClaudeCode(box)
    if not documented:
        settings = box.home / ".claude/settings.json"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"permissions": {}}))
    # What its first start asks of every user: a colour scheme, and whether to trust the folder.
    answered = {"hasCompletedOnboarding": True, "projects": {str(box.project): {"hasTrustDialogAccepted": True}}}
    (box.home / ".claude.json").write_text(json.dumps(answered))
    start("llama", {FIRST: [call("Bash", command="python3 -c 1")]})
    asks_leave, dialog = "Doyouwanttoproceed", "Automodecantcheck"
    shown = box.watch(agent.program, "--tools=Bash", FIRST, until=[asks_leave, dialog], **NO_TITLE)
    assert (asks_leave in shown, dialog in shown) == (documented, not documented)
