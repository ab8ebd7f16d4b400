"""Embed 1,000 short texts with slotwise and with llama-server, and print the texts a second of the median round.

They are sent as an indexer sends them, in batches, and as a search box does, one by one from many clients.
A run counts only if its vectors agree with the other servers'.
"""

import contextlib
import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.client import HOST, WrongAnswer
from bench.results import Ratio, markdown
from bench.servers import OURS, contest_parser, in_turns, prepare, serving
from bench.workloads import prose

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PEERS = {"llama-server": [], "llama-server -np 32": ["-np", "32", "-c", "16384"]}


class Traffic(NamedTuple):
    batch: int
    clients: int


TRAFFIC = {"batches of 100, one client": Traffic(100, 1), "single texts, 16 clients": Traffic(1, 16)}


def post(port: int, texts: list[str]) -> bytes:
    body = json.dumps({"model": "m", "input": texts}).encode()
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=600)) as connection:
        connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            raise WrongAnswer(f"{response.status} {response.read(400)!r}")
        return response.read()


def embed(port: int, texts: list[str], traffic: Traffic) -> tuple[float, NDArray[np.float64]]:
    """Return the texts a second and the vectors. Replies are parsed once the clock has stopped."""
    batches = [texts[start : start + traffic.batch] for start in range(0, len(texts), traffic.batch)]
    with ThreadPoolExecutor(traffic.clients) as pool:
        start = time.perf_counter()
        replies = list(pool.map(post, [port] * len(batches), batches))
        rate = len(texts) / (time.perf_counter() - start)
    items = (item for reply in replies for item in sorted(json.loads(reply)["data"], key=lambda item: item["index"]))
    return rate, np.array([item["embedding"] for item in items])


def main() -> None:
    parser = contest_parser(__doc__, MODEL)
    parser.add_argument("--texts", type=int, default=1000, help="how many (1000)")
    args = parser.parse_args()
    contest = prepare(args)
    texts = [prose(seed, 1 + seed % 3) for seed in range(args.texts)]
    commands = {OURS: contest.slotwise} | {peer: [*contest.llama_server, *flags] for peer, flags in PEERS.items()}
    rates: dict[str, dict[str, list[float]]] = {name: {side: [] for side in commands} for name in TRAFFIC}
    first = None
    for side in in_turns(list(commands), args.rounds):
        for name, traffic in TRAFFIC.items():
            with serving([*commands[side], "--embeddings"], contest.model) as server:
                post(server.port, ["Hello."])
                rate, vectors = embed(server.port, texts, traffic)
            first = vectors if first is None else first
            if len(vectors) != len(texts) or not (vectors * first).sum(axis=1).min() > 0.99:
                raise WrongAnswer(f"the vectors of {side} differ from those of the first run")
            rates[name][side].append(rate)
    rows = [
        [
            name,
            *(f"{statistics.median(own):.0f}" for own in sides.values()),
            str(min(Ratio.of(list(np.divide(sides[OURS], sides[peer]))) for peer in PEERS)),
        ]
        for name, sides in rates.items()
    ]
    print(markdown([f"{contest.name}, texts/s", *commands, "ratio to the best"], rows))


if __name__ == "__main__":
    main()
