"""The life of a process that downloads or converts a model: one order comes in on its pipe, and reports go out.

It stops when its pipe is closed, which also happens when its parent dies, and on SIGTERM. The work is then
interrupted as by Ctrl-C, so that it removes the partial files that are of no use to the next attempt.
"""

import logging
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec
import structlog

from runtime.children.wire import packed, unpickle_all

Report = Callable[[msgspec.Struct], None]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CLEAN_UP_SECONDS = 3.0


def run_child(work: Callable[[Any, Report], None]) -> None:
    """Call `work` with the order, and with the function by which it answers."""
    # A copy, so that the pipe stays open until the process is gone.
    pipe = socket.socket(fileno=os.dup(0))
    with pipe.makefile("rb") as orders:
        order = next(unpickle_all(orders), None)
    # The parent owns the log and its format.
    logging.disable(logging.WARNING)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))

    def report(message: msgspec.Struct) -> None:
        pipe.sendall(packed(message))

    signalled, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    try:
        for number in _STOP_SIGNALS:
            signal.signal(number, _interrupt)
        threading.Thread(target=_stop_when_told, args=[signalled], daemon=True).start()
        if order:
            work(order, report)
        _ignore_stop_signals()
    except (KeyboardInterrupt, ConnectionError):
        # An ordinary exit would wait for the threads that are still transferring or quantising.
        os._exit(1)
    pipe.close()


def _interrupt(*_: object) -> None:
    # A second signal must not interrupt the clean-up.
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _stop_when_told(signalled: int) -> None:
    """End the process even if its work waits in a library, as in a stalled Xet download, where no handler runs."""
    # Not sys.stdin: a daemon thread that holds its lock aborts the interpreter's shutdown.
    ready, _, _ = select.select([0, signalled], [], [])
    if signalled not in ready:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(_CLEAN_UP_SECONDS)
    os._exit(1)
