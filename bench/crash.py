"""The longest pause that a crash causes in a stream, beside the time to evaluate what the new engine must see again.

Streams with prompts of their own are under way when the engine is killed. For comparison the same prompts and text
are then evaluated, uncached, by an engine that is already running. Last, conversations of several lengths
crash in their third turn, when the earlier ones are on disk.
"""

import argparse
import asyncio
import itertools
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from bench.client import Client, Reply, user
from bench.results import markdown
from bench.servers import CHAT_MODEL, Running, serving
from tests.support.server import ROOT, SLOTWISE, children

ALLOWED_SECONDS = 3.0
REPLY_TOKENS = 200
# Streams, and sentences of about 12 tokens in each one's prompt.
CASES = ((1, 2), (1, 80), (4, 20))
HISTORIES = (20, 300)
THINKING_SECONDS = 3
_serial = itertools.count()


def fresh_prompt(sentences: int) -> str:
    facts = " ".join(f"Crate {number} holds {number * 7 % 90 + 10} blue bolts." for number in range(sentences))
    return f"{next(_serial)}. {facts} Write a long story about these crates."


async def measure(server: Running, streams: int, sentences: int) -> tuple[int, float, float]:
    """The tokens to evaluate again, the longest pause, and the time that evaluating them takes."""
    client = Client(server.port)
    readings = [asyncio.Event() for _ in range(streams)]
    replies = asyncio.gather(*(client.fill([user(fresh_prompt(sentences))], REPLY_TOKENS, r) for r in readings))
    await asyncio.wait([replies, asyncio.gather(*(r.wait() for r in readings))], return_when=asyncio.FIRST_COMPLETED)
    [engine] = children(server.pid, "actors.engine")
    engine.kill()
    killed = time.perf_counter()
    cut = [reply for reply in await replies if reply.arrivals[-1] > killed]
    pause = max(after - before for reply in cut for before, after in pairwise(reply.arrivals) if after > killed)

    again, began = Client(server.port), time.perf_counter()
    prompts = [fresh_prompt(sentences) + _said_before(reply, killed) for reply in cut]
    await asyncio.gather(*(again.chat([user(prompt)], 1, cache_prompt=False) for prompt in prompts))
    return again.evaluated, pause, time.perf_counter() - began


async def in_conversation(server: Running, sentences: int) -> tuple[int, float]:
    """The history's tokens, and the longest pause."""
    client, history = Client(server.port), []
    for question in (fresh_prompt(sentences), "Go on."):
        reply = await client.fill(history := [*history, user(question)], 4)
        history.append({"role": "assistant", "content": reply.text})
    await asyncio.sleep(THINKING_SECONDS)
    reading = asyncio.Event()
    turn = asyncio.create_task(client.fill([*history, user("Now tell the story.")], REPLY_TOKENS, reading))
    await reading.wait()
    children(server.pid, "actors.engine")[0].kill()
    return client.evaluated, max(after - before for before, after in pairwise((await turn).arrivals))


def _said_before(reply: Reply, moment: float) -> str:
    share = sum(arrival <= moment for arrival in reply.arrivals) / len(reply.arrivals)
    return reply.text[: round(share * len(reply.text))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CHAT_MODEL, help="a GGUF file, or a name for `slotwise pull` (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="crashes for each case; the longest pause counts (3)")
    args = parser.parse_args()
    model = args.model
    if not os.path.isfile(model):
        model = subprocess.check_output([*SLOTWISE, "pull", model], cwd=ROOT, text=True).strip()
    rows, worst = [], 0.0
    with serving([*SLOTWISE, "serve", "-np", "4", "-c", "8192"], Path(model).absolute()) as server:
        for streams, sentences in CASES:
            rounds = [asyncio.run(measure(server, streams, sentences)) for _ in range(args.rounds)]
            tokens, pause, evaluating = max(rounds, key=lambda figures: figures[1])
            worst = max(worst, pause - evaluating)
            rows.append([str(streams), f"{tokens:,}", f"{pause:.2f}", f"{evaluating:.2f}", f"{pause - evaluating:.2f}"])
        later = [asyncio.run(in_conversation(server, sentences)) for sentences in HISTORIES]
    print(markdown(["streams", "tokens to evaluate", "longest pause, s", "evaluating, s", "the rest, s"], rows))
    print("\n" + markdown(["history, tokens", "longest pause, s"], [[f"{n:,}", f"{pause:.2f}"] for n, pause in later]))
    if worst > ALLOWED_SECONDS:
        print(f"a pause was over {ALLOWED_SECONDS:g} s longer than evaluating takes")
    return worst > ALLOWED_SECONDS


if __name__ == "__main__":
    sys.exit(main())
