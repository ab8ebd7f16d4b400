"""A model's fork server: loads its vocabulary and template once, and forks a worker for whoever asks.

It has one thread and no GPU, so a fork is safe and takes a few milliseconds.
"""

import contextlib
import gc
import os
import resource
import selectors
import signal
import socket
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import psutil

from actors.pipe import ChildEnd
from actors.protocol import WorkersReady
from actors.workers.worker import Killed, TaskAnswer
from runtime.children.wire import pickled, unpickle_all
from runtime.errors import RequestError
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.defaults import suggested_sampling
from runtime.preparation.toolkit import Toolkit
from runtime.request.tasks import Task
from runtime.settings.schema import Limits

# On top of --template-timeout, for probing the template and indexing the vocabulary.
_START_SECONDS = 10.0
# Python seldom gives memory back, so a worker that has grown by this share of its budget is replaced.
_BLOATED = 0.25
_LOW_PRIORITY = 10


def main() -> None:
    front = ChildEnd.from_stdin()
    load = front.load
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with front.loading():
        vocabulary = Vocabulary.load(Path(load.path), load.settings.engine.override_kv)
        _limit_memory(load.limits.max_work_memory + Limits().max_work_memory)
        with _cpu_time(load.limits.template_timeout + _START_SECONDS):
            toolkit = Toolkit(vocabulary, load.settings, load.limits)
    front.send(WorkersReady(vocabulary.pieces, toolkit.chat.info, suggested_sampling(vocabulary.metadata)))
    # A collection writes to every object that it looks at, and each worker would copy those pages.
    gc.freeze()
    _fork_workers(front, toolkit)


def _fork_workers(front: ChildEnd, toolkit: Toolkit) -> None:
    """Until the front goes away. Each lease is registered with its worker's process id."""
    selector = selectors.PollSelector()
    selector.register(front.socket, selectors.EVENT_READ)
    selector.register(front.forks, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is front.socket:
                for lease in selector.get_map().values():
                    if lease.data:
                        os.kill(lease.data, signal.SIGKILL)
                return
            if key.data:
                selector.unregister(key.fd)
                _end_worker(key.data, key.fd)
                continue
            low_priority, (tasks, lease_fd), _, _ = socket.recv_fds(front.forks, 1, 2)
            if not (pid := os.fork()):
                for descriptor in (lease_fd, *(other.fd for other in selector.get_map().values())):
                    os.close(descriptor)
                os.nice(_LOW_PRIORITY * low_priority[0])
                _work(socket.socket(fileno=tasks), toolkit, front.load.limits)
            os.close(tasks)
            selector.register(lease_fd, selectors.EVENT_READ, pid)


def _end_worker(pid: int, lease_fd: int) -> None:
    os.kill(pid, signal.SIGKILL)
    _, status = os.waitpid(pid, 0)
    with socket.socket(fileno=lease_fd) as lease, contextlib.suppress(OSError):
        lease.sendall(pickled(TaskAnswer(Killed(os.WTERMSIG(status)), reusable=False)))


def _work(tasks: socket.socket, toolkit: Toolkit, limits: Limits) -> NoReturn:
    try:
        # What a library says as it dies is no line of the log, and may quote the request.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        _limit_memory(limits.max_work_memory)
        bloated = _peak_memory() + (limits.max_work_memory << 20) * _BLOATED
        for task in unpickle_all(tasks.makefile("rb")):
            began = time.process_time()
            with _cpu_time(getattr(limits, task.timeout)):
                value = _attempt(toolkit, task)
            tasks.sendall(pickled(TaskAnswer(value, time.process_time() - began, _peak_memory() < bloated)))
    except MemoryError:
        os.abort()
    finally:
        os._exit(0)


def _attempt(toolkit: Toolkit, task: Task[Any]) -> Any:
    try:
        return toolkit.run(task)
    except (RequestError, MemoryError, RecursionError) as error:
        return error.with_traceback(None)
    except BaseException:  # a panic in Rust is no Exception
        return RuntimeError(traceback.format_exc())


@contextlib.contextmanager
def _cpu_time(seconds: float) -> Iterator[None]:
    """Past it the kernel ends the process with SIGPROF, even inside a library. A busy machine does not use it up."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)


def _limit_memory(more_mib: int) -> None:
    """Only Linux enforces this."""
    if used := getattr(psutil.Process().memory_info(), "data", 0):
        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = used + (more_mib << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (wanted if most < 0 else min(wanted, most), most))


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)


if __name__ == "__main__":
    main()
    os._exit(0)
