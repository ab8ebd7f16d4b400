"""The engine's time a step outside the decode, with a 150,000-token vocabulary. On a GPU this decides the speed.

The real scheduler and slots run on a model whose weights are random and tiny, with the default sampler chain.
It prints the best round, and the worst in brackets.
"""

import argparse
import queue
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np

from actors.engine.__main__ import assemble
from actors.pipe import Mailbox
from actors.protocol import LoadModel, Shutdown, Submit
from runtime.llama.context import Context
from runtime.logs import configure_logs
from runtime.request.job import Biases
from runtime.request.params import SamplingParams
from runtime.settings.engine import EngineSettings
from runtime.settings.schema import Limits, LogSettings, ModelSettings
from tests.support import echo
from tests.support.jobs import make_job

VOCABULARY, STEPS = 150_000, 200


def write_model(path: Path) -> None:
    rng = np.random.default_rng(0)
    words = [f"Ġw{i}" for i in range(VOCABULARY - 259)]
    tensors = echo.weights("llama", VOCABULARY)
    for name in ("token_embd.weight", "output.weight"):
        tensors[name] = rng.standard_normal(tensors[name].shape, np.float32)
    tensors["output.weight"] = tensors["output.weight"].astype(np.float16)
    echo.write(str(path), words=words, tensors=tensors)


def measure(model: Path, slots: int) -> float:
    """The median time, in milliseconds, from the end of one decode to the start of the next."""
    gaps: list[float] = []
    commands: queue.SimpleQueue = queue.SimpleQueue()
    decode, ended = Context.decode, 0.0

    def timed(context: Context, runs: list, *, embed: bool = False) -> bool:
        nonlocal ended
        if len(runs) == slots and runs[0].outputs:
            gaps.append(time.perf_counter() - ended)
        if len(gaps) == STEPS:
            commands.put(Shutdown())
        fitted = decode(context, runs, embed=embed)
        ended = time.perf_counter()
        return fitted

    settings = EngineSettings(ctx_size=32768, parallel=slots, cache_disk=0, threads=1)
    load = LoadModel(str(model), (), ModelSettings(engine=settings), Limits(), "", LogSettings())
    front = SimpleNamespace(load=load, forks=None, send=msgspec.msgpack.encode)
    scheduler, _ = assemble(front, Mailbox(iter(commands.get, None)))
    params, no_end = (
        SamplingParams(ignore_eos=True),
        Biases(np.int32(VOCABULARY - 1).tobytes(), np.float32(-np.inf).tobytes()),
    )
    commands.put(
        Submit(tuple((i, make_job([300 + i] * 20, params, seed=i, stream=True, biases=no_end)) for i in range(slots)))
    )
    Context.decode = timed
    try:
        scheduler.run()
    finally:
        Context.decode = decode
    return float(np.median(gaps)) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="the best counts (5)")
    args = parser.parse_args()
    configure_logs(LogSettings())
    with tempfile.TemporaryDirectory() as folder:
        write_model(model := Path(folder, "wide.gguf"))
        for slots in (1, 8, 64):
            spent = [measure(model, slots) for _ in range(args.rounds)]
            aim = 0.3 + 0.15 * slots
            print(f"{slots:2} slots: {min(spent):.2f} [{max(spent):.2f}] ms (the aim is {aim:.2f})", flush=True)


if __name__ == "__main__":
    main()
