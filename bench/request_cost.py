"""The processor time of a one-token request in each of the server's processes, beside that of a bare Quart handler.

The scene is the race's `host-requests`. The bare handler only decodes the body and sends a reply of the same size.
That is the limit for any server on Quart and Hypercorn. Each figure is the median of the rounds.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from bench.client import Client
from bench.results import markdown
from bench.servers import OURS, Running, in_turns, serving
from bench.workloads import host_requests
from tests.support import echo
from tests.support.server import SLOTWISE

BARE = "bare Quart"
REQUESTS = 800  # in one play of the scene
PROCESSES = ("front", "workers", "engine")


def cpu_seconds(server: Running) -> Counter[str]:
    front = psutil.Process(server.pid)
    seconds: Counter[str] = Counter()
    for process in (front, *front.children(recursive=True)):
        name = "front" if process is front else "engine" if "actors.engine" in process.cmdline() else "workers"
        seconds[name] += sum(process.cpu_times()[:2])
    return seconds


def play(server: Running) -> list[float]:
    """Return the microseconds for each request in each process, their sum, and the requests in a second."""
    before = cpu_seconds(server)
    rate = asyncio.run(host_requests(Client(server.port)))["host-requests"]
    used = cpu_seconds(server) - before
    return [*(used[name] / REQUESTS * 1e6 for name in PROCESSES), used.total() / REQUESTS * 1e6, rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", nargs="*", type=Path, help="other checkouts of slotwise to compare")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    sides = {BARE: ([sys.executable, "-m", "bench.bare_quart"], {}), OURS: ([*SLOTWISE, "serve"], {})}
    for checkout in args.checkouts:
        sides[str(checkout)] = [*SLOTWISE, "serve"], {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(checkout.absolute())}
    rounds: dict[str, list[list[float]]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "echo.gguf")
        echo.write(str(model))
        for side in in_turns(list(sides), args.rounds):
            command, variables = sides[side]
            with serving(command, model, threads=1, variables=variables) as server:
                # Other prompts than the scene's, which must not be cached.
                asyncio.run(Client(server.port).complete([f"warm up {number}" for number in range(50)], 1))
                rounds[side].append(play(server))
    medians = {side: map(statistics.median, zip(*figures, strict=True)) for side, figures in rounds.items()}
    rows = [[side, *(f"{figure:,.0f}" for figure in figures)] for side, figures in medians.items()]
    print(markdown(["µs of CPU for each request", *PROCESSES, "all", "requests/s"], rows))


if __name__ == "__main__":
    main()
