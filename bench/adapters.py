"""What it costs to serve several sets of adapters at once: the same readers under one adapter, and under several.

    python -m bench.adapters MODEL [--readers 8] [--sets 4] [--tokens 200] [-t THREADS]

The adapters have random weights and rank 16, on every matrix of every layer.
"""

import argparse
import itertools
import re
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np

from tests.adapters.files import lora, write_lora
from tests.support.recital import metric, together
from tests.support.server import Server, serving

RANK = 16
COUNTERS = ("llamacpp:n_decode_total", "slotwise_adapter_switches_total", "slotwise_adapter_switch_seconds_total")


def write_adapters(model: Path, folder: Path, count: int) -> list[Path]:
    reader, rng = gguf.GGUFReader(model), np.random.default_rng(0)
    arch = reader.fields["general.architecture"].contents()
    shapes = {
        tensor.name.removesuffix(".weight"): tensor.shape
        for tensor in reader.tensors
        if re.fullmatch(r"blk\..*\.weight", tensor.name) and len(tensor.shape) == 2
    }

    def pair(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.normal(0, 0.01, (RANK, inputs)), rng.normal(0, 0.01, (outputs, RANK))

    return [
        write_lora(folder / f"{id}.gguf", arch, {name: pair(*shape) for name, shape in shapes.items()})
        for id in range(count)
    ]


def measure(server: Server, readers: int, sets: int, tokens: int) -> str:
    def read(reader: int) -> list[float]:
        body = {"prompt": f"Story {reader}:", "n_predict": tokens, "ignore_eos": True, "seed": reader}
        with server.stream("/completion", **body, lora=lora({reader % sets: 1})) as events:
            return [time.perf_counter() for _ in events]

    before, began = [metric(server, name) for name in COUNTERS], time.perf_counter()
    arrivals = together(read, range(readers))
    seconds = time.perf_counter() - began
    batches, switches, switching = (metric(server, name) - was for name, was in zip(COUNTERS, before, strict=True))
    pause = max(later - earlier for times in arrivals for earlier, later in itertools.pairwise([began, *times]))
    return (
        f"{sets} sets: {readers * tokens / seconds:.0f} tokens a second, {batches:.0f} batches, {switches:.0f} switches"
        f" ({switching / seconds:.1%} of the time), longest pause {pause:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--readers", type=int, default=8)
    parser.add_argument("--sets", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("-t", "--threads", default="-1")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = ",".join(map(str, write_adapters(args.model, Path(folder), args.sets)))
        flags = "-m", args.model.resolve(), "--lora", files, "-np", args.readers, "-t", args.threads, "-c", 8192
        with serving(folder, *flags, "--spec-type", "none", "--metrics") as server:
            for sets in (1, args.sets):
                print(measure(server, args.readers, sets, args.tokens), flush=True)


if __name__ == "__main__":
    main()
