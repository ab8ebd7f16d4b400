"""Each coding agent: its pinned version, its documented settings, and how a model makes it write and read a file."""

from abc import ABC, abstractmethod

from tests.clients.packages import from_npm, from_pypi
from tests.clients.scripting import call
from tests.support.server import ROOT

SETTINGS = ROOT / "configs/clients"
# The echo model's tokens are bytes, so a prompt has over four times its usual number, and would be compacted.
DOCUMENTED_CONTEXT, CONTEXT = 65536, 131072


class Agent(ABC):
    settings: tuple[tuple[str, str], ...]
    """Each file in configs/clients, and its place in the home folder."""

    def __init__(self, box):
        self.box = box
        for name, place in self.settings:
            (box.home / place).parent.mkdir(parents=True, exist_ok=True)
            (box.home / place).write_text((SETTINGS / name).read_text().replace(str(DOCUMENTED_CONTEXT), str(CONTEXT)))

    @abstractmethod
    def run(self, task, *, resume):
        """Give the agent a task, and return what it printed."""

    @abstractmethod
    def replies(self, name, text, farewell):
        """What the model says to have the file written, and to end with `farewell`."""


class ClaudeCode(Agent):
    settings = (("claude-code.json", ".claude/settings.json"),)

    @property
    def program(self):
        return from_npm("@anthropic-ai/claude-code", "2.1.358", "claude")

    def run(self, task, *flags, resume):
        allowed = "--allowedTools=Write,Edit,NotebookEdit,Bash"
        return self.box.run(self.program, "-p", task, allowed, *flags, *["--continue"] * resume)

    def replies(self, name, text, farewell):
        path = self.box.project / name
        return [call("Write", file_path=path, content=text), call("Bash", command=f"cat {name}"), farewell]


class Codex(Agent):
    settings = (("codex.toml", ".codex/config.toml"), ("codex-models.json", ".codex/codex-models.json"))

    def run(self, task, *, resume):
        program = from_npm("@openai/codex", "0.177.3", "codex")
        quiet = "-c", "check_for_update_on_startup=false", "-c", "analytics.enabled=false"
        flags = "--skip-git-repo-check", "--sandbox", "workspace-write", *["resume", "--last"] * resume
        return self.box.run(program, *quiet, "exec", *flags, task)

    def replies(self, name, text, farewell):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {name}\n{lines}*** End Patch"
        return [call("apply_patch", input=patch), call("exec_command", cmd=f"cat {name}"), farewell]


class OpenCode(Agent):
    settings = (("opencode.json", ".config/opencode/opencode.json"),)

    def run(self, task, *, resume):
        downloads = "AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE"
        variables = {f"OPENCODE_DISABLE_{name}": 1 for name in downloads}
        program = from_npm("opencode-ai", "1.19.5", "opencode")
        return self.box.run(program, "run", *["--continue"] * resume, task, **variables)

    def replies(self, name, text, farewell):
        path = self.box.project / name
        return [call("write", filePath=path, content=text), call("read", filePath=path), farewell]


class Aider(Agent):
    settings = (("aider.yml", ".aider.conf.yml"), ("aider-models.json", ".aider.model.metadata.json"))

    def run(self, task, *, resume):
        flags = ["--no-git", "--yes-always", "--no-analytics", "--no-check-update", "--no-pretty"]
        flags += ["--restore-chat-history"] * resume
        program = from_pypi("aider-chat", "0.86.2", "aider")
        return self.box.run(program, *flags, "--message", task, LITELLM_LOCAL_MODEL_COST_MAP=True)

    def replies(self, name, text, farewell):
        return [f"{farewell}\n\n{name}\n```\n{text}```"]
