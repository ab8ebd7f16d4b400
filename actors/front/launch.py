"""Starting a model's child processes. This module imports little, so that the first can start before the front has."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ENGINE, FORK_SERVER = "actors.engine", "actors.workers"

_PACKAGES = str(Path(__file__).parents[2])
# Huge pages for the repacked weights and the KV pool make a step on the CPU some 4% faster. Only glibc reads this.
_UNLESS_SET = {ENGINE: {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}, FORK_SERVER: {}}
# A process that forks must have no threads and no GPU. Backtraces are slow, and would end up in clients' errors.
_FORKING = {"OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GGML_NO_BACKTRACE": "1", "RUST_BACKTRACE": "0"}
_ALWAYS = {ENGINE: {}, FORK_SERVER: _FORKING}


class Child(NamedTuple):
    """The process waits for its first command, and exits once `pipe` is closed."""

    process: subprocess.Popen[bytes]
    pipe: socket.socket


_ahead: dict[str, Child] = {}


def launch_ahead() -> None:
    """Let the next model's processes do their imports now. A failure is left for `launch` to meet."""
    with contextlib.suppress(OSError):
        for module in (ENGINE, FORK_SERVER):
            _ahead[module] = launch(module)


def launch(module: str) -> Child:
    if module in _ahead:
        return _ahead.pop(module)
    search_path = os.pathsep.join(filter(None, [_PACKAGES, os.environ.get("PYTHONPATH")]))
    env = {**_UNLESS_SET[module], **os.environ, **_ALWAYS[module], "PYTHONPATH": search_path}
    ours, theirs = socket.socketpair()
    with theirs:
        # With -P, an api/ or runtime/ in the user's working directory cannot shadow ours. A session of its own keeps
        # a terminal's Ctrl-C from it, and whatever a library prints goes to the log.
        command = [sys.executable, "-P", "-m", module]
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=env, start_new_session=True)
    return Child(process, ours)
