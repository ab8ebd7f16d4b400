"""Batches: how fast shared documents go, what an interactive request feels of one, and what a large one takes.

documents   500 shuffled lines ask five questions of each of 100 documents, and the cache holds only a few of those.
            slotwise gets them as a batch, and llama-server from a client that keeps every slot busy.
latency     The first token of a fresh prompt on an idle server, and beside a batch of long prompts.
memory      The peak memory of the server's front and of `slotwise batch`, for batches of two sizes, on the echo model.
"""

import argparse
import asyncio
import contextlib
import json
import random
import shlex
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil

from bench.cards import CARDS
from bench.client import HOST, Client, Messages, WrongAnswer, user
from bench.results import markdown
from bench.servers import CHAT_MODEL, OURS, THREADS, Running, contest_parser, in_turns, prepare, serving
from bench.workloads import prose
from tests.batches.support import CHAT, ENDED, jsonl, line
from tests.devices import paced
from tests.support import echo
from tests.support.recital import letters
from tests.support.server import ROOT, SLOTWISE

SLOTS = 4
QUESTIONS = ["Summarise it.", "Who is in it?", "Where is it set?", "What is repaired?", "Give it a title."]
REPLY_TOKENS = 16
TOKENS_A_SENTENCE = 11
# The pool holds this many documents, and there is no other tier.
DOCUMENTS_CACHED = 6
PROBES = 20


class Bench:
    """Starts servers on a model, or on a simulated card."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.card = CARDS.get(args.card)
        args.model = str(self.card.model()) if self.card else args.model
        self.contest = prepare(args)
        self.name = self.card.description if self.card else self.contest.name

    @contextlib.contextmanager
    def serving(self, side: str, *flags: object) -> Iterator[tuple[Running, Path]]:
        """Also gives the path of the simulated card's log."""
        command = [*(self.contest.slotwise if side == OURS else self.contest.llama_server), *map(str, flags)]
        with tempfile.TemporaryDirectory() as scratch:
            log, variables = Path(scratch, "paced.log"), {}
            if self.card:
                command += ["--device", paced.NAME, *self.card.flags]
                variables = paced.environment(self.card.costs, log)
            with serving(
                command, self.contest.model, threads=1 if self.card else THREADS, variables=variables
            ) as server:
                asyncio.run(Client(server.port).fill([user("Hello.")], 4))
                yield server, log


def connect(server: Running) -> httpx.Client:
    return httpx.Client(base_url=f"http://{HOST}:{server.port}", timeout=600, trust_env=False)


def start_batch(http: httpx.Client, chats: list[Messages]) -> str:
    body = {"max_tokens": REPLY_TOKENS, "ignore_eos": True, "seed": 7}
    lines = jsonl(line(str(number), body | {"messages": chat}) for number, chat in enumerate(chats))
    file = http.post("/v1/files", files={"file": lines}, data={"purpose": "batch"}).raise_for_status().json()
    return http.post("/v1/batches", json={"input_file_id": file["id"], "endpoint": CHAT}).json()["id"]


def as_batch(server: Running, chats: list[Messages]) -> int:
    """Return the prompt tokens that were evaluated."""
    with connect(server) as http:
        id = start_batch(http, chats)
        while (batch := http.get(f"/v1/batches/{id}").json())["status"] not in ENDED:
            time.sleep(0.1)
        results = http.get(f"/v1/files/{batch['output_file_id']}/content").content.splitlines()
    usage = batch["usage"]
    if len(results) != len(chats) or usage["output_tokens"] != len(chats) * REPLY_TOKENS:
        raise WrongAnswer(f"the batch ended as {batch}")
    return usage["input_tokens"] - usage["input_tokens_details"]["cached_tokens"]


async def in_parallel(server: Running, chats: list[Messages]) -> int:
    client, waiting = Client(server.port), iter(chats)

    async def work() -> None:
        for chat in waiting:
            await client.fill(chat, REPLY_TOKENS)

    await asyncio.gather(*(work() for _ in range(SLOTS)))
    return client.evaluated


def documents(args: argparse.Namespace) -> None:
    bench, sentences = Bench(args), args.tokens // TOKENS_A_SENTENCE
    texts = [prose(seed, sentences) for seed in range(args.documents)]
    chats = [[user(f"{text}\n\n{question}")] for text in texts for question in QUESTIONS]
    random.Random(0).shuffle(chats)
    flags = "-np", SLOTS, "-c", DOCUMENTS_CACHED * args.tokens, "--cache-ram", 0
    played: dict[str, list[tuple[float, int]]] = {OURS: [], "llama-server": []}
    for side in in_turns(list(played), args.rounds):
        with bench.serving(side, *flags) as (server, _):
            began = time.perf_counter()
            evaluated = as_batch(server, chats) if side == OURS else asyncio.run(in_parallel(server, chats))
            played[side].append((time.perf_counter() - began, evaluated))
    rows = []
    for column, caption in enumerate(("seconds", "prompt tokens evaluated")):
        ours, peers = ([each[column] for each in rounds] for rounds in played.values())
        ratio = statistics.median(peer / own for own, peer in zip(ours, peers, strict=True))
        rows.append([caption, f"{statistics.median(ours):,.0f}", f"{statistics.median(peers):,.0f}", f"{ratio:.2f}"])
    print(markdown([f"{bench.name}, {shlex.join(map(str, flags))}", *played, "ratio"], rows))


def first_tokens(server: Running, first_seed: int) -> list[float]:
    """Each probe is a new prompt, and comes at a random moment."""
    pause, times = random.Random(0).uniform, []
    for seed in range(first_seed, first_seed + PROBES):
        time.sleep(pause(0.5, 1.5))
        reply = asyncio.run(Client(server.port).fill([user(prose(seed, 20))], 2))
        if not reply.arrivals:
            raise WrongAnswer("a reply had no text")
        times.append(reply.arrivals[0] - reply.started)
    return times


def latency(args: argparse.Namespace) -> None:
    bench, sentences = Bench(args), args.tokens // TOKENS_A_SENTENCE
    with bench.serving(OURS, "-np", SLOTS, "-c", 16 * args.tokens) as (server, _), connect(server) as http:
        idle = first_tokens(server, 10_000)
        timings = http.post("/completion", json={"prompt": prose(9, sentences), "n_predict": 1}).json()["timings"]
        chunk = args.chunk / timings["prompt_per_second"]
        id = start_batch(http, [[user(prose(seed, sentences))] for seed in range(100, 1100)])
        beside = first_tokens(server, 20_000)
        batch = http.post(f"/v1/batches/{id}/cancel").json()
    if batch["status"] != "cancelling" or not batch["request_counts"]["completed"]:
        raise WrongAnswer(f"the batch did not run throughout: {batch}")
    rows = []
    for caption, figure in (("median", statistics.median), ("worst", max)):
        seconds = figure(idle), figure(beside), 1.2 * figure(idle) + chunk
        rows.append([f"{caption} of {PROBES}, ms", *(f"{1000 * each:,.0f}" for each in seconds)])
    print(markdown([f"{bench.name}, first token", "idle", "beside a batch", f"1.2 × idle + {args.chunk} tokens"], rows))


@contextlib.contextmanager
def peak_memory(pid: int) -> Iterator[list[float]]:
    """The list's one entry is the process's highest RSS during the block, in MB."""
    peak, over, process = [0.0], threading.Event(), psutil.Process(pid)

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            while not over.wait(0.02):
                peak[0] = max(peak[0], process.memory_info().rss / 1e6)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        over.set()
        watcher.join()


def through_command(server: Running, source: Path) -> float:
    """Return the command's own peak."""
    command = [*SLOTWISE, "batch", source, "-o", source.with_name("out.jsonl"), "--url", f"{HOST}:{server.port}"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process, peak_memory(process.pid) as peak:
        if process.wait():
            raise WrongAnswer("slotwise batch did not answer every line")
    return peak[0]


def through_messages(server: Running, source: Path) -> None:
    """Only the intake differs from OpenAI's, so the batch is cancelled once it has been accepted."""

    def body() -> Iterator[bytes]:
        with source.open("rb") as lines:
            for number, params in enumerate(lines):
                yield b'%b{"custom_id": "%d", "params": %b}' % (b"," if number else b'{"requests": [', number, params)
        yield b"]}"

    with connect(server) as http:
        route = f"/v1/messages/batches/{http.post('/v1/messages/batches', content=body()).json()['id']}"
        http.post(f"{route}/cancel")
        while http.get(route).json()["processing_status"] != "ended":
            time.sleep(0.1)


def memory(args: argparse.Namespace) -> None:
    rows, shared = [], letters(0, 1000)
    for count in args.lines:
        with tempfile.TemporaryDirectory() as folder:
            echo.write(str(model := Path(folder, "echo.gguf")))
            source = Path(folder, "in.jsonl")
            with source.open("w") as file:
                for number in range(count):
                    print(json.dumps({"messages": [user(f"{shared} {number}")], "max_tokens": 1}), file=file)
            command = [*SLOTWISE, "serve", "-np", str(SLOTS), "-c", "8192", "--log-level", "warning"]
            with serving(command, model, threads=1) as server:
                with peak_memory(server.pid) as front:
                    own = through_command(server, source)
                with peak_memory(server.pid) as intake:
                    through_messages(server, source)
            figures = source.stat().st_size / 1e6, front[0], intake[0], own
        rows.append([f"{count:,}", *(f"{figure:.0f}" for figure in figures)])
    print(markdown(["lines", "file, MB", "front, MB", "front, Anthropic's intake, MB", "slotwise batch, MB"], rows))


def main() -> None:
    scenes = {scene.__name__: scene for scene in (documents, latency, memory)}
    parser = contest_parser(__doc__, CHAT_MODEL)
    parser.set_defaults(rounds=1)
    parser.add_argument("scene", choices=scenes)
    parser.add_argument("--card", choices=CARDS, help="a simulated card in place of --model")
    parser.add_argument("--documents", type=int, default=100, help="how many documents (%(default)s)")
    parser.add_argument("--tokens", type=int, default=2048, help="about how long each is (%(default)s)")
    parser.add_argument("--chunk", type=int, default=512, help="a chunk's tokens: -ub on a card, 256 on a CPU")
    parser.add_argument("--lines", type=int, nargs="+", default=[5000, 50_000], help="the batches' sizes for memory")
    args = parser.parse_args()
    scenes[args.scene](args)


if __name__ == "__main__":
    main()
