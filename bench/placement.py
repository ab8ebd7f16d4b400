"""What `slotwise plan` chooses for models of real sizes, on RPC workers that report a real card's memory.

    python -m bench.placement

The models' weights are holes in their files, and nothing is allocated, so any machine can run this.
"""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.devices import rpc
from tests.placement.models import Sizes, write_hollow
from tests.support.server import SLOTWISE

MODELS = {
    "dense-8b": Sizes(32, 4096, 32, 8, 128, 14336, longest=131_072, vocabulary=128_256),
    "dense-70b": Sizes(80, 8192, 64, 8, 128, 28672, longest=131_072, vocabulary=128_256),
    "moe-30b-a3b": Sizes(48, 2048, 32, 4, 128, 768, longest=262_144, vocabulary=151_936, experts=128, experts_used=8),
}
CARDS = ((8,), (24,), (24, 12), (80,))


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = [write_hollow(Path(folder, f"{name}.gguf"), sizes) for name, sizes in MODELS.items()]
        for cards in CARDS:
            print(f"\n{' + '.join(map(str, cards))} GiB", flush=True)
            with contextlib.ExitStack() as stack:
                workers = ",".join(stack.enter_context(rpc.Worker(folder, size << 30)).address for size in cards)
                for path in paths:
                    command = [*SLOTWISE, "plan", "-m", path, "--rpc", workers]
                    subprocess.run(command, env=os.environ | rpc.environment(), check=True)


if __name__ == "__main__":
    main()
