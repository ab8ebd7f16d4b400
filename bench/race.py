"""Race slotwise against llama-server over the same chat workloads, and print Markdown tables.

Each round starts each server afresh on loopback, in rotating order, with the same model, threads, slots and
context. Noise on a shared machine only ever slows a run, so each side's best round counts. "Evaluated" is the
prompt tokens that a server reported as not cached, a figure that noise does not touch.

The picture workloads run on SmolVLM-256M, whatever --model says. The first run downloads and converts it.
"""

import argparse
import asyncio
import contextlib
import platform
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from importlib.metadata import version
from pathlib import Path

from bench.client import Client, WrongAnswer, user
from bench.results import BASELINE, BEFORE, TWIN, Results, Run, report
from bench.servers import CHAT_MODEL, OURS, THREADS, contest_parser, in_turns, prepare, serving
from bench.workloads import WORKLOADS, Figures, Workload
from tests.support import echo
from tests.support.smolvlm import smolvlm

PEERS = {
    BASELINE: "",
    "kvu": "-kvu",
    "b128": "-b 128",
    "ngram": "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 16",
    TWIN: "",
}
CONTEXT = 32768
SCENE_TIMEOUT = 600


def measure(command: list[str], model: Path, workload: Workload) -> tuple[Figures, int]:
    """Return a scene's figures and the prompt tokens evaluated for it."""
    command = [*command, "-np", str(workload.slots), "-c", str(CONTEXT), *["--spec-type", "none"] * workload.echo]
    with tempfile.TemporaryDirectory() as cache:
        if workload.echo:
            echo.write(str(model := Path(cache, "echo.gguf")))
        if workload.pictures:
            model, projector = smolvlm()
            command += ["--mmproj", str(projector)]
        for _ in range(workload.starts):
            with serving(command, model, cache, threads=1 if workload.echo else THREADS) as server:
                asyncio.run(asyncio.wait_for(Client(server.port).fill([user("Hello.")], 4), SCENE_TIMEOUT))
                client = Client(server.port)
                figures = asyncio.run(asyncio.wait_for(workload.scene(client), SCENE_TIMEOUT))
    return figures, client.evaluated


def race(commands: dict[str, list[str]], model: Path, names: list[str], rounds: int) -> Iterator[Run | str]:
    """Yield each run as it ends, or why it failed. Workloads that share a scene are measured together."""
    for scene, workload in {WORKLOADS[name].scene: WORKLOADS[name] for name in names}.items():
        for side in in_turns(list(commands), rounds):
            try:
                figures, evaluated = measure(commands[side], model, workload)
            except (WrongAnswer, OSError, EOFError, ValueError, ExceptionGroup) as error:
                yield f"{scene.__name__} on {side}: {error!r}"
            else:
                yield from (Run(name, side, figure, evaluated) for name, figure in figures.items() if name in names)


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


def main() -> int:
    parser = contest_parser(__doc__, CHAT_MODEL)
    parser.add_argument("--only", type=some_of(WORKLOADS), default="all", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--peers",
        type=some_of(PEERS),
        default=BASELINE,
        help=f"all, or some of {', '.join(PEERS)}; {TWIN} repeats {BASELINE} to show the noise (%(default)s)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the raw rounds there as they come")
    parser.add_argument("--before", type=Path, metavar="FOLDER", help="also race the slotwise in this other checkout")
    args = parser.parse_args()
    contest = prepare(args)
    flags = {peer: PEERS[peer] for peer in args.peers}
    if args.before:
        flags[BEFORE] = ""
    commands = {OURS: contest.slotwise} | {peer: [*contest.llama_server, *flags[peer].split()] for peer in flags}
    if args.before:
        commands[BEFORE] = ["env", "-C", str(args.before), *contest.slotwise]
    results = Results(contest.name, machine(), version("llama-cpp-python"), {OURS: args.ours} | flags)
    for outcome in race(commands, contest.model, args.only, args.rounds):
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
