"""What clients see of a reload: a new default, a new engine for the same weights, and other weights.

Several clients send short chats one after another, and one more reads a reply that outlasts the drain timeout. The
other weights are a copy of the file, which the server cannot know to be the same. The last edit goes back to the
first file, which has been loaded under another name beforehand.
"""

import argparse
import asyncio
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from bench.client import Client, Reply, WrongAnswer, user
from bench.results import markdown
from bench.servers import CHAT_MODEL, THREADS
from tests.support.server import ROOT, SLOTWISE, Server, serving

CLIENTS = 4
SHORT_TOKENS = 16
CONFIG = "ctx-size = 8192\ncontext-shift = true\ntemp = 0.7\n[models.m]\nload-on-startup = true\nmodel = 'first.gguf'\n"
# What each edit replaces, and whether the long reply must go on.
EDITS = {
    "temp": ("0.7", "0.6", True),
    "ctx-size": ("8192", "16384", True),
    "model": ("first.gguf", "second.gguf", False),
    "model, to one that is loaded": ("second.gguf", "first.gguf", True),
}
TRIAL = "[models.next]\nmodel = 'first.gguf'\n"
_serial = itertools.count()


async def measure(server: Server, edit: str, config: Path) -> tuple[list[str], bool]:
    """Return a row of the table, and whether the reload did what it promises."""
    client, reading, done = Client(server.port), asyncio.Event(), asyncio.Event()
    served: list[Reply] = []
    failed = 0

    async def chat_on() -> None:
        nonlocal failed
        while not done.is_set():
            try:
                served.append(await client.fill([user(f"Say something about {next(_serial)}.")], SHORT_TOKENS))
            except WrongAnswer:
                failed += 1

    long_reply = asyncio.create_task(client.chat([user("Tell a story.")], 1 << 20, reading, done, ignore_eos=True))
    await reading.wait()
    clients = asyncio.gather(*(chat_on() for _ in range(CLIENTS)))
    old, new, must_go_on = EDITS[edit]
    await asyncio.to_thread(_edit_and_reload, server, config, old, new)
    reloaded = time.perf_counter()
    while sum(reply.started > reloaded for reply in served) < 4 * CLIENTS:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    done.set()
    await clients
    [long] = await asyncio.gather(long_reply, return_exceptions=True)
    if isinstance(long, Reply):
        fate = f"pauses {max(after - before for before, after in pairwise(long.arrivals)):.1f} s"
    else:
        fate = "fails"
    wait = max(reply.arrivals[0] - reply.started for reply in served if reply.arrivals)
    kept_promise = not failed and isinstance(long, Reply) == must_go_on
    return [edit, str(len(served)), str(failed), f"{wait:.1f}", fate], kept_promise


def _edit_and_reload(server: Server, config: Path, old: str, new: str) -> None:
    config.write_text(config.read_text().replace(old, new))
    server.get("/models?reload=1")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CHAT_MODEL, help="a GGUF file, or a name for `slotwise pull` (%(default)s)")
    parser.add_argument("--drain-timeout", default="5", help="the server's (%(default)s)")
    parser.add_argument("--threads", default=THREADS, help="the engine's (%(default)s)")
    args = parser.parse_args()
    model = args.model
    if not os.path.isfile(model):
        model = subprocess.check_output([*SLOTWISE, "pull", model], cwd=ROOT, text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "first.gguf").symlink_to(Path(model).absolute())
        shutil.copy(model, Path(folder, "second.gguf"))
        config = Path(folder, "slotwise.toml")
        config.write_text(CONFIG)
        with serving(folder, "--config", config, "--drain-timeout", args.drain_timeout, "-t", args.threads) as server:
            *direct, prepared = EDITS
            results = [asyncio.run(measure(server, edit, config)) for edit in direct]
            _edit_and_reload(server, config, "[models.m]", TRIAL + "[models.m]")
            server.post("/tokenize", model="next", content="")
            results.append(asyncio.run(measure(server, prepared, config)))
    heads = ["edit", "short chats", "failed", "longest wait for a first token, s", "the long reply"]
    print(markdown(heads, [row for row, _ in results]))
    return not all(kept_promise for _, kept_promise in results)


if __name__ == "__main__":
    sys.exit(main())
