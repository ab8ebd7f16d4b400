"""What a server costs before it does any work: start-up, memory and idle CPU, beside llama-server's.

Memory is summed over a server's processes after one short reply. RSS counts a page that two of them share twice;
PSS (Linux only) divides it among all that map it. Each figure is the lowest of the rounds.
"""

import asyncio
import math
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.client import Client, user
from bench.results import markdown
from bench.servers import CHAT_MODEL, OURS, contest_parser, in_turns, prepare, serving

FLAGS = ["-np", "4", "-c", "8192"]
# Worker threads spin for a moment after a reply.
SETTLE_SECONDS = 1


class Footprint(NamedTuple):
    startup: float
    rss: float
    pss: float
    idle: float


CAPTIONS = ("start-up to healthy, s", "RSS, MB", "PSS, MB", "idle CPU, % of a core")


def measure(command: list[str], model: Path, idle_seconds: float) -> Footprint:
    with serving([*command, *FLAGS], model) as server:
        asyncio.run(Client(server.port).fill([user("Hello.")], 16))
        time.sleep(SETTLE_SECONDS)
        front = psutil.Process(server.pid)
        processes = [front, *front.children(recursive=True)]
        before = cpu_seconds(processes)
        time.sleep(idle_seconds)
        idle = 100 * (cpu_seconds(processes) - before) / idle_seconds
        memory = [process.memory_full_info() if psutil.LINUX else process.memory_info() for process in processes]
    rss, pss = (sum(getattr(info, kind, math.nan) for info in memory) / 1e6 for kind in ("rss", "pss"))
    return Footprint(server.startup_seconds, rss, pss, idle)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def main() -> None:
    parser = contest_parser(__doc__, CHAT_MODEL)
    parser.add_argument("--idle", type=float, default=10, metavar="SECONDS", help="how long to watch it idle (10)")
    args = parser.parse_args()
    if args.idle <= 0:
        parser.error("--idle must be positive")
    contest = prepare(args)
    commands = {OURS: contest.slotwise, "llama-server": contest.llama_server}
    rounds: dict[str, list[Footprint]] = {side: [] for side in commands}
    for side in in_turns(list(commands), args.rounds):
        rounds[side].append(measure(commands[side], contest.model, args.idle))
    lowest = (map(min, zip(*footprints, strict=True)) for footprints in rounds.values())
    rows = [
        [caption, f"{ours:,.2f}", f"{peer:,.2f}", f"{ours - peer:+,.2f}"]
        for caption, ours, peer in zip(CAPTIONS, *lowest, strict=True)
    ]
    print(markdown([f"{contest.name}, {' '.join(FLAGS)}", *commands, "difference"], rows))


if __name__ == "__main__":
    main()
