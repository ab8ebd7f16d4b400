"""Makes a real engine fail at a chosen moment, through sabotage/sitecustomize.py."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.server import wait_for

POISON = "\x07"
# Without drafts a reply grows by one token a step, so that the engine can be stopped after any byte.
FLAGS = ("--spec-type", "none", "-np", 4, "-c", 16384)


@dataclass
class Saboteur:
    folder: Path

    @property
    def env(self):
        return {"SABOTAGE": str(self.folder), "PYTHONPATH": str(Path(__file__).with_name("sabotage"))}

    def order(self, fault, detail=b""):
        (self.folder / fault).write_bytes(detail)

    def freeze(self, server, place, ask):
        """Start `ask` in a thread and stop the engine once it has said `place`. Return the future and the engine."""
        [engine] = server.engines()
        self.order("freeze-after", place)
        reply = background(ask)
        wait_for(lambda: reply.done() or engine.status() == psutil.STATUS_STOPPED, "the engine to freeze")
        assert not reply.done(), reply.result()
        return reply, engine


def background(work, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def strike(engine, number):
    """A stopped process takes any signal but SIGKILL only once it is continued."""
    engine.send_signal(number)
    with contextlib.suppress(psutil.NoSuchProcess):
        engine.send_signal(signal.SIGCONT)


def has_ended(process):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def unfinished(server):
    requests = server.get("/requests")
    return requests["running"] + requests["queued"]


def restarts(server):
    return server.log().count("restarting the engine")
