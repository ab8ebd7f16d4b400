"""A worker process, seen from whoever gives it tasks. Nothing here waits unless it is told to."""

import contextlib
import pickle
import select
import signal
import socket
from typing import Any, NamedTuple

import structlog

from runtime.children.wire import LENGTH
from runtime.errors import Fault, RequestError
from runtime.request.tasks import Task
from runtime.settings.schema import Limits

# A library that runs out of memory or of stack ends its process with one of these.
_EXHAUSTED = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)


class TaskAnswer(NamedTuple):
    """A task's result or exception, and its CPU time. A worker that has grown much is not `reusable`."""

    value: Any
    seconds: float = 0.0
    reusable: bool = True


class Killed(Exception):
    """The worker ended, by the signal that is its argument, or for no known cause with 0."""


class Worker:
    """The fork server kills the process as soon as its lease is closed, by `close` or by the death of this one."""

    def __init__(self, forks: socket.socket, *, low_priority: bool = False) -> None:
        self._socket, theirs = socket.socketpair()
        self._lease, their_lease = socket.socketpair()
        with theirs, their_lease:
            socket.send_fds(forks, [bytes([low_priority])], [theirs.fileno(), their_lease.fileno()])
        self._socket.setblocking(False)
        self._lease.setblocking(False)
        self._unsent, self._received = memoryview(b""), bytearray()
        self._busy, self._reusable = False, True

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def sending(self) -> bool:
        """Whether `poll` next needs the socket to be writable, and not readable."""
        return bool(self._unsent)

    def idle(self) -> bool:
        """Whether it is alive, and can take a task."""
        return self._reusable and not self._busy and not self.wait(0)

    def kill(self) -> None:
        """`poll` then gives the answer that it was killed."""
        with contextlib.suppress(OSError):
            self._lease.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()
        self._lease.close()

    def post(self, task: bytes) -> None:
        self._unsent, self._busy = memoryview(task), True
        with contextlib.suppress(OSError):  # `poll` meets it again
            self._send()

    def wait(self, seconds: float) -> bool:
        """Whether `poll` has something to do."""
        poller = select.poll()
        poller.register(self, select.POLLOUT if self._unsent else select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def poll(self) -> TaskAnswer | None:
        """Send and receive as much as can be at once. None until the answer is whole."""
        try:
            self._send()
            while data := self._socket.recv(1 << 16):
                self._received += data
                if answer := self._whole_answer():
                    return answer
        except BlockingIOError:
            return None
        except ConnectionError:
            pass
        self._reusable = False
        if self._socket is self._lease:
            return TaskAnswer(Killed(0), reusable=False)
        # The process has ended. Once the lease is given up, the fork server says how.
        self._socket.close()
        self._socket, self._unsent, self._received = self._lease, memoryview(b""), bytearray()
        self.kill()
        return None

    def _send(self) -> None:
        while self._unsent:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]

    def _whole_answer(self) -> TaskAnswer | None:
        received = self._received
        if len(received) < LENGTH.size or len(received) < LENGTH.size + LENGTH.unpack_from(received)[0]:
            return None
        answer: TaskAnswer = pickle.loads(memoryview(received)[LENGTH.size :])
        self._received, self._busy, self._reusable = bytearray(), False, answer.reusable
        return answer


def result_of(answer: TaskAnswer, task: type[Task[Any]], limits: Limits) -> Any:
    """Raises RequestError for a task that failed, with the flag to raise if it was past its budget."""
    memory = f"{task.subject} needs over {limits.max_work_memory} MiB of memory (--max-work-memory)"
    match answer.value:
        case RequestError() as error:
            raise error
        case Killed(args=[signal.SIGPROF]):
            seconds, flag = getattr(limits, task.timeout), task.timeout.replace("_", "-")
            raise RequestError(f"{task.subject} takes over {seconds:g} s of CPU time (--{flag})")
        case MemoryError():
            raise RequestError(memory)
        case Killed(args=[number]) if number in _EXHAUSTED:
            raise RequestError(f"{memory}, or is nested too deeply, or crashes its library")
        case RecursionError():
            raise RequestError(f"{task.subject} failed: the request is nested too deeply")
        case Killed():
            raise RequestError(f"the process for {task.subject} was ended from outside", fault=Fault.UNAVAILABLE)
        case Exception() as error:
            structlog.get_logger().error("a worker failed", exception=str(error))
            raise RequestError("the request failed; the server's log has the cause", fault=Fault.INTERNAL)
    return answer.value
