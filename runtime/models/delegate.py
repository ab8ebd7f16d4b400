"""Downloads and conversions run in a child process, which takes their memory and their crashes with it."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec
import structlog

import runtime
from runtime.errors import StartupError
from runtime.models.orders import Order, Outcome

_log = structlog.get_logger()


def child_command(module: str) -> tuple[list[str], dict[str, str]]:
    search_path = [str(Path(runtime.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return [sys.executable, "-P", "-m", module], os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}


def delegate(order: Order) -> Path:
    command, env = child_command("runtime.models.worker")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
    ) as child:
        assert child.stdin is not None
        assert child.stdout is not None
        child.stdin.write(msgspec.json.encode(order) + b"\n")
        child.stdin.flush()
        answer = child.stdout.read()
    if not answer:
        raise StartupError(f"the process that prepares the model ended with status {child.returncode}")
    outcome = msgspec.json.decode(answer, type=Outcome)
    for warning in outcome.warnings:
        _log.warning(warning)
    if outcome.path is None:
        raise StartupError(outcome.error)
    return Path(outcome.path)
