"""`slotwise launch`: asks a server about its model, and runs a coding agent on it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2

from api.cli.agents import AGENTS, Served
from api.cli.arguments import HELP_FLAGS, load_settings, read_arguments, server_url
from runtime.errors import StartupError

_HELP = f"""\
usage: slotwise launch [--url URL] [--model NAME] [--api-key KEY] {"|".join(AGENTS)} [its arguments]

Starts the agent on a running server's model. The agent's own settings files are not changed.

--url URL      the server (default: the address that `slotwise serve` takes with the same flags and variables)
--model NAME   one of its models, if it has several
--api-key KEY  your key, which LLAMA_API_KEY can hold instead"""
# Asking about a model that has never been loaded loads it.
_TIMEOUT = httpx2.Timeout(600, connect=5)
# The agents insist on a key, and a server without keys takes any.
_NO_KEY = "none"


def run_launch(arguments: Sequence[str]) -> int:
    at = _agents_place(arguments)
    if HELP_FLAGS & set(arguments[:at]):
        print(_HELP)
        return 0
    if at == len(arguments):
        raise StartupError(f"launch needs an agent: {', '.join(AGENTS)}")
    name, agents_arguments = arguments[at], arguments[at + 1 :]
    given = read_arguments("launch", arguments[:at], options=["--url", "-m --model"])
    if not (program := shutil.which(name)):
        raise StartupError(f"{name} is not on the PATH; install it with `{AGENTS[name].install}`")
    http = load_settings(given.flags).settings.http
    url = server_url(given.own.get("--url"), http).removesuffix("/v1")
    _bypass_proxies_on_loopback()
    served = _ask(url, http.api_key[0] if http.api_key else "", given.own.get("--model"))
    with tempfile.TemporaryDirectory(prefix="slotwise-") as folder:
        setup = AGENTS[name].setup(served, Path(folder))
        for path, content in setup.files.items():
            path.write_text(json.dumps(content), encoding="utf-8")
        return _run([program, *setup.arguments, *agents_arguments], os.environ | setup.variables)


def _agents_place(arguments: Sequence[str]) -> int:
    """Past the end if no agent is named. A model may have an agent's name too."""
    for at, argument in enumerate(arguments):
        if argument in AGENTS and (at == 0 or arguments[at - 1] not in ("-m", "--model")):
            return at
    return len(arguments)


def _bypass_proxies_on_loopback() -> None:
    """Or HTTP_PROXY would get the prompts and the key that are meant for this machine. The agent inherits this."""
    others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if others != "*":
        hosts = ",".join(filter(None, [others, "localhost", "127.0.0.1", "::1"]))
        os.environ.update(no_proxy=hosts, NO_PROXY=hosts)


def _ask(url: str, key: str, model: str | None) -> Served:
    try:
        with httpx2.Client(
            base_url=url, headers={"Authorization": f"Bearer {key or _NO_KEY}"}, timeout=_TIMEOUT
        ) as http:
            model = model or _only_model(_get(http, "/v1/models", key)["data"], url)
            props = _get(http, "/props", key, model=model)
        context = props["default_generation_settings"]["n_ctx"]
        return Served(url, key or _NO_KEY, model, context, sees=props["modalities"]["vision"])
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise StartupError(f"cannot reach {url} ({error}); start `slotwise serve`, or give its --url") from None
    except (ValueError, KeyError, TypeError):
        raise StartupError(f"{url} does not answer as slotwise does; check --url") from None


def _get(http: httpx2.Client, route: str, key: str, **query: str) -> Any:
    response = http.get(route, params=query)
    if response.status_code == httpx2.codes.UNAUTHORIZED:
        problem = "does not accept this key" if key else "needs a key"
        raise StartupError(f"the server {problem}; put yours in LLAMA_API_KEY, or give --api-key")
    if response.is_error:
        advice = "; try again soon" if response.status_code == httpx2.codes.SERVICE_UNAVAILABLE else ""
        raise StartupError(f"the server answered: {response.json()['error']['message']}{advice}")
    return response.json()


def _only_model(models: list[dict[str, Any]], url: str) -> str:
    names: list[str] = [model["id"] for model in models]
    if not names:
        raise StartupError(f"{url} offers no model that you may use; check the key in LLAMA_API_KEY")
    if len(names) > 1:
        raise StartupError(f"choose a model with --model, before the agent's name: {', '.join(names)}")
    return names[0]


def _run(command: Sequence[str], variables: dict[str, str]) -> int:
    """Wait for the agent, so that its files can be removed, and return its status as a shell would."""
    with subprocess.Popen(command, env=variables) as agent:
        # The terminal sends these to the agent itself, which may well go on.
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: agent.send_signal(received))
    return agent.returncode if agent.returncode >= 0 else 128 - agent.returncode
