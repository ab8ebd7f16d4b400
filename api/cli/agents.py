"""How each coding agent is pointed at a server for one run, with the user's own settings files left as they are.

A key goes into a variable or a private file, and never onto a command line, which other users can read.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# A long prompt can take many minutes before its first token, which is longer than the agents wait by default.
_PATIENCE_MS = 3_600_000
_LONGEST_REPLY = 16_384
# They replace Codex's own system prompt, which it has only for the models that it knows.
_CODEX_INSTRUCTIONS = (
    "You are a coding agent at work in the user's project. Read the code before you change it. "
    "Run commands with exec_command, and edit files with apply_patch. Check your work, then say briefly what you did."
)


@dataclass(frozen=True)
class Served:
    """A model on a server. `url` has no /v1."""

    url: str
    key: str
    model: str
    context: int
    sees: bool


@dataclass(frozen=True)
class Setup:
    """The `arguments` go before the user's. Each of `files` is written as JSON, and lasts for the run."""

    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[Path, object] = field(default_factory=dict)


def _claude(served: Served, folder: Path) -> Setup:
    tiers = ("DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL", "SMALL_FAST_MODEL", "MODEL")
    variables = {
        "ANTHROPIC_BASE_URL": served.url,
        "ANTHROPIC_AUTH_TOKEN": served.key,
        # Or the user's key for Anthropic would be sent to this server.
        "ANTHROPIC_API_KEY": "",
        **{f"ANTHROPIC_{tier}": served.model for tier in tiers},
        **{f"CLAUDE_CODE_USE_{cloud}": "0" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(served.context),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(_PATIENCE_MS),
        "API_TIMEOUT_MS": str(_PATIENCE_MS),
    }
    # The user's settings file beats the environment, and --settings beats that file.
    # Without a permission mode it starts in auto mode, which needs a check that only Anthropic's servers do.
    settings = {"env": variables, "apiKeyHelper": "", "permissions": {"defaultMode": "default"}}
    path = folder / "settings.json"
    return Setup(["--settings", str(path)], variables, {path: settings})


def _codex(served: Served, folder: Path) -> Setup:
    model = {
        "slug": served.model,
        "display_name": served.model,
        "context_window": served.context,
        "apply_patch_tool_type": "freeform",
        "input_modalities": ["text", "image"] if served.sees else ["text"],
        "base_instructions": _CODEX_INSTRUCTIONS,
        "shell_type": "unified_exec",
        "truncation_policy": {"mode": "tokens", "limit": 10000},
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "supported_in_api": True,
        "visibility": "list",
        "priority": 1,
    }
    path = folder / "models.json"
    provider = {
        "name": "slotwise",
        "base_url": f"{served.url}/v1",
        "wire_api": "responses",
        "supports_websockets": True,
        "capabilities.remote_compaction": "v2",
        "env_key": "SLOTWISE_KEY",
    }
    settings = {
        "model": served.model,
        "model_provider": "slotwise",
        "model_catalog_json": str(path),
        "web_search": "disabled",
        **{f"model_providers.slotwise.{name}": value for name, value in provider.items()},
    }
    arguments = []
    for name, value in settings.items():
        # TOML spells these values as JSON does.
        arguments += ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    return Setup(arguments, {"SLOTWISE_KEY": served.key}, {path: {"models": [model]}})


def _opencode(served: Served, folder: Path) -> Setup:
    model = {
        "limit": {"context": served.context, "output": min(_LONGEST_REPLY, served.context // 4)},
        "attachment": served.sees,
        "modalities": {"input": ["text", "image"] if served.sees else ["text"], "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "slotwise",
        "options": {"baseURL": f"{served.url}/v1", "apiKey": served.key, "timeout": _PATIENCE_MS},
        "models": {served.model: model},
    }
    name = f"slotwise/{served.model}"
    config = {"model": name, "small_model": name, "provider": {"slotwise": provider}}
    return Setup(variables={"OPENCODE_CONFIG_CONTENT": json.dumps(config)})


def _aider(served: Served, folder: Path) -> Setup:
    name, path = f"openai/{served.model}", folder / "models.json"
    model = {
        "litellm_provider": "openai",
        "mode": "chat",
        "max_input_tokens": served.context,
        "supports_vision": served.sees,
    }
    arguments = [
        *(f"--{role}={name}" for role in ("model", "weak-model", "editor-model")),
        f"--openai-api-base={served.url}/v1",
        f"--model-metadata-file={path}",
        f"--timeout={_PATIENCE_MS // 1000}",
        "--no-show-model-warnings",
    ]
    return Setup(arguments, {"AIDER_OPENAI_API_KEY": served.key}, {path: {name: model}})


class Agent(NamedTuple):
    """`setup` is given a private folder for its files."""

    install: str
    setup: Callable[[Served, Path], Setup]


# By the name of each one's program.
AGENTS = {
    "claude": Agent("npm install -g @anthropic-ai/claude-code", _claude),
    "codex": Agent("npm install -g @openai/codex", _codex),
    "opencode": Agent("npm install -g opencode-ai", _opencode),
    "aider": Agent("pipx install aider-chat", _aider),
}
