"""Race slotwise against llama-server over the same chat workloads, and print Markdown tables.

Each round starts each server afresh on loopback, one right after the other, with the same model, threads, slots and
context. A ratio is taken within each round, so that a slow spell of the machine cancels out. "Evaluated" is the
prompt tokens that a server reported as not cached, a figure that noise does not touch.

The picture workloads run on SmolVLM-256M, whatever --model says. The first run downloads and converts it.

With --card, both servers run on the paced device, which takes as long as a GPU would for a model of real size.
"""

import argparse
import asyncio
import contextlib
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from bench.cards import CARDS, Card, Use
from bench.client import Client, Figures, WrongAnswer, user
from bench.results import BARE, BASELINE, BEFORE, TWIN, Results, Run, report
from bench.servers import CHAT_MODEL, OURS, THREADS, contest_parser, in_turns, prepare, serving
from bench.workloads import WORKLOADS, Workload
from tests.devices import paced
from tests.support import echo
from tests.support.server import ROOT
from tests.support.smolvlm import smolvlm

PEERS = {
    BASELINE: "",
    "kvu": "-kvu",
    "b128": "-b 128",
    "ngram": "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 16",
    "ngram-long": "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 31",
    "ngram-mod": "--spec-type ngram-mod",
    TWIN: "",
    BARE: "",
}
SHORT = {
    "135M": "--rounds 1 --only solo,crowd,swarm,strangers,shared,agents,intruder,newcomer,edit,forms,restart",
    "1.7B": "--rounds 1 --only solo,intruder,newcomer --model HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0",
    "dense": "--rounds 1 --card dense",
    "moe": "--rounds 1 --card moe --only solo,crowd,swarm,strangers,shared,intruder,newcomer",
}
SCENE_TIMEOUT = 600


class Played(NamedTuple):
    figures: Figures
    evaluated: int  # prompt tokens
    use: Use | None = None


def measure(command: list[str], model: Path, workload: Workload, card: Card | None) -> Played:
    command = [*command, "-np", str(workload.slots), "-c", str(workload.context)]
    if workload.template:
        command += ["--chat-template-file", str(Path(__file__).with_name(workload.template))]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as scratch:
        device_log, variables = Path(scratch, "paced.log"), {}
        if card:
            command += ["--device", paced.NAME, *card.flags]
            variables = paced.environment(card.costs, device_log)
        if workload.echo:
            echo.write(str(model := Path(scratch, "echo.gguf")))
            command += ["--spec-type", "none"]
        if workload.pictures:
            model, projector = smolvlm()
            command += ["--mmproj", str(projector)]
        threads = 1 if card or workload.echo else THREADS
        for _ in range(workload.starts):
            with serving(command, model, cache, threads=threads, variables=variables) as server:
                asyncio.run(asyncio.wait_for(Client(server.port).fill([user("Hello.")], 4), SCENE_TIMEOUT))
                client, start = Client(server.port), time.monotonic()
                figures = asyncio.run(asyncio.wait_for(workload.scene(client), SCENE_TIMEOUT))
        spans = [span for span in paced.spans(device_log) if span.start >= start]
    return Played(figures, client.evaluated, Use.of(spans) if card else None)


def measure_bare(model: Path, name: str) -> Played:
    """With the variables that slotwise's engine sets for itself."""
    env = {
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        "GOMP_SPINCOUNT": "3000",
        "OPENBLAS_NUM_THREADS": "1",
    } | os.environ
    command = [sys.executable, "-m", "bench.bare", str(model), name]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=SCENE_TIMEOUT)
    if done.returncode:
        raise WrongAnswer(done.stderr[-400:])
    played = json.loads(done.stdout)
    return Played(played["figures"], played["evaluated"])


def race(
    commands: dict[str, list[str]], model: Path, names: list[str], rounds: int, card: Card | None = None
) -> Iterator[Run | str]:
    """Yield each run as it ends, or why it failed. Workloads that share a scene are measured together."""
    for scene, workload in {WORKLOADS[name].scene: WORKLOADS[name] for name in names}.items():
        own = [name for name in names if WORKLOADS[name].scene is scene]
        limited = [name for name in own if WORKLOADS[name].bare]
        sides = [side for side in commands if side != BARE or limited]
        for turn, side in enumerate(in_turns(sides, rounds)):
            try:
                if side == BARE:
                    played = measure_bare(model, limited[0])
                else:
                    played = measure(commands[side], model, workload, card)
            except (WrongAnswer, OSError, EOFError, ValueError, ExceptionGroup, subprocess.TimeoutExpired) as error:
                yield f"{scene.__name__} on {side}: {error!r}"
            else:
                for name in limited if side == BARE else own:
                    yield Run(name, side, turn // len(sides), played.figures[name], played.evaluated, played.use)


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    return f"{processor}, {THREADS} threads"


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(known) if text == "all" else text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def arguments() -> argparse.Namespace:
    parser = contest_parser(__doc__, CHAT_MODEL)
    parser.add_argument("--card", choices=CARDS, help="race on this simulated GPU, with a tiny model of its own")
    parser.add_argument("--short", choices=SHORT, help="a race of a few minutes, whose options you may override")
    parser.add_argument("--only", type=some_of(WORKLOADS), help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--peers",
        type=some_of(PEERS),
        help=f"all, or some of {', '.join(PEERS)}; {TWIN} repeats {BASELINE} to show the noise, and {BARE} is libllama "
        f"with no server, on a model with plain attention ({BASELINE},{BARE})",
    )
    parser.add_argument("--both", default="", metavar="FLAGS", help="more flags for every server, as --both=--cpu-moe")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the raw rounds there as they come")
    parser.add_argument("--before", type=Path, metavar="FOLDER", help="also race the slotwise in this other checkout")
    args = parser.parse_args()
    if args.short:
        args = parser.parse_args([f"--peers={BASELINE}", *SHORT[args.short].split(), *sys.argv[1:]])
    if BARE in (args.peers or []) and (args.card or args.both):
        parser.error(f"the {BARE} peer takes neither --card nor --both")
    if not args.card:
        args.only = args.only or [name for name, workload in WORKLOADS.items() if not workload.gpu]
        args.peers = args.peers or ([BASELINE] if args.both else [BASELINE, BARE])
        return args
    suited = [name for name, workload in WORKLOADS.items() if workload.suits_a_card]
    args.only = args.only or suited
    args.peers = args.peers or [BASELINE]
    if unsuited := [name for name in args.only if name not in suited]:
        parser.error(f"{unsuited[0]} needs a model of its own kind; --card runs {', '.join(suited)}")
    if args.model != CHAT_MODEL:
        parser.error("--card has its own model")
    args.model = str(CARDS[args.card].model())
    return args


def main() -> int:
    args = arguments()
    card = CARDS.get(args.card)
    contest = prepare(args)
    flags = {peer: PEERS[peer] for peer in args.peers}
    if args.before:
        flags[BEFORE] = ""
    commands = {peer: [*contest.llama_server, *flags[peer].split()] for peer in flags}
    if args.before:
        commands[BEFORE] = ["env", "-C", str(args.before), *contest.slotwise]
    # Second, so that slotwise runs right beside each of two peers.
    first, *others = commands.items()
    sides = [first, (OURS, contest.slotwise), *others]
    commands = {side: [*command, *shlex.split(args.both)] for side, command in sides}
    name = card.description if card else contest.name
    results = Results(f"{name} {args.both}".strip(), machine(), version("llama-cpp-python"), {OURS: args.ours} | flags)
    for outcome in race(commands, contest.model, args.only, args.rounds, card):
        print(outcome, file=sys.stderr)
        if isinstance(outcome, Run):
            results.runs.append(outcome)
        else:
            results.failures.append(outcome)
        if args.json:
            results.save(args.json)
    print(report(results))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
