"""Write a data folder with a stored file, an ended batch and an unfinished one, and an output of `slotwise batch`.

cd CHECKOUT_OF_THE_RELEASE && python -m tests.released.record_batches
"""

import json
import lzma
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.batches.support import COMPLETIONS, ENDLESS, User, chat, jsonl, line, saying
from tests.support.server import ROOT, SLOTWISE, serving

HERE = Path(__file__).parent
FLAGS = ("-np", 2, "-c", 4096, "--no-usage")
KEYS = '[keys.ann]\nkey = "secret-of-ann"\n'
NOTE = b"Kept until it is deleted.\n"


def start(folder, *flags):
    (folder / "echo.gguf").write_bytes(lzma.decompress((HERE / "echo-llama.gguf.xz").read_bytes()))
    (folder / "config.toml").write_text(KEYS)
    model = "-m", folder / "echo.gguf", "--alias", "echo"
    return serving(folder, *model, "--config", folder / "config.toml", *FLAGS, *flags)


def command(folder, server):
    files = str(folder / "in.jsonl"), "-o", str(folder / "out.jsonl")
    return ["batch", *files, "--url", server.url, "--api-key", "secret-of-ann"]


def record(folder):
    with start(folder, "--context-shift") as server:
        ann = User(server, "ann")
        (folder / "in.jsonl").write_bytes(jsonl([chat("One."), chat("Two.")]))
        subprocess.run([*SLOTWISE, *command(folder, server)], cwd=ROOT, check=True)
        shown = {"note": ann.upload(NOTE, "user_data")}
        shown["ended"] = ann.ended(ann.start([*saying(2), b"not JSON"], metadata={"night": "first"}))
        shown["results"] = ann.results(shown["ended"])
        # Its last line runs until the server stops, on a server that shifts the context.
        shown["unfinished"] = ann.start([*saying(2), line("endless", ENDLESS, COMPLETIONS)])
        ann.done(shown["unfinished"], 2)
    (folder / "shown.json").write_text(json.dumps(shown))
    with tarfile.open(HERE / "batches-1.tar.xz", "w:xz") as archive:
        for path in [*folder.glob("data/files*"), *folder.glob("data/batches*"), *folder.glob("*.json*")]:
            archive.add(path, path.relative_to(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(Path(name))
