"""Starting an engine process. This module imports little, so that the first can start before the front has."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_PACKAGES = str(Path(__file__).parents[2])


class Child(NamedTuple):
    """The process waits for its first command, and exits once `pipe` is closed."""

    process: subprocess.Popen[bytes]
    pipe: socket.socket


_ahead: list[Child] = []


def launch_ahead() -> None:
    """Let the next engine do its imports now. A failure is left for `launch` to meet."""
    with contextlib.suppress(OSError):
        _ahead.append(launch())


def launch() -> Child:
    if _ahead:
        return _ahead.pop()
    # With -P, an api/ or runtime/ in the user's working directory cannot shadow ours.
    command = [sys.executable, "-P", "-m", "actors.engine"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [_PACKAGES, os.environ.get("PYTHONPATH")]))}
    # Huge pages for the repacked weights and the KV pool make a step on the CPU some 4% faster. Only glibc reads this.
    env.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    ours, theirs = socket.socketpair()
    with theirs:
        # Its own session keeps a terminal's Ctrl-C from it.
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=theirs.fileno(), env=env, start_new_session=True
        )
    return Child(process, ours)
