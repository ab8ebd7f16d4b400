"""Starting a child process. This module imports little, so that the first can start before the front has."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from runtime.errors import StartupError

ENGINE = "actors.engine"
FORK_SERVER = "actors.workers"
ENCODER = "actors.encoder"
PLANNER = "actors.planner"
DOWNLOADER = "runtime.models.fetcher"  # downloads a model for an admin
PREPARER = "runtime.models.worker"  # downloads or converts the files that a load needs
SIZER = "runtime.models.sizer"  # measures a model, to see which others must make way for it

_PACKAGES = str(Path(__file__).parents[2])
# On an abort ggml would attach a debugger, and numpy would start a thread that spins for each core.
_PLAIN = {"GGML_NO_BACKTRACE": "1", "OPENBLAS_NUM_THREADS": "1"}
# Huge pages for the repacked weights and the KV pool make a step on the CPU some 4% faster. Only glibc reads this.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# A decode's threads wait for each other at every operation. By default they spin through a whole time slice, so a
# thread that has lost its core cannot have theirs, and one step takes a second.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "3000"}
_UNLESS_SET = {ENGINE: {**_HUGE_PAGES, **_SHORT_SPINS, **_PLAIN}, PLANNER: _PLAIN, SIZER: _PLAIN}
# A process that forks must have no threads and no GPU. Backtraces are slow, and would end up in clients' errors.
_NO_GPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "-1",
    "GGML_DISABLE_VULKAN": "1",
    "GGML_BACKEND_PATH": "",
    "GGML_METAL_DEVICES": "0",
}
_FORKING = {**_NO_GPU, **_PLAIN, "RUST_BACKTRACE": "0"}
# The encoder's threads may have to share cores, so one that waits for the others must sleep, and not spin.
_ALWAYS = {FORK_SERVER: _FORKING, ENCODER: {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "0"}}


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
    """Start `module` as a process, with its end of the pipe as its standard input."""
    if module in _ahead:
        return _ahead.pop(module)
    command, env = _command(module)
    ours, theirs = socket.socketpair()
    with theirs:
        # A session of its own keeps a terminal's Ctrl-C from it, and whatever a library prints goes to the log.
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=env, start_new_session=True)
    return Child(process, ours)


def run_planner(settings: object) -> int:
    """Run the planner in the foreground, where it prints its answer, and return its exit status."""
    command, env = _command(PLANNER)
    status = subprocess.run(command, input=pickle.dumps(settings), env=env).returncode
    if status < 0:
        raise StartupError(f"libllama died: {signal.strsignal(-status)}")
    return status


def _command(module: str) -> tuple[list[str], dict[str, str]]:
    search_path = os.pathsep.join(filter(None, [_PACKAGES, os.environ.get("PYTHONPATH")]))
    env = {**_UNLESS_SET.get(module, {}), **os.environ, **_ALWAYS.get(module, {}), "PYTHONPATH": search_path}
    # With -P, an api/ or runtime/ in the user's working directory cannot shadow ours.
    return [sys.executable, "-P", "-m", "runtime.children", module], env
