"""What single calls to libllama cost: the figures that the planner chooses between."""

import argparse
import os
import time
from pathlib import Path

from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.logs import configure_logs
from runtime.settings.engine import EngineSettings
from runtime.settings.schema import LogSettings

READERS, READER_DEPTH, PROMPT_DEPTH, CHUNK = 7, 500, 1000, 64


def best(context: Context, calls: list[list[TokenRun]], repeats: int) -> float:
    """Milliseconds for the calls, which are taken back after each round."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        for runs in calls:
            context.decode(runs)
        context.wait()
        times.append((time.perf_counter() - began) * 1000)
        for run in (run for runs in reversed(calls) for run in runs):
            context.remove(run.sequence, run.position)
    return min(times)


def fill(context: Context, depths: dict[int, int]) -> None:
    for sequence, depth in depths.items():
        context.remove(sequence)
        context.decode([TokenRun(sequence, 0, range(100, 100 + depth))])


def replies(count: int, depth: int) -> list[TokenRun]:
    return [TokenRun(sequence, depth, [100], 1) for sequence in range(count)]


def report(context: Context) -> None:
    fill(context, {0: 200})
    for size in (1, 2, 3, 4, 8, 16, 32):
        milliseconds = best(context, [[TokenRun(0, 200, [100] * size, size)]], 9)
        print(f"one sequence, {size} tokens with logits: {milliseconds:.1f} ms")
    fill(context, dict.fromkeys(range(READERS), READER_DEPTH) | {READERS: PROMPT_DEPTH})
    reading, chunk = replies(READERS, READER_DEPTH), TokenRun(READERS, PROMPT_DEPTH, [100] * CHUNK)
    mixed, apart = best(context, [[*reading, chunk]], 7), best(context, [[chunk], reading], 7)
    print(f"{READERS} replies and {CHUNK} prompt tokens: {mixed:.0f} ms in one call, {apart:.0f} ms in two")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    configure_logs(LogSettings())
    settings = EngineSettings()
    shape = ContextShape(32768, 8, 2048, 512, 128, len(os.sched_getaffinity(0)))
    report(Context(Model(parser.parse_args().model, settings), settings, shape))


if __name__ == "__main__":
    main()
