"""Many clients, some badly behaved, against engines that keep being killed. Every byte of every reply is checked.

There is one server for each echo architecture, with a pool too small for its slots and caches too small for the
prompts. Part of many a script is sent as a picture, and some are read under an adapter.
All clients ask at once, in waves; after each wave every slot must be idle, and the processes are measured.
The kills fall in the first two thirds, so that the last engines live long enough to show a leak.
Before all that, whole servers are killed in the middle of a wave, and the next ones start on the files that they left.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import re
import resource
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.adapters.files import lora, swapped, write_flip
from tests.reliability import costly, wire
from tests.reliability.dialects import DIALECTS, Dialect, error_of
from tests.support import echo, projector
from tests.support.server import Server, children, serving, wait_for
from tests.support.showing import bodies

READER_TIMEOUT = 15
FLAGS = f"-np 4 -c 4096 --cache-ram 4 --cache-disk 8 --reader-timeout {READER_TIMEOUT}".split()
FLAGS += ["--grammar-timeout", "1", "--max-work-memory", "300M", "--mmproj-cache", "1"]
SIGNALS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT)
WORDS = ("slot", "naïve", "缓存", "🦙", "<", "STO", "ST", '"', "\\", "a\nb", "0123456789", "Ωμέγα")
STOP = "STOP"
ADAPTER_CHOICES = ({}, {"model": "swap"}, {"lora": lora({0: 0.8})})
HABITS = {"streams": 55, "waits for the whole": 15, "disconnects": 15, "stalls": 10, "never reads": 5, "costly": 2}
COSTLY = [fields for kind in costly.KINDS if "tools" not in (fields := kind())]
KILLING_SHARE = 2 / 3
MOST_GROWTH = 0.05
WAVE_PATIENCE = 600


class Visit(NamedTuple):
    server: Server
    dialect: Dialect
    habit: str
    body: dict
    expected: str
    luck: float


class Sample(NamedTuple):
    """Sums over the servers. `settled` says that no engine is killed from here on."""

    front_bytes: int
    engine_bytes: int
    files: int
    settled: bool


@dataclass
class Soak:
    servers: list[Server]
    seconds: float
    kills: int
    random: random.Random
    began: float = field(default_factory=time.monotonic)
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    killed: set[psutil.Process] = field(default_factory=set)
    open_requests: Counter[int] = field(default_factory=Counter)

    def run(self, clients: int, pause: float, habits: dict[str, int] = HABITS) -> None:
        while self.elapsed < self.seconds or len(self.killed) < self.kills:
            asyncio.run(self._wave([self._plan(habits) for _ in range(clients)]))
            time.sleep(pause)
            self.samples.append(self._sample())
            print(f"{self.elapsed:5.0f} s, {len(self.killed)} kills: {self.samples[-1]}", file=sys.stderr, flush=True)
            if self.problems:
                break
        for server in self.servers:
            self._read_log(server.log())

    def kill_servers(self, clients: int) -> None:
        """Kill every process as soon as half of a wave has been answered."""

        async def wave() -> None:
            visits = [asyncio.create_task(self._visit(self._plan({"streams": 1}))) for _ in range(clients)]
            for answered in itertools.islice(asyncio.as_completed(visits), clients // 2):
                await answered
            for visit in visits:
                visit.cancel()
            for front in (psutil.Process(server.process.pid) for server in self.servers):
                for process in [front, *front.children()]:
                    process.kill()
                self.counts["servers killed"] += 1

        asyncio.run(wave())
        for server in self.servers:
            self._read_log(server.log())

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def _plan(self, habits: dict[str, int]) -> Visit:
        """A script comes up again with another last few bytes, so that the reply is read from cached cells. There are
        few prompts in all, so that the front's cache of tokenised text stops growing.
        """
        choose = self.random
        author = random.Random(choose.randrange(40))
        opening = f"Opening {author.randrange(3)}. " * 25
        script = " ".join(author.choices(WORDS, k=author.randrange(10, 70)))
        server, shown = choose.choice(self.servers), None
        dialect, stops = choose.choice(DIALECTS), author.random() < 0.3
        cue, adapter = echo.cue(script + f"{STOP} unsaid" * stops, dialect.tail), {}
        if author.random() < 0.25:
            # The same prompt is asked with the adapter that swaps case and without it, and has an end for each.
            script = "".join(author.choices("slotWISE", k=len(script)))
            cue, adapter = echo.cue(swapped(script), dialect.tail), choose.choice(ADAPTER_CHOICES)
            script = script if adapter else swapped(script)
            self.counts["requests under an adapter"] += bool(adapter)
        elif author.random() < 0.5 and _encoders(server):
            shown = sorted(len(opening) + at for at in author.sample(range(len(script)), 2))
        [habit] = choose.choices(list(habits), list(habits.values()))
        fields = {"stream": habit != "waits for the whole", "temperature": 0, "extra_params": {"stop": [STOP]}}
        text = opening + cue[:-4] + str(choose.randrange(3)) * 4
        body = dialect.body(text) | fields | adapter
        if shown:
            start, end = shown
            body |= bodies(text[:start], projector.picture(text[start:end]), text[end:])[dialect.path]
            self.counts["requests with a picture"] += 1
        if habit == "costly":
            body |= choose.choice(COSTLY) | {"stream": False, "n_predict": 8}
        elif choose.random() < 0.1:
            body |= {"grammar": "root ::= .*"}
        return Visit(server, dialect, habit, body, script, choose.random())

    async def _wave(self, visits: list[Visit]) -> None:
        await asyncio.gather(*map(self._visit, visits))

    async def _visit(self, visit: Visit) -> None:
        port, narrow = visit.server.port, visit.habit in ("stalls", "never reads")
        self.counts[f"clients: {visit.habit}"] += 1
        self.open_requests[port] += 1
        try:
            async with (
                asyncio.timeout(WAVE_PATIENCE),
                wire.sending(port, visit.dialect.path, visit.body, narrow=narrow) as (reader, writer),
            ):
                await self._behave(visit, reader, writer.transport)
        except (AssertionError, OSError, EOFError) as error:
            self.problems.append(f"{visit.server.log_path.parent.name} {visit.dialect.path} {visit.habit}: {error!r}")
        self.open_requests[port] -= 1

    async def _behave(self, visit: Visit, reader: asyncio.StreamReader, transport: asyncio.Transport) -> None:
        if visit.habit == "waits for the whole":
            status, reply = await wire.read_whole(reader)
            assert status == 200, reply
            self._check(visit.dialect.whole_text(reply), visit.expected)
        elif visit.habit == "costly":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if visit.luck < 0.5 else visit.luck):
                    status, reply = await wire.read_whole(reader)
                    assert status in (200, 400), reply
        elif visit.habit == "never reads":
            transport.pause_reading()
            await asyncio.sleep(READER_TIMEOUT * (1 + visit.luck))
        elif visit.habit == "disconnects" and visit.luck < 0.3:
            await asyncio.sleep(visit.luck)
        else:
            await self._read_stream(visit, reader, transport)

    async def _read_stream(self, visit: Visit, reader: asyncio.StreamReader, transport: asyncio.Transport) -> None:
        events, text = [], ""
        async for event in wire.read_events(reader):
            assert not error_of(event), event
            events.append(event)
            piece = visit.dialect.text([event])
            if piece and not text and visit.habit == "stalls":
                transport.pause_reading()
                await asyncio.sleep(2 * visit.luck)
                transport.resume_reading()
            elif piece and not text:
                self._kill_if_due(visit.server)
            text += piece
            if visit.habit == "disconnects" and len(text) > (visit.luck - 0.3) * len(visit.expected):
                self._check(text, visit.expected[: len(text)])
                transport.abort()
                return
        visit.dialect.ending(events)
        self._check(text, visit.expected)

    def _check(self, text: str, expected: str) -> None:
        assert text == expected, f"got {text!r}, expected {expected!r}"
        self.counts["replies checked"] += 1
        self.counts["bytes checked"] += len(text.encode())

    def _kill_if_due(self, server: Server) -> None:
        """Called as a reply begins, so that the engine dies with work in hand."""
        due = self.kills * min(self.elapsed / (self.seconds * KILLING_SHARE), 1)
        for engine in set(server.engines()) - self.killed if len(self.killed) < due else ():
            engine.send_signal(SIGNALS[len(self.killed) % len(SIGNALS)])
            self.killed.add(engine)
            self.counts["engines killed"] += 1
            self.counts["requests open at a kill"] += self.open_requests[server.port]

    def _sample(self) -> Sample:
        for server in self.servers:
            wait_for(lambda server=server: _at_rest(server), "every slot to be idle")
        fronts = [psutil.Process(server.process.pid) for server in self.servers]
        engines = [engine for server in self.servers for engine in server.engines()]
        fronts += [process for server in self.servers for process in server.fork_servers() + _encoders(server)]
        # Idle workers come and go. Each has two sockets in its user, and one in the fork server.
        workers = sum(len(server.workers()) for server in self.servers)
        files = sum(process.num_fds() for process in fronts + engines) - 3 * workers
        return Sample(_memory(fronts), _memory(engines), files, settled=len(self.killed) >= self.kills)

    def _read_log(self, log: str) -> None:
        self.counts["restarts"] += log.count("restarting the engine")
        for tier, tokens in re.findall(r"cached_(\w+)=(\d+)", log):
            self.counts[f"cached tokens: {tier}"] += int(tokens)
        if "restarting the encoder" in log:
            self.problems.append("an encoder died")
        if "Traceback" in log:
            self.problems.append(log[log.index("Traceback") :][:3000])

    def growth(self) -> dict[str, tuple[float, float]]:
        """Each measure early and late: a front's after the first quarter, an engine's after its first whole wave."""
        fronts = self.samples[len(self.samples) // 4 :]
        engines = [sample for sample in self.samples if sample.settled][1:]
        series = {"front_bytes": fronts, "engine_bytes": engines, "files": fronts}
        values = {name: [getattr(sample, name) for sample in samples] for name, samples in series.items()}
        return {name: (statistics.mean(v[:2]), statistics.mean(v[-2:])) for name, v in values.items() if len(v) > 2}


def _encoders(server: Server) -> list[psutil.Process]:
    return children(server.process.pid, "actors.encoder")


def _at_rest(server: Server) -> bool:
    if not server.healthy():
        return False
    requests = server.get("/requests")
    return not (requests["running"] or requests["queued"] or any(s["is_processing"] for s in server.get("/slots")))


def _memory(processes: list[psutil.Process]) -> int:
    return sum(process.memory_info().rss for process in processes)


@contextlib.contextmanager
def echo_servers(folder: Path, loop: str, seeing: tuple[str, ...] = echo.ARCHITECTURES):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.ExitStack() as stack:
        servers = []
        for arch in echo.ARCHITECTURES:
            # A model that was written again would not find its cache.
            if not (home := folder / arch).exists():
                home.mkdir(parents=True)
                echo.write(str(home / "echo.gguf"), arch)
            flags = ["-m", home / "echo.gguf", "--lora", f"{write_flip(home / 'swap.gguf', arch)}:0", "--loop", loop]
            if arch in seeing:
                projector.write(str(home / "mmproj.gguf"))
                flags += ["--mmproj", home / "mmproj.gguf"]
            servers.append(stack.enter_context(serving(home, *flags, *FLAGS, wait=False)))
        wait_for(lambda: all(server.healthy() for server in servers), "healthy servers")
        yield servers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", choices=["asyncio", "trio"], default="asyncio")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--kills", type=int, default=120)
    parser.add_argument("--server-kills", type=int, default=10, help="times that all servers are killed first (10)")
    parser.add_argument("--pause", type=float, default=5, help="seconds between waves (5)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the servers' logs and caches here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, soak = args.keep or Path(scratch), Soak([], args.minutes * 60, 0, random.Random(args.seed))
        for _ in range(args.server_kills):
            with echo_servers(folder, args.loop) as soak.servers:
                soak.kill_servers(args.clients)
        with echo_servers(folder, args.loop) as soak.servers:
            soak.kills, soak.began = args.kills, time.monotonic()
            soak.open_requests.clear()
            soak.run(args.clients, args.pause)
    print(f"{args.loop}: {len(soak.samples)} waves in {soak.elapsed:.0f} s")
    for name, count in sorted(soak.counts.items()):
        print(f"{name}: {count:,}")
    if soak.counts["restarts"] != len(soak.killed):
        soak.problems.append("an engine died that nobody killed")
    growth = soak.growth()
    if len(growth) < 3:
        print("too few waves to judge all growth")
    for name, (early, late) in growth.items():
        print(f"{name}: {early:,.0f} to {late:,.0f} ({late / early - 1:+.1%})")
        if late > early * (1 + MOST_GROWTH):
            soak.problems.append(f"{name} grew by more than {MOST_GROWTH:.0%}")
    print(*soak.problems or ["no problems"], sep="\n")
    return bool(soak.problems)


if __name__ == "__main__":
    sys.exit(main())
